//! Bus trees as firmware leaves them, in a configuration space whose BARs can be sized.

use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::pci::{Address, Bus, Ecam, Endpoint};
use arrakis_drivers::platform::{Error, PAGE, Platform};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::{ops::Range, rc::Rc, time::Duration};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const ECAM: u64 = 0x8000_0000;
const MIB: u32 = 1 << 20;
const EXPRESS: usize = 0x40;
/// Of ACS in a port, and of SR-IOV in a card.
const EXTENDED: usize = 0x100;
const ROOT: u8 = 4;
const UPSTREAM: u8 = 5;
const DOWNSTREAM: u8 = 6;
const TO_PCI: u8 = 7;

struct Config {
    bytes: [u8; PAGE],
    writable: [u8; PAGE],
}

/// The machine, and also one function of it.
#[derive(Clone, Default)]
struct Tree(Rc<RefCell<BTreeMap<u16, Config>>>, u16, Rc<Cell<Duration>>);

impl Mmio for Tree {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let functions = self.0.borrow();
        let bytes = functions.get(&self.1).map_or(&[0xff; PAGE], |config| &config.bytes);
        T::read_from_prefix(&bytes[offset..]).unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        if let Some(Config { bytes, writable }) = self.0.borrow_mut().get_mut(&self.1) {
            for (at, new) in (offset..).zip(value.as_bytes()) {
                bytes[at] = bytes[at] & !writable[at] | new & writable[at];
            }
        }
    }
}

impl Dma for Tree {
    fn device_address(&self) -> u64 {
        unreachable!("there is no RAM")
    }
}

impl Clock for Tree {
    fn now(&self) -> Duration {
        self.2.replace(self.2.get() + Duration::from_millis(10))
    }
}

impl Platform for Tree {
    type Registers = Self;
    type Page = Self;

    fn registers(&self, physical: Range<u64>) -> Self {
        self.at(((physical.start - ECAM) / PAGE as u64) as u16)
    }

    fn page(&self) -> Result<Self, Error> {
        Err(Error::NoMemory)
    }

    fn write_back(&self, _: &Self, _: Range<usize>) {}
}

impl Tree {
    fn at(&self, id: u16) -> Self {
        Self(self.0.clone(), id, self.2.clone())
    }

    fn function(&self, id: u16, header: u8, kind: u8, bars: usize) -> Self {
        self.0.borrow_mut().insert(id, Config { bytes: [0; PAGE], writable: [0xff; PAGE] });
        let function = self.at(id);
        function.write(0, [0x8086u16, 1, 2, 0x10]);
        function.write(0x0e, header);
        function.write(0x34, EXPRESS as u8);
        function.write(EXPRESS, [0x10, 0, kind << 4]);
        (0..bars).for_each(|bar| function.bar(0x10 + 4 * bar, 0, 0));
        function
    }

    /// A size of 0 is none.
    fn bar(&self, register: usize, address: u32, size: u32) {
        let mut functions = self.0.borrow_mut();
        let Config { bytes, writable } = functions.get_mut(&self.1).unwrap();
        address.write_to_prefix(&mut bytes[register..]).unwrap();
        size.wrapping_neg().write_to_prefix(&mut writable[register..]).unwrap();
    }

    fn bridge(&self, id: u16, kind: u8, buses: [u8; 2], window: Range<u32>) -> Self {
        let bridge = self.function(id, 1, kind, 2);
        bridge.write(0x19, buses);
        bridge.write(0x20, [window.start >> 16 | (window.end - 1) & 0xfff0_0000, 0xfff0]);
        bridge
    }

    fn with_acs(&self) {
        self.write(EXTENDED, [0x0du16, 1, 0x1f]);
    }

    /// One port of a card, with 64 VFs of 16 KiB that start `offset` ids after it.
    fn card(&self, id: u16, address: u32, vf_address: u32, offset: u16) {
        let card = self.function(id, 0x80, 0, 6);
        card.bar(0x10, address, MIB / 2);
        card.write(EXPRESS + 8, 1u16 << 11);
        card.write(EXTENDED, 0x10u16);
        card.write(EXTENDED + 0x0e, [64, 0, 0, offset, 2u16]);
        (0..6).for_each(|bar| card.bar(EXTENDED + 0x24 + 4 * bar, 0, 0));
        card.bar(EXTENDED + 0x24, vf_address, 16 << 10);
    }

    fn window(&self) -> Range<u64> {
        let window = u64::from(self.read::<u32>(0x20));
        (window & 0xfff0) << 16..(window & 0xfff0_0000) + u64::from(MIB)
    }

    fn scan(&self, reserved: &[Range<u64>]) -> Bus<Self> {
        Bus::scan(self, &[Ecam { base: ECAM, buses: 0..=0x8f }], true, reserved.into())
    }
}

fn claim(bus: &mut Bus<Tree>, id: u16) -> Result<Endpoint<Tree>, Error> {
    bus.claim(|function| function.address() == Address(id)).unwrap()
}

#[test]
fn a_card_leaks_unless_every_port_above_it_isolates() {
    for (root, down, leak) in
        [(true, true, None), (true, false, Some(0x8208)), (false, true, Some(0x8010))]
    {
        let (tree, window) = (Tree::default(), 0xd000_0000..0xd040_0000);
        let ports = [
            tree.bridge(0x8010, ROOT, [0x81, 0x84], window.clone()),
            tree.bridge(0x8208, DOWNSTREAM, [0x83, 0x84], window.clone()),
        ];
        ports.iter().zip([root, down]).filter(|it| it.1).for_each(|(port, _)| port.with_acs());
        tree.bridge(0x8100, UPSTREAM, [0x82, 0x84], window);
        tree.card(0x8300, 0xd000_0000, 0xd010_0000, 0x180);
        let card = claim(&mut tree.scan(&[]), 0x8300).unwrap();
        assert_eq!((card.leak(), card.is_aliased()), (leak.map(Address), false));
        assert_eq!(card.place().path, [0x8010, 0x8100, 0x8208, 0x8300].map(Address));
        assert_eq!(ports[0].read::<u16>(EXTENDED + 6), if root { 0x1f } else { 0 });
        assert_eq!(tree.at(0x8300).read::<u16>(EXPRESS + 8), 0, "it need not snoop");
        // With no ARI, they are on the next bus.
        assert_eq!(card.enable_vfs(&tree, 63).unwrap()[62].function.address(), Address(0x84fc));
    }
}

#[test]
fn a_card_on_conventional_pci_has_neither_a_name_of_its_own_nor_a_bus_for_its_vfs() {
    let tree = Tree::default();
    tree.bridge(0x0008, TO_PCI, [1, 1], 0xd000_0000..0xd020_0000).with_acs();
    tree.card(0x0100, 0xd000_0000, 0xd010_0000, 0x180);
    let card = claim(&mut tree.scan(&[]), 0x0100).unwrap();
    assert!(card.is_aliased() && card.leak().is_some());
    assert!(card.enable_vfs(&tree, 1).err().unwrap().to_string().contains("bus numbers"));
}

/// A card of two ports whose VFs have no addresses, between two neighbours.
fn crowded() -> Tree {
    let tree = Tree::default();
    tree.bridge(0x0008, ROOT, [1, 1], 0xd000_0000..0xd010_0000);
    tree.card(0x0100, 0xd000_0000, 0, 0x80);
    tree.card(0x0101, 0xd008_0000, 0, 0x80);
    tree.bridge(0x0010, ROOT, [2, 2], 0xd010_0000..0xd020_0000);
    tree.function(0x00a0, 0, 9, 6).bar(0x10, 0xd040_0000, 4 * MIB);
    tree
}

#[test]
fn vfs_that_firmware_left_out_get_addresses_that_nothing_else_has() {
    let tree = crowded();
    let mut bus = tree.scan(&[0..ECAM, 0xfe00_0000..0xff00_0000]);
    let cards = [0x0101, 0x0100].map(|id| claim(&mut bus, id).unwrap());
    let mut regions: Vec<_> = cards.iter().map(|card| card.regions()[0].clone()).collect();
    for card in &cards {
        regions.extend(card.enable_vfs(&tree, 64).unwrap().iter().map(|vf| vf.regions[0].clone()));
    }
    regions.sort_by_key(|region| region.start);
    assert!(regions.len() == 130 && regions.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert_eq!(tree.at(0x0008).window(), 0xd080_0000..0xd0c0_0000);
    assert!(regions[0].start == 0xd080_0000 && regions[129].end <= 0xd0c0_0000);
    assert_eq!(tree.at(0x0010).window(), 0xd010_0000..0xd020_0000);
    assert_eq!(tree.at(0x00a0).read::<[u32; 4]>(4), [0x10_0002, 0, 0, 0xd040_0000]);
}

#[test]
fn with_no_room_a_card_stays_where_it_is_and_has_no_vfs() {
    let tree = crowded();
    let card = claim(&mut tree.scan(&[0..0xd000_0000, 0xd080_0000..1 << 32]), 0x0100).unwrap();
    assert_eq!(card.regions()[0].start, 0xd000_0000);
    assert!(card.enable_vfs(&tree, 1).err().unwrap().to_string().contains("turn SR-IOV on"));
}

#[test]
fn a_card_that_vanishes_is_named_and_bridges_that_loop_end_the_scan() {
    let tree = crowded();
    tree.bridge(0x0018, ROOT, [1, 1], 0..MIB);
    tree.bridge(0x0200, UPSTREAM, [2, 2], 0..MIB);
    let mut bus = tree.scan(&[]);
    assert_eq!(bus.unclaimed().len(), 3);
    tree.0.borrow_mut().remove(&0x0100);
    let outcome = bus.claim(|function| function.address() == Address(0x0100)).unwrap();
    assert_eq!(outcome.err(), Some(Error::Vanished));
}

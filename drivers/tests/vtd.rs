//! The VT-d driver against a model of a unit that is as strict as the specification allows: it sees only
//! what was written back from the CPU's caches, and keeps every translation until told to forget it.
//! QEMU's unit forgives both.

use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::pci::Address;
use arrakis_drivers::platform::{Error, PAGE, Platform};
use arrakis_drivers::vtd::{Domain, Target, Unit};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::{ops::Range, rc::Rc, time::Duration};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const CACHING_MODE: u64 = 1 << 7;
const THREE_LEVELS: u64 = 1 << 9;
const FOUR_LEVELS: u64 = 1 << 10;
const DEVICE: Address = Address(0x0180);
const OTHER: Address = Address(0x0182);
const FRAME_BITS: u64 = 0xffff_ffff_f000;

#[derive(Default)]
struct State {
    registers: HashMap<usize, u64>,
    /// RAM as the CPU sees it, and as the unit's walks do.
    cpu: Vec<u8>,
    ram: Vec<u8>,
    page_limit: Option<usize>,
    queue_head: u64,
    unresponsive: bool,
    /// By device: its domain, the root of its tables and their depth.
    contexts: HashMap<u16, Option<(u64, u64, u64)>>,
    /// By domain and page.
    translations: HashMap<(u64, u64), Option<u64>>,
    interrupts: HashMap<u64, [u64; 2]>,
}

fn word(memory: &[u8], address: u64) -> u64 {
    u64::read_from_prefix(&memory[address as usize..]).unwrap().0
}

impl State {
    fn run_queue(&mut self, tail: u64) {
        while self.queue_head != tail && !self.unresponsive {
            let at = self.registers[&0x90] + self.queue_head;
            let (low, high) = (word(&self.cpu, at), word(&self.cpu, at + 8));
            match (low & 0xf, low >> 4 & 3) {
                (1, 1) => self.contexts.clear(),
                (1, 3) => self.contexts.retain(|&device, cached| {
                    [device.into(), cached.map_or(0, |(domain, ..)| domain)]
                        != [low >> 32, low >> 16 & 0xffff]
                }),
                (2, 1) => self.translations.clear(),
                (2, 2) => self.translations.retain(|&(domain, _), _| domain != low >> 16 & 0xffff),
                (4, 0) => self.interrupts.clear(),
                (5, 2) => self.cpu[high as usize..][..4].copy_from_slice(&low.to_le_bytes()[4..]),
                unknown => panic!("descriptor {unknown:?}"),
            }
            self.queue_head = (self.queue_head + 16) % PAGE as u64;
        }
    }

    fn translate(&mut self, device: Address, address: u64) -> Option<u64> {
        assert_eq!(self.registers[&0x1c] >> 31, 1, "translation is off");
        let follow = |at| Some(word(&self.ram, at)).filter(|e| e & 1 != 0).map(|e| e & FRAME_BITS);
        let (domain, root, levels) = (*self.contexts.entry(device.0).or_insert_with(|| {
            let table = follow(self.registers[&0x20] + 16 * u64::from(device.bus()))?;
            let entry = table + 16 * u64::from(device.0 & 0xff);
            let high = word(&self.ram, entry + 8);
            Some((high >> 8 & 0xffff, follow(entry)?, (high & 7) + 2))
        }))?;
        let frame = *self.translations.entry((domain, address)).or_insert_with(|| {
            let step = |table, level| follow(table + 8 * (address >> (12 + 9 * level) & 511));
            (0..levels).rev().try_fold(root, step)
        });
        if frame.is_none() && self.registers[&0x08] & CACHING_MODE == 0 {
            self.translations.remove(&(domain, address));
        }
        frame
    }

    /// The vector and APIC id that a message from `device` raises.
    fn remap(&mut self, device: Address, message: u32) -> Option<(u8, u8)> {
        let at = (self.registers[&0xb8] & FRAME_BITS) + 16 * u64::from(message >> 5 & 0x7fff);
        let [low, high] =
            *self.interrupts.entry(at).or_insert([at, at + 8].map(|at| word(&self.ram, at)));
        let verified = high >> 18 & 3 == 0 || high as u16 == device.0;
        (low & 1 != 0 && verified).then_some(((low >> 16) as u8, (low >> 40) as u8))
    }
}

/// The platform, and also the unit's registers.
#[derive(Clone, Default)]
struct Model(Rc<RefCell<State>>, Cell<Duration>);

struct Page(Model, usize);

impl Clock for Model {
    fn now(&self) -> Duration {
        self.1.replace(self.1.get() + Duration::from_millis(100))
    }
}

impl Platform for Model {
    type Registers = Self;
    type Page = Page;

    fn registers(&self, _: Range<u64>) -> Self {
        self.clone()
    }

    fn page(&self) -> Result<Page, Error> {
        let mut state = self.0.borrow_mut();
        let start = state.cpu.len();
        if state.page_limit == Some(start / PAGE) {
            return Err(Error::NoMemory);
        }
        state.cpu.extend([0; PAGE]);
        // Until the zeros are written back, every entry is present and leads out of RAM.
        state.ram.extend([0xff; PAGE]);
        Ok(Page(self.clone(), start))
    }

    fn write_back(&self, page: &Page, bytes: Range<usize>) {
        let State { cpu, ram, .. } = &mut *self.0.borrow_mut();
        ram[page.1..][bytes.clone()].copy_from_slice(&cpu[page.1..][bytes]);
    }
}

impl Mmio for Model {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let value = self.0.borrow().registers.get(&offset).copied().unwrap_or(0);
        T::read_from_prefix(value.as_bytes()).unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let mut wide = 0u64;
        value.write_to_prefix(wide.as_mut_bytes()).unwrap();
        let mut state = self.0.borrow_mut();
        // A command shows at once in the status register.
        state.registers.insert(if offset == 0x18 { 0x1c } else { offset }, wide);
        if offset == 0x88 {
            state.run_queue(wide);
        }
    }
}

impl Mmio for Page {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.0.0.borrow().cpu[self.1..][offset..PAGE]).unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        value.write_to_prefix(&mut self.0.0.borrow_mut().cpu[self.1..][offset..PAGE]).unwrap();
    }
}

impl Dma for Page {
    fn device_address(&self) -> u64 {
        self.1 as u64
    }
}

impl Model {
    fn start(&self, capability: u64, extended: u64) -> Result<Unit<Self>, Error> {
        self.write(0x08, capability | 0x22 << 24);
        self.write(0x10, extended);
        Unit::new(self.clone(), 0..4096, [1], Target { vector: 0x30, apic_id: 0 })
    }

    fn with_device(capability: u64) -> (Self, Unit<Self>, Domain<Self>) {
        let model = Self::default();
        let mut unit = model.start(capability, 0b1010).unwrap();
        let domain = unit.domain(model.clone(), 1).unwrap();
        unit.attach(DEVICE, Some(&domain)).unwrap();
        (model, unit, domain)
    }

    fn reach(&self, device: Address, addresses: &Range<u64>) -> Vec<Option<u64>> {
        addresses
            .clone()
            .step_by(PAGE)
            .map(|at| self.0.borrow_mut().translate(device, at))
            .collect()
    }
}

/// Two pages that share no table but the root.
const STRADDLING: Range<u64> = (1 << 30) - 4096..(1 << 30) + 4096;
const FRAMES: [u64; 2] = [0x7_7000, 0x5_5000];

#[test]
fn a_device_reaches_exactly_what_is_mapped_when_each_call_returns() {
    for capability in [THREE_LEVELS, FOUR_LEVELS, THREE_LEVELS | CACHING_MODE] {
        let (model, mut unit, mut domain) = Model::with_device(capability);
        let around = STRADDLING.start - 4096..STRADDLING.end + 4096;
        // Enough rounds for the invalidation queue to wrap.
        for _ in 0..150 {
            assert_eq!(model.reach(DEVICE, &around), [None; 4]);
            unit.map(&mut domain, STRADDLING, FRAMES.into_iter()).unwrap();
            assert_eq!(
                model.reach(DEVICE, &around),
                [None, Some(FRAMES[0]), Some(FRAMES[1]), None]
            );
            assert_eq!(model.reach(OTHER, &around), [None; 4]);
            unit.unmap(&mut domain, STRADDLING).unwrap();
        }
    }
}

#[test]
fn a_device_that_moves_keeps_nothing_of_its_old_domain() {
    let (model, mut unit, mut old) = Model::with_device(THREE_LEVELS);
    unit.map(&mut old, STRADDLING, FRAMES.into_iter()).unwrap();
    let empty = unit.domain(model.clone(), 2).unwrap();
    for next in [Some(&empty), None] {
        unit.attach(DEVICE, Some(&old)).unwrap();
        assert_eq!(model.reach(DEVICE, &STRADDLING), FRAMES.map(Some));
        unit.attach(DEVICE, next).unwrap();
        assert_eq!(model.reach(DEVICE, &STRADDLING), [None; 2]);
    }
    let same_id = unit.domain(model.clone(), 1).unwrap();
    unit.attach(DEVICE, Some(&same_id)).unwrap();
    assert_eq!(model.reach(DEVICE, &STRADDLING), [None; 2]);
}

#[test]
fn running_out_of_tables_maps_nothing() {
    for tables in 0..4 {
        let (model, mut unit, mut domain) = Model::with_device(THREE_LEVELS);
        let used = model.0.borrow().cpu.len() / PAGE;
        model.0.borrow_mut().page_limit = Some(used + tables);
        assert_eq!(unit.map(&mut domain, STRADDLING, FRAMES.into_iter()), Err(Error::NoMemory));
        assert_eq!(model.reach(DEVICE, &STRADDLING), [None; 2]);
        model.0.borrow_mut().page_limit = None;
        unit.map(&mut domain, STRADDLING, FRAMES.into_iter()).unwrap();
        assert_eq!(model.reach(DEVICE, &STRADDLING), FRAMES.map(Some));
    }
}

#[test]
fn only_the_routed_device_raises_a_vector_and_only_while_it_is_routed() {
    let (model, mut unit, _domain) = Model::with_device(THREE_LEVELS);
    let remap = |device, message| model.0.borrow_mut().remap(device, message);
    for (device, other) in [(DEVICE, OTHER), (OTHER, DEVICE)] {
        let message = unit.route(device, Target { vector: 0xef, apic_id: 3 }).unwrap().address;
        assert_eq!((remap(device, message), remap(other, message)), (Some((0xef, 3)), None));
        unit.unroute(0xef).unwrap();
        assert_eq!(remap(device, message), None);
    }
    assert_eq!(model.read::<u32>(0x1c) >> 23 & 0b101, 0b100, "remapping on, old format blocked");
}

#[test]
fn a_unit_that_lacks_a_feature_or_falls_silent_is_an_error() {
    let refusal = |capability, extended| Model::default().start(capability, extended).err();
    assert_eq!(refusal(THREE_LEVELS, 0b0010), Some(Error::Lacks("interrupt remapping")));
    assert_eq!(refusal(THREE_LEVELS, 0b1000), Some(Error::Lacks("queued invalidation")));
    assert!(matches!(refusal(0, 0b1010), Some(Error::Lacks(_))));

    let (model, mut unit, _domain) = Model::with_device(THREE_LEVELS);
    assert_eq!(unit.domain(model.clone(), 16).err(), Some(Error::Lacks("enough domains")));
    model.0.borrow_mut().unresponsive = true;
    assert_eq!(unit.attach(DEVICE, None), Err(Error::Timeout("invalidate its caches")));
}

//! The VT-d driver against a model of a unit that is as strict as the specification allows: it sees only
//! what was written back from the CPU's caches, and keeps every translation until told to forget it.
//! QEMU's unit forgives both.

use crate::tables::*;
use arrakis_drivers::firmware::dmar::Dmar;
use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::pci::Address;
use arrakis_drivers::platform::{Error, PAGE, Platform};
use arrakis_drivers::vtd::{Domain, Plan, Target, Units};
use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::{ops::Range, rc::Rc, time::Duration};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const CACHING_MODE: u64 = 1 << 7;
const THREE_LEVELS: u64 = 1 << 9;
const FOUR_LEVELS: u64 = 1 << 10;
const DEVICE: Address = Address(0x0180);
const OTHER: Address = Address(0x0182);
/// Queued invalidation and interrupt remapping.
const ESSENTIAL: u64 = 0b1010;
const COHERENT: u64 = 1;
const WIDE_IDS: u64 = 1 << 4;
/// Behind the second unit.
const FAR: Address = Address(0x8100);
const USB: Address = Address(0x00a0);
const FRAME_BITS: u64 = 0xffff_ffff_f000;

#[derive(Default)]
struct Memory {
    /// RAM as the CPU sees it, and as the units' walks do.
    cpu: Vec<u8>,
    ram: Vec<u8>,
    page_limit: Option<usize>,
}

#[derive(Default)]
struct State {
    registers: HashMap<usize, u64>,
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
    fn run_queue(&mut self, cpu: &mut [u8], tail: u64) {
        while self.queue_head != tail && !self.unresponsive {
            let at = self.registers[&0x90] + self.queue_head;
            let (low, high) = (word(cpu, at), word(cpu, at + 8));
            match (low & 0xf, low >> 4 & 3) {
                (1, 1) => self.contexts.clear(),
                (1, 3) => self.contexts.retain(|&device, cached| {
                    [device.into(), cached.map_or(0, |(domain, ..)| domain)]
                        != [low >> 32, low >> 16 & 0xffff]
                }),
                (2, 1) => self.translations.clear(),
                (2, 2) => self.translations.retain(|&(domain, _), _| domain != low >> 16 & 0xffff),
                (4, 0) => self.interrupts.clear(),
                (5, 2) => cpu[high as usize..][..4].copy_from_slice(&low.to_le_bytes()[4..]),
                unknown => panic!("descriptor {unknown:?}"),
            }
            self.queue_head = (self.queue_head + 16) % PAGE as u64;
        }
    }

    fn translate(&mut self, ram: &[u8], device: Address, address: u64) -> Option<u64> {
        assert_eq!(self.registers[&0x1c] >> 31, 1, "translation is off");
        let follow = |at| Some(word(ram, at)).filter(|e| e & 1 != 0).map(|e| e & FRAME_BITS);
        let (domain, root, levels) = (*self.contexts.entry(device.0).or_insert_with(|| {
            let table = follow(self.registers[&0x20] + 16 * u64::from(device.bus()))?;
            let entry = table + 16 * u64::from(device.0 & 0xff);
            let high = word(ram, entry + 8);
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
    fn remap(&mut self, ram: &[u8], device: Address, message: u32) -> Option<(u8, u32)> {
        let at = (self.registers[&0xb8] & FRAME_BITS) + 16 * u64::from(message >> 5 & 0x7fff);
        let [low, high] =
            *self.interrupts.entry(at).or_insert([at, at + 8].map(|at| word(ram, at)));
        let is_wide = self.registers[&0xb8] & 1 << 11 != 0;
        let apic_id = if is_wide { (low >> 32) as u32 } else { (low >> 40) as u8 as u32 };
        let verified = high >> 18 & 3 == 0 || high as u16 == device.0;
        (low & 1 != 0 && verified).then_some(((low >> 16) as u8, apic_id))
    }
}

/// The platform, and also the registers of one of its two units, which are at 1 and 2 MiB.
#[derive(Clone, Default)]
struct Model(Rc<RefCell<Memory>>, Cell<Duration>, Rc<[RefCell<State>; 2]>, usize);

struct Page(Model, usize);

impl Clock for Model {
    fn now(&self) -> Duration {
        self.1.replace(self.1.get() + Duration::from_millis(100))
    }
}

impl Platform for Model {
    type Registers = Self;
    type Page = Page;

    fn registers(&self, physical: Range<u64>) -> Self {
        self.unit((physical.start >> 21) as usize)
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
        let Memory { cpu, ram, .. } = &mut *self.0.borrow_mut();
        ram[page.1..][bytes.clone()].copy_from_slice(&cpu[page.1..][bytes]);
    }
}

impl Mmio for Model {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        let value = self.2[self.3].borrow().registers.get(&offset).copied().unwrap_or(0);
        T::read_from_prefix(value.as_bytes()).unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let mut wide = 0u64;
        value.write_to_prefix(wide.as_mut_bytes()).unwrap();
        let mut state = self.2[self.3].borrow_mut();
        // A command shows at once in the status register.
        state.registers.insert(if offset == 0x18 { 0x1c } else { offset }, wide);
        if offset == 0x88 {
            state.run_queue(&mut self.0.borrow_mut().cpu, wide);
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
    fn unit(&self, index: usize) -> Self {
        Self { 3: index, ..self.clone() }
    }

    /// Each unit has its capabilities and its extended ones. The CPU with `apic_id` hears of faults.
    fn start(&self, units: [(u64, u64); 2], apic_id: u32) -> Result<Units<Self>, Error> {
        for (index, (capability, extended)) in units.into_iter().enumerate() {
            self.unit(index).write(0x08, capability | 0x22 << 24);
            self.unit(index).write(0x10, extended);
        }
        let table = dmar(
            1,
            &[
                unit(2 << 20, 0, false, &[scope(BRIDGE, 0x80, &[2, 0])]),
                unit(1 << 20, 0, true, &[]),
                reserved(RESERVED.start, RESERVED.end - 1, &[scope(ENDPOINT, 0, &[20, 0])]),
            ],
        );
        let cards = [place(&[0x0008, 0x0100]), place(&[0x8010, FAR.0])];
        let others = [place(&[USB.0]), place(&[USB.0 + 1])];
        let plan = Plan::new(self, Dmar::new(&table).unwrap(), &cards, &others)?;
        Units::start(self.clone(), plan, Target { vector: 0x30, apic_id }, true)
    }

    fn with_device(capability: u64) -> (Self, Units<Self>, Domain<Self>) {
        let model = Self::default();
        let mut unit = model.start([(capability, ESSENTIAL); 2], 0).unwrap();
        let domain = unit.domain(model.clone(), 2).unwrap();
        unit.attach(DEVICE, Some(&domain)).unwrap();
        (model, unit, domain)
    }

    fn before(&self, device: Address) -> RefMut<'_, State> {
        self.2[usize::from(device.bus() >> 7)].borrow_mut()
    }

    fn reach(&self, device: Address, addresses: &Range<u64>) -> Vec<Option<u64>> {
        let translate = |at| self.before(device).translate(&self.0.borrow().ram, device, at);
        addresses.clone().step_by(PAGE).map(translate).collect()
    }

    fn remap(&self, device: Address, message: u32) -> Option<(u8, u32)> {
        self.before(device).remap(&self.0.borrow().ram, device, message)
    }
}

const RESERVED: Range<u64> = 0x7bac_8000..0x7bac_a000;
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
    let empty = unit.domain(model.clone(), 3).unwrap();
    for next in [Some(&empty), None] {
        unit.attach(DEVICE, Some(&old)).unwrap();
        assert_eq!(model.reach(DEVICE, &STRADDLING), FRAMES.map(Some));
        unit.attach(DEVICE, next).unwrap();
        assert_eq!(model.reach(DEVICE, &STRADDLING), [None; 2]);
    }
    let same_id = unit.domain(model.clone(), 2).unwrap();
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
    let remap = |device, message| model.remap(device, message);
    for (device, other) in [(DEVICE, OTHER), (OTHER, DEVICE)] {
        let message = unit.route(device, Target { vector: 0xef, apic_id: 3 }).unwrap().address;
        assert_eq!((remap(device, message), remap(other, message)), (Some((0xef, 3)), None));
        unit.unroute(0xef).unwrap();
        assert_eq!(remap(device, message), None);
    }
    assert_eq!(model.read::<u32>(0x1c) >> 23 & 0b101, 0b100, "remapping on, old format blocked");
}

#[test]
fn one_domain_serves_devices_behind_two_units_that_differ() {
    let model = Model::default();
    let first = (THREE_LEVELS | FOUR_LEVELS, ESSENTIAL | COHERENT);
    let mut units = model.start([first, (FOUR_LEVELS | CACHING_MODE, ESSENTIAL)], 0).unwrap();
    let mut domain = units.domain(model.clone(), 2).unwrap();
    let reach = || [DEVICE, FAR].map(|device| model.reach(device, &STRADDLING));
    [DEVICE, FAR].into_iter().for_each(|device| units.attach(device, Some(&domain)).unwrap());
    assert_eq!(reach(), [[None; 2]; 2]);
    units.map(&mut domain, STRADDLING, FRAMES.into_iter()).unwrap();
    assert_eq!(reach(), [FRAMES.map(Some); 2]);
    units.unmap(&mut domain, STRADDLING).unwrap();
    assert_eq!(reach(), [[None; 2]; 2]);
}

#[test]
fn firmwares_devices_reach_their_reserved_regions_and_nobody_else_does() {
    let (model, _units, _domain) = Model::with_device(THREE_LEVELS);
    let around = RESERVED.start - 4096..RESERVED.end + 4096;
    assert_eq!(model.reach(USB, &around), [None, Some(0x7bac_8000), Some(0x7bac_9000), None]);
    assert_eq!([DEVICE, Address(USB.0 + 1)].map(|it| model.reach(it, &around)), [[None; 4]; 2]);
}

#[test]
fn units_that_firmware_left_on_are_taken_over_and_reach_a_cpu_with_a_wide_id() {
    let (model, abilities) = (Model::default(), (THREE_LEVELS | 0b11 << 5, ESSENTIAL | WIDE_IDS));
    model.write(0x1c, 0x8680_0000u32);
    model.write(0x64, 0x8000_0001u32);
    let mut units = model.start([abilities; 2], 0x142).unwrap();
    assert_eq!(model.read::<u32>(0x64), 0, "memory is still protected from all DMA");
    assert_eq!([0x40, 0x44].map(|at| model.read::<u32>(at)), [0xfee4_2000, 0x100]);
    let message = units.route(FAR, Target { vector: 0x31, apic_id: 0x142 }).unwrap().address;
    assert_eq!([FAR, DEVICE].map(|it| model.remap(it, message)), [Some((0x31, 0x142)), None]);
    let narrow = Model::default().start([(THREE_LEVELS, ESSENTIAL); 2], 0x142);
    assert!(narrow.err().unwrap().to_string().contains("x2APIC"));
}

#[test]
fn a_unit_that_lacks_a_feature_or_falls_silent_is_an_error() {
    let refusal = |capability, extended| {
        let model = Model::default();
        let error = model.start([(THREE_LEVELS, ESSENTIAL), (capability, extended)], 0).err();
        assert_eq!(model.read::<u32>(0x1c), 0, "the sound unit was touched");
        error
    };
    assert_eq!(refusal(THREE_LEVELS, 0b0010), Some(Error::Lacks("interrupt remapping")));
    assert_eq!(refusal(THREE_LEVELS, 0b1000), Some(Error::Lacks("queued invalidation")));
    assert_eq!(refusal(u64::MAX, u64::MAX), Some(Error::Vanished));
    assert!(matches!(refusal(FOUR_LEVELS, ESSENTIAL), Some(Error::Lacks(_))));

    let (model, mut unit, _domain) = Model::with_device(THREE_LEVELS);
    assert_eq!(unit.domain(model.clone(), 16).err(), Some(Error::Lacks("enough domains")));
    model.before(DEVICE).unresponsive = true;
    assert_eq!(unit.attach(DEVICE, None), Err(Error::Timeout("invalidate its caches")));
}

//! A virtio disk's registers, with whatever a device could put in them.

use arrakis_drivers::hal::{Clock, Dma, Mmio};
use arrakis_drivers::pci::{Bus, Ecam, Regions};
use arrakis_drivers::platform::{Error, PAGE, Platform};
use arrakis_drivers::virtio::block::{self, Geometry};
use arrakis_drivers::virtio::{Device, queue::Rings};
use std::cell::{Cell, RefCell};
use std::{ops::Range, rc::Rc, time::Duration};
use zerocopy::{FromBytes, Immutable, IntoBytes};

// One function's configuration space is at 0, and its BAR 4 follows it.
const BAR: usize = 8 * PAGE;
const COMMON: usize = BAR;
const CONFIG: usize = BAR + PAGE;
const END: usize = BAR + 3 * PAGE;
const CAPABILITIES: [usize; 3] = [0x40, 0x54, 0x68];
const FEATURES: usize = COMMON + 4;
const STATUS: usize = COMMON + 20;
/// Each half of the features reads as this: virtio 1.0 and ACCESS_PLATFORM, and a disk's limits and flush.
const OFFERED: u32 = 1 | 1 << 1 | 1 << 6 | 1 << 9;

/// Plain memory, and a window on it that is as strict as the real one.
#[derive(Clone, Debug)]
struct Machine {
    bytes: Rc<RefCell<Vec<u8>>>,
    window: Range<usize>,
    is_deaf: Rc<Cell<bool>>,
    now: Rc<Cell<Duration>>,
}

impl Machine {
    fn new() -> Self {
        let bytes = Rc::new(RefCell::new([vec![0; PAGE], vec![0xff; BAR - PAGE]].concat()));
        bytes.borrow_mut().resize(END, 0);
        let this = Self { bytes, window: 0..END, is_deaf: Rc::default(), now: Rc::default() };
        this.write(0, [0x1af4u16, 0x1042, 0, 0x10]);
        this.write(0x34, CAPABILITIES[0] as u8);
        for ((at, next), (kind, page)) in
            CAPABILITIES.into_iter().zip([0x54, 0x68, 0]).zip([(1, 0), (4, 1), (2, 2)])
        {
            this.write(at, [9u32 | next << 8 | 20 << 16 | kind << 24, 4, page * 4096, 4096, 4]);
        }
        this.write(FEATURES, OFFERED);
        this.write(COMMON + 24, 256u16);
        this.write(CONFIG, [2049u32, 1, 0x3200, 0, 0, 4096]);
        this
    }

    fn place<T>(&self, offset: usize) -> usize {
        let at = self.window.start + offset;
        assert!(at + size_of::<T>() <= self.window.end && at.is_multiple_of(align_of::<T>()));
        at
    }

    fn open(&self) -> Result<(Device<Self>, Geometry), Error> {
        let bus = Bus::scan(self, &[Ecam { base: 0, buses: 0..=0 }], false, Vec::new());
        let (function, mut regions) = (&bus.unclaimed()[0].function, Regions::default());
        regions[4] = BAR as u64..END as u64;
        let mut device = Device::new(self, &block::MODEL, function, &regions)?;
        device.start(self, &[Rings::at(1 << 32, block::ENTRIES)])?;
        block::check_durable(&device)?;
        Geometry::of(&device, self).map(|geometry| (device, geometry))
    }
}

impl Mmio for Machine {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.bytes.borrow()[self.place::<T>(offset)..]).unwrap().0
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let at = self.place::<T>(offset);
        if !self.is_deaf.get() {
            value.write_to_prefix(&mut self.bytes.borrow_mut()[at..]).unwrap();
        }
    }
}

impl Dma for Machine {
    fn device_address(&self) -> u64 {
        unreachable!("there is no RAM")
    }
}

impl Clock for Machine {
    fn now(&self) -> Duration {
        self.now.replace(self.now.get() + Duration::from_millis(100))
    }
}

impl Platform for Machine {
    type Registers = Self;
    type Page = Self;

    fn registers(&self, physical: Range<u64>) -> Self {
        let (start, end) = (physical.start as usize, physical.end as usize);
        // Only configuration space is asked for by the page, and other functions' has no device.
        let is_absent = end - start == PAGE && start > 0;
        Self { window: if is_absent { PAGE..2 * PAGE } else { start..end }, ..self.clone() }
    }

    fn page(&self) -> Result<Self, Error> {
        Err(Error::NoMemory)
    }

    fn write_back(&self, _: &Self, _: Range<usize>) {}
}

#[test]
fn a_disk_is_confined_only_with_access_platform_and_a_page_for_its_doorbell() {
    let (device, geometry) = Machine::new().open().unwrap();
    let size = ((1 << 32) + 2048) * 512;
    assert_eq!(geometry, Geometry { size, sector_size: 4096, max_transfer: 0x3000, max_zeroes: 0 });
    assert!(device.can_be_confined() && device.doorbell_pages().start == (END - PAGE) as u64);
    for (at, value) in [(FEATURES, OFFERED & !2), (CAPABILITIES[2] + 8, 0x100)] {
        let machine = Machine::new();
        machine.write(at, value);
        assert!(!machine.open().unwrap().0.can_be_confined());
    }
}

#[test]
fn a_disk_that_falls_short_or_falls_silent_is_named() {
    for (at, value, cause) in [
        (0x34, 0, "virtio 1.0"),
        (CAPABILITIES[0] + 8, u32::MAX - 3, "virtio 1.0"),
        (CAPABILITIES[1] + 12, 4, "configuration"),
        (FEATURES, OFFERED & !(1 << 9), "flush"),
        (FEATURES, OFFERED | 1 << 5, "write access"),
        (COMMON + 24, 64, "long enough"),
        (COMMON + 28, 1024 << 16, "doorbells"),
        (CONFIG + 20, 520, "sectors"),
    ] {
        let machine = Machine::new();
        machine.write(at, value);
        let error = machine.open().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (status, error) in [(0xffu8, Error::Vanished), (0x0f, Error::Timeout("reset"))] {
        let machine = Machine::new();
        let (mut device, _) = machine.open().unwrap();
        machine.write(STATUS, status);
        machine.is_deaf.set(true);
        assert_eq!(device.reset(&machine), Err(error));
    }
}

#[test]
fn no_register_can_cause_a_panic_or_a_doorbell_outside_the_bar() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..3000 {
        let machine = Machine::new();
        for _ in 0..random.usize(1..4) {
            let start = random.choice([0x34, 0x40, COMMON, CONFIG]).unwrap();
            let value = random.choice([0, 0xff, random.clone().u8(..)]).unwrap();
            machine.write(start + random.usize(..60), value);
        }
        if let Ok((device, _)) = machine.open() {
            let pages = device.doorbell_pages();
            assert!(BAR as u64 <= pages.start && pages.end <= END as u64);
        }
    }
}

//! One remapping unit's registers, and the tables that are its alone.

use super::domain::{Domain, Format};
use super::invalidation::{self, Cache, Queue};
use super::{Fault, Target};
use crate::hal::{Dma, Mmio};
use crate::pci::{Address, Message};
use crate::platform::{Error, Platform};
use alloc::collections::{BTreeMap, btree_map::Entry};
use core::{ops::Range, time::Duration};

const CAPABILITY: usize = 0x08;
const EXTENDED_CAPABILITY: usize = 0x10;
const COMMAND: usize = 0x18;
const STATUS: usize = 0x1c;
const ROOT_TABLE: usize = 0x20;
const FAULT_STATUS: usize = 0x34;
const FAULT_CONTROL: usize = 0x38;
const FAULT_DATA: usize = 0x3c;
const FAULT_ADDRESS: usize = 0x40;
const FAULT_ADDRESS_HIGH: usize = 0x44;
const PROTECTED_MEMORY: usize = 0x64;
const INTERRUPT_TABLE: usize = 0xb8;

const NEEDS_WRITE_FLUSH: u64 = 1 << 4;
const HAS_PROTECTED_MEMORY: u64 = 0b11 << 5;
const CACHING_MODE: u64 = 1 << 7;
const THREE_LEVELS: u64 = 1 << 9;
const FOUR_LEVELS: u64 = 1 << 10;

const COHERENT: u64 = 1 << 0;
const HAS_QUEUE: u64 = 1 << 1;
const HAS_INTERRUPT_REMAPPING: u64 = 1 << 3;
const HAS_WIDE_IDS: u64 = 1 << 4;
const CAN_FORCE_SNOOPING: u64 = 1 << 7;

const TRANSLATE: u32 = 1 << 31;
const SET_ROOT_TABLE: u32 = 1 << 30;
const FLUSH_WRITES: u32 = 1 << 27;
const QUEUE: u32 = 1 << 26;
const REMAP_INTERRUPTS: u32 = 1 << 25;
const SET_INTERRUPT_TABLE: u32 = 1 << 24;
/// The states that a command must repeat to keep. Compatibility-format interrupts are not among
/// them, and so stay blocked.
const KEPT: u32 = TRANSLATE | QUEUE | REMAP_INTERRUPTS;

/// Root, context and interrupt entries, and fault records, all have this size.
const ENTRY_SIZE: usize = 16;
const PRESENT: u64 = 1;
const VERIFY_SOURCE: u64 = 1 << 18;
/// The size field for a table of 256 entries: one for each vector.
const ONE_PAGE_OF_INTERRUPTS: u64 = 7;
const WIDE_IDS: u64 = 1 << 11;
const INTERRUPT_ADDRESS: u32 = 0xfee0_0000;
const REMAPPABLE: u32 = 0b11 << 3;

/// An overflow, and the errors that stop the invalidation queue.
const STICKY_FAULTS: u32 = 0b111_0001;
const FAULT_RECORDED: u64 = 1 << 63;

const PATIENCE: Duration = Duration::from_secs(5);

/// What a unit says that it can do.
#[derive(Clone, Copy)]
pub struct Abilities {
    basic: u64,
    extended: u64,
}

impl Abilities {
    pub fn read(platform: &impl Platform, physical: Range<u64>) -> Result<Self, Error> {
        let registers = platform.registers(physical);
        let (basic, extended) = (registers.read(CAPABILITY), registers.read(EXTENDED_CAPABILITY));
        if basic == u64::MAX {
            Err(Error::Vanished)
        } else if extended & HAS_QUEUE == 0 {
            Err(Error::Lacks("queued invalidation"))
        } else if extended & HAS_INTERRUPT_REMAPPING == 0 {
            Err(Error::Lacks("interrupt remapping"))
        } else {
            Ok(Self { basic, extended })
        }
    }

    pub fn common_format(all: impl Iterator<Item = Self>) -> Result<Format, Error> {
        let (basic, extended) = all.fold((!0, !0), |(b, e), one| (b & one.basic, e & one.extended));
        if basic & (THREE_LEVELS | FOUR_LEVELS) == 0 {
            return Err(Error::Lacks("three- or four-level page tables in every unit"));
        }
        Ok(Format {
            levels: if basic & THREE_LEVELS != 0 { 3 } else { 4 },
            coherent: extended & COHERENT != 0,
            forces_snooping: extended & CAN_FORCE_SNOOPING != 0,
        })
    }
}

pub struct Unit<P: Platform> {
    platform: P,
    registers: P::Registers,
    capability: u64,
    format: Format,
    /// Whether interrupt entries hold x2APIC ids.
    has_wide_ids: bool,
    queue: Queue<P>,
    root: P::Page,
    /// By bus.
    contexts: BTreeMap<u8, P::Page>,
    interrupts: P::Page,
}

impl<P: Platform> Unit<P> {
    /// Gives the unit its tables, for devices on `buses`. It uses them once it is [enabled](Self::enable).
    pub fn new(
        platform: P,
        Range { start, end }: Range<u64>,
        Abilities { basic: capability, extended }: Abilities,
        format: Format,
        buses: impl Iterator<Item = u8>,
        is_x2apic: bool,
    ) -> Result<Self, Error> {
        // Older firmware gives no size, and the records can be past the first page.
        let registers =
            platform.registers(start..end.max(start + fault_records(capability).end as u64));
        // Firmware may have left it on, and one command changes one state.
        for state in [TRANSLATE, REMAP_INTERRUPTS, QUEUE] {
            if state == QUEUE && registers.read::<u32>(STATUS) & QUEUE != 0 {
                invalidation::drain(&platform, &registers);
            }
            registers.write(COMMAND, registers.read::<u32>(STATUS) & KEPT & !state);
            await_bits(&platform, &registers, STATUS, state, 0)?;
        }
        let mut unit = Self {
            queue: Queue::new(&platform, &registers)?,
            root: format.table(&platform)?,
            contexts: BTreeMap::new(),
            interrupts: format.table(&platform)?,
            has_wide_ids: is_x2apic && extended & HAS_WIDE_IDS != 0,
            platform,
            registers,
            capability,
            format,
        };
        for bus in buses {
            if let Entry::Vacant(vacant) = unit.contexts.entry(bus) {
                let table = vacant.insert(format.table(&unit.platform)?).device_address();
                unit.set_entry(&unit.root, bus, Some([table, 0]));
            }
        }
        unit.take_faults(drop);
        unit.registers.write(ROOT_TABLE, unit.root.device_address());
        let flags = ONE_PAGE_OF_INTERRUPTS | if unit.has_wide_ids { WIDE_IDS } else { 0 };
        unit.registers.write(INTERRUPT_TABLE, unit.interrupts.device_address() | flags);
        for command in [QUEUE, SET_ROOT_TABLE, SET_INTERRUPT_TABLE] {
            unit.command(command)?;
        }
        unit.invalidate(&[Cache::Contexts, Cache::AllTranslations, Cache::Interrupts])?;
        Ok(unit)
    }

    pub fn enable(&mut self, Target { vector, apic_id }: Target) -> Result<(), Error> {
        self.check_reach(apic_id)?;
        self.registers.write(FAULT_DATA, u32::from(vector));
        self.registers.write(FAULT_ADDRESS, INTERRUPT_ADDRESS | (apic_id & 0xff) << 12);
        self.registers.write(FAULT_ADDRESS_HIGH, apic_id & !0xff);
        self.registers.write(FAULT_CONTROL, 0u32);
        [REMAP_INTERRUPTS, TRANSLATE].into_iter().try_for_each(|state| self.command(state))?;
        // Until now, firmware may have kept DMA out of most memory by these.
        if self.capability & HAS_PROTECTED_MEMORY != 0 {
            self.registers.write(PROTECTED_MEMORY, 0u32);
            await_bits(&self.platform, &self.registers, PROTECTED_MEMORY, 1, 0)?;
        }
        Ok(())
    }

    fn check_reach(&self, apic_id: u32) -> Result<(), Error> {
        let reaches = self.has_wide_ids || apic_id < 0xff;
        reaches.then_some(()).ok_or(Error::Lacks("x2APIC ids, which the first CPU needs"))
    }

    pub fn has_domain(&self, id: u16) -> bool {
        u32::from(id) < 16 << (2 * (self.capability & 7))
    }

    /// Only in caching mode does it remember that an address led nowhere.
    pub fn note_mapping(&mut self, domain: u16) -> Result<(), Error> {
        if self.capability & CACHING_MODE == 0 {
            return self.flush_writes();
        }
        self.forget_translations(domain)
    }

    pub fn forget_translations(&mut self, domain: u16) -> Result<(), Error> {
        self.invalidate(&[Cache::Translations { domain }])
    }

    /// No cache is emptied whole: QEMU would unmap all that other devices reach, and map it again.
    pub fn attach(&mut self, device: Address, domain: Option<&Domain<P>>) -> Result<(), Error> {
        let (table, offset) =
            (&self.contexts[&device.bus()], usize::from(device.0 as u8) * ENTRY_SIZE);
        // A live entry cannot be changed in one step.
        if table.read::<u64>(offset) & PRESENT != 0 {
            let domain = (table.read::<u64>(offset + 8) >> 8) as u16;
            self.set_entry(table, device.0 as u8, None);
            self.invalidate(&[Cache::Context { device, domain }, Cache::Translations { domain }])?;
        }
        let Some(to) = domain else { return Ok(()) };
        let entry =
            [to.root.device_address(), u64::from(to.id) << 8 | u64::from(self.format.levels - 2)];
        self.set_entry(&self.contexts[&device.bus()], device.0 as u8, Some(entry));
        self.invalidate(&[
            Cache::Context { device, domain: 0 },
            Cache::Translations { domain: to.id },
        ])
    }

    pub fn route(&mut self, device: Address, target: Target) -> Result<Message, Error> {
        self.check_reach(target.apic_id)?;
        let shift = if self.has_wide_ids { 32 } else { 40 };
        let low = u64::from(target.apic_id) << shift | u64::from(target.vector) << 16;
        let entry = [low, VERIFY_SOURCE | u64::from(device.0)];
        self.set_entry(&self.interrupts, target.vector, Some(entry));
        self.invalidate(&[Cache::Interrupts])?;
        let address = INTERRUPT_ADDRESS | u32::from(target.vector) << 5 | REMAPPABLE;
        Ok(Message { address, data: 0 })
    }

    pub fn unroute(&mut self, vector: u8) -> Result<(), Error> {
        self.set_entry(&self.interrupts, vector, None);
        self.invalidate(&[Cache::Interrupts])
    }

    pub fn take_faults(&self, mut report: impl FnMut(Fault)) {
        for record in fault_records(self.capability).step_by(ENTRY_SIZE) {
            let high: u64 = self.registers.read(record + 8);
            if high & FAULT_RECORDED != 0 && high != u64::MAX {
                report(Fault::of_record(self.registers.read(record), high));
                self.registers.write(record + 12, (FAULT_RECORDED >> 32) as u32);
            }
        }
        self.registers.write(FAULT_STATUS, STICKY_FAULTS);
    }

    /// Fills a vacant entry or vacates one, so that the unit never sees half of it as present.
    fn set_entry(&self, table: &P::Page, index: u8, entry: Option<[u64; 2]>) {
        let offset = usize::from(index) * ENTRY_SIZE;
        match entry {
            Some([low, high]) => {
                table.write(offset + 8, high);
                table.write(offset, low | PRESENT);
            }
            None => table.write(offset, 0u64),
        }
        self.format.publish(&self.platform, table, offset..offset + ENTRY_SIZE);
    }

    fn invalidate(&mut self, caches: &[Cache]) -> Result<(), Error> {
        self.queue.invalidate(&self.platform, &self.registers, caches)
    }

    /// An invalidation does this too.
    fn flush_writes(&self) -> Result<(), Error> {
        if self.capability & NEEDS_WRITE_FLUSH == 0 { Ok(()) } else { self.command(FLUSH_WRITES) }
    }

    fn command(&self, command: u32) -> Result<(), Error> {
        self.registers.write(COMMAND, self.registers.read::<u32>(STATUS) & KEPT | command);
        // A flush's status bit means "busy"; the others mean "done".
        await_bits(&self.platform, &self.registers, STATUS, command, command & !FLUSH_WRITES)
    }
}

fn await_bits<P: Platform>(
    platform: &P,
    registers: &P::Registers,
    register: usize,
    mask: u32,
    value: u32,
) -> Result<(), Error> {
    let done = || match registers.read::<u32>(register) {
        u32::MAX => Some(Err(Error::Vanished)),
        bits => (bits & mask == value).then_some(Ok(())),
    };
    platform.wait_for(PATIENCE, done).ok_or(Error::Timeout("carry out a command"))?
}

fn fault_records(capability: u64) -> Range<usize> {
    let (first, count) = (capability >> 24 & 0x3ff, (capability >> 40 & 0xff) + 1);
    first as usize * ENTRY_SIZE..(first + count) as usize * ENTRY_SIZE
}

//! Intel's IOMMU, in legacy mode: DMA remapping, interrupt remapping and fault records.
//!
//! A device can do nothing until it is attached to a domain or given an interrupt. Every call returns
//! only when the unit's caches agree with it, so after an error nothing that was mapped may be freed.

mod dmar;
mod domain;
mod invalidation;

pub use dmar::find_unit;
pub use domain::{ADDRESS_LIMIT, Domain};

use crate::hal::{Dma, Mmio};
use crate::pci::{Address, Message};
use crate::platform::{Error, PAGE, Platform};
use alloc::collections::BTreeMap;
use core::{fmt, ops::Range, time::Duration};
use invalidation::{Cache, Queue};

const CAPABILITY: usize = 0x08;
const EXTENDED_CAPABILITY: usize = 0x10;
const COMMAND: usize = 0x18;
const STATUS: usize = 0x1c;
const ROOT_TABLE: usize = 0x20;
const FAULT_STATUS: usize = 0x34;
const FAULT_CONTROL: usize = 0x38;
const FAULT_DATA: usize = 0x3c;
const FAULT_ADDRESS: usize = 0x40;
const INTERRUPT_TABLE: usize = 0xb8;

const NEEDS_WRITE_FLUSH: u64 = 1 << 4;
const CACHING_MODE: u64 = 1 << 7;
const THREE_LEVELS: u64 = 1 << 9;
const FOUR_LEVELS: u64 = 1 << 10;

const COHERENT: u64 = 1 << 0;
const HAS_QUEUE: u64 = 1 << 1;
const HAS_INTERRUPT_REMAPPING: u64 = 1 << 3;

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
const INTERRUPT_ADDRESS: u32 = 0xfee0_0000;
const REMAPPABLE: u32 = 0b11 << 3;

const FAULT_OVERFLOW: u32 = 1;
const FAULT_RECORDED: u64 = 1 << 63;
const FAULT_ON_READ: u64 = 1 << 62;

const PATIENCE: Duration = Duration::from_secs(5);

/// A vector on a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub vector: u8,
    pub apic_id: u8,
}

/// A request that the unit blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub source: Address,
    pub access: Access,
    /// The specification's code.
    pub reason: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read { page: u64 },
    Write { page: u64 },
    Interrupt,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { page } => write!(f, "a DMA read at {page:#x}"),
            Self::Write { page } => write!(f, "a DMA write at {page:#x}"),
            Self::Interrupt => f.write_str("an interrupt"),
        }
    }
}

/// How a unit wants its tables.
#[derive(Clone, Copy)]
struct Format {
    levels: u32,
    /// Whether its walks see what is still in the CPU's caches.
    coherent: bool,
}

impl Format {
    fn table<P: Platform>(self, platform: &P) -> Result<P::Page, Error> {
        let table = platform.page()?;
        self.publish(platform, &table, 0..PAGE);
        Ok(table)
    }

    fn publish<P: Platform>(self, platform: &P, table: &P::Page, bytes: Range<usize>) {
        if !self.coherent {
            platform.write_back(table, bytes);
        }
    }
}

/// One remapping unit. It is never turned off, so it must not be dropped.
pub struct Unit<P: Platform> {
    platform: P,
    registers: P::Registers,
    capability: u64,
    format: Format,
    queue: Queue<P>,
    root: P::Page,
    /// By bus.
    contexts: BTreeMap<u8, P::Page>,
    interrupts: P::Page,
}

impl<P: Platform> Unit<P> {
    /// Turns the unit on, for devices on `buses`. It raises `on_fault` when there are
    /// [faults](Self::take_faults).
    pub fn new(
        platform: P,
        physical: Range<u64>,
        buses: impl IntoIterator<Item = u8>,
        on_fault: Target,
    ) -> Result<Self, Error> {
        let registers = platform.registers(physical.clone());
        let capability: u64 = registers.read(CAPABILITY);
        let extended: u64 = registers.read(EXTENDED_CAPABILITY);
        let records_fit = fault_records(capability).end as u64 <= physical.end - physical.start;
        for (has, what) in [
            (extended & HAS_QUEUE != 0, "queued invalidation"),
            (extended & HAS_INTERRUPT_REMAPPING != 0, "interrupt remapping"),
            (capability & (THREE_LEVELS | FOUR_LEVELS) != 0, "three- or four-level page tables"),
            (records_fit, "fault records among its registers"),
        ] {
            has.then_some(()).ok_or(Error::Lacks(what))?;
        }
        let levels = if capability & THREE_LEVELS != 0 { 3 } else { 4 };
        let format = Format { levels, coherent: extended & COHERENT != 0 };

        // Firmware may have left it on, and one command changes one state.
        for state in [TRANSLATE, REMAP_INTERRUPTS, QUEUE] {
            registers.write(COMMAND, registers.read::<u32>(STATUS) & KEPT & !state);
            await_status(&platform, &registers, state, 0)?;
        }
        let mut unit = Self {
            queue: Queue::new(&platform, &registers)?,
            root: format.table(&platform)?,
            contexts: BTreeMap::new(),
            interrupts: format.table(&platform)?,
            platform,
            registers,
            capability,
            format,
        };
        for bus in buses {
            let table = format.table(&unit.platform)?;
            unit.set_entry(&unit.root, bus, Some([table.device_address(), 0]));
            unit.contexts.insert(bus, table);
        }
        unit.start(on_fault)?;
        Ok(unit)
    }

    fn start(&mut self, on_fault: Target) -> Result<(), Error> {
        self.registers.write(ROOT_TABLE, self.root.device_address());
        let interrupts = self.interrupts.device_address() | ONE_PAGE_OF_INTERRUPTS;
        self.registers.write(INTERRUPT_TABLE, interrupts);
        [QUEUE, SET_ROOT_TABLE, SET_INTERRUPT_TABLE]
            .into_iter()
            .try_for_each(|c| self.command(c))?;
        self.invalidate(&[Cache::Contexts, Cache::AllTranslations, Cache::Interrupts])?;

        self.take_faults(drop);
        self.registers.write(FAULT_DATA, u32::from(on_fault.vector));
        self.registers.write(FAULT_ADDRESS, INTERRUPT_ADDRESS | u32::from(on_fault.apic_id) << 12);
        self.registers.write(FAULT_CONTROL, 0u32);
        [REMAP_INTERRUPTS, TRANSLATE].into_iter().try_for_each(|state| self.command(state))
    }

    /// An empty domain, whose tables come from `platform`. No two live domains may share an id.
    pub fn domain(&self, platform: P, id: u16) -> Result<Domain<P>, Error> {
        // Caching mode keeps id 0 for itself.
        if id == 0 || u32::from(id) >= 16 << (2 * (self.capability & 7)) {
            return Err(Error::Lacks("enough domains"));
        }
        Domain::new(platform, self.format, id)
    }

    /// Maps `frames` at consecutive unmapped `addresses`. `NoMemory` leaves them unmapped.
    pub fn map(
        &mut self,
        domain: &mut Domain<P>,
        addresses: Range<u64>,
        frames: impl Iterator<Item = u64>,
    ) -> Result<(), Error> {
        domain.reserve(addresses.clone())?;
        for (address, frame) in addresses.step_by(PAGE).zip(frames) {
            domain.set_page(address, Some(frame));
        }
        if self.capability & CACHING_MODE == 0 {
            return self.flush_writes();
        }
        self.invalidate(&[Cache::Translations { domain: domain.id }])
    }

    /// Undoes one [`map`](Self::map).
    pub fn unmap(&mut self, domain: &mut Domain<P>, addresses: Range<u64>) -> Result<(), Error> {
        addresses.step_by(PAGE).for_each(|address| domain.set_page(address, None));
        self.invalidate(&[Cache::Translations { domain: domain.id }])
    }

    /// Moves a device to a domain, or to none. A domain must outlive its devices' stay.
    ///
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

    /// Lets `device`, and no other, raise a vector that is not yet routed, by sending the result.
    pub fn route(&mut self, device: Address, target: Target) -> Result<Message, Error> {
        let low = u64::from(target.apic_id) << 40 | u64::from(target.vector) << 16;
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

    /// Reports and clears each fault record. Faults that found no free record are lost.
    pub fn take_faults(&mut self, mut report: impl FnMut(Fault)) {
        for record in fault_records(self.capability).step_by(ENTRY_SIZE) {
            let high: u64 = self.registers.read(record + 8);
            if high & FAULT_RECORDED == 0 {
                continue;
            }
            let page = self.registers.read::<u64>(record) & !(PAGE as u64 - 1);
            self.registers.write(record + 12, (FAULT_RECORDED >> 32) as u32);
            let reason = (high >> 32) as u8;
            let access = match reason {
                0x20..0x30 => Access::Interrupt,
                _ if high & FAULT_ON_READ != 0 => Access::Read { page },
                _ => Access::Write { page },
            };
            report(Fault { source: Address(high as u16), access, reason });
        }
        self.registers.write(FAULT_STATUS, FAULT_OVERFLOW);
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
        await_status(&self.platform, &self.registers, command, command & !FLUSH_WRITES)
    }
}

fn await_status<P: Platform>(
    platform: &P,
    registers: &P::Registers,
    mask: u32,
    value: u32,
) -> Result<(), Error> {
    let done = || (registers.read::<u32>(STATUS) & mask == value).then_some(());
    platform.wait_for(PATIENCE, done).ok_or(Error::Timeout("carry out a command"))
}

fn fault_records(capability: u64) -> Range<usize> {
    let (first, count) = (capability >> 24 & 0x3ff, (capability >> 40 & 0xff) + 1);
    first as usize * ENTRY_SIZE..(first + count) as usize * ENTRY_SIZE
}

//! The first entries of a function's MSI-X table.

use super::{Function, Regions};
use crate::hal::Mmio;
use crate::platform::{Error, Platform};
use core::ops::Range;

const MSIX: u8 = 0x11;
const CONTROL: usize = 2;
const TABLE: usize = 4;
const ENABLE: u16 = 1 << 15;
const TABLE_SIZE: u16 = 0x7ff;

const ENTRY_SIZE: u64 = 16;
const ADDRESS_LOW: usize = 0;
const ADDRESS_HIGH: usize = 4;
const DATA: usize = 8;
const MASK: usize = 12;

/// The write with which a device interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub address: u32,
    pub data: u32,
}

impl Message {
    /// One that goes straight to a CPU, where no IOMMU remaps it.
    pub fn unremapped(vector: u8, apic_id: u8) -> Self {
        Self { address: 0xfee0_0000 | u32::from(apic_id) << 12, data: vector.into() }
    }
}

#[derive(Debug)]
pub struct MsiX<R> {
    table: Range<u64>,
    entries: R,
}

impl<R: Mmio> MsiX<R> {
    /// Turns MSI-X on, with the `used` first entries masked.
    pub fn enable(
        platform: &impl Platform<Registers = R>,
        function: &Function<R>,
        regions: &Regions,
        used: u16,
    ) -> Result<Self, Error> {
        function.check_presence()?;
        let lacks = Error::Lacks("MSI-X");
        let msix = function.capability(MSIX).ok_or(lacks)?;
        let entries = u64::from(function.config.read::<u16>(msix + CONTROL) & TABLE_SIZE) + 1;
        let place: u32 = function.config.read(msix + TABLE);
        let region = regions.get(place as usize & 7).ok_or(lacks)?;
        let start = region.start + u64::from(place & !7);
        let end = start + u64::from(used) * ENTRY_SIZE;
        if u64::from(used) > entries || end > region.end {
            return Err(lacks);
        }
        let this = Self {
            table: start..start + entries * ENTRY_SIZE,
            entries: platform.registers(start..end),
        };
        (0..used.into()).for_each(|entry| this.set_masked(entry, true));
        function.config.write(msix + CONTROL, ENABLE);
        Ok(this)
    }

    /// Whether whoever maps these addresses could rewrite the table.
    pub fn overlaps(&self, physical: &Range<u64>) -> bool {
        self.table.start < physical.end && physical.start < self.table.end
    }

    /// The entry must be masked.
    pub fn set_message(&self, entry: usize, message: Message) {
        self.write(entry, ADDRESS_LOW, message.address);
        self.write(entry, ADDRESS_HIGH, 0);
        self.write(entry, DATA, message.data);
    }

    /// An interrupt that comes while the entry is masked is delivered when it is unmasked.
    pub fn set_masked(&self, entry: usize, masked: bool) {
        self.write(entry, MASK, u32::from(masked));
    }

    fn write(&self, entry: usize, register: usize, value: u32) {
        self.entries.write(entry * ENTRY_SIZE as usize + register, value);
    }
}

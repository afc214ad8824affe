//! What the machine's firmware says, whichever way the kernel was booted.

use crate::memory::physical::{self, MAPPED_AT_BOOT, firmware_bytes};
use crate::memory::{PAGE, Ram};
use alloc::vec::Vec;
use arrakis_drivers::firmware::{acpi, uefi};
use core::ops::Range;

const MIB: u64 = 1 << 20;
/// Where a CPU can start, clear of what real mode's own tables took.
const LOW_MEMORY: Range<u64> = 0x8000..0xa_0000;

/// What a boot protocol tells the kernel. Addresses are physical.
pub struct BootInfo {
    /// All that firmware has left, the kernel and the boot image included.
    pub ram: Ram,
    pub image: Range<u64>,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub enum Origin {
    /// The `arrakis` command has made the machine, and is on its serial port.
    Command { rsdp: u64 },
    /// UEFI has started an image.
    Firmware { system_table: u64, unix_time: Option<u64>, map: &'static [u8], stride: usize },
}

impl BootInfo {
    /// Leaves only free memory in `ram`, and returns a page in which other CPUs can start. There is no heap
    /// yet, and so no way to reach a table above the memory that is mapped at boot.
    pub fn set_memory_aside(&mut self) -> Option<u64> {
        let low = |address: u64, len| {
            (address.checked_add(len as u64)? <= MAPPED_AT_BOOT)
                .then(|| firmware_bytes(address, len))?
        };
        let dmar = self.origin.rsdp(low).and_then(|rsdp| acpi::dmar(low, rsdp).ok()?);
        // Some firmware forgets to leave these out of its map.
        dmar.iter().flat_map(|dmar| dmar.reserved()).for_each(|region| self.ram.remove(region));
        self.ram.remove(self.image.clone());
        self.ram.remove(0..LOW_MEMORY.start);
        let page = self.ram.take(PAGE, LOW_MEMORY.end);
        self.ram.remove(0..MIB);
        self.ram.remove(physical::kernel());
        page
    }
}

impl Origin {
    pub fn rsdp(self, memory: impl Fn(u64, usize) -> Option<&'static [u8]> + Copy) -> Option<u64> {
        match self {
            Self::Command { rsdp } => Some(rsdp),
            Self::Firmware { system_table, .. } => uefi::rsdp(memory, system_table),
        }
    }

    pub fn is_command(self) -> bool {
        matches!(self, Self::Command { .. })
    }

    /// The addresses that firmware says are not for devices' BARs.
    pub fn listed_memory(self) -> Vec<Range<u64>> {
        match self {
            Self::Command { .. } => Vec::new(),
            Self::Firmware { map, stride, .. } => uefi::listed(map, stride).collect(),
        }
    }
}

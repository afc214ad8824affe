//! The few facts that the kernel takes from the firmware's ACPI tables.

use crate::memory::physical::firmware_bytes;
use alloc::vec::Vec;
use zerocopy::FromBytes;

const HEADER_LEN: usize = 36;

pub struct Acpi {
    pub ecam: Vec<Ecam>,
    /// The whole DMAR table, which describes the IOMMUs.
    pub dmar: Option<&'static [u8]>,
    pub local_apic: u64,
    /// One for each usable CPU.
    pub apic_ids: Vec<u32>,
    /// The I/O port of the power management timer.
    pub timer_port: u16,
    pub soft_off: Option<SoftOff>,
}

/// A window on PCI configuration space.
#[derive(Clone, Copy, Debug)]
pub struct Ecam {
    /// The address of bus 0.
    pub base: u64,
    pub segment: u16,
    pub first_bus: u8,
    pub last_bus: u8,
}

/// How to enter sleep state S5.
#[derive(Clone, Copy)]
pub struct SoftOff {
    pub port: u16,
    pub sleep_type: u8,
}

impl Acpi {
    pub fn read(rsdp: u64) -> Option<Self> {
        let tables = tables(rsdp)?;
        let find = |name: &[u8; 4]| tables.iter().copied().find(|table| table.starts_with(name));
        let (madt, fadt) = (find(b"APIC")?, find(b"FACP")?);
        let windows = find(b"MCFG").and_then(|mcfg| mcfg.get(44..)).unwrap_or_default();
        Some(Self {
            ecam: windows.chunks_exact(16).filter_map(ecam).collect(),
            dmar: find(b"DMAR"),
            local_apic: field::<u32>(madt, 36)?.into(),
            apic_ids: apic_ids(madt.get(44..)?)?,
            timer_port: field(fadt, 76).filter(|&port| port != 0)?,
            soft_off: soft_off(fadt),
        })
    }
}

fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(T::read_from_prefix(bytes.get(offset..)?).ok()?.0)
}

fn table(address: u64) -> Option<&'static [u8]> {
    let len: u32 = field(firmware_bytes(address, HEADER_LEN)?, 4)?;
    firmware_bytes(address, len as usize)
}

fn tables(rsdp: u64) -> Option<Vec<&'static [u8]>> {
    let rsdp = firmware_bytes(rsdp, 36).filter(|rsdp| rsdp.starts_with(b"RSD PTR "))?;
    let extended = rsdp[15] >= 2;
    let pointer = |bytes: &[u8]| match extended {
        true => field::<u64>(bytes, 0),
        false => field::<u32>(bytes, 0).map(u64::from),
    };
    let (root, width) = if extended { (24, 8) } else { (16, 4) };
    let entries = table(pointer(&rsdp[root..])?)?.get(HEADER_LEN..)?;
    Some(entries.chunks_exact(width).filter_map(pointer).filter_map(table).collect())
}

fn ecam(entry: &[u8]) -> Option<Ecam> {
    Some(Ecam {
        base: field(entry, 0)?,
        segment: field(entry, 8)?,
        first_bus: entry[10],
        last_bus: entry[11],
    })
}

fn apic_ids(mut entries: &[u8]) -> Option<Vec<u32>> {
    const LOCAL_APIC: u8 = 0;
    const LOCAL_X2APIC: u8 = 9;
    let mut ids = Vec::new();
    while let [kind, len @ 2..=255, ..] = *entries {
        let (entry, rest) = entries.split_at_checked(len.into())?;
        entries = rest;
        let (id, flags): (u32, u32) = match kind {
            LOCAL_APIC => (field::<u8>(entry, 3)?.into(), field(entry, 4)?),
            LOCAL_X2APIC => (field(entry, 4)?, field(entry, 8)?),
            _ => continue,
        };
        if flags & 1 != 0 && !ids.contains(&id) {
            ids.push(id);
        }
    }
    Some(ids)
}

/// Reads the first element of the DSDT's `_S5_` package, which is a constant in practice.
fn soft_off(fadt: &[u8]) -> Option<SoftOff> {
    const BYTE_PREFIX: u8 = 0x0a;
    let dsdt = table(field::<u32>(fadt, 40)?.into())?;
    let package = dsdt.windows(9).find(|bytes| bytes.starts_with(b"_S5_\x12"))?;
    let sleep_type = if package[7] == BYTE_PREFIX { package[8] } else { package[7] };
    Some(SoftOff { port: field(fadt, 64)?, sleep_type })
}

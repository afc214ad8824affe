//! The few facts that the kernel takes from the ACPI tables.

use super::dmar::Dmar;
use super::{Error, Memory, field, is_whole, records};
use crate::pci::Ecam;
use alloc::vec::Vec;

const HEADER_LEN: usize = 36;
const MOST_LEN: usize = 16 << 20;
/// In a generic address.
const IO_SPACE: u8 = 1;

#[derive(Debug)]
pub struct Acpi<'a> {
    /// The windows on the configuration space of PCI segment 0.
    pub ecam: Vec<Ecam>,
    pub dmar: Option<Dmar<'a>>,
    /// One for each usable CPU.
    pub apic_ids: Vec<u32>,
    /// The I/O port of the power management timer.
    pub timer_port: u16,
    pub soft_off: Option<SoftOff>,
}

/// How to enter sleep state S5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SoftOff {
    pub port: u16,
    pub sleep_type: u8,
}

/// A 16550 serial port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial {
    pub port: u16,
    pub baud: u32,
}

impl<'a> Acpi<'a> {
    /// Checksums are not verified: too much firmware gets them wrong.
    pub fn read(memory: impl Memory<'a>, rsdp: u64) -> Result<Self, Error> {
        let find = |name| find(memory, rsdp, name);
        let madt = find("APIC")?.ok_or(Error::Lacks("a list of processors (MADT)"))?;
        let processors = madt.get(44..).filter(|entries| is_whole::<u8>(entries, 1));
        let fadt = find("FACP")?.ok_or(Error::Lacks("a FADT"))?;
        let windows = find("MCFG")?.and_then(|mcfg| mcfg.get(44..)).unwrap_or_default();
        let windows = windows.chunks_exact(16).filter(|entry| field(entry, 8) == Some(0u16));
        Ok(Self {
            ecam: windows.map(ecam).collect::<Option<_>>().ok_or(Error::Malformed("MCFG"))?,
            dmar: dmar(memory, rsdp)?,
            apic_ids: apic_ids(processors.ok_or(Error::Malformed("MADT"))?),
            timer_port: port(fadt, 208, 76).ok_or(Error::Lacks("a power management timer"))?,
            soft_off: soft_off(memory, fadt),
        })
    }
}

/// This needs no heap, so memory that the table reserves can be set aside before there is one.
pub fn dmar<'a>(memory: impl Memory<'a>, rsdp: u64) -> Result<Option<Dmar<'a>>, Error> {
    find(memory, rsdp, "DMAR")?.map(Dmar::new).transpose()
}

/// The port to which firmware redirects its own console, if that is a 16550 in I/O space.
pub fn console<'a>(memory: impl Memory<'a>, rsdp: u64) -> Option<Serial> {
    let spcr = find(memory, rsdp, "SPCR").ok()??;
    let baud = match field::<u8>(spcr, 58)? {
        3 => 9600,
        4 => 19_200,
        6 => 57_600,
        _ => 115_200,
    };
    let port = field::<u64>(spcr, 44)?.try_into().ok().filter(|port| (1..0xfff8).contains(port))?;
    (matches!(spcr[36], 0 | 1 | 0x12) && spcr[40] == IO_SPACE).then_some(Serial { port, baud })
}

fn table<'a>(memory: impl Memory<'a>, address: u64) -> Option<&'a [u8]> {
    let len = field::<u32>(memory(address, HEADER_LEN).filter(|_| address != 0)?, 4)? as usize;
    (HEADER_LEN..=MOST_LEN).contains(&len).then(|| memory(address, len))?
}

/// Looks in the XSDT, or in the RSDT if there is none.
fn find<'a>(
    memory: impl Memory<'a>,
    rsdp: u64,
    name: &'static str,
) -> Result<Option<&'a [u8]>, Error> {
    let first = memory(rsdp, 20).filter(|rsdp| rsdp.starts_with(b"RSD PTR "));
    let first = first.ok_or(Error::Lacks("a root pointer"))?;
    let xsdt = || table(memory, field(memory(rsdp, 36).filter(|_| first[15] >= 2)?, 24)?);
    let rsdt = || table(memory, field::<u32>(first, 16)?.into());
    let root = xsdt().map(|xsdt| (xsdt, 8)).or_else(|| Some((rsdt()?, 4)));
    let (root, width) = root.ok_or(Error::Malformed("root"))?;
    let address = |entry: &[u8]| entry.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let mut addresses = root[HEADER_LEN..].chunks_exact(width).map(address);
    let found = addresses.find(|&at| at != 0 && memory(at, 4) == Some(name.as_bytes()));
    found.map(|at| table(memory, at).ok_or(Error::Malformed(name))).transpose()
}

fn ecam(entry: &[u8]) -> Option<Ecam> {
    let (base, buses) = (field::<u64>(entry, 0)?, entry[10]..=entry[11]);
    let is_sound =
        (1..1 << 46).contains(&base) && base.is_multiple_of(1 << 20) && !buses.is_empty();
    is_sound.then_some(Ecam { base, buses })
}

fn apic_ids(entries: &[u8]) -> Vec<u32> {
    const LOCAL_APIC: u8 = 0;
    const LOCAL_X2APIC: u8 = 9;
    // All ones stands in for a processor that is absent, or that the other kind of entry lists.
    let enabled = |entry: &[u8]| match entry[0] {
        LOCAL_APIC if field::<u32>(entry, 4)? & 1 != 0 && entry[3] != u8::MAX => {
            Some(entry[3].into())
        }
        LOCAL_X2APIC if field::<u32>(entry, 8)? & 1 != 0 => {
            field(entry, 4).filter(|&id| id != u32::MAX)
        }
        _ => None,
    };
    let mut ids = Vec::new();
    for id in records::<u8>(entries, 1).filter_map(enabled) {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    ids
}

/// An I/O port that the FADT names twice: as a generic address, which wins, and as a number.
fn port(fadt: &[u8], generic: usize, plain: usize) -> Option<u16> {
    let newer = field::<u64>(fadt, generic + 4).filter(|&at| at != 0 && fadt[generic] == IO_SPACE);
    let address = newer.or(field::<u32>(fadt, plain).map(u64::from))?;
    address.try_into().ok().filter(|&port| port != 0)
}

/// Reads the first element of the DSDT's `_S5_` package, which is a constant in practice.
fn soft_off<'a>(memory: impl Memory<'a>, fadt: &[u8]) -> Option<SoftOff> {
    const BYTE_PREFIX: u8 = 0x0a;
    let newer = field(fadt, 140).and_then(|address| table(memory, address));
    let dsdt = newer.or_else(|| table(memory, field::<u32>(fadt, 40)?.into()))?;
    let name = dsdt.windows(5).position(|bytes| bytes == b"_S5_\x12")?;
    // The package's length takes up to four bytes, and the count of its elements follows.
    let first = name + 7 + usize::from(*dsdt.get(name + 5)? >> 6);
    let sleep_type = *dsdt.get(first + usize::from(*dsdt.get(first)? == BYTE_PREFIX))?;
    Some(SoftOff { port: port(fadt, 172, 64)?, sleep_type })
}

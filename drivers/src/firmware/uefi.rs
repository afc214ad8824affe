//! What UEFI leaves behind once its boot services have ended.

use super::{Memory, field};
use crate::platform::PAGE;
use core::ops::Range;

const ACPI_2: [u8; 16] = *b"\x71\xe8\x68\x88\xf1\xe4\xd3\x11\xbc\x22\x00\x80\xc7\x3c\x88\x81";
const ACPI_1: [u8; 16] = *b"\x30\x2d\x9d\xeb\x88\x2d\xd3\x11\x9a\x16\x00\x90\x27\x3f\xc1\x4d";

const DESCRIPTOR_LEN: usize = 40;
/// Memory past 16 TiB is left unused.
const ADDRESS_LIMIT: u64 = 1 << 44;
const WRITE_BACK: u64 = 1 << 3;
/// Set aside for a special purpose, such as an accelerator's memory.
const SPECIAL: u64 = 1 << 18;
const RUNTIME: u64 = 1 << 63;

/// The RAM that is now free, the loaded program's included, from a map with an entry every `stride`
/// bytes. Neighbouring entries, of which real firmware has hundreds, are joined.
pub fn free_memory(map: &[u8], stride: usize) -> impl Iterator<Item = Range<u64>> {
    // The code and data of loaders and of boot services, and what nothing used.
    let is_free = |kind, attributes: u64| {
        matches!(kind, 1..=4 | 7) && attributes & (WRITE_BACK | SPECIAL | RUNTIME) == WRITE_BACK
    };
    joined(map, stride, is_free)
}

/// Every address that the map lists, and that therefore cannot be given to a device.
pub fn listed(map: &[u8], stride: usize) -> impl Iterator<Item = Range<u64>> {
    joined(map, stride, |_, _| true)
}

fn joined(
    map: &[u8],
    stride: usize,
    is_wanted: fn(u32, u64) -> bool,
) -> impl Iterator<Item = Range<u64>> {
    let wanted = move |entry: &[u8]| {
        let (start, pages): (u64, u64) = (field(entry, 8)?, field(entry, 24)?);
        let end = start.checked_add(pages.checked_mul(PAGE as u64)?)?;
        (is_wanted(field(entry, 0)?, field(entry, 32)?) && end <= ADDRESS_LIMIT)
            .then_some(start..end)
    };
    let mut ranges = map.chunks_exact(stride.max(DESCRIPTOR_LEN)).filter_map(wanted).peekable();
    core::iter::from_fn(move || {
        let mut range = ranges.next()?;
        while let Some(next) = ranges.next_if(|next| next.start == range.end) {
            range.end = next.end;
        }
        Some(range)
    })
}

/// The address of ACPI's root pointer, from the system table's list.
pub fn rsdp<'a>(memory: impl Memory<'a>, system_table: u64) -> Option<u64> {
    const ENTRY_LEN: usize = 24;
    let [count, address]: [u64; 2] = field(memory(system_table, 120)?, 104)?;
    let entries = memory(address, (count as usize).checked_mul(ENTRY_LEN)?)?;
    let find = |name: &[u8; 16]| entries.chunks(ENTRY_LEN).find(|entry| entry.starts_with(name));
    field(find(&ACPI_2).or(find(&ACPI_1))?, 16)
}

/// Seconds since 1970 for an `EFI_TIME`, read as UTC. `None` if the clock was never set.
pub fn unix_time(time: [u8; 16]) -> Option<u64> {
    let [year_0, year_1, month, day, hour, minute, second, ..] = time.map(u64::from);
    let year = year_1 << 8 | year_0;
    if year < 1970 || !(1..=12).contains(&month) || !(1..=31).contains(&day) {
        return None;
    }
    // With years that start in March, the leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1;
    const DAYS_BEFORE_1970: u64 = 719_468;
    Some((((days - DAYS_BEFORE_1970) * 24 + hour) * 60 + minute) * 60 + second)
}

//! Where things are in every address space of an application.
//!
//! A TLB finds a page by the low bits of its number, and the busiest pages of a range are its first. So the
//! ranges that a request touches start at different offsets within 8 MiB.

use core::ops::Range;

/// Shared objects and position-independent programs, far apart, so that the jumps which replace their
/// `syscall` instructions find free pages to land on.
pub const CODE: Range<u64> = 0x4000_0024_0000..0x5f00_0000_0000;
/// The `brk` heap.
pub const BREAK: Range<u64> = 0x5f00_001a_0000..0x5f80_0000_0000;

/// The loader's own segments; `build.rs` links it here.
pub const IMAGE: Range<u64> = 0x6000_0000_0000..0x6000_1000_0000;
pub const MACHINE_PAGE: u64 = 0x6000_103b_0000;
pub const VDSO_PAGE: u64 = MACHINE_PAGE + 0x2000;
pub const REPORT: u64 = MACHINE_PAGE + 0x10_0000;
pub const CHANNELS: Range<u64> = 0x6000_2000_0000..0x6000_4000_0000;
// On Linux, `arrakis_queue::host::linux` takes 8 MiB from 0x6000_1800_0000.
pub const ROOT_IMAGE: u64 = 0x6001_0000_0000;
pub const ARENA: Range<u64> = 0x6100_004c_0000..0x6112_0000_0000;
/// The end of the arena.
pub const STACKS: Range<u64> = 0x6110_0057_0000..ARENA.end;
/// Registers and DMA memory.
pub const DEVICES: Range<u64> = 0x6200_0060_0000..0x6300_0000_0000;

/// What the program's memory calls may not touch.
pub const LIBRARY: Range<u64> = IMAGE.start..DEVICES.end;
pub const END: u64 = 0x7fff_ffff_f000;

pub const PAGE: u64 = arrakis_abi::PAGE_SIZE as u64;

/// Whether `start..start + len` is all the program's to use.
#[inline]
pub fn is_programs(start: u64, len: u64) -> bool {
    start
        .checked_add(len)
        .is_some_and(|end| end <= LIBRARY.start || (start >= LIBRARY.end && end <= END))
}

//! Changes to the address space. Only [`map_for_library`] reaches the library's own range.

use super::host::{linux, raw};
use super::layout::{self, PAGE};
use crate::errno::{EINVAL, ENOMEM, Errno, Result, require};
use arrakis_abi::{Error, Handle, call};
use linux_raw_sys::general::*;

pub const READ_WRITE: u32 = PROT_READ | PROT_WRITE;

/// What a mapping shows.
#[derive(Clone, Copy)]
pub enum Backing {
    Zeros,
    /// A memory object, from this offset on.
    Object(Handle, u64),
}

pub fn map(address: u64, len: u64, prot: u32, flags: u32, backing: Backing) -> Result {
    require(layout::is_programs(address, len), ENOMEM)?;
    // SAFETY: the range is not the library's, and a range that the host chooses is unused.
    unsafe { map_unchecked(address, len, prot, flags, backing) }
}

/// Maps an object at a free place in the library's range, for good.
pub fn map_for_library(address: u64, len: u64, prot: u32, object: Handle) -> Result<()> {
    let flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    // SAFETY: replaces nothing.
    unsafe { map_unchecked(address, len, prot, flags, Backing::Object(object, 0)) }.map(drop)
}

/// # Safety
/// Must not replace memory that the library uses.
pub(super) unsafe fn map_unchecked(
    address: u64,
    len: u64,
    prot: u32,
    flags: u32,
    backing: Backing,
) -> Result {
    // SAFETY: passed on to the caller.
    unsafe {
        match backing {
            Backing::Zeros => {
                let flags = (flags | MAP_ANONYMOUS).into();
                linux(__NR_mmap, [address, len, prot.into(), flags, u64::MAX, 0])
            }
            Backing::Object(Handle(object), offset) => {
                let arguments = [address, len, prot.into(), flags.into(), object, offset];
                Error::decode(raw(call::MAP, arguments)).map_err(Errno::from)
            }
        }
    }
}

fn change(number: u32, address: u64, len: u64, how: u32) -> Result {
    require(layout::is_programs(address, len), EINVAL)?;
    // SAFETY: the range is not the library's.
    unsafe { linux(number, [address, len, how.into()]) }
}

pub fn unmap(address: u64, len: u64) -> Result {
    change(__NR_munmap, address, len, 0)
}

/// Unmaps all that is not the library's.
pub fn unmap_program() {
    let mut kept: alloc::vec::Vec<_> = arrakis_queue::host::linux::ring_mappings().collect();
    kept.extend([layout::LIBRARY, layout::END..layout::END]);
    kept.sort_unstable_by_key(|range| range.start);
    let mut start = 0;
    for range in kept {
        _ = unmap(start, range.start.saturating_sub(start));
        start = start.max(range.end);
    }
}

pub fn protect(address: u64, len: u64, prot: u32) -> Result {
    change(__NR_mprotect, address, len, prot)
}

pub fn advise(address: u64, len: u64, advice: u32) -> Result {
    change(__NR_madvise, address, len, advice)
}

pub fn remap(address: u64, len: u64, new_len: u64, flags: u32, to: u64) -> Result {
    let fixed = flags & MREMAP_FIXED != 0;
    require(
        layout::is_programs(address, len) && (!fixed || layout::is_programs(to, new_len)),
        EINVAL,
    )?;
    // SAFETY: neither range is the library's.
    unsafe { linux(__NR_mremap, [address, len, new_len, flags.into(), to]) }
}

/// Changes bytes of a private executable page through `write`, while other threads may be running it.
pub fn edit_code(address: u64, write: impl FnOnce() -> Result<()>) -> Result<()> {
    let page = address & !(PAGE - 1);
    protect(page, PAGE, READ_WRITE | PROT_EXEC)?;
    // Copied by a fault, the page could cost the process its life.
    let written = advise(page, PAGE, MADV_POPULATE_WRITE).and_then(|_| write());
    protect(page, PAGE, PROT_READ | PROT_EXEC)?;
    written
}

/// Replaces a two-byte instruction in one store, so that another CPU runs the old one or the new.
pub fn swap_instruction(address: u64, new: [u8; 2]) -> Result<()> {
    require(address % 64 != 63, EINVAL)?;
    super::user::writable(address, 2)?;
    let new = u16::from_le_bytes(new);
    // SAFETY: the bytes are the program's and writable. x86 makes a store within a cache line atomic.
    unsafe { core::arch::asm!("mov word ptr [{}], {:x}", in(reg) address, in(reg) new) };
    Ok(())
}

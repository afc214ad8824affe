//! The program's memory. A bad pointer is EFAULT.
//!
//! Each page is first touched by an instruction whose fault the signal handler turns into an error, and
//! is then used in place. A program that unmaps a buffer during a call on it ends its application.

use super::layout::{self, PAGE};
use crate::errno::{EFAULT, ENAMETOOLONG, ENOMEM, Result, require};
use alloc::vec::Vec;
use core::arch::asm;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Touches a byte. The handler knows a probe by the marker after it, skips it, and clears `eax`.
macro_rules! probe {
    ($instruction:literal, $address:expr) => {{
        let reached: u32;
        // SAFETY: changes no memory, and a fault is recovered from.
        unsafe {
            asm!($instruction, "nop dword ptr [rax + 0x41]", in("rdi") $address,
                inout("eax") 1 => reached, options(nostack))
        };
        reached != 0
    }};
}

/// `ds cmp`, `ds or` and `lock or` of `byte ptr [rdi], 0`, each with the marker.
const MARKED_PROBES: [[u8; 8]; 3] = [
    [0x3e, 0x80, 0x3f, 0x00, 0x0f, 0x1f, 0x40, 0x41],
    [0x3e, 0x80, 0x0f, 0x00, 0x0f, 0x1f, 0x40, 0x41],
    [0xf0, 0x80, 0x0f, 0x00, 0x0f, 0x1f, 0x40, 0x41],
];

/// If the library's instruction at `rip` is a probe, where to go on from.
pub(super) fn after_probe(rip: u64) -> Option<u64> {
    // SAFETY: the library's code is readable, and goes on for longer than this after any instruction.
    let bytes = layout::IMAGE.contains(&rip).then(|| unsafe { (rip as *const [u8; 8]).read() })?;
    MARKED_PROBES.contains(&bytes).then_some(rip + 8)
}

/// Probes every page of a range that is not empty.
#[inline(always)]
fn touch(address: u64, len: usize, reach: impl Fn(u64) -> bool) -> Result<()> {
    #[inline(never)]
    fn each_page(address: u64, len: u64, reach: impl Fn(u64) -> bool) -> bool {
        let later =
            || (address / PAGE + 1..(address + len).div_ceil(PAGE)).all(|page| reach(page * PAGE));
        layout::is_programs(address, len) && reach(address) && later()
    }
    let is_reached = match len as u64 <= PAGE - address % PAGE {
        true => address < layout::END && !layout::LIBRARY.contains(&address) && reach(address),
        false => each_page(address, len as u64, reach),
    };
    require(is_reached, EFAULT)
}

/// The program's bytes, for the length of its call.
#[inline]
pub fn readable<'a>(address: u64, len: usize) -> Result<&'a [u8]> {
    if len == 0 {
        return Ok(&[]);
    }
    touch(address, len, |at| probe!(".byte 0x3e, 0x80, 0x3f, 0x00", at))?;
    // SAFETY: the bytes are mapped and not the library's. Nothing trusts them to stay as they are.
    Ok(unsafe { core::slice::from_raw_parts(address as *const u8, len) })
}

/// Checks that the program's bytes can be written, and takes their page faults now.
#[inline]
pub fn writable(address: u64, len: usize) -> Result<()> {
    if len == 0 {
        return Ok(());
    }
    touch(address, len, |at| probe!(".byte 0xf0, 0x80, 0x0f, 0x00", at))
}

#[inline]
pub fn write_bytes(address: u64, bytes: &[u8]) -> Result<()> {
    if !bytes.is_empty() {
        // The probed bytes are about to be replaced, so no other thread's write needs a lock to survive.
        touch(address, bytes.len(), |at| probe!(".byte 0x3e, 0x80, 0x0f, 0x00", at))?;
        // SAFETY: the destination is writable and not the library's.
        unsafe { bytes.as_ptr().copy_to(address as *mut u8, bytes.len()) };
    }
    Ok(())
}

/// Lets `fill` write the program's bytes in place.
pub fn fill<T>(address: u64, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
    if len == 0 {
        return fill(&mut []);
    }
    writable(address, len)?;
    // SAFETY: the bytes are writable and not the library's, and the slice does not outlive `fill`.
    fill(unsafe { core::slice::from_raw_parts_mut(address as *mut u8, len) })
}

#[inline]
pub fn read<T: FromBytes>(address: u64) -> Result<T> {
    T::read_from_bytes(readable(address, size_of::<T>())?).map_err(|_| EFAULT)
}

#[inline]
pub fn write<T: IntoBytes + Immutable>(address: u64, value: T) -> Result<()> {
    write_bytes(address, value.as_bytes())
}

/// Reads through a pointer that may be null.
pub fn read_optional<T: FromBytes>(address: u64) -> Result<Option<T>> {
    (address != 0).then(|| read(address)).transpose()
}

/// Writes through a pointer that may be null.
pub fn write_optional<T: IntoBytes + Immutable>(address: u64, value: T) -> Result<()> {
    if address == 0 { Ok(()) } else { write(address, value) }
}

/// A C string of fewer than `limit` bytes.
pub fn read_string(mut address: u64, limit: usize) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        let rest_of_page = readable(address, (PAGE - address % PAGE) as usize)?;
        let end = rest_of_page.iter().position(|&byte| byte == 0);
        let part = &rest_of_page[..end.unwrap_or(rest_of_page.len())];
        text.try_reserve(part.len()).map_err(|_| ENOMEM)?;
        text.extend_from_slice(part);
        require(text.len() < limit, ENAMETOOLONG)?;
        if end.is_some() {
            return Ok(text);
        }
        address += rest_of_page.len() as u64;
    }
}

//! One function for each `syscall`.

#![allow(unsafe_code)]

use super::linux;
use arrakis_abi::console::Stream;
use arrakis_abi::{Error, Handle, call};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::time::Duration;

const MUNMAP: u64 = 11;

/// Makes a system call, and returns `rax` undecoded.
///
/// # Safety
/// Whatever the call does to memory and to the thread must be sound.
#[inline]
pub unsafe fn syscall(number: u64, arguments: [u64; 6]) -> u64 {
    // SAFETY: passed on to the caller.
    unsafe {
        if linux::translates(number) {
            let sleep = |number, arguments| Some(instruction(number, arguments));
            return linux::translate(number, arguments, &sleep).expect("no sleep is abandoned");
        }
        instruction(number, arguments)
    }
}

/// # Safety
/// As for [`syscall`].
#[inline]
pub(super) unsafe fn instruction(number: u64, arguments: [u64; 6]) -> u64 {
    let result;
    // SAFETY: the instruction changes only these registers; the caller answers for the call.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Sends an encoded request, and returns the length of the reply.
pub(super) fn exchange(request: &[u8], reply: &mut [u8]) -> Result<usize, Error> {
    let (from, to) = (request.as_ptr() as u64, reply.as_mut_ptr() as u64);
    let arguments = [from, request.len() as u64, to, reply.len() as u64, 0, 0];
    // SAFETY: the call writes only to `reply`.
    Error::decode(unsafe { syscall(call::CONTROL, arguments) }).map(|len| len as usize)
}

/// [`call::MAP`], whose `protection` and `flags` are `mmap`'s.
///
/// # Safety
/// With `MAP_FIXED`, nothing may use what was at `address`.
pub unsafe fn map(
    address: usize,
    len: usize,
    protection: u32,
    flags: u32,
    handle: Handle,
    offset: u64,
) -> Result<NonNull<u8>, Error> {
    let arguments = [address as u64, len as u64, protection.into(), flags.into(), handle.0, offset];
    // SAFETY: the call replaces a mapping only as the caller allowed.
    let mapped = Error::decode(unsafe { syscall(call::MAP, arguments) })?;
    NonNull::new(mapped as *mut u8).ok_or(Error::BadAddress)
}

/// # Safety
/// Nothing may use the range afterwards.
pub unsafe fn unmap(base: NonNull<u8>, len: usize) {
    // SAFETY: the caller has given the range up.
    unsafe { syscall(MUNMAP, [base.as_ptr() as u64, len as u64, 0, 0, 0, 0]) };
}

/// [`call::WAIT`]: returns a bit for each doorbell that rang, or 0 if `word` was woken or did not hold
/// its expected value. `deadline` is on the monotonic clock.
pub fn wait(
    doorbells: &[Handle],
    word: Option<(&AtomicU32, u32)>,
    deadline: Option<Duration>,
) -> Result<u64, Error> {
    let (word, expected) =
        word.map_or((ptr::null_mut(), 0), |(word, value)| (word.as_ptr(), value));
    let deadline = deadline.and_then(|at| at.as_nanos().try_into().ok()).unwrap_or(call::FOREVER);
    let (list, count) = (doorbells.as_ptr() as u64, doorbells.len() as u64);
    let arguments = [list, count, word as u64, expected.into(), deadline, 0];
    // SAFETY: the call only reads memory.
    Error::decode(unsafe { syscall(call::WAIT, arguments) })
}

pub fn ring(doorbell: Handle) -> Result<(), Error> {
    // SAFETY: the call touches no memory.
    Error::decode(unsafe { syscall(call::RING, [doorbell.0, 0, 0, 0, 0, 0]) }).map(drop)
}

/// [`ring`], for a caller that would do nothing about a failure.
pub fn nudge(doorbell: Handle) {
    // SAFETY: the call touches no memory.
    unsafe { syscall(call::RING, [doorbell.0, 1, 0, 0, 0, 0]) };
}

/// [`KNOCK`](arrakis_abi::linux::KNOCK)
pub fn knock(from: u8, to: u8) {
    // SAFETY: the call touches no memory.
    unsafe { syscall(arrakis_abi::linux::KNOCK, [from.into(), to.into(), 0, 0, 0, 0]) };
}

/// Writes some of `bytes`, and returns how many.
pub fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error> {
    let arguments = [stream as u64, bytes.as_ptr() as u64, bytes.len() as u64, 0, 0, 0];
    // SAFETY: the call only reads memory.
    Error::decode(unsafe { syscall(call::CONSOLE_WRITE, arguments) }).map(|len| len as usize)
}

pub fn console_read(buffer: &mut [u8]) -> Result<usize, Error> {
    let arguments = [buffer.as_mut_ptr() as u64, buffer.len() as u64, 0, 0, 0, 0];
    // SAFETY: the call writes only to `buffer`.
    Error::decode(unsafe { syscall(call::CONSOLE_READ, arguments) }).map(|len| len as usize)
}

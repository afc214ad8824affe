//! Doorbells, which are futexes on the board. The control plane rings them for devices and peers.

use super::messages::{Bytes, ask, tell};
use super::{Sleep, deadline_in, decode, explain, linux, now, word};
use arrakis_abi::call::{self, FOREVER, MAX_DOORBELLS};
use arrakis_abi::linux::{RUNG, doorbell};
use arrakis_abi::{Error, Handle};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use linux_raw_sys::errno::{EAGAIN, ETIMEDOUT};
use linux_raw_sys::general::*;

/// Every error code has more bits set than this.
const MAX_RINGS: u32 = 51;

/// A doorbell's word and its quiet value, if the board lists it.
fn listed(handle: u64) -> Option<(&'static AtomicU32, u32)> {
    let (offset, quiet) = doorbell(Handle(handle))?;
    (word(offset).load(Relaxed) & !RUNG == quiet).then(|| (word(offset), quiet))
}

/// A doorbell is listed when it is first rung or waited for.
fn find(handle: u64) -> Result<(&'static AtomicU32, u32), Error> {
    listed(handle).map(Ok).unwrap_or_else(|| {
        // SAFETY: no bytes go either way.
        unsafe { ask(call::WAIT, [handle, 0], Bytes::NONE, Bytes::NONE) }?.result?;
        listed(handle).ok_or(Error::BadHandle)
    })
}

pub fn ring(handle: u64, is_unanswered: bool) -> Result<u64, Error> {
    match listed(handle) {
        Some((word, quiet)) => {
            if word.compare_exchange(quiet, quiet | RUNG, SeqCst, SeqCst).is_ok() {
                let arguments = [word.as_ptr().addr() as u64, FUTEX_WAKE.into(), i32::MAX as u64];
                // SAFETY: a wake touches no memory.
                _ = unsafe { linux(__NR_futex, arguments) };
            }
            Ok(0)
        }
        None if is_unanswered => tell(call::RING, [handle, 0]),
        // SAFETY: no bytes go either way.
        None => unsafe { ask(call::RING, [handle, 0], Bytes::NONE, Bytes::NONE) }?.result,
    }
}

fn awaited(address: u64, value: u32) -> futex_waitv {
    futex_waitv { val: value.into(), uaddr: address, flags: FUTEX2_SIZE_U32, __reserved: 0 }
}

/// Takes the rings that are there, and notes how to wait for the rest.
fn collect(handles: &[u64], futexes: &mut [futex_waitv]) -> Result<u64, Error> {
    for (&handle, futex) in handles.iter().zip(&mut *futexes) {
        *futex = find(handle).map(|(word, quiet)| awaited(word.as_ptr().addr() as u64, quiet))?;
    }
    let mut rung = 0u64;
    for (index, (word, quiet)) in
        (0..).zip(handles).filter_map(|(index, &one)| Some((index, listed(one)?)))
    {
        if rung.count_ones() < MAX_RINGS
            && word.compare_exchange(quiet | RUNG, quiet, SeqCst, SeqCst).is_ok()
        {
            rung |= 1 << index;
        }
    }
    Ok(rung)
}

/// Serves [`WAIT`](call::WAIT).
///
/// # Safety
/// The list, the word and the watchdog must be readable, and the last two aligned.
pub unsafe fn wait(arguments: [u64; 6], sleep: Sleep) -> Option<Result<u64, Error>> {
    let [list, count, address, expected, deadline, watchdog] = arguments;
    let mut handles = [0; MAX_DOORBELLS];
    let Some(handles) = handles.get_mut(..count as usize) else { return Some(Err(Error::Invalid)) };
    for (index, handle) in handles.iter_mut().enumerate() {
        // SAFETY: passed on to the caller.
        *handle = unsafe { (list as *const u64).add(index).read_unaligned() };
    }
    // Linux wants at least one futex, so with no word of the caller's there is one that nobody wakes.
    let never = AtomicU32::new(expected as u32);
    // SAFETY: passed on to the caller.
    let (word, watchdog) = unsafe {
        (
            (address as *const AtomicU32).as_ref().unwrap_or(&never),
            (watchdog as *const AtomicU64).as_ref(),
        )
    };
    let mut futexes = [awaited(word.as_ptr().addr() as u64, expected as u32); MAX_DOORBELLS + 1];
    let mut is_woken = false;
    loop {
        match collect(handles, &mut futexes) {
            Ok(0) if !is_woken && word.load(SeqCst) == expected as u32 => {}
            outcome => return Some(outcome),
        }
        let until = watchdog.map_or(deadline, |watchdog| deadline.min(watchdog.load(Relaxed)));
        let Some(left) = until.checked_sub(now()) else { return Some(Err(Error::TimedOut)) };
        let time = (until != FOREVER).then(|| deadline_in(left, CLOCK_MONOTONIC));
        let time = time.as_ref().map_or(0, |time| time.as_ptr().expose_provenance() as u64);
        let list = futexes.as_ptr().expose_provenance() as u64;
        let arguments = [list, count + 1, 0, time, CLOCK_MONOTONIC.into(), 0];
        match decode(sleep(__NR_futex_waitv.into(), arguments)?) {
            Ok(index) => is_woken = index == count,
            Err(EAGAIN | ETIMEDOUT) => {}
            Err(errno) => return Some(Err(explain(errno))),
        }
    }
}

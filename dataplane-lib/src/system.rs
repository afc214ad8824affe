//! What the library needs of its host that `std` does not offer.

#![allow(unsafe_code)]

use arrakis_abi::report::Report;
use arrakis_abi::start::MachinePage;
use arrakis_abi::{Error, Handle, PAGE_SIZE, call};
use arrakis_drivers::hal::Clock;
use arrakis_queue::host;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::time::Duration;

/// The clock of the control plane's deadlines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes only to `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// The application's report. There is none outside Arrakis.
pub static REPORT: LazyLock<Option<&Report>> =
    // SAFETY: the call names a report, which is all atomic.
    LazyLock::new(|| unsafe { map_for_good(call::REPORT, libc::PROT_READ | libc::PROT_WRITE) });

static MACHINE: LazyLock<Option<&MachinePage>> =
    // SAFETY: the call names the machine's page, whose fields that change are atomic.
    LazyLock::new(|| unsafe { map_for_good(call::MACHINE, libc::PROT_READ) });

/// # Safety
/// `call` takes no arguments, and gives the handle of a `T` that others change only through atomics.
unsafe fn map_for_good<T>(call: u64, protection: i32) -> Option<&'static T> {
    let (len, flags) = (size_of::<T>(), libc::MAP_SHARED as u32);
    // SAFETY: the first call touches no memory, the second replaces none, and nothing unmaps it.
    unsafe {
        let handle = Handle(Error::decode(host::syscall(call, [0; 6])).ok()?);
        Some(host::map(0, len, protection as u32, flags, handle, 0).ok()?.cast().as_ref())
    }
}

/// Puts memory behind a part of the report, if the grant has that much left.
pub fn reserve(part: &[AtomicU8]) -> bool {
    let within = part.as_ptr().addr() % PAGE_SIZE;
    let start = part.as_ptr().wrapping_sub(within).cast_mut().cast();
    // SAFETY: changes no contents.
    unsafe { libc::madvise(start, within + part.len(), libc::MADV_POPULATE_WRITE) == 0 }
}

/// Whether some thread could run but has no CPU.
#[inline]
pub fn cpu_is_wanted(waited: Duration) -> bool {
    MACHINE.is_some_and(|page| host::cpu_is_wanted(page, waited.as_nanos() as u64))
}

pub fn random_seed() -> io::Result<[u8; 16]> {
    let mut seed = [0; 16];
    // SAFETY: the call writes only to `seed`.
    match unsafe { libc::getrandom(seed.as_mut_ptr().cast(), seed.len(), 0) } {
        16 => Ok(seed),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Changes `word`, and wakes every thread that sleeps on it.
pub fn wake_all(word: &AtomicU32) {
    word.fetch_add(1, Ordering::Release);
    // SAFETY: a wake touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

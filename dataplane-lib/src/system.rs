//! The three things that the library needs of the C library and that `std` does not offer.

#![allow(unsafe_code)]

use arrakis_drivers::hal::Clock;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// The clock of the control plane's deadlines.
#[derive(Clone, Copy, Debug)]
pub struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes only to `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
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

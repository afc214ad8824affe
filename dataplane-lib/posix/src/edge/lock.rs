//! The lock that the application's processes share.
//!
//! No thread ends while it holds one: signals wait until a thread leaves the library.

use super::arena::application;
use super::host;
use core::sync::atomic::{AtomicU32, Ordering::*};

pub type Lock<T> = lock_api::Mutex<Futex, T>;
pub type Guard<'a, T> = lock_api::MutexGuard<'a, Futex, T>;

pub struct Futex(AtomicU32);

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

impl Futex {
    #[cold]
    fn lock_contended(&self) {
        let start = super::machine::now();
        self.contend();
        application()
            .lock_wait_nanos
            .fetch_add(super::machine::now().saturating_sub(start), Relaxed);
    }

    fn contend(&self) {
        // Critical sections are short, so a holder on another CPU is about to leave.
        let spins = if super::machine::cpus() > 1 { 1000 } else { 0 };
        for _ in 0..spins {
            if self.0.load(Relaxed) == FREE && lock_api::RawMutex::try_lock(self) {
                return;
            }
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            host::futex_wait(&self.0, CONTENDED);
        }
    }
}

// SAFETY: only the thread that moves the word from FREE holds the lock, until it stores FREE again.
unsafe impl lock_api::RawMutex for Futex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            host::futex_wake(&self.0, 1);
        }
    }
}

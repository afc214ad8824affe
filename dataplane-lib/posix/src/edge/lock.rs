//! The lock that the application's processes share.
//!
//! No thread ends while it holds one: signals wait until a thread leaves the library.

use super::arena::application;
use super::{host, machine};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*, compiler_fence};
use core::time::Duration;
use lock_api::RawMutex;

pub type Lock<T> = lock_api::Mutex<Futex, T>;
pub type Guard<'a, T> = lock_api::MutexGuard<'a, Futex, T>;

/// It is released by a plain store, which is several times quicker than an exchange. The price is that a
/// releaser can overlook a thread that has come to wait in that very instant, so no wait is for ever.
pub struct Futex {
    is_held: AtomicBool,
    /// 1 if a thread may be asleep on this word.
    is_wanted: AtomicU32,
}

/// How late an overlooked thread can be, if nobody else takes the lock meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// In nanoseconds. It covers a whole burst of frames, even under emulation.
const LONGEST_SPIN: u64 = 300_000;

impl Futex {
    #[cold]
    #[inline(never)]
    fn lock_contended(&self) {
        let start = machine::now();
        if !self.outwait(start) {
            loop {
                self.is_wanted.swap(1, SeqCst);
                // By the end of this, the store of a releaser that has overlooked us is all but sure to show.
                if self.try_lock() || self.spin(200) {
                    break;
                }
                host::futex_wait(&self.is_wanted, 1, LONGEST_SLEEP);
            }
        }
        application().lock_wait_nanos.fetch_add(machine::now().saturating_sub(start), Relaxed);
    }

    /// A holder that is running on another CPU leaves sooner than a sleep and a wake would take. One that is
    /// waiting for this CPU does not.
    fn outwait(&self, start: u64) -> bool {
        let waits = core::iter::repeat_with(|| machine::now().saturating_sub(start));
        let may_spin = |&waited: &u64| waited < LONGEST_SPIN && !machine::cpu_is_wanted(waited);
        machine::cpus() > 1 && waits.take_while(may_spin).any(|_| self.spin(200))
    }

    fn spin(&self, looks: u32) -> bool {
        machine::cpus() > 1 && (0..looks).any(|_| !self.is_held.load(Relaxed) && self.try_lock())
    }

    /// The thread that wakes sets the word again, for any others.
    #[cold]
    #[inline(never)]
    fn wake_one(&self) {
        self.is_wanted.store(0, SeqCst);
        host::futex_wake(&self.is_wanted, 1);
    }
}

// SAFETY: only the thread that sets `is_held` holds the lock, until it clears that again.
unsafe impl RawMutex for Futex {
    const INIT: Self = Self { is_held: AtomicBool::new(false), is_wanted: AtomicU32::new(0) };
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.is_held.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.is_held.store(false, Release);
        compiler_fence(SeqCst);
        if self.is_wanted.load(Relaxed) != 0 {
            self.wake_one();
        }
    }
}

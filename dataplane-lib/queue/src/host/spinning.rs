//! Whether a thread that is polling a queue keeps another from running.

use arrakis_abi::start::MachinePage;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::__NR_sched_yield;

/// A neighbour on another CPU answers well within this, and a yield that nobody takes up is far shorter.
const MOMENT: u64 = 25_000;
/// Polling stays off for this many times as long as a yield took, up to the longest.
const BACK_OFF: u64 = 10;
const LONGEST: u64 = 200_000_000;

static WANTED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Whether some thread could run but has no CPU. The caller has polled in vain for `waited` nanoseconds.
#[inline]
pub fn cpu_is_wanted(machine: &MachinePage, waited: u64) -> bool {
    match machine.threads_waiting.load(Relaxed) {
        MachinePage::UNKNOWN => waited > MOMENT && offer_cpu(machine),
        threads => threads != 0,
    }
}

/// Linux does not say who waits, so the only way to learn is to step aside.
#[cold]
#[allow(unsafe_code)]
fn offer_cpu(machine: &MachinePage) -> bool {
    // SAFETY: the host lets applications read the time-stamp counter.
    let now = || machine.time_at(unsafe { core::arch::x86_64::_rdtsc() });
    let before = now();
    if before < WANTED_UNTIL.load(Relaxed) {
        return true;
    }
    // SAFETY: the call touches no memory.
    unsafe { super::syscall(__NR_sched_yield.into(), [0; 6]) };
    let after = now();
    let lost = after.saturating_sub(before);
    if lost > MOMENT {
        WANTED_UNTIL.store(after + (BACK_OFF * lost).min(LONGEST), Relaxed);
    }
    lost > MOMENT
}

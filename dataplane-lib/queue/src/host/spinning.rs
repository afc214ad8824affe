//! How long a thread polls a queue before it sleeps, and whether it keeps another from running.

use arrakis_abi::start::MachinePage;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::__NR_sched_yield;

/// A neighbour on another CPU answers well within this, and a yield that nobody takes up is far shorter.
const MOMENT: u64 = 25_000;
/// Polling stays off for this many times as long as a yield took, up to the longest.
const BACK_OFF: u64 = 10;
const LONGEST: u64 = 200_000_000;

static WANTED_UNTIL: AtomicU64 = AtomicU64::new(0);

const BRIEF_SPIN: u64 = 50_000;
const LONG_SPIN: u64 = 4_000_000;

/// Spinning pays while waits are short. After a few long ones it is brief, so an idle server sleeps.
#[derive(Default)]
pub struct Patience {
    /// How many long waits it takes to make the spin brief again.
    credit: AtomicU32,
}

impl Patience {
    /// Whether a wait that has lasted `waited` nanoseconds should still spin.
    #[inline]
    pub fn lasts(&self, waited: u64) -> bool {
        waited < if self.credit.load(Relaxed) > 0 { LONG_SPIN } else { BRIEF_SPIN }
    }

    #[inline]
    pub fn record(&self, waited: u64) {
        let credit = self.credit.load(Relaxed);
        let credit =
            if waited < 2 * LONG_SPIN { (credit + 1).min(3) } else { credit.saturating_sub(1) };
        self.credit.store(credit, Relaxed);
    }
}

/// Whether some thread is waiting for the caller's CPU. The caller has polled in vain for `waited` nanoseconds.
#[inline]
pub fn cpu_is_wanted(machine: &MachinePage, waited: u64) -> bool {
    match machine.wanted_cpus.load(Relaxed) {
        MachinePage::UNKNOWN => waited > MOMENT && offer_cpu(machine),
        0 => false,
        wanted => wanted & MachinePage::cpu_bits(1 << (own_cpu() % 64)) != 0,
    }
}

#[allow(unsafe_code)]
fn own_cpu() -> u32 {
    let mut cpu = 0;
    // SAFETY: our kernel requires the instruction, and has it give the CPU's number.
    unsafe { core::arch::x86_64::__rdtscp(&mut cpu) };
    cpu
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

#[test]
fn the_spin_is_long_only_while_waits_are_short() {
    let patience = Patience::default();
    assert!(patience.lasts(49_000) && !patience.lasts(50_000));
    (0..10).for_each(|_| patience.record(1_000_000));
    for _ in 0..3 {
        assert!(patience.lasts(3_999_000) && !patience.lasts(4_000_000));
        patience.record(8_000_000);
    }
    assert!(!patience.lasts(50_000));
}

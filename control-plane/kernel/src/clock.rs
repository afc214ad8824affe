//! Monotonic time from the TSC, and the local APIC's timer in the same unit.

use crate::arch::{apic, cpu::ticks, power};
use crate::fail;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

pub const SECOND: u64 = 1_000_000_000;

const REFERENCE_HZ: u64 = 3_579_545;
const REFERENCE_MASK: u32 = 0xff_ffff;
/// About 30 ms, over which an error of a microsecond is 30 parts in a million.
const CALIBRATION_COUNTS: u32 = 107_000;
/// About 1 ms, which is enough for drivers' deadlines.
const ROUGH_COUNTS: u32 = 3600;
/// Fewer TSC ticks than it takes either counter to wrap.
const CALIBRATION_LIMIT: u64 = 1 << 32;

static BASE: AtomicU64 = AtomicU64::new(0);
/// Nanoseconds a TSC tick, and APIC timer counts a nanosecond, with 32 fraction bits.
static SCALE: AtomicU64 = AtomicU64::new(0);
static TIMER_SCALE: AtomicU64 = AtomicU64::new(0);

/// The clock that drivers use.
#[derive(Clone, Copy, Debug)]
pub struct Tsc;

impl arrakis_drivers::hal::Clock for Tsc {
    fn now(&self) -> Duration {
        Duration::from_nanos(now())
    }
}

/// Nanoseconds since the kernel was entered.
pub fn now() -> u64 {
    scaled(ticks().saturating_sub(BASE.load(Relaxed)), SCALE.load(Relaxed))
}

/// The TSC's value at time 0, and its scale.
pub fn parameters() -> (u64, u64) {
    (BASE.load(Relaxed), SCALE.load(Relaxed))
}

pub fn megahertz() -> u64 {
    (1000 << 32) / SCALE.load(Relaxed)
}

/// Interrupts this CPU at `deadline`, or sooner if that is beyond the timer's reach.
pub fn interrupt_at(deadline: u64) {
    let counts = scaled(deadline.saturating_sub(now()), TIMER_SCALE.load(Relaxed));
    apic::start_timer(counts.saturating_add(1).try_into().unwrap_or(u32::MAX));
}

fn scaled(value: u64, scale: u64) -> u64 {
    ((u128::from(value) * u128::from(scale)) >> 32) as u64
}

/// A measurement of both rates against the ACPI timer, which runs while the devices start.
pub struct Calibration {
    reference_port: u16,
    start: Sample,
    timer_start: Sample,
}

impl Calibration {
    /// Sets a rough clock going, whose time 0 is the TSC's value `base`.
    pub fn begin(reference_port: u16, base: u64) -> Self {
        BASE.store(base, Relaxed);
        Self::new(reference_port).settle(ROUGH_COUNTS)
    }

    pub fn finish(self) {
        self.settle(CALIBRATION_COUNTS);
        apic::start_timer(0);
    }

    fn new(reference_port: u16) -> Self {
        apic::start_timer(u32::MAX);
        let start = sample(|| power::read_timer(reference_port));
        Self { reference_port, start, timer_start: sample(apic::timer_remaining) }
    }

    /// One that has gone on too long starts again.
    fn settle(mut self, counts: u32) -> Self {
        for _ in 0..5 {
            if let Some((scale, timer_scale)) = measure(&self, counts) {
                SCALE.store(scale, Relaxed);
                TIMER_SCALE.store(timer_scale, Relaxed);
                return self;
            }
            self = Self::new(self.reference_port);
        }
        fail!("the ACPI timer or the APIC timer does not run")
    }
}

fn measure(calibration: &Calibration, counts: u32) -> Option<(u64, u64)> {
    let Calibration { reference_port, start, timer_start } = calibration;
    let reference = || power::read_timer(*reference_port);
    let since_start = |count: u32| count.wrapping_sub(start.count) & REFERENCE_MASK;
    let in_time = || ticks() - start.tsc < CALIBRATION_LIMIT;
    while since_start(reference()) < counts && in_time() {}
    let (end, timer_end) = (sample(reference), sample(apic::timer_remaining));

    let nanoseconds = u64::from(since_start(end.count)) * SECOND / REFERENCE_HZ;
    let scale = in_time().then(|| (nanoseconds << 32) / (end.tsc - start.tsc))?;
    let counts = u64::from(timer_start.count.checked_sub(timer_end.count)?);
    let timer_scale = (counts << 32).checked_div(scaled(timer_end.tsc - timer_start.tsc, scale))?;
    (timer_scale > 0).then_some((scale, timer_scale))
}

struct Sample {
    tsc: u64,
    count: u32,
}

/// Pairs a counter with the TSC. The quickest of many readings is one that no host preempted.
fn sample(counter: impl Fn() -> u32) -> Sample {
    let readings = (0..64).map(|_| (ticks(), counter(), ticks()));
    let (before, count, after) = readings.min_by_key(|r| r.2 - r.0).expect("there are readings");
    Sample { tsc: before.midpoint(after), count }
}

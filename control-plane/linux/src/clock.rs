//! The machine's page, by which applications turn the time-stamp counter into time.

use crate::memory::{Mapped, Piece};
use anyhow::{Result, ensure};
use arrakis_abi::{PAGE_SIZE, start::MachinePage};
use rustix::time::{ClockId, clock_gettime};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
/// With readings that are good to 50 ns, this finds the rate to about ten parts in a million.
const CALIBRATION: Duration = Duration::from_millis(5);
/// The time of day is stepped once it is this many nanoseconds from Linux's.
const TOLERANCE: u64 = 1_000_000;

pub struct Clock {
    page: Mapped,
    pub read_only: Piece,
}

/// For the drivers' deadlines.
pub struct Monotonic;

impl arrakis_drivers::hal::Clock for Monotonic {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().expect("it is after the start")
    }
}

#[allow(unsafe_code)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The counter and one of Linux's clocks, at the same moment as nearly as can be.
fn reading(clock: ClockId) -> (u64, u64) {
    let attempt = |_| {
        let (before, time, after) = (ticks(), clock_gettime(clock), ticks());
        let nanoseconds = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        (after.wrapping_sub(before), before.midpoint(after), nanoseconds)
    };
    (0..32).map(attempt).min().map(|(_, ticks, time)| (ticks, time)).expect("there are attempts")
}

impl Clock {
    pub fn new(cpus: u32) -> Result<Self> {
        // Linux takes the counter off this list once it has caught it drifting.
        let sources = std::fs::read_to_string(SOURCES);
        ensure!(
            sources.map_or(true, |sources| sources
                .split_whitespace()
                .any(|name| name.starts_with("tsc"))),
            "Linux finds the time-stamp counter unsteady, and applications tell the time by it; use \
             --host kernel, or boot with tsc=reliable if it is steady"
        );
        let (first_ticks, first_time) = reading(ClockId::MonotonicRaw);
        std::thread::sleep(CALIBRATION);
        let (last_ticks, last_time) = reading(ClockId::MonotonicRaw);
        let scale =
            (u128::from(last_time - first_time) << 32) / u128::from(last_ticks - first_ticks);

        let page = Mapped::new(Piece::new("arrakis-machine", PAGE_SIZE as u64)?)?;
        page.u64(offset_of!(MachinePage, tsc_base)).store(first_ticks, Relaxed);
        page.u64(offset_of!(MachinePage, tsc_scale)).store(scale as u64, Relaxed);
        page.u32(offset_of!(MachinePage, wanted_cpus)).store(MachinePage::UNKNOWN, Relaxed);
        page.u32(offset_of!(MachinePage, cpus)).store(cpus, Relaxed);
        let clock = Self { read_only: page.piece.read_only()?, page };
        clock.follow_linux();
        Ok(clock)
    }

    pub fn follow_linux(&self) {
        let [base, scale, offset] = [
            offset_of!(MachinePage, tsc_base),
            offset_of!(MachinePage, tsc_scale),
            offset_of!(MachinePage, realtime_offset),
        ]
        .map(|field| self.page.u64(field));
        let (ticks, unix) = reading(ClockId::Realtime);
        let passed =
            u128::from(ticks.wrapping_sub(base.load(Relaxed))) * u128::from(scale.load(Relaxed));
        let wanted = unix.wrapping_sub((passed >> 32) as u64);
        if offset.load(Relaxed).abs_diff(wanted) > TOLERANCE {
            offset.store(wanted, Relaxed);
        }
    }
}

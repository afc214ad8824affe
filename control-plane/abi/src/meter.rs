//! Holding traffic to a [`Rate`].
//!
//! A meter keeps, for each of the two limits, the time by which all that has passed is paid for. Anything
//! may pass while neither time is in the future, so nobody needs to know the size of what comes next.

use crate::grant::Rate;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where the meters are in the memory of [`OpenMeters`](crate::control::Request::OpenMeters).
pub const NETWORK: usize = 0;
pub const STORAGE: usize = 128;

const SECOND: u64 = 1_000_000_000;
/// How much unused time is saved up. It makes good what a sender loses by waiting for a CPU.
pub const BURST: u64 = SECOND / 25;
/// Whoever is held back sleeps at least this long, and then catches up in a burst.
const SHORTEST_SLEEP: u64 = SECOND / 1000;
/// And at most this long, so that it notices a new rate.
const LONGEST_SLEEP: u64 = SECOND / 10;

/// The limits on bytes and on operations, where 0 is none, and then their times.
pub type Words = [AtomicU64; 4];

/// Times are monotonic nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Meter<'a>([&'a AtomicU64; 4]);

impl<'a> Meter<'a> {
    #[inline]
    pub fn new(words: &'a Words) -> Self {
        Self(words.each_ref())
    }

    /// A meter in shared memory, of which `word` finds each word by its index.
    #[inline]
    pub fn at(word: impl FnMut(usize) -> &'a AtomicU64) -> Self {
        Self(core::array::from_fn(word))
    }

    /// What is owed at an old rate is forgiven, and setting the same one changes nothing.
    pub fn set(self, rate: Rate) {
        for (index, limit) in [rate.bytes, rate.operations].into_iter().enumerate() {
            let limit = limit.unwrap_or(0);
            if self.0[index].swap(limit, Relaxed) != limit {
                self.0[2 + index].store(0, Relaxed);
            }
        }
    }

    #[inline]
    pub fn is_limited(self) -> bool {
        self.0[0].load(Relaxed) | self.0[1].load(Relaxed) != 0
    }

    /// When the next operation may pass.
    #[inline]
    pub fn free_at(self) -> u64 {
        self.0[2].load(Relaxed).max(self.0[3].load(Relaxed))
    }

    /// Pays for one operation.
    #[inline]
    pub fn charge(self, now: u64, bytes: u32) {
        for (index, amount) in [bytes.into(), 1].into_iter().enumerate() {
            let limit = self.0[index].load(Relaxed);
            if limit != 0 {
                let cost = (amount * SECOND).div_ceil(limit);
                let pay = |paid: u64| paid.max(now.saturating_sub(BURST)).saturating_add(cost);
                self.0[2 + index].update(Relaxed, Relaxed, pay);
            }
        }
    }
}

/// When to look again at a meter that is free at `free_at`.
pub fn wake_at(now: u64, free_at: u64) -> u64 {
    free_at.clamp(now + SHORTEST_SLEEP, now + LONGEST_SLEEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many operations of 1,000 bytes a sender gets through in ten seconds, with stalls of 20 ms.
    fn passed(meter: Meter, start: u64) -> u64 {
        let (mut now, mut count) = (start, 0);
        while now < start + 10 * SECOND {
            if meter.free_at() > now {
                now = wake_at(now, meter.free_at()) + count % 2 * SECOND / 50;
            } else {
                meter.charge(now, 1000);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn the_lower_limit_holds_within_one_percent_and_a_new_rate_forgives_debt() {
        let words = Words::default();
        let meter = Meter::new(&words);
        meter.set(Rate { bytes: Some(1), operations: None });
        assert_eq!(passed(meter, SECOND), 1);
        meter.set(Rate { bytes: Some(5_000_000), operations: Some(7000) });
        assert!(passed(meter, 20 * SECOND).abs_diff(50_000) < 500);
        meter.set(Rate { bytes: Some(5_000_000), operations: Some(300) });
        assert!(passed(meter, 40 * SECOND).abs_diff(3000) < 30);
    }
}

//! Transmit rates. The card limits queues, and a VF's owner can start both of its own, so the two limits
//! must add up to no more than the VF's.

use super::registers::*;
use super::{PhysicalFunction, QUEUES_PER_VF};
use crate::hal::Mmio;

/// The card divides the link's speed by a number with 10 whole and 14 fractional bits.
const ONE: u64 = 1 << 14;
const LARGEST_DIVISOR: u64 = (1 << 24) - 1;
const RTTBCNRC_ENABLE: u32 = 1 << 31;
/// How much a queue may send at once to make up for lost time, in KiB.
const COMPENSATION: u32 = 4;

/// The lowest rate, in bytes a second, that the card holds a VF to on a link of any speed.
pub const LEAST_RATE: u64 = 2_500_000;

/// How fast a VF may send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    /// In bytes a second.
    pub rate: Option<u64>,
    /// Whether the second queue gets half. If not, it gets as little as the card can give.
    pub is_shared: bool,
}

impl Limit {
    /// The divisor of each queue.
    fn divisors(self, link: u64) -> Option<[u64; QUEUES_PER_VF]> {
        let rate = self.rate.filter(|&rate| rate < link)?;
        let least = (link * ONE).div_ceil(LARGEST_DIVISOR);
        let second = if self.is_shared { rate / 2 } else { least };
        let divisor = |rate: u64| (link * ONE).div_ceil(rate.max(1)).min(LARGEST_DIVISOR);
        Some([divisor(rate.saturating_sub(second)), divisor(second)])
    }
}

impl<R: Mmio> PhysicalFunction<R> {
    /// Limits an open VF, through changes of the link's speed too.
    pub fn set_limit(&mut self, vf: usize, limit: Limit) {
        if let Some(pool) = &mut self.pools[vf] {
            pool.limit = limit;
        }
        self.apply_limit(vf);
    }

    pub(super) fn apply_limit(&self, vf: usize) {
        // A link that is down may come up at its highest speed, before we hear of it.
        let link = self.speed.unwrap_or(1_250_000_000);
        let divisors = self.pools[vf].as_ref().and_then(|pool| pool.limit.divisors(link));
        self.registers.write(RTTBCNRM, COMPENSATION);
        for queue in 0..QUEUES_PER_VF {
            self.registers.write(RTTDQSEL, (vf * QUEUES_PER_VF + queue) as u32);
            let control = divisors.map_or(0, |divisors| RTTBCNRC_ENABLE | divisors[queue] as u32);
            self.registers.write(RTTBCNRC, control);
        }
        self.registers.flush();
    }
}

#[test]
fn the_queues_together_get_all_of_the_rate_and_no_more() {
    for link in [125_000_000, 1_250_000_000] {
        for rate in [LEAST_RATE, LEAST_RATE + 1, 12_500_000, 99_999_999, link - 1] {
            for is_shared in [false, true] {
                let divisors = Limit { rate: Some(rate), is_shared }.divisors(link).unwrap();
                assert!(divisors.iter().all(|divisor| (ONE..=LARGEST_DIVISOR).contains(divisor)));
                let total: u64 = divisors.iter().map(|divisor| link * ONE / divisor).sum();
                assert!((rate - rate / 1000..=rate).contains(&total), "{total} for {rate}");
            }
        }
    }
}

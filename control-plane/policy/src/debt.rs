//! What an application owes the others for holding the kernel's lock for long. Times are in nanoseconds.

const SECOND: u64 = 1_000_000_000;
/// An application's long holds may take one part in this many of the time...
const DUTY: u64 = 4;
/// ...after this much of them at once.
const BURST: u64 = SECOND / 10;
/// The least time between two holds that are put down to a pause, in case they are work after all.
const BETWEEN_PARDONS: u64 = 60 * SECOND;

#[derive(Default)]
pub struct Debt {
    /// When it will have been paid off.
    until: u64,
    next_pardon: u64,
}

impl Debt {
    /// No work on a GiB of `memory` takes a second. In a longer hold, the machine was paused.
    pub fn add(&mut self, began: u64, now: u64, memory: u64) {
        let (held, longest) = (now.saturating_sub(began), memory.div_ceil(1 << 30) * SECOND);
        if held > longest && now >= self.next_pardon {
            self.next_pardon = now + BETWEEN_PARDONS;
            return;
        }
        let held = held.min(longest);
        self.until = self.until.max(now - held) + DUTY * held;
    }

    /// When the application may make its next call.
    pub fn next_call(&self) -> u64 {
        self.until.saturating_sub(DUTY * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn holds_take_a_quarter_of_the_time_after_the_first_burst() {
        let (mut debt, mut now) = (Debt::default(), 0);
        for _ in 0..100 {
            debt.add(now, now + SECOND / 20, GIB);
            now = debt.next_call().max(now + SECOND / 20);
        }
        assert_eq!(now, 4 * (5 * SECOND - BURST));
    }

    #[test]
    fn a_pause_costs_nothing_but_only_once_a_minute() {
        let mut debt = Debt::default();
        debt.add(SECOND, 5 * SECOND, GIB);
        assert_eq!(debt.next_call(), 0);
        debt.add(6 * SECOND, 10 * SECOND, GIB);
        assert_eq!(debt.next_call(), 13 * SECOND - 4 * BURST);
        debt.add(60 * SECOND, 65 * SECOND, GIB);
        assert_eq!(debt.next_call(), 13 * SECOND - 4 * BURST);
    }
}

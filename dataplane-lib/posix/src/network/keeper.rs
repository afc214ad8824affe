//! Who drives the NIC while no thread does.
//!
//! Each poll pushes the keeper's watchdog a tick on, so the keeper steps in only when the program has turned to
//! something else. If the program stays away, the keeper takes the doorbell over.

use super::{Network, State, TICK};
use crate::time::SECOND;
use arrakis_abi::report::Counters;
use arrakis_abi::{Handle, call::FOREVER};
use core::sync::atomic::Ordering::*;

impl Network {
    /// The keeper's turn. Returns when it is next due, and a doorbell to sleep on.
    pub fn keep(&self, now: u64, counters: &mut Counters) -> (u64, Option<Handle>) {
        let ticking = (now + SECOND / 2, None);
        self.watchdog.store(now + TICK, Relaxed);
        let Some(mut state) = self.state.try_lock() else { return ticking };
        let next = self.step_in(&mut state, now, counters);
        self.release(state);
        next.unwrap_or(ticking)
    }

    /// Returns `None` while the program drives the queue.
    fn step_in(
        &self,
        state: &mut State,
        now: u64,
        counters: &mut Counters,
    ) -> Option<(u64, Option<Handle>)> {
        let was_driven = self.driven.swap(false, Relaxed) || state.interrupt_is_out();
        self.are_late.store(self.returning.load(SeqCst) > 0, Relaxed);
        state.poll(now);
        self.transmit(state, true);
        state.dispatch();
        state.stack.counters().report(counters);

        self.parked.store(!was_driven, Relaxed);
        if was_driven {
            if state.sleepers == 0 {
                state.interrupt.iter_mut().for_each(|interrupt| interrupt.disarm());
                state.disarm();
            }
            return None;
        }
        self.watchdog.store(FOREVER, Relaxed);
        let timers = state.next_deadline();
        let armed = state.interrupt.as_mut().map(|interrupt| interrupt.arm());
        let Ok(doorbell) = state.arm(armed) else {
            return Some((now, None));
        };
        self.deaf.store(false, Relaxed);
        Some((timers, doorbell.filter(|_| state.sleepers == 0)))
    }
}

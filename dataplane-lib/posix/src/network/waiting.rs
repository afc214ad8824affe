//! Who drives the NIC while threads wait.
//!
//! A thread that waits for a socket polls the queue itself, and after a bounded spin arms the doorbell and
//! sleeps on it.
//!
//! Threads that take turns on a CPU need no interrupt: each polls for all when its turn comes, and the doorbell
//! is armed only when none is left to. One that is woken only for the others' packets leaves the doorbell to them.

use super::{Network, State, TICK};
use crate::edge::machine;
use crate::socket::packet::Frames;
use crate::time::MILLISECOND;
use crate::wait::{self, Waiter};
use crate::{process, signal};
use arrakis_queue::nic::Armed;
use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::Ordering::*;

/// How long such a thread sleeps before it checks that the others still poll: as long as it has had no packet of
/// its own, within these bounds.
const SHORTEST_NAP: u64 = 2 * MILLISECOND;
const LONGEST_NAP: u64 = 100 * MILLISECOND;
const ARMING_TRIES: u32 = 4;

impl Network {
    /// Drives the queue from `start`, which is now, until `waiter` is woken, a signal comes or `deadline` passes.
    pub fn wait(&self, waiter: &Waiter, start: u64, deadline: u64) {
        let (mut now, mut is_bystander) = (start, false);
        self.visits.fetch_add(1, Relaxed);
        self.with_inlined(|state| {
            self.deferred.store(false, Relaxed);
            state.stack.idle(now);
            state.frames.iter_mut().for_each(Frames::flush);
        });
        while !waiter.is_woken() && !signal::is_held() && now < deadline {
            if wait::spins(&self.patience, now - start) {
                self.look(now);
            } else {
                let visits = self.visits.load(Relaxed);
                if is_bystander {
                    self.flush();
                    let nap = (now - start).clamp(SHORTEST_NAP, LONGEST_NAP);
                    waiter.sleep(&[], deadline.min(now + nap).into());
                } else {
                    self.sleep(waiter, deadline);
                }
                is_bystander = self.visits.load(Relaxed) != visits;
            }
            now = machine::now();
        }
        self.patience.record(now - start);
    }

    fn sleep(&self, waiter: &Waiter, deadline: u64) {
        // One that has no doorbell yet does not count, so a VNIC that is made meanwhile is left to the others.
        let doorbell = self.with_flush(|state| {
            let (doorbell, has_frames) =
                state.nic().map(|nic| (nic.doorbell(), nic.has_frames()))?;
            self.deaf.fetch_or(state.sleepers == 0 || has_frames, Relaxed);
            state.sleepers += 1;
            Some(doorbell)
        });
        let may_sleep = self.arm_for_sleepers();
        let timers = self.with(|state| state.next_deadline());
        let was_counted = may_sleep && waiter.listen(doorbell, deadline.min(timers));
        let unneeded = self.with(|state| {
            state.disarm();
            state.sleepers -= u32::from(doorbell.is_some());
            self.deaf.store(state.sleepers > 0, Relaxed);
            if was_counted && self.returning.fetch_sub(1, SeqCst) == 1 {
                self.are_late.store(false, Relaxed);
            }
            let now = machine::now();
            state.poll(now);
            self.watchdog.store(now + TICK, Relaxed);
            state.stack.flush(now);
            state.interrupt.take_if(|_| state.sleepers == 0)
        });
        if let Some(mut interrupt) = unneeded {
            interrupt.disarm();
            self.with(|state| state.interrupt = Some(interrupt));
        }
        // With one CPU, the others could not run before this thread is done.
        if machine::cpus() > 1 {
            self.arm_for_sleepers();
        }
    }

    /// Sends what this thread has deferred, and sees that the sleepers hear of frames. Every call that may sleep
    /// starts with this.
    #[inline]
    pub fn flush(&self) {
        let has_deferred = process::thread().has_deferred.get() && self.deferred.load(Relaxed);
        if has_deferred || self.deaf.load(Relaxed) {
            self.with_flush(|_| {});
            self.arm_for_sleepers();
        }
    }

    /// Arms the doorbell if it is needed, and no thread is on its way to do so. Returns false if frames or
    /// sleepers keep coming; the keeper then steps in, unless some thread polls first.
    fn arm_for_sleepers(&self) -> bool {
        let is_coming = || self.returning.load(SeqCst) > 0 && !self.are_late.load(Relaxed);
        (0..ARMING_TRIES).any(|_| !self.deaf.load(Relaxed) || is_coming() || self.try_to_arm())
    }

    /// Returns false if a frame was there already, or a sleeper woke meanwhile.
    fn try_to_arm(&self) -> bool {
        let begun = self.with(|state| {
            if state.interrupt_is_out() {
                return Break(true);
            }
            self.deaf.store(false, Relaxed);
            state.interrupt.take().map_or_else(|| Break(self.finish_arming(state, None)), Continue)
        });
        let mut interrupt = match begun {
            Break(is_done) => return is_done,
            Continue(interrupt) => interrupt,
        };
        let armed = interrupt.arm();
        self.with(|state| {
            state.interrupt = Some(interrupt);
            self.finish_arming(state, Some(armed))
        })
    }

    fn finish_arming(&self, state: &mut State, armed: Option<Armed>) -> bool {
        if state.arm(armed).is_err() {
            self.deaf.store(state.sleepers > 0, Relaxed);
            state.poll(machine::now());
            self.transmit(state, true);
        }
        !self.deaf.load(Relaxed)
    }
}

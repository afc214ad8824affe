//! Timers, which the keeper runs.

use super::{MICROSECOND, MILLISECOND, MONOTONIC_CLOCKS, WALL_CLOCKS, duration, split};
use crate::edge::arena::application;
use crate::edge::host::{self, SignalInfo};
use crate::edge::{lock::Lock, machine, user};
use crate::errno::{EINVAL, Result};
use crate::file::READABLE;
use crate::wait::Watchers;
use crate::{process, signal};
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;

/// A repeating timer wakes the keeper no more often than this. What falls between counts as overrun.
const LEAST_PERIOD: u64 = 200 * MICROSECOND;
/// The same for a timer on a CPU clock, which may stand still just short of its time.
const CPU_TICK: u64 = 4 * MILLISECOND;

/// By when the keeper is to look at each, and its address.
#[derive(Default)]
pub struct Timers(Lock<BTreeMap<(u64, usize), Weak<Timer>>>);

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Monotonic,
    Wall,
    /// The CPU time of a process.
    Process(u32),
    Thread(u32),
}

pub enum Action {
    Nothing,
    /// Once, until the expirations are [taken](Timer::take).
    Notify(Arc<Watchers>),
    Signal {
        pid: u32,
        tid: Option<u32>,
        info: SignalInfo,
    },
    /// As `kill` would.
    Kill {
        pid: u32,
        signal: u32,
    },
}

pub struct Timer {
    clock: Clock,
    action: Action,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The first expiry that has not been taken, on the timer's clock.
    next: Option<u64>,
    interval: u64,
    overrun: u32,
    /// Where it is in [`Timers`].
    queued_for: Option<u64>,
}

impl Clock {
    pub fn new(id: u32) -> Result<Self> {
        const OF_THREAD: u32 = 4;
        let own = process::current().pid();
        match 1u32.checked_shl(id).unwrap_or(0) {
            bit if bit & WALL_CLOCKS != 0 => Ok(Self::Wall),
            bit if bit & MONOTONIC_CLOCKS != 0 => Ok(Self::Monotonic),
            _ if id == CLOCK_PROCESS_CPUTIME_ID => Ok(Self::Process(own)),
            _ if id == CLOCK_THREAD_CPUTIME_ID => Ok(Self::Thread(host::gettid())),
            // Any other CPU clock holds the complement of its owner's id, where 0 is the caller's.
            _ if (id as i32) < 0 => match (!(id as i32 >> 3) as u32, id & OF_THREAD != 0) {
                (0, false) => Ok(Self::Process(own)),
                (0, true) => Ok(Self::Thread(host::gettid())),
                (pid, false) => host::cpu_time(pid, false).and(Ok(Self::Process(pid))),
                (tid, true) => host::tgkill(own, tid, 0).and(Ok(Self::Thread(tid))).or(Err(EINVAL)),
            },
            _ => Err(EINVAL),
        }
    }

    fn now(self) -> u64 {
        match self {
            Self::Monotonic => machine::now(),
            Self::Wall => machine::wall_time(),
            Self::Process(pid) => host::cpu_time(pid, false).unwrap_or(0),
            Self::Thread(tid) => host::cpu_time(tid, true).unwrap_or(0),
        }
    }

    /// The least monotonic time in which the clock can advance by `nanos`.
    fn delay(self, nanos: u64) -> u64 {
        match self {
            Self::Process(_) => (nanos / u64::from(machine::cpus())).max(CPU_TICK),
            Self::Thread(_) => nanos.max(CPU_TICK),
            _ => nanos,
        }
    }
}

impl Timer {
    pub fn new(clock: Clock, action: Action) -> Arc<Self> {
        Arc::new(Self { clock, action, state: Lock::default() })
    }

    pub fn has_expired(&self) -> bool {
        self.state.lock().next.is_some_and(|next| next <= self.clock.now())
    }

    pub fn overrun(&self) -> u32 {
        self.state.lock().overrun
    }

    /// An `itimerspec`.
    pub fn setting(&self) -> [[u64; 2]; 2] {
        self.remaining().map(|nanos| split(nanos, 1))
    }

    /// The interval, and the time to the next expiry.
    pub fn remaining(&self) -> [u64; 2] {
        let (state, now) = (self.state.lock(), self.clock.now());
        let left = state.next.map_or(0, |next| match now.checked_sub(next) {
            None => next - now,
            Some(late) => late.checked_rem(state.interval).map_or(0, |rest| state.interval - rest),
        });
        [state.interval, left]
    }

    /// Sets it from the program's `itimerspec`, and gives back the old one.
    pub fn set(self: &Arc<Self>, is_absolute: bool, new: u64, old: u64) -> Result {
        let [interval, first] = user::read::<[[i64; 2]; 2]>(new)?.map(|time| duration(time, 1));
        let (interval, first, before) = (interval?, first?, self.setting());
        self.arm(
            (first != 0).then(|| if is_absolute { first } else { self.after(first) }),
            interval,
        );
        user::write_optional(old, before).and(Ok(0))
    }

    /// A time on its clock.
    pub fn after(&self, nanos: u64) -> u64 {
        self.clock.now().saturating_add(nanos)
    }

    pub fn arm(self: &Arc<Self>, first: Option<u64>, interval: u64) {
        let mut state = self.state.lock();
        (state.next, state.interval) = (first, interval);
        self.enqueue(&mut state, 0);
    }

    /// Makes it expire once after `delay`, unless it is set for later.
    pub fn remind(self: &Arc<Self>, delay: u64) {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        if state.next.is_none_or(|next| next <= now) {
            state.next = Some(now + delay);
            self.enqueue(&mut state, 0);
        }
    }

    /// How often it has expired since the last call.
    pub fn take(self: &Arc<Self>) -> u64 {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        let mut count = 0;
        if let Some(next) = state.next.take_if(|next| *next <= now) {
            let missed = (now - next).checked_div(state.interval);
            count = missed.unwrap_or(0) + 1;
            state.next = missed.map(|_| next.saturating_add(count.saturating_mul(state.interval)));
            state.overrun = (count - 1).min(i32::MAX as u64) as u32;
        }
        self.enqueue(&mut state, LEAST_PERIOD);
        count
    }

    fn enqueue(self: &Arc<Self>, state: &mut State, least_delay: u64) {
        let delay = state.next.map(|next| self.clock.delay(next.saturating_sub(self.clock.now())));
        let at = delay.map(|delay| super::after(delay.max(least_delay)));
        let (mut queue, id) = (application().timers.0.lock(), Arc::as_ptr(self).addr());
        if let Some(old) = core::mem::replace(&mut state.queued_for, at) {
            queue.remove(&(old, id));
        }
        if let Some(at) = at {
            if queue.first_key_value().is_none_or(|(first, _)| at < first.0) {
                application().keeper.wake();
            }
            queue.insert((at, id), Arc::downgrade(self));
        }
    }

    fn fire(self: Arc<Self>) {
        match &self.action {
            Action::Nothing => {}
            Action::Notify(watchers) if self.has_expired() => watchers.notify(READABLE),
            Action::Notify(_) => self.enqueue(&mut self.state.lock(), 0),
            Action::Signal { pid, tid, info } => {
                if self.take() > 0 {
                    _ = host::queue_signal(*pid, *tid, &info.with_overrun(self.overrun()));
                }
            }
            Action::Kill { pid, signal } => {
                if self.take() > 0 {
                    _ = signal::calls::kill(*pid as i32, *signal);
                }
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(at) = self.state.get_mut().queued_for {
            application().timers.0.lock().remove(&(at, core::ptr::from_ref(self).addr()));
        }
    }
}

impl Timers {
    /// The keeper's turn. Returns when it is next due.
    pub fn keep(&self, now: u64) -> u64 {
        loop {
            let mut queue = self.0.lock();
            let Some(first) = queue.first_entry() else { return FOREVER };
            if first.key().0 > now {
                return first.key().0;
            }
            let timer = first.remove();
            drop(queue);
            timer.upgrade().into_iter().for_each(Timer::fire);
        }
    }
}

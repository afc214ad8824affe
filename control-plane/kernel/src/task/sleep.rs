//! Sleeping until an event or a deadline.

use super::{Alarm, Id, State};
use crate::arch::cpu;
use crate::calls::Stop;
use crate::clock;
use crate::kernel::Kernel;
use crate::memory::OutOfMemory;
use crate::signal::{Info, Signal, Target};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{vec, vec::Vec};
use arrakis_abi::call::FOREVER;

/// The least time between two rings of a repeating alarm, which could otherwise fill a CPU.
const MIN_ALARM_GAP: u64 = 50_000;
/// The same for rings that no thread takes, and so nobody pays for, over all of an application.
const IDLE_ALARM_GAP: u64 = 1_000_000;

/// An event to sleep on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// A word, by the kernel's address for its address space or memory object, and its place there.
    Futex(usize, u64),
    Doorbell(u16, u64),
    /// A change in one of this process's children.
    Children(Id),
    /// This process, made by `vfork`, letting its parent go on.
    Released(Id),
    /// This stopped process continuing.
    Continued(Id),
    ConsoleRoom,
    /// The end of one of the mediator's chores for this application.
    Chore(u16),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Alarm(Id),
    Supervisor,
    PowerOff,
    Console,
    DmaFaults,
    Nic,
}

/// What becomes of a sleeping call when a signal's handler is to run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnSignal {
    /// It fails with EINTR.
    #[default]
    Fail,
    /// The same, and writes the time that was left at this address, unless that is null.
    FailWithRemainder(u64),
    /// It is made again under `SA_RESTART`, and otherwise fails.
    Restart,
    /// It is one of Arrakis's calls, and gives `Interrupted`.
    Refuse,
    /// It sleeps on, and only a fatal signal gets through.
    Defer,
}

/// Where a sleeping thread is listed.
pub struct Sleep {
    keys: Vec<Key>,
    ticket: u64,
    deadline: u64,
    /// The CPU that it left, whose timer is to wake it.
    cpu: usize,
}

impl Sleep {
    /// What a key can take of the heap, and how many of them a thread has paid for in advance.
    pub const KEY_COST: usize = 160;
    pub const FREE_KEYS: usize = 4;
}

pub struct Sleepers {
    /// Each event's sleepers in order of arrival, with bits that mean something to the waker.
    queues: BTreeMap<(Key, u64), (Id, u32)>,
    /// By CPU, so that a thread's sleep costs no other CPU an interrupt.
    deadlines: Vec<BTreeSet<(u64, Id)>>,
    /// Any CPU serves these.
    pub timers: BTreeSet<(u64, Timer)>,
    last_ticket: u64,
}

impl Sleepers {
    pub fn new(cpus: usize) -> Self {
        let (queues, timers) = Default::default();
        Self { queues, deadlines: vec![BTreeSet::new(); cpus], timers, last_ticket: 0 }
    }

    pub(super) fn next_deadline(&self, cpu: usize) -> u64 {
        self.deadlines[cpu].first().map_or(FOREVER, |&(deadline, _)| deadline)
    }

    pub fn on(&self, key: Key) -> impl Iterator<Item = (Id, u32)> {
        self.queues.range((key, 0)..=(key, u64::MAX)).map(|(_, &sleeper)| sleeper)
    }

    fn add(
        &mut self,
        id: Id,
        keys: impl Iterator<Item = (Key, u32)>,
        deadline: u64,
        cpu: usize,
    ) -> Sleep {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        let list = |(key, bits)| {
            self.queues.insert((key, ticket), (id, bits));
            key
        };
        let sleep = Sleep { keys: keys.map(list).collect(), ticket, deadline, cpu };
        if deadline != FOREVER {
            self.deadlines[cpu].insert((deadline, id));
        }
        sleep
    }

    pub(super) fn remove(&mut self, id: Id, sleep: &Sleep) {
        for &key in &sleep.keys {
            self.queues.remove(&(key, sleep.ticket));
        }
        self.deadlines[sleep.cpu].remove(&(sleep.deadline, id));
    }
}

impl Kernel {
    /// Leaves this CPU's call unfinished, to be served again after one of the events, the deadline
    /// or a signal.
    pub fn sleep(
        &mut self,
        id: Id,
        keys: impl IntoIterator<Item = (Key, u32)>,
        deadline: u64,
        on_signal: OnSignal,
    ) -> Stop {
        self.threads[id].call_mut().on_signal = on_signal;
        if self.deliverable(id) == 0 {
            self.block(id, keys.into_iter(), deadline);
        }
        Stop::Unfinished
    }

    /// Puts this CPU's thread to sleep, whatever signals it has.
    pub fn block(&mut self, id: Id, keys: impl Iterator<Item = (Key, u32)>, deadline: u64) {
        let thread = &mut self.threads[id];
        thread.usage.sleeps += 1;
        self.scheduler.suspend(thread);
        thread.state = State::Sleeping(self.sleepers.add(id, keys, deadline, cpu::index()));
    }

    /// The deadline of a thread's call, which `first` gives at the first attempt.
    pub fn deadline<E>(
        &mut self,
        id: Id,
        first: impl FnOnce(&Self) -> Result<u64, E>,
    ) -> Result<u64, E> {
        match self.threads[id].call_mut().deadline {
            Some(deadline) => Ok(deadline),
            None => {
                first(self).inspect(|&fixed| self.threads[id].call_mut().deadline = Some(fixed))
            }
        }
    }

    /// Pays for what a thread's call keeps on the heap while it sleeps.
    pub fn charge_call(&mut self, id: Id, bytes: usize) -> Result<(), OutOfMemory> {
        let charge = &mut self.threads[id].call_mut().charge;
        *charge = None;
        *charge = Some(self.applications[usize::from(id.app)].account.overdraw(bytes as u64)?);
        Ok(())
    }

    pub fn is_past(&self, deadline: u64) -> bool {
        deadline != FOREVER && clock::now() >= deadline
    }

    /// Lets a thread try its call again, if it sleeps.
    pub fn wake(&mut self, id: Id) {
        let thread = &mut self.threads[id];
        if let State::Sleeping(sleep) = &thread.state {
            self.sleepers.remove(id, sleep);
            self.scheduler.admit(id, thread);
        }
    }

    pub fn wake_all(&mut self, key: Key) {
        while let Some((id, _)) = { self.sleepers.on(key).next() } {
            self.wake(id);
        }
    }

    /// Wakes a sleeper with the result of its call.
    pub fn complete(&mut self, id: Id, result: u64) {
        self.threads[id].finish(result);
        self.wake(id);
    }

    /// Moves a sleeper to the end of another event's queue.
    pub fn requeue(&mut self, id: Id, from: Key, to: Key) {
        if let State::Sleeping(sleep) = &mut self.threads[id].state {
            let listing = |&key: &Key| {
                (if key == from { to } else { key }, self.sleepers.queues[&(key, sleep.ticket)].1)
            };
            let keys: Vec<_> = sleep.keys.iter().map(listing).collect();
            self.sleepers.remove(id, sleep);
            *sleep = self.sleepers.add(id, keys.into_iter(), sleep.deadline, sleep.cpu);
        }
    }

    pub fn set_alarm(&mut self, process: Id, alarm: Option<Alarm>) {
        if let Some(old) = core::mem::replace(&mut self.processes[process].alarm, alarm) {
            self.sleepers.timers.remove(&(old.deadline, Timer::Alarm(process)));
        }
        self.sleepers.timers.extend(alarm.map(|alarm| (alarm.deadline, Timer::Alarm(process))));
    }

    pub fn expire_timers(&mut self) {
        let now = clock::now();
        self.scheduler.tick(now);
        while self.sleepers.next_deadline(cpu::index()) <= now
            && let Some((_, id)) = self.sleepers.deadlines[cpu::index()].pop_first()
        {
            self.wake_unless_put_off(id, now);
        }
        while let Some(&(deadline, timer)) = self.sleepers.timers.first().filter(|t| t.0 <= now) {
            self.sleepers.timers.pop_first();
            match timer {
                Timer::Supervisor => self.supervise(),
                Timer::PowerOff => self.power_off_when_drained(),
                Timer::Console => self.poll_console(),
                Timer::Nic => self.tend_nic(),
                Timer::DmaFaults => self.io.collect_faults(),
                Timer::Alarm(process) => self.sound_alarm(process, deadline, now),
            }
        }
    }

    /// A watchdog that has moved on needs no switch to its thread, which would stall the one that moves it.
    fn wake_unless_put_off(&mut self, id: Id, now: u64) {
        let thread = &mut self.threads[id];
        if let Some((address, latest)) = thread.call.as_ref().and_then(|call| call.watchdog)
            && let Ok(due) = thread.space.borrow().read::<u64>(address).map(|due| due.min(latest))
            && (now + IDLE_ALARM_GAP..FOREVER).contains(&due)
            && let State::Sleeping(sleep) = &mut thread.state
        {
            sleep.deadline = due;
            self.sleepers.deadlines[sleep.cpu].insert((due, id));
        } else {
            self.wake(id);
        }
    }

    fn sound_alarm(&mut self, id: Id, deadline: u64, now: u64) {
        let is_pending = |kernel: &Self| kernel.processes[id].pending.set & Signal::ALRM.bit() != 0;
        let was_pending = is_pending(self);
        let _ = self.post(Target::Process(id), Info::from_kernel(Signal::ALRM));
        let earliest = if is_pending(self) && !was_pending {
            now + MIN_ALARM_GAP
        } else {
            let slot = &mut self.application(id).last_idle_alarm;
            *slot = now.max(*slot) + IDLE_ALARM_GAP;
            *slot
        };
        let repeating = self.processes[id].alarm.filter(|alarm| alarm.interval > 0);
        let next = repeating.map(|Alarm { interval, .. }| {
            let beats = (earliest - deadline).div_ceil(interval);
            Alarm { deadline: deadline.saturating_add(beats.saturating_mul(interval)), interval }
        });
        self.set_alarm(id, next);
    }
}

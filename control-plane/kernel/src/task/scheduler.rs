//! Turns on the CPUs, in the order that the [shares](arrakis_policy::shares) give. The timer is set only when
//! something is due.

use super::{Id, State, Thread, Usage};
use crate::application::Application;
use crate::arch::cpu::{self, Bases};
use crate::arch::{smp, tlb};
use crate::calls::Outcome;
use crate::clock;
use crate::kernel::Kernel;
use alloc::{vec, vec::Vec};
use arrakis_abi::{call::FOREVER, start::MachinePage};
use arrakis_policy::shares::{SLEEPERS_CREDIT, Shares};
use core::mem::take;
use core::sync::atomic::Ordering::Relaxed;

/// How often turns are reconsidered while threads wait for a CPU.
const SLICE: u64 = 3_000_000;
/// How far ahead a thread must be to lose its CPU, so that two which wake each other get work done.
const MARGIN: u64 = 500_000;

#[derive(Clone, Default)]
struct Cpu {
    thread: Option<Id>,
    /// When its thread's turn began, and that thread's virtual time then.
    since: u64,
    virtual_start: u64,
    /// How much of the turn has been counted against the application.
    billed_until: u64,
    /// It has been asked to look at the queue.
    summoned: bool,
    /// When its timer goes off.
    alarm: u64,
}

impl Cpu {
    /// Its thread, after that thread's virtual time.
    fn runner(&self, now: u64) -> Option<(u64, Id)> {
        self.thread.map(|id| (self.virtual_start + now.saturating_sub(self.since), id))
    }
}

pub struct Scheduler {
    cpus: Vec<Cpu>,
    shares: Shares<Id>,
    /// Whether a queued thread may deserve a busy CPU.
    contested: bool,
    slice_end: u64,
}

fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

impl Scheduler {
    pub fn new(cpus: usize, applications: &[Application]) -> Self {
        let allowed = |Application { grant, .. }: &Application| match (0..cpus)
            .filter(|&cpu| grant.allows_cpu(cpu))
            .map(|cpu| 1 << cpu)
            .sum()
        {
            0 => crate::fail!("{} is granted none of the machine's {cpus} CPUs", grant.name),
            set => set,
        };
        Self {
            cpus: vec![Cpu { alarm: FOREVER, ..Cpu::default() }; cpus],
            shares: Shares::new(applications.iter().map(allowed)),
            contested: false,
            slice_end: FOREVER,
        }
    }

    /// The thread on this CPU.
    pub fn current(&self) -> Option<Id> {
        self.cpus[cpu::index()].thread
    }

    /// A bit for each CPU that an application may use.
    pub fn cpus_of(&self, app: u16) -> u64 {
        self.shares.of(app).cpus
    }

    /// Notes that this CPU's timer went off.
    pub(super) fn tick(&mut self, now: u64) {
        self.cpus[cpu::index()].alarm = FOREVER;
        if now >= self.slice_end {
            (self.contested, self.slice_end) = (true, FOREVER);
        }
    }

    fn raise_floor(&mut self, app: u16, now: u64) -> u64 {
        let running = self.cpus.iter().filter_map(|cpu| cpu.runner(now));
        let least = running.filter(|(_, id)| id.app == app).map(|(time, _)| time).min();
        self.shares.raise_floor(app, least)
    }

    fn enqueue(&mut self, id: Id, thread: &mut Thread) {
        thread.state = State::Ready;
        self.shares.enqueue(id.app, thread.virtual_time, id);
    }

    /// Brings the applications' use up to date with the turns that are under way.
    fn bill(&mut self, now: u64) {
        for cpu in &mut self.cpus {
            if let Some(id) = cpu.thread {
                self.shares.bill(id.app, core::mem::replace(&mut cpu.billed_until, now), now);
            }
        }
    }

    /// Whether one thread has a stronger claim than another by more than `margin`.
    fn outranks(&self, one: (u64, Id), other: (u64, Id), margin: u64) -> bool {
        match (one.1.app, other.1.app) {
            (ours, theirs) if ours == theirs => one.0 + margin < other.0,
            (ours, theirs) => self.shares.of(ours).recent + margin < self.shares.of(theirs).recent,
        }
    }

    /// Ends the turn of a CPU's thread.
    fn vacate(&mut self, cpu: usize, thread: &mut Thread) {
        let (app, now) = (thread.process.app, clock::now());
        self.raise_floor(app, now);
        self.shares.bill(app, self.cpus[cpu].billed_until, now);
        let turn = now.saturating_sub(self.cpus[cpu].since);
        thread.usage.time += turn;
        thread.virtual_time += turn;
        self.cpus[cpu].thread = None;
    }

    /// Takes this CPU's thread off it, with all of its state.
    pub(super) fn suspend(&mut self, thread: &mut Thread) {
        thread.fpu.save();
        thread.bases = Bases::read();
        self.vacate(cpu::index(), thread);
    }

    /// Queues a thread that has slept.
    pub(super) fn admit(&mut self, id: Id, thread: &mut Thread) {
        let least = self.raise_floor(id.app, clock::now()) - SLEEPERS_CREDIT;
        thread.virtual_time = thread.virtual_time.max(least);
        self.enqueue(id, thread);
        self.contested = true;
    }

    fn cpus_where(&self, condition: impl Fn(&Cpu) -> bool) -> u64 {
        self.cpus
            .iter()
            .zip(0..)
            .filter(|(cpu, _)| condition(cpu))
            .map(|(_, index)| 1 << index)
            .sum()
    }

    /// The idle CPUs that queued threads can use.
    fn idle_and_wanted(&self) -> u64 {
        let (idle, mut wanted) = (self.cpus_where(|cpu| cpu.thread.is_none()), 0);
        for share in self.shares.contenders() {
            if wanted == idle {
                break;
            }
            wanted |= bits(idle & !wanted & share.cpus)
                .take(share.queue.len())
                .map(|cpu| 1 << cpu)
                .sum::<u64>();
        }
        wanted
    }

    /// The busy CPUs that queued threads deserve, apart from those that will take the `idle` ones.
    fn busy_and_deserved(&self, mut idle: u64, now: u64) -> u64 {
        let (busy, mut deserved) =
            (self.cpus_where(|cpu| cpu.thread.is_some() && !cpu.summoned), 0);
        let last_among = |cpus| {
            let runners = bits(cpus).filter_map(|cpu| Some((self.cpus[cpu].runner(now)?, cpu)));
            runners.map(|(runner, cpu)| (self.shares.of(runner.1.app).recent, runner, cpu)).max()
        };
        let Some((most_recent, ..)) = last_among(busy) else { return 0 };
        for share in self.shares.contenders().take_while(|share| share.recent <= most_recent) {
            for &waiter in &share.queue {
                if let Some(cpu) = bits(idle & share.cpus).next() {
                    idle &= !(1 << cpu);
                    continue;
                }
                match last_among(busy & !deserved & share.cpus) {
                    Some((_, runner, cpu)) if self.outranks(waiter, runner, MARGIN) => {
                        deserved |= 1 << cpu
                    }
                    _ => break,
                }
            }
            if deserved == busy {
                break;
            }
        }
        deserved
    }

    fn summon(&mut self, cpus: u64) {
        for cpu in bits(cpus) {
            if !core::mem::replace(&mut self.cpus[cpu].summoned, true) && cpu != cpu::index() {
                smp::interrupt(cpu);
            }
        }
    }
}

impl Kernel {
    pub fn add_thread(&mut self, id: Id, mut thread: Thread) {
        thread.virtual_time = self.scheduler.raise_floor(id.app, clock::now());
        self.scheduler.enqueue(id, &mut thread);
        self.processes[thread.process].threads.push(id);
        self.threads.insert(id, thread);
    }

    /// Takes a thread out of the system, wherever it is. It runs no further instruction.
    pub fn remove_thread(&mut self, id: Id) -> Thread {
        self.abandon_batch(id);
        let mut thread = self.threads.remove(id);
        match &thread.state {
            State::Ready => self.scheduler.shares.dequeue(id.app, thread.virtual_time, id),
            State::Sleeping(sleep) => self.sleepers.remove(id, sleep),
            &State::Running { cpu } => {
                tlb::recall([cpu].into_iter());
                self.scheduler.vacate(cpu, &mut thread);
            }
        }
        let process = &mut self.processes[thread.process];
        process.threads.retain(|&other| other != id);
        process.past_usage = process.past_usage + thread.usage;
        thread
    }

    /// Decides which thread this CPU runs, and loads its state.
    pub fn schedule(&mut self) -> Option<Id> {
        let (scheduler, index) = (&mut self.scheduler, cpu::index());
        let summoned = take(&mut scheduler.cpus[index].summoned);
        if let Some(id) = scheduler.cpus[index].thread {
            if !summoned {
                return Some(id);
            }
            let now = clock::now();
            scheduler.bill(now);
            let rivals = scheduler.shares.first_for(index).zip(scheduler.cpus[index].runner(now));
            if !rivals.is_some_and(|(waiter, runner)| scheduler.outranks(waiter, runner, 0)) {
                return Some(id);
            }
            let thread = &mut self.threads[id];
            thread.usage.preemptions += 1;
            scheduler.suspend(thread);
            scheduler.enqueue(id, thread);
        }
        let (virtual_start, id) = scheduler.shares.first_for(index)?;
        scheduler.shares.dequeue(id.app, virtual_start, id);
        let (cpu, now) = (&mut scheduler.cpus[index], clock::now());
        *cpu = Cpu { thread: Some(id), since: now, virtual_start, billed_until: now, ..*cpu };
        let thread = &mut self.threads[id];
        thread.state = State::Running { cpu: index };
        thread.bases.write();
        thread.fpu.restore();
        Some(id)
    }

    /// Finds CPUs for queued threads. Returns whether this one is among them.
    pub fn balance(&mut self) -> bool {
        let scheduler = &mut self.scheduler;
        let (queued, contested) = (scheduler.shares.queued(), take(&mut scheduler.contested));
        let idle = if queued > 0 { scheduler.idle_and_wanted() } else { 0 };
        scheduler.summon(idle);
        let unserved = queued - idle.count_ones() as usize;
        if unserved == 0 {
            self.machine.wanted_cpus.store(0, Relaxed);
            scheduler.slice_end = FOREVER;
            return false;
        }
        self.machine
            .wanted_cpus
            .store(MachinePage::cpu_bits(scheduler.shares.wanted_cpus()), Relaxed);
        let now = clock::now();
        scheduler.slice_end = scheduler.slice_end.min(now + SLICE);
        if contested {
            scheduler.bill(now);
            scheduler.summon(scheduler.busy_and_deserved(idle, now));
        }
        scheduler.cpus[cpu::index()].summoned
    }

    /// Puts this CPU's thread behind all of its siblings that wait.
    pub fn yield_cpu(&mut self, id: Id) -> Outcome {
        if self.scheduler.shares.queued() > 0 {
            let (thread, last) =
                (&mut self.threads[id], self.scheduler.shares.of(id.app).queue.last());
            let behind = last.map_or(0, |&(time, _)| time + 1);
            self.scheduler.suspend(thread);
            thread.virtual_time = thread.virtual_time.max(behind);
            self.scheduler.enqueue(id, thread);
        }
        Ok(0)
    }

    /// Makes sure that this CPU is interrupted when its next sleeper is due, and some CPU when anything else is.
    /// A timer that is already set early enough is left alone: a needless interrupt costs less than setting it
    /// each time.
    pub fn set_timer(&mut self) {
        let (cpus, index) = (&mut self.scheduler.cpus, cpu::index());
        let timers = self.sleepers.timers.first().map_or(FOREVER, |&(deadline, _)| deadline);
        let common = timers.min(self.scheduler.slice_end);
        let is_covered = cpus.iter().any(|cpu| cpu.alarm <= common);
        let due = self.sleepers.next_deadline(index).min(if is_covered { FOREVER } else { common });
        if due < cpus[index].alarm {
            cpus[index].alarm = due;
            clock::interrupt_at(due);
        }
    }

    pub fn thread_usage(&self, id: Id) -> Usage {
        let thread = &self.threads[id];
        let time = match thread.state {
            State::Running { cpu } => clock::now().saturating_sub(self.scheduler.cpus[cpu].since),
            _ => 0,
        };
        thread.usage + Usage { time, ..Usage::default() }
    }

    pub fn process_usage(&self, id: Id) -> Usage {
        let process = &self.processes[id];
        process.threads.iter().fold(process.past_usage, |sum, &id| sum + self.thread_usage(id))
    }
}

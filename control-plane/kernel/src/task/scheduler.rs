//! Fair turns on the CPUs, from one queue in order of virtual time.
//!
//! A thread's virtual time grows while it runs. A sleeper's falls behind, by a bounded amount, so on
//! waking it takes the CPU from a thread that spins. The timer is set only when something is due.

use super::{Id, State, Thread, Usage};
use crate::arch::cpu::{self, Bases};
use crate::arch::{smp, tlb};
use crate::calls::Outcome;
use crate::clock;
use crate::kernel::Kernel;
use alloc::{collections::BTreeSet, vec, vec::Vec};
use arrakis_abi::call::FOREVER;
use core::mem::take;
use core::sync::atomic::Ordering::Relaxed;

/// How often turns are reconsidered while threads wait for a CPU.
const SLICE: u64 = 3_000_000;
/// The most that a sleeper falls behind.
const SLEEPERS_CREDIT: u64 = 2 * SLICE;
/// How far ahead a thread must be to lose its CPU, so that two which wake each other get work done.
const MARGIN: u64 = 500_000;

#[derive(Clone)]
struct Cpu {
    thread: Option<Id>,
    /// When its thread's turn began, and that thread's virtual time then.
    since: u64,
    virtual_start: u64,
    /// It has been asked to look at the queue.
    summoned: bool,
    /// When its timer goes off.
    alarm: u64,
}

impl Cpu {
    fn virtual_time(&self, now: u64) -> Option<u64> {
        self.thread.map(|_| self.virtual_start + now.saturating_sub(self.since))
    }
}

pub struct Scheduler {
    cpus: Vec<Cpu>,
    queue: BTreeSet<(u64, Id)>,
    /// The least virtual time among threads that can run, never going back.
    floor: u64,
    /// Whether a queued thread may deserve a busy CPU.
    contested: bool,
    slice_end: u64,
}

impl Scheduler {
    pub fn new(cpus: usize) -> Self {
        let idle =
            Cpu { thread: None, since: 0, virtual_start: 0, summoned: false, alarm: FOREVER };
        Self {
            cpus: vec![idle; cpus],
            queue: BTreeSet::new(),
            floor: SLEEPERS_CREDIT,
            contested: false,
            slice_end: FOREVER,
        }
    }

    /// The thread on this CPU.
    pub fn current(&self) -> Option<Id> {
        self.cpus[cpu::index()].thread
    }

    /// Notes that this CPU's timer went off.
    pub(super) fn tick(&mut self, now: u64) {
        self.cpus[cpu::index()].alarm = FOREVER;
        if now >= self.slice_end {
            (self.contested, self.slice_end) = (true, FOREVER);
        }
    }

    fn raise_floor(&mut self, now: u64) -> u64 {
        let running = self.cpus.iter().filter_map(|cpu| cpu.virtual_time(now));
        let least = running.chain(self.queue.first().map(|&(time, _)| time)).min();
        self.floor = self.floor.max(least.unwrap_or(0));
        self.floor
    }

    fn enqueue(&mut self, id: Id, thread: &mut Thread) {
        thread.state = State::Ready;
        self.queue.insert((thread.virtual_time, id));
    }

    fn summon(&mut self, cpu: usize) {
        if !core::mem::replace(&mut self.cpus[cpu].summoned, true) && cpu != cpu::index() {
            smp::interrupt(cpu);
        }
    }

    /// Ends the turn of a CPU's thread.
    fn vacate(&mut self, cpu: usize, thread: &mut Thread) {
        let now = clock::now();
        self.raise_floor(now);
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
        let least = self.raise_floor(clock::now()) - SLEEPERS_CREDIT;
        thread.virtual_time = thread.virtual_time.max(least);
        self.enqueue(id, thread);
        self.contested = true;
    }
}

impl Kernel {
    pub fn add_thread(&mut self, id: Id, mut thread: Thread) {
        thread.virtual_time = self.scheduler.raise_floor(clock::now());
        self.scheduler.enqueue(id, &mut thread);
        self.processes[thread.process].threads.push(id);
        self.threads.insert(id, thread);
    }

    /// Takes a thread out of the system, wherever it is. It runs no further instruction.
    pub fn remove_thread(&mut self, id: Id) -> Thread {
        self.abandon_batch(id);
        let mut thread = self.threads.remove(id);
        match &thread.state {
            State::Ready => drop(self.scheduler.queue.remove(&(thread.virtual_time, id))),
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
        let cpu = &mut scheduler.cpus[index];
        let summoned = take(&mut cpu.summoned);
        if let Some(id) = cpu.thread {
            let first = scheduler.queue.first().map(|&(time, _)| time);
            if !summoned || first.is_none() || first >= cpu.virtual_time(clock::now()) {
                return Some(id);
            }
            let thread = &mut self.threads[id];
            thread.usage.preemptions += 1;
            scheduler.suspend(thread);
            scheduler.enqueue(id, thread);
        }
        let (virtual_start, id) = scheduler.queue.pop_first()?;
        let cpu = &mut scheduler.cpus[index];
        (cpu.thread, cpu.since, cpu.virtual_start) = (Some(id), clock::now(), virtual_start);
        let thread = &mut self.threads[id];
        thread.state = State::Running { cpu: index };
        thread.bases.write();
        thread.fpu.restore();
        Some(id)
    }

    /// Finds CPUs for queued threads. Returns whether this one is among them.
    pub fn balance(&mut self) -> bool {
        let scheduler = &mut self.scheduler;
        let mut unserved = scheduler.queue.len();
        for cpu in 0..scheduler.cpus.len() {
            if unserved > 0 && scheduler.cpus[cpu].thread.is_none() {
                scheduler.summon(cpu);
                unserved -= 1;
            }
        }
        self.machine.threads_waiting.store(unserved as u32, Relaxed);
        let contested = take(&mut scheduler.contested);
        if unserved == 0 {
            scheduler.slice_end = FOREVER;
            return false;
        }
        let now = clock::now();
        scheduler.slice_end = scheduler.slice_end.min(now + SLICE);
        for place in (scheduler.queue.len() - unserved..).take_while(|_| contested) {
            let candidates = scheduler.cpus.iter().zip(0..).filter(|(cpu, _)| !cpu.summoned);
            let leader =
                candidates.filter_map(|(cpu, index)| Some((cpu.virtual_time(now)?, index))).max();
            match (scheduler.queue.iter().nth(place), leader) {
                (Some(&(time, _)), Some((lead, cpu))) if time + MARGIN < lead => {
                    scheduler.summon(cpu)
                }
                _ => break,
            }
        }
        scheduler.cpus[cpu::index()].summoned
    }

    /// Puts this CPU's thread behind all that wait.
    pub fn yield_cpu(&mut self, id: Id) -> Outcome {
        if let Some(&(last, _)) = self.scheduler.queue.last() {
            let thread = &mut self.threads[id];
            self.scheduler.suspend(thread);
            thread.virtual_time = thread.virtual_time.max(last + 1);
            self.scheduler.enqueue(id, thread);
        }
        Ok(0)
    }

    /// Makes sure that some CPU is interrupted when the next thing is due. A timer that is already
    /// set early enough is left alone: a needless interrupt costs less than setting it each time.
    pub fn set_timer(&mut self) {
        let timers = self.sleepers.timers.first().map_or(FOREVER, |&(deadline, _)| deadline);
        let due = timers.min(self.scheduler.slice_end);
        if self.scheduler.cpus.iter().all(|cpu| cpu.alarm > due) {
            self.scheduler.cpus[cpu::index()].alarm = due;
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

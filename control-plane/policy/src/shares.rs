//! Who runs next: the application that has had the least CPU lately, and its thread that is furthest behind.
//!
//! An application gains nothing by having more threads. A thread's virtual time grows while it runs. A
//! sleeper's falls behind, by a bounded amount, so on waking it takes the CPU from a sibling that spins.

use crate::plane::App;
use alloc::{collections::BTreeSet, vec::Vec};

/// What an application has used counts half after this many nanoseconds.
const HALF_LIFE: u64 = 1 << 24;
/// The most contenders that are looked through on every entry into the kernel.
const FEW: usize = 4;
/// The most that a sleeper falls behind its siblings.
pub const SLEEPERS_CREDIT: u64 = 6_000_000;

/// An application's part of the scheduler.
pub struct Share<Id> {
    /// A bit for each CPU that it may use.
    pub cpus: u64,
    /// Its time on CPUs, the older the less.
    pub recent: u64,
    /// Its threads that wait, by virtual time.
    pub queue: BTreeSet<(u64, Id)>,
    /// The least virtual time among its threads that can run, never going back.
    floor: u64,
    /// When it joined the contenders, which decides between equals.
    ticket: u64,
}

/// `Id` names a thread. Times are in nanoseconds.
pub struct Shares<Id> {
    all: Vec<Share<Id>>,
    /// Those with threads that wait, in the order of their claims.
    contenders: BTreeSet<(u64, u64, App)>,
    queued: usize,
    last_ticket: u64,
    half_lives: u64,
}

impl<Id: Copy + Ord> Shares<Id> {
    pub fn new(cpus: impl Iterator<Item = u64>) -> Self {
        let share = |cpus| Share {
            cpus,
            recent: 0,
            queue: BTreeSet::new(),
            floor: SLEEPERS_CREDIT,
            ticket: 0,
        };
        let all = cpus.map(share).collect();
        Self { all, contenders: BTreeSet::new(), queued: 0, last_ticket: 0, half_lives: 0 }
    }

    pub fn of(&self, app: App) -> &Share<Id> {
        &self.all[usize::from(app)]
    }

    /// How many threads wait.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// The strongest claim comes first.
    pub fn contenders(&self) -> impl Iterator<Item = &Share<Id>> {
        self.contenders.iter().map(|&(_, _, app)| self.of(app))
    }

    /// A bit for each CPU that a waiting thread may use. Past a few contenders, it is every bit.
    pub fn wanted_cpus(&self) -> u64 {
        if self.contenders.len() > FEW {
            return u64::MAX;
        }
        self.contenders().fold(0, |cpus, share| cpus | share.cpus)
    }

    /// The thread that a CPU should take, and its virtual time.
    pub fn first_for(&self, cpu: usize) -> Option<(u64, Id)> {
        self.contenders().find(|share| share.cpus & 1 << cpu != 0)?.queue.first().copied()
    }

    pub fn enqueue(&mut self, app: App, virtual_time: u64, id: Id) {
        let share = &mut self.all[usize::from(app)];
        if share.queue.is_empty() {
            self.last_ticket += 1;
            share.ticket = self.last_ticket;
            self.contenders.insert((share.recent, share.ticket, app));
        }
        share.queue.insert((virtual_time, id));
        self.queued += 1;
    }

    pub fn dequeue(&mut self, app: App, virtual_time: u64, id: Id) {
        let share = &mut self.all[usize::from(app)];
        share.queue.remove(&(virtual_time, id));
        if share.queue.is_empty() {
            self.contenders.remove(&(share.recent, share.ticket, app));
        }
        self.queued -= 1;
    }

    /// Notes the least virtual time among an application's running threads, and returns its floor.
    pub fn raise_floor(&mut self, app: App, running: Option<u64>) -> u64 {
        let share = &mut self.all[usize::from(app)];
        let least = running.into_iter().chain(share.queue.first().map(|&(time, _)| time)).min();
        share.floor = share.floor.max(least.unwrap_or(0));
        share.floor
    }

    /// Counts the time from `since` to `now` against an application.
    pub fn bill(&mut self, app: App, since: u64, now: u64) {
        self.decay(now);
        let share = &mut self.all[usize::from(app)];
        let contends = self.contenders.remove(&(share.recent, share.ticket, app));
        // No more is left of a turn than this, however long it was.
        share.recent += now.saturating_sub(since).min(HALF_LIFE + now % HALF_LIFE);
        if contends {
            self.contenders.insert((share.recent, share.ticket, app));
        }
    }

    fn decay(&mut self, now: u64) {
        let passed = (now / HALF_LIFE).saturating_sub(self.half_lives);
        if passed > 0 {
            self.half_lives += passed;
            self.all.iter_mut().for_each(|share| share.recent >>= passed.min(63));
            for (_, ticket, app) in core::mem::take(&mut self.contenders) {
                self.contenders.insert((self.of(app).recent, ticket, app));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_gains_nothing_by_its_threads() {
        const TURN: u64 = 3_000_000;
        let (mut shares, mut turns) = (Shares::new([1, 1].into_iter()), [0u32; 2]);
        (0..24).for_each(|number| shares.enqueue(0, 0, (0, number)));
        shares.enqueue(1, 0, (1, 0));
        for start in (0..1000).map(|turn| turn * TURN) {
            let (time, thread @ (app, _)) = shares.first_for(0).unwrap();
            shares.dequeue(app, time, thread);
            shares.bill(app, start, start + TURN);
            shares.enqueue(app, time + TURN, thread);
            turns[usize::from(app)] += 1;
        }
        assert!(turns[0].abs_diff(turns[1]) < 50, "{turns:?}");
        assert_eq!(shares.wanted_cpus(), 1);
        assert_eq!(shares.first_for(1), None, "neither is granted that CPU");
    }
}

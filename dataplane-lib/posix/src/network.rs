//! Who drives the NIC, and when.
//!
//! A thread that waits for a socket polls the queue itself, and after a bounded spin arms the doorbell and
//! sleeps on it. Each poll pushes the keeper's watchdog a tick on, so the keeper steps in only when the
//! program has turned to something else. If the program stays away, the keeper takes the doorbell over.
//!
//! Threads that take turns on a CPU need no interrupt: each polls for all when its turn comes, and the last
//! to sleep arms the doorbell. One that is woken only for the others' packets leaves the doorbell to them.

use crate::edge::arena::{SparseMemory, application};
use crate::edge::devices::{Clock, Mapped, Mapper};
use crate::edge::{host, lock::Guard, machine, start::log};
use crate::errno::{EADDRINUSE, ENETDOWN, Errno, Result};
use crate::socket::packet::Frames;
use crate::time::{MILLISECOND, SECOND};
use crate::wait::{self, Waiter, Watchers};
use crate::{process, signal};
use alloc::{boxed::Box, sync::Arc, vec::Vec};
use arrakis_abi::call::FOREVER;
use arrakis_abi::grant::{Address, Grant};
use arrakis_abi::report::Counters;
use arrakis_abi::{Error, Handle};
use arrakis_net::{Config, Ip, SocketId};
use arrakis_queue::{Nic, host::Patience, nic::Tails};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::*};

pub type Stack = arrakis_net::Stack<Nic, SparseMemory>;

/// The longest that a packet waits, coming or going, for a program that has stopped calling.
const TICK: u64 = 10 * MILLISECOND;
/// How long such a thread sleeps before it checks that the others still poll: as long as it has had no packet of
/// its own, within these bounds.
const SHORTEST_NAP: u64 = 2 * MILLISECOND;
const LONGEST_NAP: u64 = 100 * MILLISECOND;
const ARMING_TRIES: u32 = 4;

pub struct Network {
    state: Mapped<State>,
    address: Option<Address>,
    /// The stack has the VNIC, for good.
    is_attached: AtomicBool,
    patience: Patience,
    /// The program has used the network since the keeper last looked.
    driven: AtomicBool,
    /// Changes whenever a thread comes to poll or to wait.
    visits: AtomicU32,
    /// When the keeper wakes, unless the program polls first.
    pub watchdog: AtomicU64,
    /// The keeper has no watchdog set.
    parked: AtomicBool,
    /// Some send is waiting for the rest of its burst.
    deferred: AtomicBool,
    /// Threads are asleep on the doorbell, and it is not armed.
    deaf: AtomicBool,
    /// The sleepers that have been woken, and will poll as soon as they run.
    pub returning: AtomicI32,
    /// The keeper has got in before them. One may be stopped or dead, so none is relied on.
    are_late: AtomicBool,
}

pub struct State {
    pub stack: Stack,
    /// A packet socket's, which has the VNIC if the stack has not.
    pub frames: Option<Frames>,
    /// The VNIC of one that has closed. It is kept, since its last frames may still be leaving.
    pub spare: Option<Nic>,
    /// Those of the stack's VNIC, if another CPU could work while they are written.
    tails: Option<&'static Tails>,
    /// By token.
    watchers: Vec<Option<Arc<Watchers>>>,
    free_tokens: Vec<usize>,
    /// The program's threads that are asleep on the doorbell.
    sleepers: u32,
}

impl State {
    /// Has a socket's events go to `watchers`, and returns the token to [`close`](Self::close) it with.
    pub fn watch(&mut self, socket: SocketId, watchers: Arc<Watchers>) -> usize {
        let token = self.free_tokens.pop().unwrap_or_else(|| {
            self.watchers.push(None);
            self.watchers.len() - 1
        });
        self.watchers[token] = Some(watchers);
        _ = self.stack.set_token(socket, token as u64);
        token
    }

    pub fn close(&mut self, socket: SocketId, token: usize) {
        self.dispatch();
        _ = self.stack.close(socket);
        self.watchers[token] = None;
        self.free_tokens.push(token);
    }

    #[inline]
    fn dispatch(&mut self) {
        if self.stack.has_events() {
            self.tell_watchers();
        }
    }

    #[inline(never)]
    fn tell_watchers(&mut self) {
        while let Some((token, events)) = self.stack.next_event() {
            if let Some(Some(watchers)) = self.watchers.get(token as usize) {
                watchers.notify_later(crate::socket::internet::events(events));
            }
        }
    }

    fn nic(&mut self) -> Option<&mut Nic> {
        self.frames.as_mut().map(|frames| &mut frames.nic).or(self.stack.link_mut())
    }

    #[inline]
    fn poll(&mut self, now: u64) {
        self.stack.poll(now);
        self.frames.iter_mut().for_each(Frames::poll);
    }

    fn next_deadline(&self) -> u64 {
        let retry =
            self.frames.as_ref().is_some_and(Frames::is_full).then(|| machine::now() + MILLISECOND);
        self.stack.next_deadline().into_iter().chain(retry).min().unwrap_or(FOREVER)
    }

    /// Arms the interrupt, and returns its doorbell unless a frame is there already.
    fn arm(&mut self) -> core::result::Result<Option<Handle>, FrameWaiting> {
        let Some(nic) = self.nic() else { return Ok(None) };
        nic.arm();
        if nic.has_frames() { Err(FrameWaiting) } else { Ok(Some(nic.doorbell())) }
    }
}

struct FrameWaiting;

impl Network {
    pub fn new(grant: &Grant) -> Self {
        let address = grant.addresses.first().copied();
        let stack = Stack::new(Config::granted(host::random(), address), SparseMemory::default());
        Self {
            state: Mapped::new(State {
                stack,
                frames: None,
                spare: None,
                tails: None,
                watchers: Vec::new(),
                free_tokens: Vec::new(),
                sleepers: 0,
            }),
            address,
            is_attached: AtomicBool::new(false),
            patience: Patience::default(),
            driven: AtomicBool::new(false),
            visits: AtomicU32::new(0),
            watchdog: AtomicU64::new(FOREVER),
            parked: AtomicBool::new(false),
            deferred: AtomicBool::new(false),
            deaf: AtomicBool::new(false),
            returning: AtomicI32::new(0),
            are_late: AtomicBool::new(false),
        }
    }

    /// Works on the stack, and tells whoever waits of what that caused.
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        #[inline(never)]
        fn enter(network: &Network) -> Guard<'_, State> {
            network.state.lock()
        }
        #[inline(never)]
        fn leave(network: &Network, state: Guard<State>) {
            network.leave(state);
        }
        let mut state = enter(self);
        let outcome = work(&mut state);
        leave(self, state);
        outcome
    }

    /// The same with no calls, for the data path.
    #[inline(always)]
    pub fn with_inlined<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = work(&mut state);
        self.leave(state);
        outcome
    }

    #[inline(always)]
    fn leave(&self, mut state: Guard<State>) {
        state.dispatch();
        self.driven.store(true, Relaxed);
        let unpark = self.parked.load(Relaxed) && self.parked.swap(false, Relaxed);
        self.release(state);
        wait::wake_notified();
        if unpark {
            core::hint::cold_path();
            application().keeper.wake();
        }
    }

    /// Unlocks the stack, and only then tells the card of what was flushed.
    #[inline(always)]
    fn release(&self, state: Guard<State>) {
        #[cold]
        #[inline(never)]
        fn write_alone(network: &Network, tails: &Tails) {
            let _others_wait = network.state.lock();
            _ = tails.write();
        }
        let tails = state.tails;
        drop(state);
        if let Some(tails) = tails.filter(|tails| !tails.write()) {
            write_alone(self, tails);
        }
    }

    /// Like [`with`](Self::with), and transmits what the work produced.
    pub fn with_flush<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.with(|state| {
            let outcome = work(state);
            self.transmit(state, true);
            outcome
        })
    }

    /// The same, but joins a burst that is under way.
    pub fn with_burst<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.with(|state| {
            let outcome = work(state);
            self.transmit(state, !self.deferred.load(Relaxed));
            outcome
        })
    }

    /// Sends what is waiting, or leaves it to the end of the burst or the next wait.
    #[inline(always)]
    pub fn transmit(&self, state: &mut State, now: bool) {
        self.deferred.store(!now, Relaxed);
        process::thread().has_deferred.set(!now);
        if now && state.stack.has_unsent() {
            state.stack.flush(machine::now());
        }
        state.frames.iter_mut().filter(|_| now).for_each(Frames::flush);
    }

    /// Sends what this thread has deferred, and sees that the sleepers hear of frames. Every call that may sleep
    /// starts with this.
    #[inline]
    pub fn flush(&self) {
        let has_deferred = process::thread().has_deferred.get() && self.deferred.load(Relaxed);
        if has_deferred || self.deaf.load(Relaxed) {
            self.with_flush(|state| self.arm_for_sleepers(state));
        }
    }

    /// Arms the doorbell if it is needed, and no thread is on its way to do so. Returns false if frames keep
    /// coming meanwhile; the keeper then steps in, unless some thread polls first.
    fn arm_for_sleepers(&self, state: &mut State) -> bool {
        for _ in 0..ARMING_TRIES {
            let is_coming = self.returning.load(SeqCst) > 0 && !self.are_late.load(Relaxed);
            if !self.deaf.load(Relaxed) || is_coming {
                return true;
            }
            if state.arm().is_ok() {
                self.deaf.store(false, Relaxed);
                return true;
            }
            state.poll(machine::now());
            state.dispatch();
        }
        false
    }

    /// Sends what was deferred, and takes in a burst.
    #[inline]
    pub fn poll(&self) {
        self.visits.fetch_add(1, Relaxed);
        self.with_inlined(|state| self.drive(state, machine::now()));
    }

    fn drive(&self, state: &mut State, now: u64) {
        self.transmit(state, true);
        state.poll(now);
        self.watchdog.store(now + TICK, Relaxed);
    }

    /// A waiting thread's poll, which gives way to any thread that has work for the stack.
    #[inline]
    fn look(&self, now: u64) {
        if let Some(mut state) = self.state.try_lock() {
            self.drive(&mut state, now);
            self.leave(state);
        }
    }

    /// Polls for a program that is working through a long list of sockets, which is cheaper than the keeper's turn.
    #[inline(never)]
    pub fn forestall_keeper(&self) {
        let now = machine::now();
        if now + TICK / 2 > self.watchdog.load(Relaxed) {
            self.look(now);
        }
    }

    /// Takes in a burst on behalf of a thread that is waiting for something else.
    pub fn overlap(&self, now: u64) {
        if !self.parked.load(Relaxed) {
            self.look(now);
        }
    }

    /// Makes the VNIC, if talking to `address` needs it and it is not there yet.
    #[inline]
    pub fn reach(&self, address: Ip) -> Result<()> {
        if self.is_attached.load(Relaxed) { Ok(()) } else { self.attach_for(address) }
    }

    #[cold]
    fn attach_for(&self, address: Ip) -> Result<()> {
        if self.address.is_none() || address.is_loopback() {
            return Ok(());
        }
        self.with(|state| {
            if state.stack.link_mut().is_none() {
                let mut nic = self.open_nic(state)?;
                if machine::cpus() > 1 {
                    state.tails = nic.put_off_tails().map(|tails| &**Box::leak(Box::new(tails)));
                }
                state.stack.attach(nic);
                self.is_attached.store(true, Relaxed);
            }
            Ok(())
        })
    }

    #[cold]
    pub fn open_nic(&self, state: &mut State) -> Result<Nic> {
        if let Some(nic) = state.spare.take() {
            return Ok(nic);
        }
        let own = self.address.ok_or(ENETDOWN)?.ip;
        Nic::open(own, &mut Mapper, &Clock).map_err(|error| {
            log(format_args!("cannot make a VNIC for {own}: {error}"));
            if error == Error::InUse { EADDRINUSE } else { Errno::from(error) }
        })
    }

    /// The address from which a socket that is bound to none talks to `peer`.
    pub fn source_for(&self, peer: Ip) -> Ip {
        self.with(|state| state.stack.source_for(peer))
    }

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
        let (may_sleep, doorbell, timers) = self.with(|state| {
            state.sleepers += 1;
            self.deaf.store(true, Relaxed);
            let may_sleep = self.arm_for_sleepers(state);
            self.transmit(state, true);
            let doorbell = state.nic().map(|nic| nic.doorbell());
            (may_sleep, doorbell, state.next_deadline())
        });
        let was_counted = may_sleep && waiter.listen(doorbell, deadline.min(timers));
        self.with(|state| {
            state.sleepers -= 1;
            if was_counted && self.returning.fetch_sub(1, SeqCst) == 1 {
                self.are_late.store(false, Relaxed);
            }
            self.deaf.store(state.sleepers > 0, Relaxed);
            if let Some(nic) = state.nic() {
                nic.disarm();
            }
            let now = machine::now();
            state.poll(now);
            self.watchdog.store(now + TICK, Relaxed);
            // With one CPU, the others could not run before this thread is done.
            if machine::cpus() > 1 {
                state.dispatch();
                self.arm_for_sleepers(state);
            }
            state.stack.flush(now);
        });
    }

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
        let was_driven = self.driven.swap(false, Relaxed);
        self.are_late.store(self.returning.load(SeqCst) > 0, Relaxed);
        state.poll(now);
        self.transmit(state, true);
        state.dispatch();
        state.stack.counters().report(counters);

        self.parked.store(!was_driven, Relaxed);
        if was_driven {
            if state.sleepers == 0
                && let Some(nic) = state.nic()
            {
                nic.disarm();
            }
            return None;
        }
        self.watchdog.store(FOREVER, Relaxed);
        let timers = state.next_deadline();
        let Ok(doorbell) = state.arm() else { return Some((now, None)) };
        self.deaf.store(false, Relaxed);
        Some((timers, doorbell.filter(|_| state.sleepers == 0)))
    }

    /// Looks at the stack, unless it is busy just now.
    pub fn inspect<T>(&self, look: impl FnOnce(&Stack) -> T) -> Option<T> {
        self.state.try_lock().map(|state| look(&state.stack))
    }

    pub fn is_drained(&self) -> bool {
        self.state.lock().stack.is_drained()
    }
}

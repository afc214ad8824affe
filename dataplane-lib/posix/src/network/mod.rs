//! The application's network stack, and the calls by which its threads share it.

mod keeper;
mod state;
mod waiting;

pub use state::State;

use crate::edge::arena::{SparseMemory, application};
use crate::edge::devices::{Clock, Mapped, Mapper};
use crate::edge::{host, lock::Guard, machine, start::log};
use crate::errno::{EADDRINUSE, ENETDOWN, Errno, Result};
use crate::socket::packet::Frames;
use crate::time::MILLISECOND;
use crate::{process, wait};
use alloc::boxed::Box;
use arrakis_abi::Error;
use arrakis_abi::call::FOREVER;
use arrakis_abi::grant::{Address, Grant};
use arrakis_net::{Config, Ip};
use arrakis_queue::nic::Tails;
use arrakis_queue::{Nic, host::Patience};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::*};

pub type Stack = arrakis_net::Stack<Nic, SparseMemory>;

/// The longest that a packet waits, coming or going, for a program that has stopped calling.
const TICK: u64 = 10 * MILLISECOND;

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
    /// Threads are asleep on the doorbell, and nobody has armed it or begun to.
    deaf: AtomicBool,
    /// The sleepers that have been woken, and will poll as soon as they run.
    pub returning: AtomicI32,
    /// The keeper has got in before them. One may be stopped or dead, so none is relied on.
    are_late: AtomicBool,
}

impl Network {
    pub fn new(grant: &Grant) -> Self {
        let address = grant.addresses.first().copied();
        let stack = Stack::new(Config::granted(host::random(), address), SparseMemory::default());
        Self {
            state: Mapped::new(State::new(stack)),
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
                if machine::cpus() > 1
                    && let Some((tails, interrupt)) = nic.share()
                {
                    state.tails = Some(Box::leak(Box::new(tails)));
                    state.interrupt = Some(Box::new(interrupt));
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

    /// Looks at the stack, unless it is busy just now.
    pub fn inspect<T>(&self, look: impl FnOnce(&Stack) -> T) -> Option<T> {
        self.state.try_lock().map(|state| look(&state.stack))
    }

    pub fn is_drained(&self) -> bool {
        self.state.lock().stack.is_drained()
    }
}

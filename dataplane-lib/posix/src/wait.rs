//! Waiting for descriptors: who is told when one becomes ready, and how long a thread spins first.

use crate::edge::arena::application;
use crate::edge::host::{self, Deadline, Signals};
use crate::edge::{lock::Lock, machine};
use crate::errno::{EAGAIN, EINTR, Result, require};
use crate::file::epoll::Interest;
use crate::{process, signal};
use alloc::{sync::Arc, vec::Vec};
use arrakis_abi::Handle;
use arrakis_abi::root::Waiting;
use arrakis_queue::host::Patience;
use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicU32, Ordering::*};
use linux_raw_sys::general::{EPOLLERR, EPOLLHUP};

/// Reported whether or not they were asked for.
pub const ALWAYS: u32 = EPOLLERR | EPOLLHUP;

/// One thread's wake-up. Waking a thread that is still spinning costs no call.
#[derive(Default)]
pub struct Waiter(AtomicU32);

const WATCHING: u32 = 0;
const WOKEN: u32 = 1;
const ASLEEP: u32 = 2;
/// Asleep in [`Network::wait`](crate::network::Network::wait).
const LISTENING: u32 = 3;

impl Waiter {
    /// Forgets earlier wake-ups. Look at what is awaited after this, not before.
    pub fn reset(&self) {
        self.0.swap(WATCHING, SeqCst);
    }

    pub fn is_woken(&self) -> bool {
        self.0.load(Acquire) == WOKEN
    }

    pub fn wake(&self) {
        if self.mark_woken() {
            host::futex_wake(&self.0, 1);
        }
    }

    /// Returns whether the host must be told.
    fn mark_woken(&self) -> bool {
        let before = self.0.swap(WOKEN, SeqCst);
        if before == LISTENING {
            application().network.returning.fetch_add(1, SeqCst);
        }
        before >= ASLEEP
    }

    /// Sleeps until woken, a doorbell, a signal or the deadline. Returns a bit for each doorbell that rang.
    pub fn sleep(&self, doorbells: &[Handle], deadline: Deadline) -> u64 {
        self.sleep_as(ASLEEP, doorbells, deadline).0
    }

    /// The same, for the network. Returns whether it has been counted among the returning.
    pub fn listen(&self, doorbell: Option<Handle>, deadline: u64) -> bool {
        self.sleep_as(LISTENING, doorbell.as_slice(), deadline.into()).1
    }

    /// Also returns whether it was woken from that state.
    fn sleep_as(&self, state: u32, doorbells: &[Handle], deadline: Deadline) -> (u64, bool) {
        if self.0.compare_exchange(WATCHING, state, SeqCst, SeqCst).is_err() {
            return (0, false);
        }
        let rung = host::wait(doorbells, &self.0, state, deadline, Signals::Interrupt);
        (rung, self.0.compare_exchange(state, WATCHING, SeqCst, SeqCst).is_err())
    }
}

/// The sleepers that a thread has notified, and has yet to wake at the host. One that woke at once could take
/// the CPU, only to wait for a lock that its waker holds.
#[derive(Default)]
pub struct Wakes {
    are_due: Cell<bool>,
    sleepers: RefCell<Vec<Arc<Waiter>>>,
}

/// Ends a [`notify_later`](Watchers::notify_later).
#[inline]
pub fn wake_notified() {
    #[cold]
    #[inline(never)]
    fn wake(wakes: &Wakes) {
        wakes.are_due.set(false);
        for waiter in wakes.sleepers.borrow_mut().drain(..).rev() {
            host::futex_wake(&waiter.0, 1);
        }
    }
    let wakes = &process::thread().wakes;
    if wakes.are_due.get() {
        wake(wakes);
    }
}

pub enum Watcher {
    /// With the events that it waits for.
    Thread(Arc<Waiter>, u32),
    Epoll(Arc<Interest>),
    /// `O_ASYNC`, with the file's owner.
    Signal(i32),
}

/// Everyone who waits for one thing.
#[derive(Default)]
pub struct Watchers(pub Lock<Vec<Watcher>>);

impl Watchers {
    pub fn notify(&self, events: u32) {
        self.notify_later(events);
        wake_notified();
    }

    /// For a caller that holds a lock, and then calls [`wake_notified`]. Returns whether a thread was waiting.
    pub fn notify_later(&self, events: u32) -> bool {
        // Of the exclusive interests, the first that has a thread waiting takes the event.
        let (mut has_woken, mut is_taken) = (false, false);
        for watcher in self.0.lock().iter() {
            match watcher {
                Watcher::Thread(waiter, wanted) if (wanted | ALWAYS) & events != 0 => {
                    if waiter.mark_woken() {
                        let wakes = &process::thread().wakes;
                        wakes.are_due.set(true);
                        wakes.sleepers.borrow_mut().push(waiter.clone());
                    }
                    has_woken = true;
                }
                Watcher::Thread(..) => {}
                Watcher::Epoll(interest) if !interest.is_exclusive() || events & ALWAYS != 0 => {
                    interest.notify(events);
                }
                Watcher::Epoll(interest) => is_taken = is_taken || interest.notify(events),
                Watcher::Signal(owner) => signal::calls::announce_io(*owner),
            }
        }
        has_woken
    }

    /// Tells only the exclusive interests, up to the first that has a thread waiting.
    #[cold]
    pub fn notify_exclusive(&self, events: u32) {
        for watcher in self.0.lock().iter() {
            if matches!(watcher, Watcher::Epoll(one) if one.is_exclusive() && one.notify(events)) {
                break;
            }
        }
        wake_notified();
    }

    /// Wakes the calling thread on any of `events`, until the result is dropped.
    pub fn watch(&self, events: u32) -> Watch<'_> {
        self.0.lock().push(Watcher::Thread(process::thread().waiter.clone(), events));
        Watch(self)
    }
}

pub struct Watch<'a>(&'a Watchers);

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let own = &process::thread().waiter;
        let is_own =
            |watcher: &Watcher| matches!(watcher, Watcher::Thread(w, _) if Arc::ptr_eq(w, own));
        self.0.0.lock().retain(|watcher| !is_own(watcher));
    }
}

/// Repeats `attempt` while it gives EAGAIN, waiting in between for whatever the thread watches. The
/// deadline gives EAGAIN and a signal EINTR. While `network` holds, the thread drives the NIC meanwhile.
pub fn until<T>(
    deadline: u64,
    network: impl Fn() -> bool,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    loop {
        process::thread().waiter.reset();
        match attempt() {
            Err(EAGAIN) => pause(deadline, network())?,
            outcome => return outcome,
        }
    }
}

/// One wait of [`until`].
pub fn pause(deadline: u64, drives_network: bool) -> Result<()> {
    let (waiter, now) = (&*process::thread().waiter, machine::now());
    require(!signal::is_held(), EINTR)?;
    require(now < deadline, EAGAIN)?;
    if drives_network {
        application().network.wait(waiter, now, deadline);
    } else {
        application().network.flush();
        waiter.sleep(&[], deadline.into());
    }
    Ok(())
}

/// For a call whose result is a count, which is 0 at the deadline.
pub fn timing_out(outcome: Result) -> Result {
    if outcome == Err(EAGAIN) { Ok(0) } else { outcome }
}

/// Whether a wait that has lasted this long should still poll its queue, and not sleep on the doorbell.
#[inline]
pub fn spins(patience: &Patience, waited: u64) -> bool {
    match application().launch.waiting {
        Waiting::Poll => {
            if machine::cpu_is_wanted(waited) {
                host::yield_cpu();
            }
            true
        }
        Waiting::Interrupt => false,
        _ => patience.lasts(waited) && !machine::cpu_is_wanted(waited),
    }
}

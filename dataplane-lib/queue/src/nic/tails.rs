//! A virtual function's tail registers, for threads that share its queues under a lock.
//!
//! A write to the card is the slowest thing that they do, so it is put off until the lock is free. One thread
//! writes at a time, or an old tail could follow a newer one. The others leave theirs to it, and do not wait.

use crate::memory::Mapping;
use alloc::sync::Arc;
use arrakis_drivers::hal::Mmio;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

const NOT_DUE: u32 = u32::MAX;
/// A thread that writes for others has work of its own to get back to.
const MOST_PASSES: u32 = 4;

/// See [`Nic::share`](super::Nic::share).
#[derive(Debug)]
pub struct Tails {
    pub(super) transmit: Tail,
    pub(super) receive: Tail,
    is_held: AtomicBool,
    registers: Arc<Mapping>,
}

#[derive(Debug)]
pub(super) struct Tail {
    register: usize,
    due: AtomicU32,
}

impl Tail {
    /// Replaces any value that is still due. Only the owner of the ring calls this.
    #[inline]
    pub fn put_off(&self, value: Option<u32>) {
        value.inspect(|&value| self.due.store(value, SeqCst));
    }
}

impl Tails {
    pub(super) fn new(registers: Arc<Mapping>, offsets: [usize; 2]) -> Self {
        let [transmit, receive] = offsets.map(|register| Tail { register, due: NOT_DUE.into() });
        Self { transmit, receive, is_held: AtomicBool::new(false), registers }
    }

    /// Tells the card of all that has been flushed, or leaves that to a thread which is doing so.
    ///
    /// Returns false if others have kept flushing. The caller must then stop them, and call again.
    #[inline]
    #[must_use]
    pub fn write(&self) -> bool {
        !self.is_due() || self.write_due()
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.transmit.due.load(SeqCst) & self.receive.due.load(SeqCst) != NOT_DUE
    }

    #[inline(never)]
    #[allow(unsafe_code)]
    fn write_due(&self) -> bool {
        // SAFETY: the window does not outlive this call.
        let registers = unsafe { self.registers.window(0, self.registers.len()) };
        let write = |register, value| registers.write(register, value);
        (0..MOST_PASSES).any(|_| !self.take_due(write) || !self.is_due())
    }

    /// Forgets what is due, before the rings start again. Returns false if a write may still be on its way.
    pub(super) fn cancel(&self) -> bool {
        self.take_due(|_, _| {})
    }

    #[inline]
    fn take_due(&self, take: impl Fn(usize, u32)) -> bool {
        if self.is_held.swap(true, SeqCst) {
            return false;
        }
        for tail in [&self.transmit, &self.receive] {
            match tail.due.swap(NOT_DUE, SeqCst) {
                NOT_DUE => {}
                value => take(tail.register, value),
            }
        }
        self.is_held.store(false, SeqCst);
        true
    }
}

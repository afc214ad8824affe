//! A virtual function's interrupt, for threads that share its queues under a lock.
//!
//! Arming it reads a register, which waits for the card. The others need the queues meanwhile.

use super::intel::Function;
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::vf::{self, Fault};

/// See [`Nic::share`](super::Nic::share).
#[derive(Debug)]
pub struct Interrupt {
    pub(super) registers: vf::Interrupt<Window>,
    pub(super) function: Function,
}

/// How the function was when it was armed.
#[derive(Debug)]
#[must_use = "`Nic::note_armed` tells the operator of a fault"]
pub struct Armed(pub(super) Result<(), Fault>);

impl Interrupt {
    /// As [`Nic::arm`](super::Nic::arm), but afresh each time, since it may have rung for another thread.
    pub fn arm(&mut self) -> Armed {
        self.registers.disarm();
        self.registers.arm();
        Armed(self.function.check())
    }

    pub fn disarm(&mut self) {
        self.registers.disarm();
    }
}

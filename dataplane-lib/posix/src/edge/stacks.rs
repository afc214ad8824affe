//! The library's stacks: a slot of the arena for each thread.
//!
//! ```text
//! | guard page | library stack | signal stack |
//! ```
//! A slot is never anything else, so a page that an address space has made a guard can stay one.

use super::arena::{self, application};
use super::host::linux;
use super::layout::{PAGE, STACKS};
use super::lock::Lock;
use crate::errno::{ENOMEM, Result, require};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::{__NR_mprotect, PROT_NONE};

const LIBRARY_STACK: u64 = 96 << 10;
/// Holds three of the host's signal frames at their largest, and the handler's own.
pub const SIGNAL_STACK: u64 = 32 << 10;
const LEN: u64 = LIBRARY_STACK + SIGNAL_STACK;
const SLOTS: u64 = (STACKS.end - STACKS.start) / (PAGE + LEN);
/// How many free slots keep their pages, for a server that makes a thread or a process for each request.
const MOST_WARM: usize = 4;

/// A bit for each slot that has its guard in this address space.
static GUARDED: [AtomicU64; SLOTS as usize / 64 + 1] = [const { AtomicU64::new(0) }; _];

#[derive(Default)]
pub struct Slots(Lock<Free>);

#[derive(Default)]
struct Free {
    warm: Vec<u64>,
    cold: Vec<u64>,
    /// The slots from this on have never been used.
    next: u64,
}

pub struct Stacks {
    slot: u64,
}

fn bottom(slot: u64) -> u64 {
    STACKS.start + slot * (PAGE + LEN) + PAGE
}

impl Stacks {
    pub fn new() -> Result<Self> {
        let mut free = application().stacks.0.lock();
        if let Some(slot) = free.warm.pop() {
            return Ok(Self { slot });
        }
        let slot = free.cold.last().copied().unwrap_or(free.next);
        require(slot < SLOTS, ENOMEM)?;
        // SAFETY: the slot is free.
        unsafe { arena::reserve_unused(bottom(slot), LEN) }?;
        if free.cold.pop().is_none() {
            free.next += 1;
        }
        Ok(Self { slot })
    }

    /// Where the library stack ends and the signal stack starts.
    pub fn top(&self) -> u64 {
        bottom(self.slot) + LIBRARY_STACK
    }

    /// Makes an overflow a fault in the caller's address space.
    pub fn guard(&self) {
        let (word, bit) = (&GUARDED[self.slot as usize / 64], 1 << (self.slot % 64));
        let arguments = [bottom(self.slot) - PAGE, PAGE, PROT_NONE.into()];
        // SAFETY: the page holds nothing. With no memory for the host's record of it, the thread does without.
        if word.load(Relaxed) & bit == 0 && unsafe { linux(__NR_mprotect, arguments) }.is_ok() {
            word.fetch_or(bit, Relaxed);
        }
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let mut free = application().stacks.0.lock();
        if free.warm.len() < MOST_WARM && arena::is_stocked() {
            return free.warm.push(self.slot);
        }
        // SAFETY: the slot's thread has ended.
        unsafe { arena::discard(bottom(self.slot), LEN, LEN) };
        free.cold.push(self.slot);
    }
}

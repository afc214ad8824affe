//! A submission queue and its completion queue, for admin and I/O commands alike.

use crate::hal::Mmio;
use core::sync::atomic::{Ordering, fence};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const COMMAND_SIZE: usize = 64;
pub const COMPLETION_SIZE: usize = 16;

const PHASE: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Command {
    pub opcode: u8,
    pub flags: u8,
    /// Comes back in the completion. No two outstanding commands may share one.
    pub id: u16,
    pub namespace: u32,
    pub reserved: u64,
    pub metadata: u64,
    pub prp: [u64; 2],
    /// Command dwords 10 to 15.
    pub dwords: [u32; 6],
}

/// What the controller wrote; nothing vouches for `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: u16,
    pub status: Status,
    /// Dword 0, whose meaning depends on the command.
    pub result: u32,
}

/// The status code in bits 7:0 and its type in bits 10:8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const LBA_OUT_OF_RANGE: Self = Self(0x80);
    pub const CAPACITY_EXCEEDED: Self = Self(0x81);
}

/// Where in `registers` a queue pair's two doorbells are.
#[derive(Debug)]
pub struct Doorbells<R> {
    pub registers: R,
    pub submission: usize,
    pub completion: usize,
}

/// As many commands are outstanding as the queue holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

#[derive(Debug)]
pub struct QueuePair<M, R> {
    submissions: M,
    completions: M,
    doorbells: Doorbells<R>,
    depth: usize,
    tail: usize,
    head: usize,
    /// The phase tag of a new entry at `head`.
    phase: u32,
    /// Submitted, and not yet returned by `poll`.
    outstanding: usize,
    /// Whether commands wait for the submission doorbell.
    unannounced: bool,
    /// Completion entries that were read and not yet given back to the controller.
    unacknowledged: usize,
}

impl<M: Mmio, R: Mmio> QueuePair<M, R> {
    /// Takes over new rings of `depth` entries each, and clears the completion ring.
    pub fn new(submissions: M, completions: M, depth: u16, doorbells: Doorbells<R>) -> Self {
        assert!(depth >= 2);
        let depth = usize::from(depth);
        for entry in 0..depth {
            completions.write(entry * COMPLETION_SIZE, [0u64; 2]);
        }
        Self {
            submissions,
            completions,
            doorbells,
            depth,
            tail: 0,
            head: 0,
            phase: PHASE,
            outstanding: 0,
            unannounced: false,
            unacknowledged: 0,
        }
    }

    /// How many more commands [`submit`](Self::submit) takes.
    pub fn room(&self) -> usize {
        self.depth - 1 - self.outstanding
    }

    /// Queues a command, which the controller sees after the next [`ring`](Self::ring).
    pub fn submit(&mut self, command: Command) -> Result<(), Full> {
        if self.room() == 0 {
            return Err(Full);
        }
        let words: [u64; 8] = zerocopy::transmute!(command);
        self.submissions.write(self.tail * COMMAND_SIZE, words);
        self.tail = self.after(self.tail);
        self.outstanding += 1;
        self.unannounced = true;
        Ok(())
    }

    /// Announces all queued commands with one register write. Completion entries are given back only
    /// when the controller could otherwise run out of them.
    pub fn ring(&mut self) {
        if !core::mem::take(&mut self.unannounced) {
            return;
        }
        if self.outstanding + self.unacknowledged >= self.depth {
            self.acknowledge();
        }
        fence(Ordering::Release);
        self.doorbells.registers.write(self.doorbells.submission, self.tail as u32);
    }

    /// Gives back every completion entry read so far. A controller may repeat its interrupt until then.
    pub fn acknowledge(&mut self) {
        if core::mem::take(&mut self.unacknowledged) > 0 {
            self.doorbells.registers.write(self.doorbells.completion, self.head as u32);
        }
    }

    pub fn has_completion(&self) -> bool {
        self.outstanding > 0 && self.last_dword() & PHASE == self.phase
    }

    /// The next completion. Touches no register.
    pub fn poll(&mut self) -> Option<Completion> {
        if !self.has_completion() {
            return None;
        }
        fence(Ordering::Acquire);
        let last = self.last_dword();
        let result = self.completions.read(self.head * COMPLETION_SIZE);
        self.head = self.after(self.head);
        if self.head == 0 {
            self.phase ^= PHASE;
        }
        self.outstanding -= 1;
        self.unacknowledged += 1;
        Some(Completion { id: last as u16, status: Status((last >> 17) as u16 & 0x7ff), result })
    }

    /// The command id, phase tag and status of the entry at the head.
    fn last_dword(&self) -> u32 {
        self.completions.read(self.head * COMPLETION_SIZE + 12)
    }

    fn after(&self, index: usize) -> usize {
        if index + 1 == self.depth { 0 } else { index + 1 }
    }
}

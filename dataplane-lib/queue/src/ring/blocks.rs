//! Block requests to the mediator.
//!
//! There are 64 slots, and two words with a bit for each. The client flips a bit in its word to submit a
//! slot, and the server flips the same bit in its own to complete it. The slots whose bits differ are
//! the whole state, so a restarted server finds every request that its predecessor left unanswered.

use super::{APART, Shared, ask, take_wish};
use crate::disk::Operation;
use arrakis_abi::Handle;
use caladan_log::device::DeviceError;
use core::sync::atomic::Ordering::*;

pub const SLOTS: usize = 64;

const SUBMITTED: usize = APART;
const COMPLETED: usize = 2 * APART;
const HELD_UNTIL: usize = COMPLETED + 8;
const SERVER_WAKE: usize = 3 * APART;
const CLIENT_WAKE: usize = 4 * APART;
const RESULTS: usize = 1024;
const REQUESTS: usize = 2048;
/// Where the data starts.
pub const DATA: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub operation: Operation,
    pub vsa: Handle,
    /// In bytes, from the start of the VSA.
    pub offset: u64,
    pub len: u32,
    /// Where the bytes are, from [`DATA`].
    pub staged: u32,
}

const ERRORS: [DeviceError; 4] =
    [DeviceError::Io, DeviceError::OutOfRange, DeviceError::NoSpace, DeviceError::ReadOnly];

/// The first of `slots` at or after `cursor`, going round, so that slots are taken in the order of use.
#[inline]
fn next(slots: u64, cursor: &mut u32) -> Option<usize> {
    (slots != 0).then(|| {
        let slot = (*cursor + slots.rotate_right(*cursor).trailing_zeros()) % SLOTS as u32;
        *cursor = slot + 1;
        slot as usize
    })
}

#[derive(Debug)]
pub struct Client {
    memory: Shared,
    submitted: u64,
    published: u64,
    /// Submitted, and not yet returned by [`poll`](Self::poll).
    busy: u64,
    next_free: u32,
    next_done: u32,
}

impl Client {
    /// `memory` is new and zero.
    pub fn new(memory: Shared) -> Self {
        Self { memory, submitted: 0, published: 0, busy: 0, next_free: 0, next_done: 0 }
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.busy.count_zeros() as usize
    }

    /// Queues a request if there is room, and gives its slot.
    #[inline]
    pub fn submit(&mut self, request: Request) -> Option<usize> {
        let slot = next(!self.busy, &mut self.next_free)?;
        let place = u64::from(request.len) << 32 | u64::from(request.staged);
        let words = [request.operation as u64, request.vsa.0, request.offset, place];
        for (index, word) in words.into_iter().enumerate() {
            self.memory.u64(REQUESTS + 32 * slot + 8 * index).store(word, Relaxed);
        }
        self.busy |= 1 << slot;
        self.submitted ^= 1 << slot;
        Some(slot)
    }

    /// Shows the server the queued requests, and says whether to ring its doorbell.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        if core::mem::replace(&mut self.published, self.submitted) == self.submitted {
            return false;
        }
        self.memory.u64(SUBMITTED).store(self.submitted, Release);
        take_wish(self.memory.u32(SERVER_WAKE))
    }

    #[inline]
    fn done(&self) -> u64 {
        self.busy & !(self.submitted ^ self.memory.u64(COMPLETED).load(Acquire))
    }

    #[inline]
    pub fn has_completion(&self) -> bool {
        self.done() != 0
    }

    #[inline]
    pub fn poll(&mut self) -> Option<(usize, Result<(), DeviceError>)> {
        let slot = next(self.done(), &mut self.next_done)?;
        self.busy &= !(1 << slot);
        let result = match self.memory.u32(RESULTS + 4 * slot).load(Relaxed) as usize {
            0 => Ok(()),
            code => Err(*ERRORS.get(code - 1).unwrap_or(&DeviceError::Io)),
        };
        Some((slot, result))
    }

    /// Asks for the doorbell at the next completion. Check [`has_completion`](Self::has_completion) afterwards.
    pub fn arm(&self) {
        ask(self.memory.u32(CLIENT_WAKE), true);
    }

    /// Until when a rate last held requests back, in monotonic nanoseconds.
    pub fn held_until(&self) -> u64 {
        self.memory.u64(HELD_UNTIL).load(Relaxed)
    }
}

#[derive(Debug)]
pub struct Server {
    memory: Shared,
    data: Shared,
    completed: u64,
    /// Found by [`look`](Self::look), and not yet taken.
    found: u64,
    /// Returned by [`take`](Self::take), and not yet completed.
    taken: u64,
    cursor: u32,
}

impl Server {
    pub fn new(memory: Shared) -> Self {
        let completed = memory.u64(COMPLETED).load(Relaxed);
        let data = memory.part(DATA, memory.size() - DATA);
        Self { memory, data, completed, found: 0, taken: 0, cursor: 0 }
    }

    /// The bytes that requests name.
    pub fn data(&self) -> &Shared {
        &self.data
    }

    /// Whether there is a request to take.
    #[inline]
    pub fn look(&mut self) -> bool {
        self.found = (self.memory.u64(SUBMITTED).load(Acquire) ^ self.completed) & !self.taken;
        self.found != 0
    }

    /// The next slot that the last [`look`](Self::look) found, and a copy of its request, in which nothing
    /// but the operation has been checked.
    #[inline]
    pub fn take(&mut self) -> Option<(usize, Option<Request>)> {
        let slot = next(self.found, &mut self.cursor)?;
        self.found &= !(1 << slot);
        self.taken |= 1 << slot;
        let [operation, vsa, offset, place] =
            [0, 8, 16, 24].map(|at| self.memory.u64(REQUESTS + 32 * slot + at).load(Relaxed));
        let known = [Operation::Flush, Operation::Write, Operation::Read];
        let request = known.into_iter().find(|&known| known as u64 == operation).map(|operation| {
            let (len, staged) = ((place >> 32) as u32, place as u32);
            Request { operation, vsa: Handle(vsa), offset, len, staged }
        });
        Some((slot, request))
    }

    /// Undoes the last [`take`](Self::take).
    pub fn put_back(&mut self, slot: usize) {
        self.taken &= !(1 << slot);
        self.cursor = slot as u32;
    }

    /// Answers a slot that was taken, and says whether to ring the client's doorbell.
    #[inline]
    #[must_use]
    pub fn complete(&mut self, slot: usize, result: Result<(), DeviceError>) -> bool {
        let code = |error| 1 + ERRORS.iter().position(|&known| known == error).unwrap_or(0) as u32;
        self.memory.u32(RESULTS + 4 * slot).store(result.err().map_or(0, code), Relaxed);
        self.taken &= !(1 << slot);
        self.completed ^= 1 << slot;
        self.memory.u64(COMPLETED).store(self.completed, Release);
        take_wish(self.memory.u32(CLIENT_WAKE))
    }

    /// Tells the client that the wait until `time` is its rate's doing, and no fault.
    pub fn hold_until(&self, time: u64) {
        self.memory.u64(HELD_UNTIL).store(time, Relaxed);
    }

    /// Asks for one doorbell, or for none. [Look](Self::look) once more afterwards.
    #[inline]
    pub fn arm(&self, wants_doorbell: bool) {
        ask(self.memory.u32(SERVER_WAKE), wants_doorbell);
    }
}

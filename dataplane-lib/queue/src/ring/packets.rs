//! Ethernet frames, one way.
//!
//! The ring is a stream of records, each a four-byte header and a frame, padded to a cache line. A
//! smallest frame is thus one line, and there are no descriptors to fetch. Each end keeps its own
//! position, publishes it once a burst, and reads the other's only when it has caught up with it.

use super::{APART, Shared, ask, take_wish};
use crate::link::{Checksums, MAX_FRAME};
use core::sync::atomic::Ordering::*;

const TAIL: usize = APART;
const HEAD: usize = 2 * APART;
const HELD_UNTIL: usize = HEAD + 8;
const WAKE: usize = 3 * APART;
const RECORDS: usize = 2048;

/// What a ring takes besides its capacity: the words above, and room for a record to run past the
/// end, so that none is split.
pub const OVERHEAD: usize = 4096;

const LINE: u32 = 64;
const HEADER: usize = 4;
/// In a header, above the length: the frame's checksums need no check, and may be blank.
const VOUCHED: u32 = 1 << 16;
const ETHERNET_HEADER: usize = 14;

#[inline]
fn record_size(len: usize) -> u32 {
    ((HEADER + len) as u32).next_multiple_of(LINE)
}

/// One end's view. Positions count bytes, and wrap.
#[derive(Debug)]
struct End {
    memory: Shared,
    capacity: u32,
    own: u32,
    published: u32,
    /// The other end's position, when it was last read.
    other: u32,
}

impl End {
    /// Carries on from the published position, so that a restarted end loses its place in no ring.
    fn new(memory: Shared, word: usize) -> Self {
        let capacity = memory.size() - OVERHEAD;
        assert!(capacity.is_power_of_two() && (4096..=1 << 30).contains(&capacity));
        let own = memory.u32(word).load(Relaxed) / LINE * LINE;
        Self { memory, capacity: capacity as u32, own, published: own, other: own }
    }

    #[inline]
    fn record(&self) -> usize {
        RECORDS + (self.own & (self.capacity - 1)) as usize
    }

    #[inline]
    fn publish(&mut self, word: usize) -> bool {
        let moved = core::mem::replace(&mut self.published, self.own) != self.own;
        if moved {
            self.memory.u32(word).store(self.own, Release);
        }
        moved
    }
}

#[derive(Debug)]
pub struct Producer(End);

impl Producer {
    /// `memory` is a power of two and [`OVERHEAD`] long, and was zero before either end first used it.
    pub fn new(memory: Shared) -> Self {
        let mut end = End::new(memory, TAIL);
        end.other = end.memory.u32(HEAD).load(Acquire);
        Self(end)
    }

    /// Whether a frame of `len` bytes fits.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        let end = &mut self.0;
        let most_used = end.capacity - record_size(len);
        end.own.wrapping_sub(end.other) <= most_used || {
            end.other = end.memory.u32(HEAD).load(Acquire);
            end.own.wrapping_sub(end.other) <= most_used
        }
    }

    /// Queues a frame, unless there is no room. It is seen after [`publish`](Self::publish).
    #[inline]
    pub fn push(&mut self, frame: &[u8], checksums: Checksums) -> bool {
        let fits = frame.len() <= MAX_FRAME && self.has_room(frame.len());
        if fits {
            self.write(0, frame);
            self.commit(frame.len(), checksums);
        }
        fits
    }

    /// Writes a part of the next frame, for which there is room.
    #[inline]
    pub(crate) fn write(&mut self, offset: usize, part: &[u8]) {
        self.0.memory.write(self.0.record() + HEADER + offset, part);
    }

    #[inline]
    pub(crate) fn commit(&mut self, len: usize, checksums: Checksums) {
        let vouched = if checksums == Checksums::Good { VOUCHED } else { 0 };
        self.0.memory.u32(self.0.record()).store(len as u32 | vouched, Relaxed);
        self.0.own = self.0.own.wrapping_add(record_size(len));
    }

    /// Shows the consumer the queued frames, and says whether to ring its doorbell.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        self.0.publish(TAIL) && take_wish(self.0.memory.u32(WAKE))
    }

    /// Whether the consumer has yet to be shown some frames.
    #[inline]
    pub fn has_unpublished(&self) -> bool {
        self.0.own != self.0.published
    }

    /// Until when a rate last held frames back, in monotonic nanoseconds.
    pub fn held_until(&self) -> u64 {
        self.0.memory.u64(HELD_UNTIL).load(Relaxed)
    }
}

/// The producer wrote something that is no record. All that it had published is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Debug)]
pub struct Consumer(End);

impl Consumer {
    /// `memory` is as for [`Producer::new`].
    pub fn new(memory: Shared) -> Self {
        Self(End::new(memory, HEAD))
    }

    #[inline]
    fn tail(&self) -> u32 {
        self.0.memory.u32(TAIL).load(Acquire) / LINE * LINE
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        self.0.own != self.0.other || self.0.own != self.tail()
    }

    /// Whether there is a frame to pop. If none is left from the last look, this looks for more.
    #[inline]
    pub fn look(&mut self) -> bool {
        if self.0.own == self.0.other {
            self.0.other = self.tail();
        }
        self.0.own != self.0.other
    }

    /// Copies the next frame that a [`look`](Self::look) found to the start of `buffer`, which holds
    /// [`MAX_FRAME`] bytes, and gives its length.
    #[inline]
    pub fn pop(&mut self, buffer: &mut [u8]) -> Option<Result<(usize, Checksums), Malformed>> {
        let end = &mut self.0;
        let waiting = end.other.wrapping_sub(end.own);
        if waiting == 0 {
            return None;
        }
        let header = end.memory.u32(end.record()).load(Relaxed);
        let len = usize::from(header as u16);
        if !(ETHERNET_HEADER..=MAX_FRAME).contains(&len)
            || !(record_size(len)..=end.capacity).contains(&waiting)
        {
            end.own = end.other;
            return Some(Err(Malformed));
        }
        end.memory.read(end.record() + HEADER, &mut buffer[..len]);
        end.own = end.own.wrapping_add(record_size(len));
        Some(Ok((len, if header & VOUCHED != 0 { Checksums::Good } else { Checksums::Unchecked })))
    }

    /// Drops every frame that waits.
    pub fn skip(&mut self) {
        self.0.own = self.tail();
        self.0.other = self.0.own;
        self.release();
    }

    /// Gives the producer back the room of the frames taken so far.
    #[inline]
    pub fn release(&mut self) {
        self.0.publish(HEAD);
    }

    /// Tells the producer that a rate lets nothing more through before `time`.
    pub fn hold_until(&self, time: u64) {
        self.0.memory.u64(HELD_UNTIL).store(time, Relaxed);
    }

    /// Asks for one doorbell, or for none. Check [`has_frames`](Self::has_frames) afterwards.
    #[inline]
    pub fn arm(&self, wants_doorbell: bool) {
        ask(self.0.memory.u32(WAKE), wants_doorbell);
    }
}

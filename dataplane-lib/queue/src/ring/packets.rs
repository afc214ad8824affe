//! Ethernet frames, one way.
//!
//! The ring is a stream of records, each a four-byte header and a frame, padded to a cache line. A
//! smallest frame is thus one line, and there are no descriptors to fetch. Each end keeps its own
//! position, publishes it once a burst, and reads the other's only when it has caught up with it.
//!
//! The header where the next record will go is zero, and a burst's first header is written last. So a
//! consumer can [watch](Consumer::watch) that in place of the producer's position, and a short frame
//! then crosses between two CPUs as one cache line.

use super::{APART, Shared, ask, take_wish};
use crate::link::{Checksums, MAX_FRAME};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::*};

const TAIL: usize = APART;
const HEAD: usize = 2 * APART;
const HELD_UNTIL: usize = HEAD + 8;
const WAKE: usize = 3 * APART;
const RECORDS: usize = 2048;

/// What a ring takes besides its capacity: the words above, and room for a record to run past the
/// end, so that none is split.
pub const OVERHEAD: usize = 4096;

const LINE: u32 = 64;
/// How far ahead of its copy each end fetches cache lines.
const AHEAD: u32 = 2048;
const HEADER: usize = 4;
/// In a header, above the length: the frame's checksums need no check, and may be blank.
const VOUCHED: u32 = 1 << 16;
/// Likewise: the frame is a whole burst.
const ALONE: u32 = 1 << 17;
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
    fn record(&self, position: u32) -> usize {
        RECORDS + (position & (self.capacity - 1)) as usize
    }

    #[inline]
    fn header(&self, position: u32) -> &AtomicU32 {
        self.memory.u32(self.record(position))
    }

    #[inline]
    fn lines_ahead(&self, len: u32) -> impl Iterator<Item = usize> {
        let start = self.record(self.own.wrapping_add(AHEAD));
        (0..len / LINE).map(move |line| start + (line * LINE) as usize)
    }

    /// The position after the next record, if that has this header.
    #[inline]
    fn after(&self, header: u32) -> u32 {
        self.own.wrapping_add(record_size(usize::from(header as u16)))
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
pub struct Producer {
    end: End,
    /// The header of the first record that is not published.
    first: u32,
}

impl Producer {
    /// `memory` is a power of two and [`OVERHEAD`] long, and was zero before either end first used it.
    pub fn new(memory: Shared) -> Self {
        let mut end = End::new(memory, TAIL);
        end.other = end.memory.u32(HEAD).load(Acquire);
        // The last producer may have died while it published, and its lone frame may have been taken.
        match end.header(end.own).load(Relaxed) {
            header if header & ALONE != 0 => end.own = end.after(header),
            _ => end.header(end.own).store(0, Relaxed),
        }
        end.publish(TAIL);
        Self { end, first: 0 }
    }

    /// Whether a frame of `len` bytes fits.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        let end = &mut self.end;
        let most_used = end.capacity - record_size(len) - LINE;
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
            let place = self.begin(frame.len(), checksums);
            self.write(place, frame);
        }
        fits
    }

    /// Starts a frame of `len` bytes, for which there is room, and gives the place of its first part.
    #[inline]
    pub(crate) fn begin(&mut self, len: usize, checksums: Checksums) -> usize {
        let end = &mut self.end;
        let header = len as u32 | if checksums == Checksums::Good { VOUCHED } else { 0 };
        if end.own == end.published {
            self.first = header | ALONE;
        } else {
            self.first &= !ALONE;
            end.header(end.own).store(header, Relaxed);
        }
        let place = end.record(end.own) + HEADER;
        end.lines_ahead(record_size(len)).for_each(|line| end.memory.prefetch_to_write(line));
        end.own = end.after(header);
        end.header(end.own).store(0, Relaxed);
        place
    }

    /// Writes a part of the frame, and gives the place of the next.
    #[inline]
    pub(crate) fn write(&mut self, place: usize, part: &[u8]) -> usize {
        self.end.memory.write(place, part);
        place + part.len()
    }

    /// Shows the consumer the queued frames, and says whether to ring its doorbell.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        if self.has_unpublished() {
            self.end.header(self.end.published).store(self.first, Release);
        }
        self.end.publish(TAIL) && take_wish(self.end.memory.u32(WAKE))
    }

    /// Whether the consumer has yet to be shown some frames.
    #[inline]
    pub fn has_unpublished(&self) -> bool {
        self.end.own != self.end.published
    }

    /// Until when a rate last held frames back, in monotonic nanoseconds.
    pub fn held_until(&self) -> u64 {
        self.end.memory.u64(HELD_UNTIL).load(Relaxed)
    }
}

/// The producer wrote something that is no record. All that it had published is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Debug)]
pub struct Consumer {
    end: End,
    /// A watch has found the ring empty, and nothing has come since.
    is_waiting: Cell<bool>,
    /// The frames in hand ended such a wait.
    has_waited: bool,
}

impl Consumer {
    /// `memory` is as for [`Producer::new`].
    pub fn new(memory: Shared) -> Self {
        Self { end: End::new(memory, HEAD), is_waiting: Cell::new(false), has_waited: false }
    }

    #[inline]
    fn tail(&self) -> u32 {
        self.end.memory.u32(TAIL).load(Acquire) / LINE * LINE
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        self.end.own != self.end.other || self.end.own != self.tail()
    }

    /// Whether there is a frame to pop. If none is left from the last look, this looks for more.
    #[inline]
    pub fn look(&mut self) -> bool {
        if self.end.own == self.end.other {
            self.end.other = self.tail();
        }
        self.end.own != self.end.other
    }

    /// [`has_frames`](Self::has_frames), for a consumer that watches.
    #[inline]
    pub fn sees_frames(&self) -> bool {
        self.end.own != self.end.other || self.end.own != self.horizon()
    }

    /// A [`look`](Self::look) that is quicker after a wait. A consumer keeps to one or the other.
    ///
    /// Once the frames that ended a wait are taken it gives false once, so that they are answered first.
    #[inline]
    pub fn watch(&mut self) -> bool {
        if self.end.own == self.end.other && !core::mem::take(&mut self.has_waited) {
            self.end.other = self.horizon();
            self.has_waited = self.end.own != self.end.other && self.is_waiting.take();
        }
        self.end.own != self.end.other
    }

    /// How far frames are known to wait. With a backlog it asks the tail, to learn of all at once.
    #[inline]
    fn horizon(&self) -> u32 {
        match self.end.header(self.end.own).load(Acquire) {
            0 => {
                self.is_waiting.set(true);
                self.end.own
            }
            header if header & ALONE != 0 && self.is_waiting.get() => self.end.after(header),
            _ => self.tail(),
        }
    }

    /// Copies the next frame that a [`look`](Self::look) found to the start of `buffer`, which holds
    /// [`MAX_FRAME`] bytes, and gives its length.
    #[inline]
    pub fn pop(&mut self, buffer: &mut [u8]) -> Option<Result<(usize, Checksums), Malformed>> {
        let end = &mut self.end;
        let waiting = end.other.wrapping_sub(end.own);
        if waiting == 0 {
            return None;
        }
        let header = end.header(end.own).load(Relaxed);
        let len = usize::from(header as u16);
        if !(ETHERNET_HEADER..=MAX_FRAME).contains(&len)
            || !(record_size(len)..=end.capacity).contains(&waiting)
        {
            end.own = end.other;
            return Some(Err(Malformed));
        }
        let fetchable = record_size(len).min(waiting.saturating_sub(AHEAD));
        end.lines_ahead(fetchable).for_each(|line| end.memory.prefetch(line));
        end.memory.read(end.record(end.own) + HEADER, &mut buffer[..len]);
        end.own = end.own.wrapping_add(record_size(len));
        Some(Ok((len, if header & VOUCHED != 0 { Checksums::Good } else { Checksums::Unchecked })))
    }

    /// Drops every frame that waits.
    pub fn skip(&mut self) {
        self.end.own = self.tail();
        self.end.other = self.end.own;
        self.release();
    }

    /// Gives the producer back the room of the frames taken so far.
    #[inline]
    pub fn release(&mut self) {
        self.has_waited = false;
        self.end.publish(HEAD);
    }

    /// Tells the producer that a rate lets nothing more through before `time`.
    pub fn hold_until(&self, time: u64) {
        self.end.memory.u64(HELD_UNTIL).store(time, Relaxed);
    }

    /// Asks for one doorbell, or for none. Check [`has_frames`](Self::has_frames) afterwards.
    #[inline]
    pub fn arm(&self, wants_doorbell: bool) {
        ask(self.end.memory.u32(WAKE), wants_doorbell);
    }
}

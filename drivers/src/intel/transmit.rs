//! A virtual function's transmit ring, with advanced data and context descriptors.
//!
//! The card reports how far it has read by writing its head to a word after the ring, so the CPU never
//! reads a cache line of descriptors back from it.

use super::offload::Offload;
use super::receive::empty_slots;
use super::vf::{Block, DESCRIPTOR_SIZE, Fault, Model, TAIL};
use crate::hal::{Clock, Dma, Mmio};
use alloc::boxed::Box;
use core::sync::atomic::{Ordering, fence};

/// The shortest frame that the card can pad and send.
pub const MIN_FRAME: usize = 17;
/// The most buffers in one frame.
pub const MAX_PARTS: usize = 16;

/// TDWBAL, within the transmit block.
const HEAD_WRITE_BACK: usize = 0x38;
const WRITE_BACK_ENABLE: u64 = 1;
const CACHE_LINE: usize = 64;

// A descriptor's second quadword.
const CONTEXT: u64 = 0b10 << 20 | 1 << 29;
const DATA: u64 = 0b11 << 20 | 1 << 29;
const END_OF_PACKET: u64 = 1 << 24;
const INSERT_FCS: u64 = 1 << 25;
const REPORT_STATUS: u64 = 1 << 27;
const PAYLOAD_LEN_SHIFT: u32 = 46;

/// The card reports at the end of a burst, and within a long one before it has read as many descriptors
/// as it can hold.
const REPORT_WITHIN: usize = 40;

/// One buffer of a frame. It is not empty.
#[derive(Debug)]
pub struct Part<B> {
    pub address: u64,
    pub len: u16,
    pub buffer: B,
}

/// `N` descriptors, a power of two from 8 to 4096. Holds a `B` for each buffer that the card may read.
#[derive(Debug)]
pub struct TransmitRing<R, D, B, const N: usize> {
    block: Block<R>,
    ring: D,
    /// By descriptor; a context has no buffer.
    buffers: Box<[Option<B>; N]>,
    /// Counts of descriptors, which wrap: taken back, filled in, made known to the card, and up to the last
    /// that asks for a report.
    head: usize,
    tail: usize,
    announced: usize,
    reported: usize,
    /// What every data descriptor says.
    command: u64,
    /// What the card's context 0 was last set to.
    context: u64,
}

impl<R: Mmio, D: Dma, B, const N: usize> TransmitRing<R, D, B, N> {
    const HEAD: usize = N * DESCRIPTOR_SIZE;
    /// The bytes that `ring` must have.
    pub const LEN: usize = Self::HEAD + CACHE_LINE;

    pub fn new(
        model: &Model,
        registers: R,
        queue: u16,
        ring: D,
        clock: &impl Clock,
    ) -> Result<Self, Fault> {
        let mut this = Self {
            block: Block::new(model, model.transmit, registers, queue),
            ring,
            buffers: empty_slots(),
            head: 0,
            tail: 0,
            announced: 0,
            reported: 0,
            command: DATA | INSERT_FCS | u64::from(model.check_context) << 32,
            context: 0,
        };
        this.restart(clock, drop).map(|()| this)
    }

    /// Stops the queue, passes on all of its buffers, sent or not, and starts it empty.
    pub fn restart(&mut self, clock: &impl Clock, release: impl FnMut(B)) -> Result<(), Fault> {
        self.block.set_ring(&self.ring, N, clock)?;
        self.buffers.iter_mut().filter_map(Option::take).for_each(release);
        (self.head, self.tail, self.announced, self.reported) = (0, 0, 0, 0);
        // No offload has this context, so the first frame sets one.
        self.context = u64::MAX;
        self.ring.write(Self::HEAD, 0u32);
        let word = self.ring.device_address() + Self::HEAD as u64;
        self.block.write_address(HEAD_WRITE_BACK, word | WRITE_BACK_ENABLE);
        self.block.enable(clock)
    }

    /// Returns once the card touches neither the ring nor its buffers.
    pub fn stop(&mut self, clock: &impl Clock) -> Result<(), Fault> {
        self.block.stop(clock)
    }

    /// How many buffers the ring holds.
    pub fn held(&self) -> usize {
        self.buffers.iter().flatten().count()
    }

    /// Whether a frame of `parts` buffers fits, with the context that it may need.
    #[inline]
    pub fn has_room(&self, parts: usize) -> bool {
        self.tail.wrapping_sub(self.head) + parts < N - 1
    }

    /// Queues a frame of `len` bytes, which leaves after [`announce`](Self::announce). There must be room.
    #[inline(always)]
    pub fn push(
        &mut self,
        len: usize,
        offload: Offload,
        parts: impl ExactSizeIterator<Item = Part<B>>,
    ) {
        let count = parts.len();
        assert!((1..=MAX_PARTS).contains(&count) && self.has_room(count));
        if self.tail.wrapping_sub(self.reported) + count >= REPORT_WITHIN {
            self.request_report();
        }
        if self.context != offload.context {
            self.context = offload.context;
            let (lengths, kinds) = offload.context_words();
            self.append([lengths, CONTEXT | kinds], None);
        }
        let payload = (len - usize::from(offload.repeated)) as u64;
        let command = self.command | offload.options | payload << PAYLOAD_LEN_SHIFT;
        for (index, part) in parts.enumerate() {
            let end = if index + 1 == count { END_OF_PACKET } else { 0 };
            self.append([part.address, command | end | u64::from(part.len)], Some(part.buffer));
        }
    }

    /// Sends the queued frames, with one register write if there are any.
    pub fn announce(&mut self) {
        self.seal().inspect(|&tail| self.block.write(TAIL, tail));
    }

    /// The same but for the write: returns what the caller must put in the [register](Self::tail_register).
    #[inline]
    pub fn seal(&mut self) -> Option<u32> {
        (core::mem::replace(&mut self.announced, self.tail) != self.tail).then(|| {
            self.request_report();
            fence(Ordering::Release);
            (self.tail % N) as u32
        })
    }

    pub fn tail_register(&self) -> usize {
        self.block.tail_register()
    }

    /// Passes on the buffers that the card has finished reading, oldest first. Touches no register.
    #[inline]
    pub fn reclaim(&mut self, mut release: impl FnMut(B)) -> Result<(), Fault> {
        let head = self.ring.read::<u32>(Self::HEAD) as usize;
        let done = head.wrapping_sub(self.head) % N;
        if head >= N || done > self.announced.wrapping_sub(self.head) {
            return Err(Fault::WildHead);
        }
        fence(Ordering::Acquire);
        let first = self.head;
        self.head = first.wrapping_add(done);
        for count in 0..done {
            self.buffers[first.wrapping_add(count) % N].take().map(&mut release);
        }
        Ok(())
    }

    #[inline]
    fn append(&mut self, [low, high]: [u64; 2], buffer: Option<B>) {
        let slot = self.tail % N;
        self.tail = self.tail.wrapping_add(1);
        self.buffers[slot] = buffer;
        self.ring.write(slot * DESCRIPTOR_SIZE, u128::from(high) << 64 | u128::from(low));
    }

    /// Marks the newest descriptor, which ends a frame and which the card has not seen.
    #[inline(never)]
    fn request_report(&mut self) {
        if core::mem::replace(&mut self.reported, self.tail) != self.tail {
            let command = self.tail.wrapping_sub(1) % N * DESCRIPTOR_SIZE + 8;
            self.ring.write(command, self.ring.read::<u64>(command) | REPORT_STATUS);
        }
    }
}

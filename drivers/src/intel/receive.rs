//! A virtual function's receive ring, with advanced one-buffer descriptors.

use super::vf::{Block, DESCRIPTOR_SIZE, Fault, Model, TAIL, is_ring_size};
use crate::hal::{Clock, Dma, Mmio};
use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{Ordering, fence};

/// The card may fill this much of each buffer.
pub const BUFFER_SIZE: usize = 2048;

const ADVANCED_ONE_BUFFER: u32 = 1 << 25;
/// Ethernet, IPv4, IPv6, TCP and UDP, with no spreading over queues.
const USUAL_HEADERS: u32 = 0x1330;

const DONE: u32 = 1;
const END_OF_PACKET: u32 = 1 << 1;
const CHECKED_TRANSPORT_AND_IP: u32 = 0b11 << 5;

/// No verdict matches it: the last buffer held a frame's start but not its end.
const MID_FRAME: u32 = u32::MAX;

const ETHERNET_HEADER: usize = 14;

/// What the card put in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// `len` is within the buffer. `verified` says that the IPv4 and transport checksums are right.
    Frame { len: usize, verified: bool },
    /// Part of an overlong frame, or a damaged one.
    Unusable,
    /// A sound frame, it says, of a length that none can have.
    Wild,
}

/// `N` descriptors, a power of two from 8 to 4096. Holds a `B` for each buffer that the card may write to.
#[derive(Debug)]
pub struct ReceiveRing<R, D, B, const N: usize> {
    model: &'static Model,
    block: Block<R>,
    ring: D,
    buffers: Box<[Option<B>; N]>,
    /// Counts of descriptors, which wrap: taken back, filled in, and made known to the card.
    head: usize,
    tail: usize,
    announced: usize,
    /// The status bits that tell whether a buffer holds a whole, sound frame.
    verdict: u32,
    checks: u32,
    /// What `verdict` picks out for such a frame, or [`MID_FRAME`].
    whole: u32,
}

pub(super) fn empty_slots<B, const N: usize>() -> Box<[Option<B>; N]> {
    const { assert!(is_ring_size(N)) };
    let slots: Vec<_> = (0..N).map(|_| None).collect();
    slots.try_into().unwrap_or_else(|_| unreachable!("there are N"))
}

impl<R: Mmio, D: Dma, B, const N: usize> ReceiveRing<R, D, B, N> {
    /// The bytes that `ring` must have.
    pub const LEN: usize = N * DESCRIPTOR_SIZE;

    pub fn new(
        model: &'static Model,
        registers: R,
        queue: u16,
        ring: D,
        clock: &impl Clock,
    ) -> Result<Self, Fault> {
        let mut this = Self {
            model,
            block: Block::new(model, model.receive, registers, queue),
            ring,
            buffers: empty_slots(),
            head: 0,
            tail: 0,
            announced: 0,
            verdict: END_OF_PACKET | model.frame_errors,
            checks: CHECKED_TRANSPORT_AND_IP | model.checksum_errors,
            whole: END_OF_PACKET,
        };
        this.restart(clock, drop).map(|()| this)
    }

    /// Stops the queue, passes on all of its buffers, and starts it empty.
    pub fn restart(&mut self, clock: &impl Clock, release: impl FnMut(B)) -> Result<(), Fault> {
        let Self { model, block, .. } = self;
        block.set_ring(&self.ring, N, clock)?;
        self.buffers.iter_mut().filter_map(Option::take).for_each(release);
        (self.head, self.tail, self.announced, self.whole) = (0, 0, 0, END_OF_PACKET);
        model.header_types.inspect(|&register| block.registers.write(register, USUAL_HEADERS));
        // Dropping keeps a full ring from holding up the port's other functions.
        let buffer_control = ADVANCED_ONE_BUFFER | model.drop_enable | (BUFFER_SIZE / 1024) as u32;
        block.write(model.buffer_control, buffer_control);
        block.enable(clock)
    }

    /// Returns once the card touches neither the ring nor its buffers.
    pub fn stop(&mut self, clock: &impl Clock) -> Result<(), Fault> {
        self.block.stop(clock)
    }

    /// How many buffers the ring holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    /// How many more it takes. One descriptor stays empty, to tell a full ring from an empty one.
    #[inline]
    pub fn room(&self) -> usize {
        N - 1 - self.held()
    }

    /// Adds a buffer, which the card may use after [`announce`](Self::announce). There must be room.
    #[inline]
    pub fn post(&mut self, address: u64, buffer: B) {
        assert!(self.room() > 0);
        let slot = self.tail % N;
        self.tail = self.tail.wrapping_add(1);
        self.buffers[slot] = Some(buffer);
        self.ring.write(slot * DESCRIPTOR_SIZE, u128::from(address));
    }

    /// Hands over the posted buffers, with one register write if there are any.
    pub fn announce(&mut self) {
        self.seal().inspect(|&tail| self.block.write(TAIL, tail));
    }

    /// The same but for the write: returns what the caller must put in the [register](Self::tail_register).
    #[inline]
    pub fn seal(&mut self) -> Option<u32> {
        (core::mem::replace(&mut self.announced, self.tail) != self.tail).then(|| {
            fence(Ordering::Release);
            (self.tail % N) as u32
        })
    }

    pub fn tail_register(&self) -> usize {
        self.block.tail_register()
    }

    #[inline]
    pub fn has_frame(&self) -> bool {
        self.head != self.announced && self.write_back() as u32 & DONE != 0
    }

    /// The oldest buffer, once the card is done with it. Touches no register.
    #[inline]
    pub fn receive(&mut self) -> Option<(B, Received)> {
        // The status and the length come in one read, so neither is older than the other.
        let word = self.write_back();
        let (status, len) = (word as u32, usize::from((word >> 32) as u16));
        if status & DONE == 0 {
            return None;
        }
        let buffer = self.buffers[self.head % N].take()?;
        self.head = self.head.wrapping_add(1);
        fence(Ordering::Acquire);

        if status & self.verdict == self.whole {
            if !(ETHERNET_HEADER..=BUFFER_SIZE).contains(&len) {
                core::hint::cold_path();
                return Some((buffer, Received::Wild));
            }
            // The 82599 takes a UDP checksum of zero for a wrong one, so software has the last word.
            let verified = status & self.checks == CHECKED_TRANSPORT_AND_IP;
            return Some((buffer, Received::Frame { len, verified }));
        }
        self.whole = if status & END_OF_PACKET == 0 { MID_FRAME } else { END_OF_PACKET };
        Some((buffer, Received::Unusable))
    }

    /// The status and length of the descriptor at the head.
    #[inline]
    fn write_back(&self) -> u64 {
        self.ring.read(self.head % N * DESCRIPTOR_SIZE + 8)
    }
}

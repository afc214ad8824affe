//! A virtual function's receive ring, with advanced one-buffer descriptors.

use super::vf::{Block, DESCRIPTOR_SIZE, Model, TAIL, Unresponsive};
use crate::hal::{Clock, Dma, Mmio};
use alloc::collections::VecDeque;
use core::sync::atomic::{Ordering, fence};

/// The card may fill this much of each buffer.
pub const BUFFER_SIZE: usize = 2048;

const ADVANCED_ONE_BUFFER: u32 = 1 << 25;

const DONE: u32 = 1;
const END_OF_PACKET: u32 = 1 << 1;
const CHECKED_TRANSPORT_AND_IP: u32 = 0b11 << 5;

const ETHERNET_HEADER: usize = 14;

/// What the card put in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// `len` is within the buffer. `verified` says that the IPv4 and transport checksums are right.
    Frame { len: usize, verified: bool },
    /// Part of an overlong frame, a damaged one, or nonsense.
    Unusable,
}

/// Holds a `B` for each buffer that the card may write to.
#[derive(Debug)]
pub struct ReceiveRing<R, D, B> {
    block: Block<R>,
    ring: D,
    mask: usize,
    checksum_errors: u32,
    frame_error: u32,
    /// The descriptor of the oldest buffer.
    head: usize,
    buffers: VecDeque<B>,
    unannounced: usize,
    /// Whether the last buffer held a frame's start but not its end.
    mid_frame: bool,
}

impl<R: Mmio, D: Dma, B> ReceiveRing<R, D, B> {
    /// Starts the first receive queue on `entries` descriptors, a power of two from 8 to 4096.
    pub fn new(
        model: &Model,
        registers: R,
        ring: D,
        entries: usize,
        clock: &impl Clock,
    ) -> Result<Self, Unresponsive> {
        let block = Block { registers, start: model.receive_block };
        block.set_ring(&ring, entries, clock)?;
        // Dropping keeps a full ring from holding up the port's other functions.
        let buffer_control = ADVANCED_ONE_BUFFER | model.drop_enable | (BUFFER_SIZE / 1024) as u32;
        block.write(model.buffer_control, buffer_control);
        block.enable(8, 4, clock)?;
        Ok(Self {
            block,
            ring,
            mask: entries - 1,
            checksum_errors: model.checksum_errors,
            frame_error: model.frame_error,
            head: 0,
            buffers: VecDeque::with_capacity(entries),
            unannounced: 0,
            mid_frame: false,
        })
    }

    /// How many buffers the ring holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.buffers.len()
    }

    /// How many more it takes. One descriptor stays empty, to tell a full ring from an empty one.
    #[inline]
    pub fn room(&self) -> usize {
        self.mask - self.buffers.len()
    }

    /// Adds a buffer, which the card may use after [`announce`](Self::announce). There must be room.
    #[inline]
    pub fn post(&mut self, address: u64, buffer: B) {
        assert!(self.room() > 0);
        self.ring.write(self.tail() * DESCRIPTOR_SIZE, [address, 0]);
        self.buffers.push_back(buffer);
        self.unannounced += 1;
    }

    /// Hands over the posted buffers, with one register write if there are any.
    pub fn announce(&mut self) {
        if core::mem::take(&mut self.unannounced) > 0 {
            fence(Ordering::Release);
            self.block.write(TAIL, self.tail() as u32);
        }
    }

    #[inline]
    pub fn has_frame(&self) -> bool {
        self.buffers.len() > self.unannounced && self.write_back() as u32 & DONE != 0
    }

    /// The oldest buffer, once the card is done with it. Touches no register.
    #[inline]
    pub fn receive(&mut self) -> Option<(B, Received)> {
        if !self.has_frame() {
            return None;
        }
        fence(Ordering::Acquire);
        let word = self.write_back();
        let (status, len) = (word as u32, usize::from((word >> 32) as u16));
        self.head = (self.head + 1) & self.mask;

        let ends = status & END_OF_PACKET != 0;
        let starts = !core::mem::replace(&mut self.mid_frame, !ends);
        let sound =
            status & self.frame_error == 0 && (ETHERNET_HEADER..=BUFFER_SIZE).contains(&len);
        let checks = status & (CHECKED_TRANSPORT_AND_IP | self.checksum_errors);
        let received = if starts && ends && sound {
            Received::Frame { len, verified: checks == CHECKED_TRANSPORT_AND_IP }
        } else {
            Received::Unusable
        };
        Some((self.buffers.pop_front()?, received))
    }

    /// The status and length of the descriptor at the head.
    #[inline]
    fn write_back(&self) -> u64 {
        self.ring.read(self.head * DESCRIPTOR_SIZE + 8)
    }

    #[inline]
    fn tail(&self) -> usize {
        (self.head + self.buffers.len()) & self.mask
    }
}

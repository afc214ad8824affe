//! A VNIC in shared memory, with the mediator or a neighbour at its other end.
//!
//! Frames are copied in and out, so that the other end never has a buffer that the stack is reading.
//! Memory damages nothing, so checksums are left blank until a frame reaches a card.

use super::card::{Arrival, Card};
use crate::buffers::{Frame, Pool};
use crate::host;
use crate::link::{Checksums, MAX_FRAME};
use crate::memory::{Mapper, Pinned};
use crate::ring::Shared;
use crate::ring::packets::{Consumer, Producer};
use arrakis_abi::{Error, Handle};
use arrakis_drivers::intel::receive::BUFFER_SIZE;

/// The rings hold none, so these are all the application's.
const BUFFERS: usize = 512 + TRANSMIT_RESERVE;
/// Buffers that receiving leaves, so that there is always one to answer with.
const TRANSMIT_RESERVE: usize = 32;

#[derive(Debug)]
pub(super) struct Ring {
    receive: Consumer,
    transmit: Producer,
    peer: Peer,
}

/// How the other end is woken.
#[derive(Clone, Copy, Debug)]
pub(super) enum Peer {
    /// By ringing the VNIC.
    Mediator(Handle),
    Port {
        from: u8,
        to: u8,
    },
}

/// The buffers for a VNIC of any number of rings.
pub(super) fn pool(mapper: &mut impl Mapper) -> Result<Pool, Error> {
    Ok(Pool::new(Pinned::without_device(BUFFERS * BUFFER_SIZE, mapper)?, BUFFERS))
}

impl Ring {
    pub fn new(transmit: Shared, receive: Shared, peer: Peer) -> Self {
        Self { receive: Consumer::new(receive), transmit: Producer::new(transmit), peer }
    }

    /// Skips what came while nobody held this end.
    pub fn discard_arrivals(&mut self) {
        self.receive.skip();
    }

    /// As [`Card::push`].
    #[inline(always)]
    pub fn copy(&mut self, pool: &mut Pool, len: usize, parts: impl Iterator<Item = Frame>) {
        let start = self.transmit.begin(len, Checksums::Good);
        parts.fold(start, |place, part| {
            let next = self.transmit.write(place, &part);
            pool.give(part);
            next
        });
    }

    /// Queues a frame if there is room.
    pub fn offer(&mut self, frame: &[u8]) {
        self.transmit.push(frame, Checksums::Good);
    }
}

impl Card for Ring {
    #[inline]
    fn has_frames(&self) -> bool {
        self.receive.sees_frames()
    }

    #[inline]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        if pool.idle() <= TRANSMIT_RESERVE || !self.receive.watch() {
            return None;
        }
        let mut frame = pool.take()?;
        frame.set_len(MAX_FRAME);
        let Some(Ok((len, checksums))) = self.receive.pop(&mut frame) else {
            pool.give(frame);
            return Some(Arrival::Malformed);
        };
        frame.set_len(len);
        Some(Arrival::Frame(frame, checksums))
    }

    #[inline]
    fn has_room(&mut self, _: usize) -> bool {
        self.transmit.has_room(MAX_FRAME)
    }

    #[inline]
    fn push(&mut self, pool: &mut Pool, len: usize, parts: impl ExactSizeIterator<Item = Frame>) {
        self.copy(pool, len, parts);
    }

    #[inline]
    fn drain(&mut self, _: &mut Pool) {
        if self.transmit.publish() {
            match self.peer {
                Peer::Mediator(vnic) => host::nudge(vnic),
                Peer::Port { from, to } => host::knock(from, to),
            }
        }
    }

    #[inline]
    fn refill(&mut self, _: &mut Pool) {
        self.receive.release();
    }

    fn arm(&mut self) {
        self.receive.release();
        self.receive.arm(true);
    }

    fn disarm(&mut self) {
        self.receive.arm(false);
    }

    fn held_until(&self) -> u64 {
        self.transmit.held_until()
    }

    fn held(&self) -> usize {
        0
    }
}

//! A VNIC on the Linux host: a pair of rings to each neighbour, and one to the wire.
//!
//! A frame for a neighbour goes straight into memory that the two share. While both poll, neither makes
//! a system call.

use super::card::{Arrival, Card};
use super::ring::{Peer, Ring};
use crate::buffers::{Frame, Pool};
use crate::link::MAX_FRAME;
use crate::ring::Shared;
use alloc::boxed::Box;
use arrakis_abi::PAGE_SIZE;
use arrakis_abi::linux::{LINK_LEN, Switch};
use core::iter;
use zerocopy::{FromZeros, IntoBytes};

#[derive(Debug)]
pub(super) struct Linked {
    switch: Switch,
    /// By port. The VNIC's own leads to the wire.
    links: Box<[Ring]>,
    /// The link to receive from first, which also moves on with each flush so that none is starved.
    turn: usize,
}

impl Linked {
    pub fn new(memory: &Shared) -> Self {
        let mut switch = Switch::new_zeroed();
        memory.read(0, switch.as_mut_bytes());
        let link = |to: u8| {
            let ring =
                |way| memory.part(PAGE_SIZE + (2 * usize::from(to) + way) * LINK_LEN, LINK_LEN);
            let mut link = Ring::new(ring(0), ring(1), Peer::Port { from: switch.own, to });
            link.discard_arrivals();
            link
        };
        Self { links: (0..switch.ports).map(link).collect(), switch, turn: 0 }
    }

    #[inline]
    fn wire(&self) -> usize {
        self.switch.own.into()
    }

    #[inline]
    fn pass_turn(&mut self) {
        self.turn = if self.turn + 1 < self.links.len() { self.turn + 1 } else { 0 };
    }

    #[cold]
    fn flood(&mut self, pool: &mut Pool, parts: impl Iterator<Item = Frame>) {
        let (mut frame, mut len) = ([0; MAX_FRAME], 0);
        for part in parts {
            frame[len..][..part.len()].copy_from_slice(&part);
            len += part.len();
            pool.give(part);
        }
        self.links.iter_mut().for_each(|link| link.offer(&frame[..len]));
    }
}

impl Card for Linked {
    #[inline]
    fn has_frames(&self) -> bool {
        self.links.iter().any(Ring::has_frames)
    }

    #[inline]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        for _ in 0..self.links.len() {
            if let arrival @ Some(_) = self.links[self.turn].receive(pool) {
                return arrival;
            }
            self.pass_turn();
        }
        None
    }

    /// Only the wire holds a sender back. A neighbour that does not keep up loses its own frames.
    #[inline]
    fn has_room(&mut self, parts: usize) -> bool {
        self.links[self.wire()].has_room(parts)
    }

    #[inline]
    fn push(
        &mut self,
        pool: &mut Pool,
        len: usize,
        mut parts: impl ExactSizeIterator<Item = Frame>,
    ) {
        let Some(first) = parts.next() else { return };
        let port = match first.first_chunk::<6>() {
            Some(to) if to[0] & 1 != 0 => return self.flood(pool, iter::once(first).chain(parts)),
            Some(to) => self.switch.macs[..self.links.len()].iter().position(|mac| mac == to),
            None => None,
        };
        let link = &mut self.links[port.unwrap_or(self.wire())];
        let parts = iter::once(first).chain(parts);
        if link.has_room(1) {
            link.copy(pool, len, parts)
        } else {
            parts.for_each(|part| pool.give(part))
        }
    }

    #[inline]
    fn drain(&mut self, pool: &mut Pool) {
        self.links.iter_mut().for_each(|link| link.drain(pool));
    }

    #[inline]
    fn refill(&mut self, pool: &mut Pool) {
        self.links.iter_mut().for_each(|link| link.refill(pool));
        self.pass_turn();
    }

    fn arm(&mut self) {
        self.links.iter_mut().for_each(Ring::arm);
    }

    fn disarm(&mut self) {
        self.links.iter_mut().for_each(Ring::disarm);
    }

    fn held(&self) -> usize {
        0
    }
}

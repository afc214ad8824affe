//! The way out: to the link, to a neighbour's waiting list, or back to ourselves.

use alloc::vec;
use core::net::Ipv4Addr;

use arrakis_queue::link::Link;
use zerocopy::IntoBytes;

use super::neighbours::Neighbours;
use super::packets::Packets;
use super::routes::Routes;
use crate::random::Random;
use crate::wire::{
    BROADCAST_MAC, ETHER_IPV4, ETHERNET_HEADER, EthernetHeader, IP_HEADER, IpHeader, MTU, Mac, put,
};
use crate::{Counters, Ipv4Config, Nanos};

/// Frames that may wait for room in the link's ring. Senders are held back at half of this, which
/// leaves room for the fragments of a whole datagram, and for answers.
const MAX_OVERFLOW: usize = 256;
/// Recycled buffers of which the card may be left unaware.
const MAX_UNANNOUNCED: usize = 32;

pub struct Output<L> {
    pub now: Nanos,
    pub link: Option<L>,
    pub routes: Routes,
    pub neighbours: Neighbours,
    pub counters: Counters,
    /// IP packets from us to us.
    pub looped: Packets,
    pub(super) mac: Mac,
    /// The latest destination, its next hop's address, and when that goes stale.
    pub(super) last_hop: Option<(Ipv4Addr, Mac, Nanos)>,
    /// When the allowance for ICMP errors is whole again.
    pub(super) errors_paid_at: Nanos,
    overflow: Packets,
    has_queued: bool,
    recycled: usize,
    next_ident: u16,
}

impl<L: Link> Output<L> {
    pub fn new(ipv4: Option<Ipv4Config>, random: &mut Random) -> Self {
        Self {
            now: 0,
            link: None,
            routes: Routes(ipv4),
            neighbours: Neighbours::new(random),
            counters: Counters::default(),
            looped: Packets::default(),
            mac: [0; 6],
            last_hop: None,
            errors_paid_at: 0,
            overflow: Packets::default(),
            has_queued: false,
            recycled: 0,
            next_ident: random.next() as u16,
        }
    }

    pub fn attach(&mut self, link: L) {
        self.mac = link.mac();
        self.link = Some(link);
    }

    #[inline]
    pub fn accepts(&self, destination: Mac) -> bool {
        destination == self.mac || destination == BROADCAST_MAC
    }

    /// Sends an IP packet of `len` bytes, header included, which `fill` writes.
    #[inline]
    pub fn send<R>(&mut self, to: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mac = match self.last_hop {
            Some((ip, mac, stale_at)) if ip == to && self.now < stale_at => mac,
            _ if self.routes.is_local(to) => return fill(self.looped.push(len)),
            _ => match self.resolve(to) {
                Some(mac) => mac,
                None => return self.hold(to, len, fill),
            },
        };
        self.send_frame(mac, ETHER_IPV4, len, fill)
    }

    /// Sends a datagram of any length, in fragments if need be.
    pub fn send_datagram(&mut self, header: IpHeader, payload: &[u8]) {
        const STEP: usize = (MTU - IP_HEADER) / 8 * 8;
        self.next_ident = self.next_ident.wrapping_add(1);
        for (part, offset) in payload.chunks(STEP).zip((0..).step_by(STEP)) {
            let header = header.for_part(self.next_ident, offset, part.len());
            self.send(header.destination(), IP_HEADER + part.len(), |packet| {
                put(packet, header.as_bytes()).copy_from_slice(part);
            });
        }
    }

    fn resolve(&mut self, to: Ipv4Addr) -> Option<Mac> {
        if self.routes.is_broadcast(to) {
            return Some(BROADCAST_MAC);
        }
        if to.is_multicast() {
            let [_, b, c, d] = to.octets();
            return Some([0x01, 0x00, 0x5e, b & 0x7f, c, d]);
        }
        let hop = self.routes.next_hop(to)?;
        let known = self.neighbours.get(hop);
        if known.is_none_or(|(_, stale_at)| stale_at <= self.now) {
            self.seek(hop);
        }
        self.last_hop = known.map(|(mac, stale_at)| (to, mac, stale_at));
        known.map(|(mac, _)| mac)
    }

    #[cold]
    fn hold<R>(&mut self, to: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut packet = vec![0; len];
        let result = fill(&mut packet);
        if !self.routes.next_hop(to).is_some_and(|hop| self.neighbours.hold(hop, packet)) {
            self.counters.no_room += 1;
        }
        result
    }

    #[inline]
    pub(super) fn send_frame<R>(
        &mut self,
        destination: Mac,
        ether_type: u16,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let header =
            EthernetHeader { destination, source: self.mac, ether_type: ether_type.into() };
        let fill = |frame: &mut [u8]| fill(put(frame, header.as_bytes()));
        let len = ETHERNET_HEADER + len;
        if self.has_room()
            && let Some(link) = &mut self.link
        {
            self.has_queued = true;
            self.counters.frames_sent += 1;
            link.transmit(len, fill)
        } else if self.overflow.len() < MAX_OVERFLOW {
            fill(self.overflow.push(len))
        } else {
            self.counters.no_room += 1;
            fill(&mut vec![0; len])
        }
    }

    /// Whether a frame would go straight into the link's ring.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.overflow.len() == 0 && self.link.as_mut().is_some_and(L::can_transmit)
    }

    pub fn is_congested(&self) -> bool {
        self.overflow.len() >= MAX_OVERFLOW / 2
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.has_queued || self.overflow.len() > 0
    }

    /// Moves waiting frames into the ring, as far as they fit.
    #[inline]
    pub fn drain_overflow(&mut self) {
        while self.overflow.len() > 0
            && let Some(link) = &mut self.link
            && link.can_transmit()
            && let Some(frame) = self.overflow.pop()
        {
            link.transmit(frame.len(), |slot| slot.copy_from_slice(&frame));
            self.overflow.recycle(frame);
            self.has_queued = true;
            self.counters.frames_sent += 1;
        }
    }

    #[inline]
    pub fn recycle(&mut self, frame: L::Frame) {
        if let Some(link) = &mut self.link {
            link.recycle(frame);
            self.recycled += 1;
        }
    }

    /// Keeps the receive ring stocked when nothing is being sent.
    #[inline]
    pub fn restock(&mut self) {
        if self.recycled >= MAX_UNANNOUNCED {
            self.tell_card();
        }
    }

    #[inline]
    pub fn flush(&mut self) {
        if self.has_queued {
            self.tell_card();
        }
    }

    fn tell_card(&mut self) {
        if let Some(link) = &mut self.link {
            link.flush();
        }
        (self.has_queued, self.recycled) = (false, 0);
    }
}

//! The way out: to the link, to a neighbour's waiting list, or back to ourselves.

use alloc::{vec, vec::Vec};

use arrakis_queue::link::Link;
use zerocopy::IntoBytes;

use super::neighbours::Neighbours;
use super::packets::Packets;
use super::routes::Routes;
use crate::random::Random;
use crate::wire::{
    BROADCAST_MAC, ETHERNET_HEADER, Envelope, EthernetHeader, FRAGMENT_HEADER, Flow, ICMP,
    IPV6_LEAST_MTU, Ip, MTU, Mac, Marks, Part, UDP, UDP_HEADER, UdpHeader, ether_type, header_len,
    put,
};
use crate::{Counters, Nanos};

/// How the Ethernet addresses of IPv6 groups start.
const IPV6_GROUP: [u8; 2] = [0x33; 2];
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
    last_hop: Option<(Ip, Mac, Nanos)>,
    /// When the allowance for ICMP errors is whole again.
    pub(super) errors_paid_at: Nanos,
    overflow: Packets,
    /// Where a packet that finds no room is written.
    lost: Vec<u8>,
    has_queued: bool,
    recycled: usize,
    next_ident: u32,
}

impl<L: Link> Output<L> {
    pub fn new(routes: Routes, random: &mut Random) -> Self {
        Self {
            now: 0,
            link: None,
            routes,
            neighbours: Neighbours::new(random),
            counters: Counters::default(),
            looped: Packets::default(),
            mac: [0; 6],
            last_hop: None,
            errors_paid_at: 0,
            overflow: Packets::default(),
            lost: vec![0; MTU],
            has_queued: false,
            recycled: 0,
            next_ident: random.next() as u32,
        }
    }

    pub fn attach(&mut self, link: L) {
        self.mac = link.mac();
        self.link = Some(link);
    }

    #[inline]
    pub fn accepts(&self, destination: Mac) -> bool {
        destination == self.mac || destination == BROADCAST_MAC || destination[..2] == IPV6_GROUP
    }

    /// Sends a TCP segment of `len` bytes. `fill` gets the whole packet, and leaves the checksum zero.
    #[inline]
    pub fn send_segment<R>(
        &mut self,
        ip: &Envelope,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let start = header_len(ip.to);
        let needs_sum = ip.to.is_ipv6() && !self.routes.is_local(ip.to);
        self.send(
            ip.to,
            start + len,
            #[inline(always)]
            |packet| {
                let result = fill(packet);
                if needs_sum {
                    ip.seal(&mut packet[start..]);
                }
                result
            },
        )
    }

    /// Room for a packet that is not sent.
    pub fn nowhere(&mut self, len: usize) -> &mut [u8] {
        &mut self.lost[..len]
    }

    /// As [`send_datagram`](Self::send_datagram), but one that fits a frame is put together there.
    #[inline(always)]
    pub fn send_udp(&mut self, flow: Flow, marks: Marks, payload: &[u8], is_narrow: bool) {
        let ip = &flow.envelope(UDP, marks);
        let (start, len) = (header_len(ip.to), UDP_HEADER + payload.len());
        let header = UdpHeader {
            source_port: flow.local.port.into(),
            destination_port: flow.remote.port.into(),
            len: (len as u16).into(),
            checksum: 0.into(),
        };
        if start + len > path_mtu(ip, is_narrow) {
            return self.send_datagram(ip, &mut [header.as_bytes(), payload].concat(), is_narrow);
        }
        let whole = Part { ident: self.take_ident(), offset: 0, has_more: false };
        self.send(
            ip.to,
            start + len,
            #[inline(always)]
            |packet| {
                let datagram = ip.write(packet, len, Some(whole));
                put(datagram, header.as_bytes()).copy_from_slice(payload);
                if ip.to.is_ipv6() {
                    ip.seal(datagram);
                }
            },
        );
    }

    #[inline]
    fn take_ident(&mut self) -> u32 {
        self.next_ident = self.next_ident.wrapping_add(1);
        self.next_ident
    }

    /// Sends a datagram of any length, whose checksum is zero, in fragments if need be. An IPv6 path
    /// that `is_narrow` gets the shortest that any carries.
    #[inline(never)]
    pub fn send_datagram(&mut self, ip: &Envelope, payload: &mut [u8], is_narrow: bool) {
        let mtu = path_mtu(ip, is_narrow);
        let mut headers = header_len(ip.to);
        let is_whole = headers + payload.len() <= mtu;
        // The link sums only whole TCP and UDP packets, and only over IPv4.
        if !is_whole || ip.to.is_ipv6() || ip.protocol == ICMP {
            ip.seal(payload);
        }
        if !is_whole && ip.to.is_ipv6() {
            headers += FRAGMENT_HEADER;
        }
        let step = if is_whole { mtu } else { (mtu - headers) / 8 * 8 };
        let ident = self.take_ident();
        for (bytes, offset) in payload.chunks(step).zip((0..).step_by(step)) {
            let part = Part { ident, offset, has_more: offset + bytes.len() < payload.len() };
            self.send(ip.to, headers + bytes.len(), |packet| {
                ip.write(packet, bytes.len(), Some(part)).copy_from_slice(bytes);
            });
        }
    }

    /// Sends an IP packet of `len` bytes, header included, which `fill` writes.
    #[inline(always)]
    fn send<R>(&mut self, to: Ip, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mac = match self.last_hop {
            Some((ip, mac, stale_at)) if ip == to && self.now < stale_at => Some(mac),
            _ => self.resolve(to),
        };
        match mac {
            Some(mac) if self.has_room() => self.transmit(mac, ether_type(to), len, fill),
            _ => fill(self.set_aside(to, mac, len)),
        }
    }

    /// Room for a packet that is for ourselves, or must wait for the link or for its neighbour's address.
    #[inline(never)]
    fn set_aside(&mut self, to: Ip, mac: Option<Mac>, len: usize) -> &mut [u8] {
        if let Some(mac) = mac {
            return self.overflow_frame(mac, ether_type(to), len);
        } else if self.routes.is_local(to) {
            return self.looped.push(len);
        }
        let held = self.routes.next_hop(to).and_then(|hop| self.neighbours.hold(hop, len));
        self.counters.no_room += u64::from(held.is_none());
        held.unwrap_or(&mut self.lost[..len])
    }

    /// The Ethernet address of the next hop, if there is one and it is known.
    #[inline(never)]
    fn resolve(&mut self, to: Ip) -> Option<Mac> {
        let [.., a, b, c, d] = to.octets();
        if self.routes.is_local(to) {
            return None;
        } else if self.routes.is_broadcast(to) {
            return Some(BROADCAST_MAC);
        } else if to.is_multicast() && to.is_ipv4() {
            return Some([0x01, 0x00, 0x5e, b & 0x7f, c, d]);
        } else if to.is_multicast() {
            return Some([IPV6_GROUP[0], IPV6_GROUP[1], a, b, c, d]);
        }
        let hop = self.routes.next_hop(to)?;
        let known = self.neighbours.get(hop);
        if known.is_none_or(|(_, stale_at)| stale_at <= self.now)
            && self.neighbours.seek(hop, self.now)
        {
            self.ask_for(hop);
        }
        self.last_hop = known.map(|(mac, stale_at)| (to, mac, stale_at));
        known.map(|(mac, _)| mac)
    }

    fn ask_for(&mut self, neighbour: Ip) {
        if neighbour.is_ipv4() { self.request(neighbour) } else { self.solicit(neighbour) }
    }

    /// Repeats unanswered questions. Returns the packets for neighbours that have been given up.
    pub fn ask_again(&mut self) -> Vec<Vec<u8>> {
        let retries = self.neighbours.retry(self.now);
        retries.ask.into_iter().for_each(|ip| self.ask_for(ip));
        retries.undeliverable
    }

    /// Records a neighbour's Ethernet address, and sends what waited for it.
    pub(super) fn learn(&mut self, ip: Ip, mac: Mac) {
        self.last_hop = None;
        for packet in self.neighbours.learn(ip, mac, self.now) {
            self.send_frame(mac, ether_type(ip), &packet);
        }
    }

    pub(super) fn send_frame(&mut self, destination: Mac, ether_type: u16, payload: &[u8]) {
        let fill = |room: &mut [u8]| room.copy_from_slice(payload);
        match self.has_room() {
            true => self.transmit(destination, ether_type, payload.len(), fill),
            false => fill(self.overflow_frame(destination, ether_type, payload.len())),
        }
    }

    /// The link has room.
    #[inline(always)]
    fn transmit<R>(
        &mut self,
        destination: Mac,
        ether_type: u16,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let header =
            EthernetHeader { destination, source: self.mac, ether_type: ether_type.into() };
        self.has_queued = true;
        self.counters.frames_sent += 1;
        let link = self.link.as_mut().expect("only a link has room");
        link.transmit(
            ETHERNET_HEADER + len,
            #[inline(always)]
            |frame| fill(put(frame, header.as_bytes())),
        )
    }

    /// Room for the payload of a frame that waits for the link, or is lost if too many do.
    fn overflow_frame(&mut self, destination: Mac, ether_type: u16, len: usize) -> &mut [u8] {
        if self.overflow.len() == MAX_OVERFLOW {
            self.counters.no_room += 1;
            return &mut self.lost[..len];
        }
        let header =
            EthernetHeader { destination, source: self.mac, ether_type: ether_type.into() };
        put(self.overflow.push(ETHERNET_HEADER + len), header.as_bytes())
    }

    /// Whether a frame would go straight into the link's ring.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.overflow.len() == 0 && self.link.as_mut().is_some_and(L::can_transmit)
    }

    #[inline]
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

#[inline]
fn path_mtu(ip: &Envelope, is_narrow: bool) -> usize {
    if is_narrow && ip.to.is_ipv6() { IPV6_LEAST_MTU } else { MTU }
}

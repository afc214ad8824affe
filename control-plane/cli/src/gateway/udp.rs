//! A published UDP port. Each client appears at the gateway's address, with its own port number.

use super::link::{Link, MTU};
use super::{KNOCK_INTERVAL, MOST_AT_ONCE};
use crate::plan::GATEWAY;
use mio::net::UdpSocket;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket};
use std::collections::HashMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::time::Instant;

const MOST_LEN: usize = u16::MAX as usize - IPV4_HEADER_LEN;
const FRAGMENT_LEN: usize = (MTU - IPV4_HEADER_LEN) / 8 * 8;

pub struct UdpPort {
    socket: UdpSocket,
    guest: SocketAddrV4,
    /// Whether datagrams may be waiting. They stay with the host until the guest has come up.
    pub readable: bool,
    next_knock: Instant,
    clients: HashMap<u16, SocketAddr>,
    outgoing: Box<[u8]>,
    packets_sent: u16,
    /// The identifier and the bytes so far of a fragmented answer. The wire keeps fragments in order.
    answer: (Option<u16>, Vec<u8>),
}

impl UdpPort {
    pub fn new(socket: UdpSocket, guest: SocketAddrV4) -> Self {
        Self {
            socket,
            guest,
            readable: false,
            next_knock: Instant::now(),
            clients: HashMap::new(),
            outgoing: vec![0; MOST_LEN].into(),
            packets_sent: 0,
            answer: (None, Vec::new()),
        }
    }

    /// Passes clients' datagrams on, and returns when to do so again if no event comes.
    pub fn serve(&mut self, link: &mut Link, now: Instant) -> Option<Instant> {
        if !self.readable {
            return None;
        }
        if !link.knows(*self.guest.ip()) || link.wire.is_congested() {
            if now >= self.next_knock {
                link.ask_for(*self.guest.ip());
                self.next_knock = now + KNOCK_INTERVAL;
            }
            return Some(self.next_knock);
        }
        for _ in 0..MOST_AT_ONCE {
            let Ok((len, client)) = self.socket.recv_from(&mut self.outgoing[UDP_HEADER_LEN..])
            else {
                self.readable = false;
                return None;
            };
            self.clients.insert(client.port(), client);
            self.send_in(link, client.port(), UDP_HEADER_LEN + len);
        }
        Some(now)
    }

    fn send_in(&mut self, link: &mut Link, client_port: u16, len: usize) {
        let guest = *self.guest.ip();
        let mut datagram = UdpPacket::new_unchecked(&mut self.outgoing[..len]);
        datagram.set_src_port(client_port);
        datagram.set_dst_port(self.guest.port());
        datagram.set_len(len as u16);
        datagram.fill_checksum(&GATEWAY.into(), &guest.into());
        self.packets_sent = self.packets_sent.wrapping_add(1);
        for (place, piece) in self.outgoing[..len].chunks(FRAGMENT_LEN).enumerate() {
            let header = Ipv4Repr {
                src_addr: GATEWAY,
                dst_addr: guest,
                next_header: IpProtocol::Udp,
                payload_len: piece.len(),
                hop_limit: 64,
            };
            let mut packet =
                Ipv4Packet::new_unchecked(link.push_packet(guest, IPV4_HEADER_LEN + piece.len()));
            header.emit(&mut packet, &ChecksumCapabilities::ignored());
            packet.set_ident(self.packets_sent);
            packet.set_dont_frag(false);
            packet.set_frag_offset((place * FRAGMENT_LEN) as u16);
            packet.set_more_frags((place + 1) * FRAGMENT_LEN < len);
            packet.fill_checksum();
            packet.payload_mut().copy_from_slice(piece);
        }
    }

    /// Takes a packet of the guest's if it answers one of this port's clients.
    pub fn claim(&mut self, packet: &Ipv4Packet<&[u8]>) -> bool {
        if packet.src_addr() != *self.guest.ip() {
            return false;
        }
        let (payload, offset) = (packet.payload(), usize::from(packet.frag_offset()));
        if offset == 0 && self.client_of(payload).is_some() {
            self.answer.0 = Some(packet.ident());
            self.answer.1.clear();
        } else if self.answer.0 != Some(packet.ident()) || self.answer.1.len() != offset {
            return false;
        }
        self.answer.1.extend_from_slice(payload);
        if !packet.more_frags() {
            self.answer.0 = None;
            if let Some(client) = self.client_of(&self.answer.1)
                && let Ok(datagram) = UdpPacket::new_checked(&self.answer.1[..])
                && datagram.verify_checksum(&packet.src_addr().into(), &GATEWAY.into())
            {
                // As on any network, a datagram that finds no room is lost.
                let _ = self.socket.send_to(datagram.payload(), client);
            }
        }
        true
    }

    fn client_of(&self, datagram: &[u8]) -> Option<SocketAddr> {
        let header = UdpPacket::new_unchecked(datagram.get(..UDP_HEADER_LEN)?);
        self.clients
            .get(&header.dst_port())
            .copied()
            .filter(|_| header.src_port() == self.guest.port())
    }
}

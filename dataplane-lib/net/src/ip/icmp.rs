//! Echoes, and reports that a packet could not be delivered (RFC 792 and RFC 4443).

use alloc::vec::Vec;

use arrakis_queue::link::Link;
use smoltcp::wire::checksum;
use zerocopy::FromBytes;

use super::Output;
use super::discovery::{ADVERTISEMENT, SOLICITATION};
use crate::Error;
use crate::types::{MILLISECOND, Nanos};
use crate::wire::{
    Envelope, Flow, ICMP, ICMPV6, IPV4_HEADER, IPV6_HEADER, IPV6_LEAST_MTU, Malformed, Marks,
    Packet, UdpHeader, header_len, put,
};

const HEADER: usize = 8;
/// How much of a packet's payload a report must quote.
const QUOTED: usize = 8;

/// We send at most a thousand errors a second, in bursts of fifty.
const ERROR_COST: Nanos = MILLISECOND;
const ERROR_ALLOWANCE: Nanos = 50 * ERROR_COST;

#[derive(Clone, Copy)]
pub enum Obstacle {
    Unreachable(Error),
    /// The path carries only packets of this length.
    Narrow(usize),
}

/// A packet of ours that did not arrive.
pub struct Undelivered {
    pub protocol: u8,
    pub flow: Flow,
    /// Its sequence number, if it is TCP.
    pub seq: i32,
    pub obstacle: Obstacle,
}

impl Undelivered {
    pub fn parse(packet: &[u8], obstacle: Obstacle) -> Option<Self> {
        let Packet { envelope, part, payload, .. } = Packet::parse(packet).ok()?;
        let quoted: &[u8; QUOTED] = payload.first_chunk()?;
        let ports = UdpHeader::ref_from_bytes(quoted).ok()?;
        (part.offset == 0).then_some(Self {
            protocol: envelope.protocol,
            flow: envelope.flow(ports.source_port, ports.destination_port).reversed(),
            seq: i32::from_be_bytes(*quoted.last_chunk()?),
            obstacle,
        })
    }
}

enum Message {
    /// With the type of its reply.
    Echo(u8),
    Report(Obstacle),
    Discovery,
    Other,
}

impl Message {
    fn of(protocol: u8, [kind, code, _, _, mtu @ ..]: [u8; HEADER]) -> Self {
        let unreachable = |error| Self::Report(Obstacle::Unreachable(error));
        let mtu = u32::from_be_bytes(mtu) as usize;
        match (protocol, kind, code) {
            (ICMP, 8, 0) => Self::Echo(0),
            (ICMPV6, 128, 0) => Self::Echo(129),
            (ICMP, 3, 4) => Self::Report(Obstacle::Narrow(mtu & 0xffff)),
            (ICMPV6, 2, _) => Self::Report(Obstacle::Narrow(mtu.max(IPV6_LEAST_MTU))),
            (ICMP, 3, 0) | (ICMPV6, 1, 0) => unreachable(Error::NetworkUnreachable),
            (ICMP, 3, 2 | 3) | (ICMPV6, 1, 4) => unreachable(Error::ConnectionRefused),
            (ICMP, 3, _) | (ICMPV6, 1, _) => unreachable(Error::HostUnreachable),
            (ICMPV6, SOLICITATION | ADVERTISEMENT, _) => Self::Discovery,
            _ => Self::Other,
        }
    }
}

impl<L: Link> Output<L> {
    /// Only neighbour discovery may be addressed to a group, or come from nobody.
    pub fn receive_icmp(
        &mut self,
        ip: &Envelope,
        message: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Result<Option<Undelivered>, Malformed> {
        let (&header, body) = message.split_first_chunk().ok_or(Malformed)?;
        if ip.sum(message) != !0 {
            return Err(Malformed);
        }
        let is_personal = self.routes.is_own(ip.to) && self.routes.is_peer(ip.from);
        match Message::of(ip.protocol, header) {
            Message::Discovery => self.receive_discovery(ip, message)?,
            Message::Echo(reply) if is_personal => {
                scratch.clear();
                scratch.extend_from_slice(message);
                self.answer(ip, [reply, 0], scratch);
            }
            Message::Report(obstacle) if is_personal => {
                return Undelivered::parse(body, obstacle).ok_or(Malformed).map(Some);
            }
            _ => self.counters.ignored += 1,
        }
        Ok(None)
    }

    /// Tells the sender of a UDP datagram that nobody has bound its port.
    pub fn report_closed_port(&mut self, ip: &Envelope, datagram: &[u8]) {
        let paid_at = self.errors_paid_at.max(self.now) + ERROR_COST;
        if paid_at > self.now + ERROR_ALLOWANCE {
            return;
        }
        self.errors_paid_at = paid_at;
        let message =
            &mut [0; HEADER + IPV6_HEADER + QUOTED][..HEADER + header_len(ip.to) + QUOTED];
        let quote = &mut message[HEADER..];
        ip.write(quote, datagram.len(), None).copy_from_slice(&datagram[..QUOTED]);
        if ip.to.is_ipv4() {
            let sum = !checksum::data(&quote[..IPV4_HEADER]);
            put(&mut quote[10..], &sum.to_be_bytes());
        }
        self.answer(ip, if ip.to.is_ipv4() { [3, 3] } else { [1, 4] }, message);
    }

    fn answer(&mut self, ip: &Envelope, [kind, code]: [u8; 2], message: &mut [u8]) {
        put(message, &[kind, code, 0, 0]);
        let protocol = if ip.to.is_ipv4() { ICMP } else { ICMPV6 };
        let reply = Envelope { from: ip.to, to: ip.from, protocol, marks: Marks::USUAL };
        self.send_datagram(&reply, message, false);
    }
}

//! Echoes, and reports that a packet could not be delivered (RFC 792).

use alloc::vec::Vec;

use arrakis_queue::link::Link;
use smoltcp::wire::checksum;
use zerocopy::FromBytes;

use super::Output;
use crate::Error;
use crate::types::{MILLISECOND, Nanos};
use crate::wire::{Flow, HOP_LIMIT, ICMP, IP_HEADER, IpHeader, Malformed, UdpHeader, put};

const HEADER: usize = 8;
const ECHO_REPLY: u8 = 0;
const UNREACHABLE: u8 = 3;
const ECHO: u8 = 8;
const NETWORK: u8 = 0;
const PROTOCOL: u8 = 2;
const PORT: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;

/// We send at most a thousand errors a second, in bursts of fifty.
const ERROR_COST: Nanos = MILLISECOND;
const ERROR_ALLOWANCE: Nanos = 50 * ERROR_COST;

/// A packet of ours that did not arrive.
pub struct Undelivered {
    pub protocol: u8,
    pub flow: Flow,
    /// Its sequence number, if it is TCP.
    pub seq: i32,
    pub error: Error,
}

impl Undelivered {
    /// Reads the IP header and the eight bytes after it, which is all that a report must quote.
    pub fn parse(packet: &[u8], error: Error) -> Option<Self> {
        let (ip, _) = IpHeader::ref_from_prefix(packet).ok()?;
        let quoted: &[u8; 8] = packet.get(ip.len()..)?.first_chunk()?;
        let ports = UdpHeader::ref_from_bytes(quoted).ok()?;
        (ip.fragment_offset() == 0).then_some(Self {
            protocol: ip.protocol,
            flow: ip.flow(ports.source_port, ports.destination_port).reversed(),
            seq: i32::from_be_bytes(*quoted.last_chunk()?),
            error,
        })
    }
}

impl<L: Link> Output<L> {
    pub fn receive_icmp(
        &mut self,
        ip: &IpHeader,
        message: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Result<Option<Undelivered>, Malformed> {
        if message.len() < HEADER || checksum::data(message) != !0 {
            return Err(Malformed);
        }
        let error = match (message[0], message[1]) {
            (ECHO, 0) => {
                scratch.clear();
                scratch.extend_from_slice(message);
                self.answer(ip, ECHO_REPLY, 0, scratch);
                return Ok(None);
            }
            (UNREACHABLE, NETWORK) => Error::NetworkUnreachable,
            (UNREACHABLE, PROTOCOL | PORT) => Error::ConnectionRefused,
            (UNREACHABLE, code) if code != FRAGMENTATION_NEEDED => Error::HostUnreachable,
            _ => {
                self.counters.ignored += 1;
                return Ok(None);
            }
        };
        Undelivered::parse(&message[HEADER..], error).ok_or(Malformed).map(Some)
    }

    /// Tells the sender of a UDP datagram that nobody has bound its port.
    pub fn report_closed_port(&mut self, ip: &IpHeader, datagram: &[u8]) {
        let paid_at = self.errors_paid_at.max(self.now) + ERROR_COST;
        if paid_at > self.now + ERROR_ALLOWANCE {
            return;
        }
        self.errors_paid_at = paid_at;
        let mut message = [0; HEADER + IP_HEADER + 8];
        let quoted = ip.for_quoting(datagram.len());
        put(&mut message[HEADER..], &quoted).copy_from_slice(&datagram[..8]);
        self.answer(ip, UNREACHABLE, PORT, &mut message);
    }

    fn answer(&mut self, ip: &IpHeader, kind: u8, code: u8, message: &mut [u8]) {
        put(message, &[kind, code, 0, 0]);
        let sum = !checksum::data(message);
        put(&mut message[2..], &sum.to_be_bytes());
        let header = IpHeader::new(ip.destination(), ip.source(), ICMP, HOP_LIMIT, message.len());
        self.send_datagram(header, message);
    }
}

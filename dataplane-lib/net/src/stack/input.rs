//! The demultiplexer: from a frame to the protocol that wants it.

use arrakis_queue::link::{Checksums, Link};
use zerocopy::FromBytes;

use super::Stack;
use crate::Memory;
use crate::ip::icmp::{Obstacle, Undelivered};
use crate::wire::{
    ETHER_ARP, ETHER_IPV4, ETHER_IPV6, Envelope, EthernetHeader, ICMP, ICMPV6, Malformed, Packet,
    Segment, TCP, UDP, UdpHeader,
};

type Parsed = Result<(), Malformed>;

impl<L: Link, M: Memory> Stack<L, M> {
    #[inline(always)]
    pub(super) fn receive_frame(&mut self, frame: &[u8], checksums: Checksums) {
        self.host.output.counters.frames_received += 1;
        if self.receive_ethernet(frame, checksums == Checksums::Unchecked).is_err() {
            self.host.output.counters.malformed += 1;
        }
    }

    pub(super) fn receive_looped(&mut self, packet: &[u8]) {
        let parsed = Packet::parse(packet)
            .and_then(|packet| self.receive_payload(&packet.envelope, packet.payload, false));
        debug_assert!(parsed.is_ok());
    }

    #[inline(always)]
    fn receive_ethernet(&mut self, frame: &[u8], verify: bool) -> Parsed {
        let (header, packet) = EthernetHeader::ref_from_prefix(frame).map_err(|_| Malformed)?;
        match header.ether_type.get() {
            _ if !self.host.output.accepts(header.destination) => self.ignore(),
            ETHER_IPV4 => {
                let packet = Packet::parse_v4(packet, verify)?;
                if self.admits(&packet)? {
                    self.receive_transport(&packet.envelope, packet.payload, verify)?;
                }
                Ok(())
            }
            ETHER_IPV6 => self.receive_ipv6(packet),
            ETHER_ARP => self.host.output.receive_arp(packet),
            _ => self.ignore(),
        }
    }

    /// IPv4 has a copy of the path to itself, in which the addresses are short.
    #[inline(never)]
    fn receive_ipv6(&mut self, bytes: &[u8]) -> Parsed {
        let packet = Packet::parse_v6(bytes)?;
        let is_for_group =
            packet.envelope.protocol == ICMPV6 && self.host.output.is_in_group(packet.envelope.to);
        if is_for_group && packet.part.is_whole() && !packet.is_cut_short || self.admits(&packet)? {
            // A link vouches only for IPv4.
            self.receive_payload(&packet.envelope, packet.payload, true)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_payload(&mut self, ip: &Envelope, bytes: &[u8], verify: bool) -> Parsed {
        self.receive_transport(ip, bytes, verify)
    }

    /// Whether a packet is whole and ours. It deals with any other.
    #[inline(always)]
    fn admits(&mut self, packet: &Packet) -> Result<bool, Malformed> {
        let (routes, ip) = (&self.host.output.routes, &packet.envelope);
        if packet.is_cut_short {
            Err(Malformed)
        } else if !(routes.is_own(ip.to) || ip.protocol == UDP && routes.is_broadcast(ip.to)) {
            self.ignore().and(Ok(false))
        } else if !routes.is_peer(ip.from) {
            Err(Malformed)
        } else if packet.part.is_whole() {
            Ok(true)
        } else {
            self.receive_fragment(&{ *packet }).and(Ok(false))
        }
    }

    #[cold]
    fn receive_fragment(&mut self, packet: &Packet) -> Parsed {
        let Some(whole) = self.reassembly.add(packet, self.host.output.now)? else {
            return Ok(());
        };
        // Neighbour discovery, which alone looks at the hop limit, may not come in fragments (RFC 6980).
        let mut ip = packet.envelope;
        ip.marks.hop_limit = 0;
        // No card checks a sum that spans frames.
        let parsed = self.receive_payload(&ip, &whole, true);
        self.reassembly.recycle(whole);
        parsed
    }

    #[inline(always)]
    fn receive_transport(&mut self, ip: &Envelope, bytes: &[u8], verify: bool) -> Parsed {
        match ip.protocol {
            TCP => {
                let (flow, segment) = Segment::parse(ip, bytes, verify)?;
                self.receive_segment(flow, segment);
            }
            UDP => {
                let (flow, payload) = UdpHeader::parse(ip, bytes, verify)?;
                if !self.receive_datagram(flow, payload) {
                    self.host.output.report_closed_port(&{ *ip }, bytes);
                }
            }
            ICMP | ICMPV6 if (ip.protocol == ICMP) == ip.to.is_ipv4() => {
                let host = &mut self.host;
                if let Some(report) =
                    host.output.receive_icmp(&{ *ip }, bytes, &mut host.scratch)?
                {
                    self.report_undelivered(report);
                }
            }
            _ => return self.ignore(),
        }
        Ok(())
    }

    fn ignore(&mut self) -> Parsed {
        self.host.output.counters.ignored += 1;
        Ok(())
    }

    pub(super) fn report_undelivered(&mut self, report: Undelivered) {
        let Undelivered { protocol, flow, seq, obstacle } = report;
        if protocol == UDP {
            self.fail_datagram(flow, obstacle);
        } else if protocol == TCP
            && let Some(&index) = self.flows.get(&flow)
            && let Some(connection) = self.sockets.connection(index)
        {
            match obstacle {
                Obstacle::Narrow(mtu) => {
                    connection.narrow(seq, mtu, &mut self.host);
                    self.mark_dirty(index);
                }
                Obstacle::Unreachable(error) if connection.awaits_answer_to(seq) => {
                    connection.fail(error);
                    self.finish(index);
                }
                // An established connection outlasts such reports, which are often transient or forged.
                Obstacle::Unreachable(_) => {}
            }
        }
    }
}

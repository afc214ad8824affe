//! The demultiplexer: from a frame to the protocol that wants it.

use arrakis_queue::link::{Checksums, Link};
use zerocopy::FromBytes;

use super::Stack;
use crate::Memory;
use crate::ip::icmp::Undelivered;
use crate::wire::{
    ETHER_ARP, ETHER_IPV4, EthernetHeader, ICMP, IpHeader, Malformed, Segment, TCP, UDP, UdpHeader,
};

type Parsed = Result<(), Malformed>;

impl<L: Link, M: Memory> Stack<L, M> {
    #[inline]
    pub(super) fn receive_frame(&mut self, frame: &[u8], checksums: Checksums) {
        self.host.output.counters.frames_received += 1;
        if self.receive_ethernet(frame, checksums == Checksums::Unchecked).is_err() {
            self.host.output.counters.malformed += 1;
        }
    }

    pub(super) fn receive_looped(&mut self, packet: &[u8]) {
        let parsed = IpHeader::parse(packet, false)
            .and_then(|(ip, payload)| self.receive_transport(ip, payload, false));
        debug_assert!(parsed.is_ok());
    }

    #[inline]
    fn receive_ethernet(&mut self, frame: &[u8], verify: bool) -> Parsed {
        let (header, packet) = EthernetHeader::ref_from_prefix(frame).map_err(|_| Malformed)?;
        match header.ether_type.get() {
            _ if !self.host.output.accepts(header.destination) => self.ignore(),
            ETHER_IPV4 => self.receive_ip(packet, verify),
            ETHER_ARP => self.host.output.receive_arp(packet),
            _ => self.ignore(),
        }
    }

    #[inline]
    fn receive_ip(&mut self, packet: &[u8], verify: bool) -> Parsed {
        let (ip, payload) = IpHeader::parse(packet, verify)?;
        let (routes, to) = (&self.host.output.routes, ip.destination());
        if routes.address() != Some(to) && !(ip.protocol == UDP && routes.is_broadcast(to)) {
            self.ignore()
        } else if !routes.is_peer(ip.source()) {
            Err(Malformed)
        } else if ip.is_fragment() {
            self.receive_fragment(ip, payload)
        } else {
            self.receive_transport(ip, payload, verify)
        }
    }

    #[cold]
    fn receive_fragment(&mut self, ip: &IpHeader, part: &[u8]) -> Parsed {
        let Some(whole) = self.reassembly.add(ip, part, self.host.output.now)? else {
            return Ok(());
        };
        // No card checks a sum that spans frames.
        let parsed = self.receive_transport(ip, &whole, true);
        self.reassembly.recycle(whole);
        parsed
    }

    fn receive_transport(&mut self, ip: &IpHeader, bytes: &[u8], verify: bool) -> Parsed {
        match ip.protocol {
            TCP => {
                let (flow, segment) = Segment::parse(ip, bytes, verify)?;
                self.receive_segment(flow, segment);
            }
            UDP => {
                let (flow, payload) = UdpHeader::parse(ip, bytes, verify)?;
                if !self.receive_datagram(flow, payload) {
                    self.host.output.report_closed_port(ip, bytes);
                }
            }
            ICMP => {
                let host = &mut self.host;
                if let Some(report) = host.output.receive_icmp(ip, bytes, &mut host.scratch)? {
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
        match report.protocol {
            UDP => self.fail_datagram(report.flow, report.error),
            // An established connection outlasts such reports, which are often transient or forged.
            TCP => {
                if let Some(&index) = self.flows.get(&report.flow.key())
                    && let Some(connection) = self.sockets.connection(index)
                    && connection.awaits_answer_to(report.seq)
                {
                    connection.fail(report.error);
                    self.finish(index);
                }
            }
            _ => {}
        }
    }
}

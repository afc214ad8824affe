//! The gateway's Ethernet side: who is on the machine's wire, and framing for them.

use super::wire::Wire;
use crate::plan::GATEWAY;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
};
use smoltcp::wire::{ETHERNET_HEADER_LEN, Ipv4Packet};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

pub const MTU: usize = 1500;

/// What QEMU's user network answers for [`GATEWAY`], so that the two of us seem one host.
pub const OWN_MAC: EthernetAddress = EthernetAddress([0x52, 0x55, 10, 0, 2, 2]);
const LEAST_FRAME_LEN: usize = 60;

pub struct Link {
    pub wire: Wire,
    /// The applications that publish, with their MAC address once they have shown it.
    guests: BTreeMap<Ipv4Addr, Option<EthernetAddress>>,
}

impl Link {
    pub fn new(wire: Wire, guests: impl Iterator<Item = Ipv4Addr>) -> Self {
        Self { wire, guests: guests.map(|guest| (guest, None)).collect() }
    }

    /// Learns from a frame of the machine's, and returns its packet if that is for the gateway.
    pub fn inspect<'a>(&mut self, frame: &'a [u8]) -> Option<Ipv4Packet<&'a [u8]>> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let (sender, packet) = match frame.ethertype() {
            EthernetProtocol::Arp => {
                let arp = ArpPacket::new_checked(frame.payload()).ok()?;
                (<[u8; 4]>::try_from(arp.source_protocol_addr()).ok()?.into(), None)
            }
            EthernetProtocol::Ipv4 => {
                let packet = Ipv4Packet::new_checked(frame.payload()).ok()?;
                (packet.src_addr(), Some(packet))
            }
            _ => return None,
        };
        *self.guests.get_mut(&sender)? = Some(frame.src_addr());
        packet.filter(|packet| packet.dst_addr() == GATEWAY)
    }

    /// Whether `guest` has come up.
    pub fn knows(&self, guest: Ipv4Addr) -> bool {
        self.mac_of(guest).is_some()
    }

    pub fn ask_for(&mut self, guest: Ipv4Addr) {
        let request = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: OWN_MAC,
            source_protocol_addr: GATEWAY,
            target_hardware_addr: EthernetAddress([0; 6]),
            target_protocol_addr: guest,
        };
        if !self.wire.is_congested() {
            let room =
                self.push(EthernetAddress::BROADCAST, EthernetProtocol::Arp, request.buffer_len());
            request.emit(&mut ArpPacket::new_unchecked(room));
        }
    }

    /// Queues an IP packet of zeros, to be filled in.
    pub fn push_packet(&mut self, guest: Ipv4Addr, len: usize) -> &mut [u8] {
        let mac = self.mac_of(guest).unwrap_or(EthernetAddress::BROADCAST);
        self.push(mac, EthernetProtocol::Ipv4, len)
    }

    fn mac_of(&self, guest: Ipv4Addr) -> Option<EthernetAddress> {
        *self.guests.get(&guest)?
    }

    fn push(&mut self, to: EthernetAddress, kind: EthernetProtocol, len: usize) -> &mut [u8] {
        let mut frame = EthernetFrame::new_unchecked(
            self.wire.push(LEAST_FRAME_LEN.max(ETHERNET_HEADER_LEN + len)),
        );
        frame.set_dst_addr(to);
        frame.set_src_addr(OWN_MAC);
        frame.set_ethertype(kind);
        &mut frame.into_inner()[ETHERNET_HEADER_LEN..][..len]
    }
}

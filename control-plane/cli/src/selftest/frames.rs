//! The frames that the self-test sends. smoltcp lays them out and checks them.

use arrakis_queue::link::MAX_FRAME;
use smoltcp::wire::*;
use std::net::Ipv4Addr;

const SHORTEST: usize = 60;
const IP: usize = 14;
const UDP: usize = IP + 20;
const PAYLOAD: usize = UDP + 8;
const DISCARD: u16 = 9;

#[derive(Clone, Copy)]
pub struct Station {
    pub mac: [u8; 6],
    pub ip: Ipv4Addr,
}

/// A length for each number, spread over all that Ethernet allows.
pub fn varied_len(number: u32) -> usize {
    SHORTEST + number as usize * 389 % (MAX_FRAME - SHORTEST + 1)
}

fn ethernet(from: [u8; 6], to: [u8; 6], kind: EthernetProtocol, len: usize) -> Vec<u8> {
    let mut frame = [to, from].concat();
    frame.extend(u16::from(kind).to_be_bytes());
    frame.resize(len, 0);
    frame
}

/// Its checksums are left for the card.
pub fn datagram(from: Station, to: Station, number: u32, len: usize) -> Vec<u8> {
    let mut frame = ethernet(from.mac, to.mac, EthernetProtocol::Ipv4, len);
    let header = Ipv4Repr {
        src_addr: from.ip,
        dst_addr: to.ip,
        next_header: IpProtocol::Udp,
        payload_len: len - UDP,
        hop_limit: 1,
    };
    let no_checksums = smoltcp::phy::ChecksumCapabilities::ignored();
    header.emit(&mut Ipv4Packet::new_unchecked(&mut frame[IP..]), &no_checksums);
    let mut udp = UdpPacket::new_unchecked(&mut frame[UDP..]);
    udp.set_src_port(DISCARD);
    udp.set_dst_port(DISCARD);
    udp.set_len((len - UDP) as u16);
    let bytes =
        number.to_be_bytes().into_iter().chain((0..=250).cycle().skip(number as usize % 251));
    udp.payload_mut().iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    frame
}

/// The number of a datagram for this address.
pub fn number_of(frame: &[u8], ip: Ipv4Addr) -> Option<u32> {
    let packet = Ipv4Packet::new_checked(frame.get(IP..)?).ok()?;
    let is_ours = frame[IP - 2..IP] == [8, 0] && packet.dst_addr() == ip;
    Some(u32::from_be_bytes(*frame.get(PAYLOAD..)?.first_chunk()?)).filter(|_| is_ours)
}

/// Whether a datagram came as it was sent, but for its checksums.
pub fn is_same(received: &[u8], sent: &[u8]) -> bool {
    let is_checksum = |at: usize| matches!(at.wrapping_sub(IP), 10 | 11 | 26 | 27);
    received.len() == sent.len()
        && (0..sent.len()).all(|at| received[at] == sent[at] || is_checksum(at))
}

/// The frame must be [the same](is_same) as one that was sent.
pub fn has_checksums(frame: &[u8]) -> bool {
    let (ip, udp) =
        (Ipv4Packet::new_unchecked(&frame[IP..]), UdpPacket::new_unchecked(&frame[UDP..]));
    ip.verify_checksum()
        && udp.checksum() != 0
        && udp.verify_checksum(&ip.src_addr().into(), &ip.dst_addr().into())
}

pub fn question(from: Station, about: Ipv4Addr) -> Vec<u8> {
    let mut frame = ethernet(from.mac, [0xff; 6], EthernetProtocol::Arp, SHORTEST);
    let question = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr: EthernetAddress(from.mac),
        source_protocol_addr: from.ip,
        target_hardware_addr: EthernetAddress([0; 6]),
        target_protocol_addr: about,
    };
    question.emit(&mut ArpPacket::new_unchecked(&mut frame[IP..]));
    frame
}

pub fn is_answer(frame: &[u8], about: Ipv4Addr) -> bool {
    let Some(([8, 6], rest)) = frame.get(IP - 2..).and_then(|rest| rest.split_first_chunk()) else {
        return false;
    };
    ArpPacket::new_checked(rest).is_ok_and(|packet| {
        packet.operation() == ArpOperation::Reply && packet.source_protocol_addr() == about.octets()
    })
}

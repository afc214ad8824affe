//! Frames whose checksums come from smoltcp, and so from neither the driver nor the model.

use smoltcp::wire::{IpProtocol, Ipv4Address, Ipv4Packet, TcpPacket, TcpSeqNumber, UdpPacket};

pub const OUTSIDE: [u8; 6] = [2, 9, 9, 9, 9, 9];
pub const PEER: Ipv4Address = Ipv4Address::new(10, 0, 2, 2);
const OWN: Ipv4Address = Ipv4Address::new(10, 0, 2, 15);
pub const PEER_PORT: u16 = 0x1234;

pub fn plain(to: [u8; 6], from: [u8; 6], len: usize) -> Vec<u8> {
    let mut frame = [&to[..], &from, &[0x88, 0xb5]].concat();
    frame.resize(len, 7);
    frame
}

pub fn tagged(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}

fn ip(macs: [[u8; 6]; 2], protocol: IpProtocol, id: u16, segment: &[u8]) -> Vec<u8> {
    let mut frame = [macs.as_flattened(), &[8, 0, 0x45], &[0; 19], segment].concat();
    let mut packet = Ipv4Packet::new_unchecked(&mut frame[14..]);
    packet.set_total_len(20 + segment.len() as u16);
    packet.set_ident(id);
    packet.set_next_header(protocol);
    packet.set_src_addr(PEER);
    packet.set_dst_addr(OWN);
    packet.fill_checksum();
    frame
}

/// `macs` are the destination and the source.
pub fn udp(macs: [[u8; 6]; 2], port: u16, data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; 8], data].concat();
    let mut datagram = UdpPacket::new_unchecked(&mut bytes);
    datagram.set_src_port(PEER_PORT);
    datagram.set_dst_port(port);
    datagram.set_len(8 + data.len() as u16);
    datagram.fill_checksum(&PEER.into(), &OWN.into());
    ip(macs, IpProtocol::Udp, 0, &bytes)
}

/// A segment for port 80 that starts `offset` bytes into its stream, which wraps early on.
pub fn tcp(macs: [[u8; 6]; 2], id: u16, offset: usize, is_last: bool, data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; 20], data].concat();
    let mut segment = TcpPacket::new_unchecked(&mut bytes);
    segment.set_src_port(PEER_PORT);
    segment.set_dst_port(80);
    segment.set_seq_number(TcpSeqNumber(-2000) + offset);
    segment.set_header_len(20);
    segment.set_psh(is_last);
    segment.set_fin(is_last);
    segment.fill_checksum(&PEER.into(), &OWN.into());
    ip(macs, IpProtocol::Tcp, id, &bytes)
}

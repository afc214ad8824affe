//! Frames as the simulated cards and the tests see them.

use std::ops::Deref;

use arrakis_queue::link::MAX_FRAME;
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket, UdpPacket};

/// Held in line, so that moving frames about does not count as the stack's allocation.
#[derive(Clone)]
pub struct Frame {
    pub bytes: [u8; MAX_FRAME],
    pub len: usize,
}

impl Deref for Frame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Frame {
    pub fn is_arp(&self) -> bool {
        self[12..14] == [8, 6]
    }

    pub fn tcp(&self) -> Option<TcpPacket<&[u8]>> {
        (!self.is_arp() && self[23] == 6).then(|| TcpPacket::new_unchecked(&self[34..]))
    }

    pub fn tcp_mut(&mut self) -> TcpPacket<&mut [u8]> {
        TcpPacket::new_unchecked(&mut self.bytes[34..self.len])
    }

    /// Does what a card does on the way out, as far as the headers make sense.
    pub fn fill_checksums(&mut self) {
        let Some(([.., 8, 0], packet)) = self.bytes[..self.len].split_first_chunk_mut::<14>()
        else {
            return;
        };
        let Ok(mut ip) = Ipv4Packet::new_checked(packet) else { return };
        ip.fill_checksum();
        let (from, to) = (ip.src_addr().into(), ip.dst_addr().into());
        match ip.next_header() {
            _ if ip.more_frags() || ip.frag_offset() != 0 => {}
            IpProtocol::Tcp => {
                if let Ok(mut tcp) = TcpPacket::new_checked(ip.payload_mut()) {
                    tcp.fill_checksum(&from, &to);
                }
            }
            IpProtocol::Udp => {
                if let Ok(mut udp) = UdpPacket::new_checked(ip.payload_mut()) {
                    udp.fill_checksum(&from, &to);
                }
            }
            _ => {}
        }
    }
}

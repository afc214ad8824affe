//! Frames as the simulated cards and the tests see them.

use std::ops::Deref;

use arrakis_queue::link::MAX_FRAME;
use smoltcp::wire::{Ipv4Packet, TcpPacket, checksum};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;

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
        self.bytes[12..14] == [8, 6]
    }

    pub fn is_ipv6(&self) -> bool {
        self.bytes[12..14] == [0x86, 0xdd]
    }

    /// Where the IP header's protocol is, and where its payload is if it has no options.
    pub fn layout(&self) -> (usize, usize) {
        if self.is_ipv6() { (20, 54) } else { (23, 34) }
    }

    pub fn carries(&self, protocol: u8) -> bool {
        !self.is_arp() && self.bytes[self.layout().0] == protocol
    }

    pub fn payload(&self) -> &[u8] {
        &self[self.layout().1..]
    }

    pub fn tcp(&self) -> Option<TcpPacket<&[u8]>> {
        self.carries(TCP).then(|| TcpPacket::new_unchecked(self.payload()))
    }

    pub fn tcp_mut(&mut self) -> TcpPacket<&mut [u8]> {
        let (_, start) = self.layout();
        TcpPacket::new_unchecked(&mut self.bytes[start..self.len])
    }

    /// An ICMP message in the other direction: `header`, and then `body`.
    pub fn answer(&self, header: [u8; 8], body: &[u8]) -> Self {
        let (mut answer, (protocol, start)) = (self.clone(), self.layout());
        answer.len = start + header.len() + body.len();
        answer.bytes[start..answer.len].copy_from_slice(&[&header, body].concat());
        let (number, addresses, len_at, len) = match self.is_ipv6() {
            true => (ICMPV6, 32, 18, answer.len - start),
            false => (ICMP, 8, 16, answer.len - 14),
        };
        answer.bytes[..12].rotate_left(6);
        answer.bytes[start - addresses..start].rotate_left(addresses / 2);
        answer.bytes[protocol] = number;
        answer.bytes[len_at..][..2].copy_from_slice(&(len as u16).to_be_bytes());
        answer.fill_checksums();
        answer
    }

    /// Does what a card does on the way out.
    pub fn offload(&mut self) {
        if self.carries(ICMP) {
            Ipv4Packet::new_unchecked(&mut self.bytes[14..]).fill_checksum();
        } else if !self.is_ipv6() {
            self.fill_checksums();
        }
    }

    /// Makes every checksum right, as far as the headers make sense.
    pub fn fill_checksums(&mut self) {
        let protocol = self.bytes[self.layout().0];
        let (addresses, payload) = match self.bytes[..self.len].split_first_chunk_mut::<14>() {
            Some(([.., 8, 0], packet)) => {
                let Ok(mut ip) = Ipv4Packet::new_checked(packet) else { return };
                ip.fill_checksum();
                if ip.more_frags() || ip.frag_offset() != 0 {
                    return;
                }
                (26..34, 14 + usize::from(ip.header_len())..14 + usize::from(ip.total_len()))
            }
            Some(([.., 0x86, 0xdd], &mut [_, _, _, _, high, low, ..])) => {
                (22..54, 54..self.len.min(54 + usize::from(u16::from_be_bytes([high, low]))))
            }
            _ => return,
        };
        let field = payload.start
            + match protocol {
                TCP => 16,
                UDP => 6,
                ICMP | ICMPV6 => 2,
                _ => return,
            };
        if field + 2 <= payload.end {
            self.bytes[field..][..2].fill(0);
            let pseudo = [checksum::data(&self[addresses]), protocol.into(), payload.len() as u16];
            let pseudo = if protocol == ICMP { 0 } else { checksum::combine(&pseudo) };
            let sum = !checksum::combine(&[pseudo, checksum::data(&self[payload])]);
            self.bytes[field..][..2].copy_from_slice(&sum.to_be_bytes());
        }
    }
}

//! What the card's parser makes of a frame.

use std::ops::Range;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const VLAN_TYPE: [u8; 2] = [0x81, 0x00];

pub fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The ones' complement sum of `bytes` and `more`.
pub fn sum(bytes: &[u8], more: u64) -> u16 {
    let pair = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut total = more + bytes.chunks(2).map(pair).sum::<u64>();
    while total > 0xffff {
        total = (total >> 16) + (total & 0xffff);
    }
    total as u16
}

/// A frame's 802.1Q tag.
pub fn tag(frame: &[u8]) -> Option<u16> {
    (frame.len() >= 18 && frame[12..14] == VLAN_TYPE).then(|| word(frame, 14))
}

/// An IPv4 packet, or an IPv6 one whose extension headers count as its payload, by its place in a frame.
pub struct Ip {
    pub is_v4: bool,
    pub header: Range<usize>,
    /// The source address, and then the destination.
    pub addresses: Range<usize>,
    /// `None` for a fragment.
    pub protocol: Option<u8>,
    /// Where its header says that it ends.
    pub end: usize,
}

impl Ip {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let start = if tag(frame).is_some() { 18 } else { 14 };
        let packet = frame.get(start..).filter(|packet| packet.len() >= 20)?;
        let ip = match (word(frame, start - 2), packet[0] >> 4, usize::from(packet[0] & 0xf)) {
            (0x0800, 4, words @ 5..) => Self {
                is_v4: true,
                header: start..start + 4 * words,
                addresses: start + 12..start + 20,
                protocol: (word(packet, 6) & 0x3fff == 0).then_some(packet[9]),
                end: start + usize::from(word(packet, 2)),
            },
            (0x86dd, 6, _) => Self {
                is_v4: false,
                header: start..start + 40,
                addresses: start + 8..start + 40,
                protocol: Some(packet[6]),
                end: start + 40 + usize::from(word(packet, 4)),
            },
            _ => return None,
        };
        (ip.header.end <= frame.len()).then_some(ip)
    }

    /// Its TCP or UDP segment, if the frame holds all of it.
    pub fn segment<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let least = match self.protocol? {
            TCP => 20,
            UDP => 8,
            _ => return None,
        };
        frame.get(self.header.end..self.end).filter(|segment| segment.len() >= least)
    }

    pub fn is_header_sound(&self, frame: &[u8]) -> bool {
        !self.is_v4 || sum(&frame[self.header.clone()], 0) == 0xffff
    }

    /// Whether the segment's checksum is right. As on the card, UDP's "none" counts as wrong.
    pub fn is_segment_sound(&self, frame: &[u8]) -> Option<bool> {
        let segment = self.segment(frame)?;
        let rest = segment.len() as u64 + u64::from(self.protocol?);
        Some(sum(segment, sum(&frame[self.addresses.clone()], rest).into()) == 0xffff)
    }
}

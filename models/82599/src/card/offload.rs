//! Checksums, segmentation and tagging. Like the card, this goes by the context and by the seed in the
//! checksum field. Unlike it, it then parses the frame to see whether those were right.

use super::packet::{Ip, TCP, UDP, VLAN_TYPE, set_word, sum, word};
use super::{bit, field};

/// A transmit descriptor's four words.
pub type Descriptor = [u32; 4];

// A data descriptor's third word, and its fourth.
const INSERT_TAG: u32 = bit(30);
pub const SEGMENT: u32 = bit(31);
pub const CHECK_CONTEXT: u32 = bit(7);
const SUM_IP: u32 = bit(8);
pub const SUM_TRANSPORT: u32 = bit(9);

const FIN_AND_PUSH: u8 = 0x09;
const WINDOW_REDUCED: u8 = 0x80;

#[derive(Clone, Copy)]
pub struct Context {
    mac_len: usize,
    ip_len: usize,
    transport_len: usize,
    segment_size: usize,
    is_v4: bool,
    /// `None` is SCTP, which is not modelled.
    protocol: Option<u8>,
    tag: u16,
}

impl From<Descriptor> for Context {
    fn from([lengths, _, kinds, sizes]: Descriptor) -> Self {
        Self {
            mac_len: field(lengths, 9, 7),
            ip_len: field(lengths, 0, 9),
            transport_len: field(sizes, 8, 8),
            segment_size: field(sizes, 16, 16),
            is_v4: kinds & bit(10) != 0,
            protocol: [UDP, TCP].get(field(kinds, 11, 2)).copied(),
            tag: field(lengths, 16, 16) as u16,
        }
    }
}

pub fn needs_context([_, _, command, options]: Descriptor) -> bool {
    command & (SEGMENT | INSERT_TAG) != 0 || options & (SUM_IP | SUM_TRANSPORT) != 0
}

fn check(holds: bool, offence: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(offence) }
}

/// The frames that leave for `data`, whose first descriptor is `first`.
pub fn apply(
    first: Descriptor,
    context: Option<Context>,
    data: Vec<u8>,
) -> Result<Vec<Vec<u8>>, &'static str> {
    let [_, _, command, options] = first;
    let segmented = context.filter(|_| command & SEGMENT != 0);
    let headers =
        segmented.map_or(0, |context| context.mac_len + context.ip_len + context.transport_len);
    check(headers + field(options, 14, 18) == data.len(), "gave a PAYLEN that is not its frame's")?;
    let Some(context) = context else { return Ok(vec![data]) };
    if segmented.is_some() || options & (SUM_IP | SUM_TRANSPORT) != 0 {
        context.check_against(&data, options)?;
    }
    let mut frames = if segmented.is_some() { context.cut(&data, options)? } else { vec![data] };
    for frame in &mut frames {
        context.fill_in(frame, options)?;
        if command & INSERT_TAG != 0 {
            frame.splice(12..12, VLAN_TYPE.into_iter().chain(context.tag.to_be_bytes()));
        }
    }
    Ok(frames)
}

impl Context {
    fn transport(&self) -> usize {
        self.mac_len + self.ip_len
    }

    fn checksum_field(&self) -> usize {
        self.transport() + if self.protocol == Some(TCP) { 16 } else { 6 }
    }

    fn check_against(&self, frame: &[u8], options: u32) -> Result<(), &'static str> {
        let ip = Ip::parse(frame).ok_or("asked for checksums in a frame that is not IP")?;
        let lengths = ip.header == (self.mac_len..self.transport());
        check(lengths, "gave a MACLEN or an IPLEN that is not its frame's")?;
        check(
            options & SUM_IP == 0 || self.is_v4 && ip.is_v4,
            "asked for an IP checksum without IPv4",
        )?;
        let fits = self.protocol.is_some()
            && self.protocol == ip.protocol
            && self.checksum_field() + 2 <= frame.len();
        check(options & SUM_TRANSPORT == 0 || fits, "gave an L4T that is not its frame's")
    }

    fn cut(&self, data: &[u8], options: u32) -> Result<Vec<Vec<u8>>, &'static str> {
        let (ip, tcp) = (self.mac_len, self.transport());
        let is_summed = options & SUM_TRANSPORT != 0 && (options & SUM_IP != 0) == self.is_v4;
        check(
            is_summed && self.protocol == Some(TCP),
            "asked for segments without TCP and its checksums",
        )?;
        let is_as_told =
            self.transport_len >= 20 && usize::from(data[tcp + 12] >> 4) * 4 == self.transport_len;
        check(is_as_told, "gave an L4LEN that is not its frame's")?;
        let (headers, payload) = data.split_at(tcp + self.transport_len);
        check(self.segment_size > 0 && !payload.is_empty(), "asked for empty segments")?;

        let count = payload.len().div_ceil(self.segment_size);
        let segment = |(index, piece): (usize, &[u8])| {
            let mut frame = [headers, piece].concat();
            let tcp_len = self.transport_len + piece.len();
            if self.is_v4 {
                set_word(&mut frame, ip + 2, (self.ip_len + tcp_len) as u16);
                set_word(&mut frame, ip + 4, word(headers, ip + 4).wrapping_add(index as u16));
            } else {
                set_word(&mut frame, ip + 4, tcp_len as u16);
            }
            let first = u32::from(word(headers, tcp + 4)) << 16 | u32::from(word(headers, tcp + 6));
            let sequence = first.wrapping_add((index * self.segment_size) as u32);
            frame[tcp + 4..tcp + 8].copy_from_slice(&sequence.to_be_bytes());
            frame[tcp + 13] &= !(if index > 0 { WINDOW_REDUCED } else { 0 });
            frame[tcp + 13] &= !(if index + 1 < count { FIN_AND_PUSH } else { 0 });
            set_word(&mut frame, tcp + 16, sum(&headers[tcp + 16..tcp + 18], tcp_len as u64));
            frame
        };
        Ok(payload.chunks(self.segment_size).enumerate().map(segment).collect())
    }

    fn fill_in(&self, frame: &mut [u8], options: u32) -> Result<(), &'static str> {
        if options & SUM_IP != 0 {
            let checksum = !sum(&frame[self.mac_len..self.transport()], 0);
            set_word(frame, self.mac_len + 10, checksum);
            let is_sound = Ip::parse(frame).is_some_and(|ip| ip.is_header_sound(frame));
            check(is_sound, "did not clear the IP checksum for the card")?;
        }
        if options & SUM_TRANSPORT != 0 {
            let checksum = !sum(&frame[self.transport()..], 0);
            let is_none = checksum == 0 && self.protocol == Some(UDP);
            set_word(frame, self.checksum_field(), if is_none { 0xffff } else { checksum });
            let is_sound = Ip::parse(frame).and_then(|ip| ip.is_segment_sound(frame));
            check(
                is_sound != Some(false),
                "did not seed the checksum with the pseudo-header's sum",
            )?;
        }
        Ok(())
    }
}

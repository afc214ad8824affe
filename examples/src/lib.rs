//! What the examples that have no network stack share: turning a frame round in its own buffer.

pub mod balancer;

use std::net::Ipv4Addr;

/// The length of a datagram's Ethernet, IP and UDP headers.
pub const HEADERS: usize = 42;

const IPV4: [u8; 2] = [0x08, 0x00];
/// The type of an ARP frame, and the start of a request about IPv4 on Ethernet.
const ARP_REQUEST: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1];
const ARP_REPLY: u8 = 2;
const TIME_TO_LIVE: u8 = 64;

/// A server's own addresses.
#[derive(Clone, Copy)]
pub struct Station {
    pub mac: [u8; 6],
    pub address: Ipv4Addr,
}

pub enum Reply {
    Arp,
    /// With the length of its payload, which is still the request's.
    Datagram(usize),
}

impl Station {
    /// Rewrites a request into its reply. The filter has let in only ARP, and UDP for our port.
    /// Checksums that were right stay so.
    #[inline]
    pub fn turn_round(self, frame: &mut [u8], verified: bool) -> Option<Reply> {
        let (len, address) = (frame.len(), self.address.octets());
        let headers = frame.first_chunk_mut::<HEADERS>()?;
        let reply = if headers[12..22] == ARP_REQUEST && headers[38..42] == address {
            headers[21] = ARP_REPLY;
            headers.copy_within(22..32, 32);
            headers[22..28].copy_from_slice(&self.mac);
            headers[28..32].copy_from_slice(&address);
            Reply::Arp
        } else {
            let payload = plain_payload(headers, len, verified)?;
            swap(&mut headers[26..34]); // The addresses.
            swap(&mut headers[34..38]); // The ports.
            renew_time_to_live(headers);
            Reply::Datagram(payload)
        };
        headers.copy_within(6..12, 0);
        headers[6..12].copy_from_slice(&self.mac);
        Some(reply)
    }
}

/// Makes a datagram's headers agree with the length of its frame. The card sees to the checksums.
#[inline]
pub fn set_lengths(frame: &mut [u8]) {
    let len = frame.len() as u16;
    frame[16..18].copy_from_slice(&(len - 14).to_be_bytes());
    frame[38..40].copy_from_slice(&(len - 34).to_be_bytes());
}

/// The payload's length, if a datagram is intact and whole, has no IP options, and is not from another
/// such server, which would answer for ever.
#[inline]
fn plain_payload(headers: &[u8; HEADERS], len: usize, verified: bool) -> Option<usize> {
    let field = |at: usize| u16::from_be_bytes([headers[at], headers[at + 1]]);
    let (end, fragment) = (14 + usize::from(field(16)), field(20) & 0x3fff);
    let is_plain = headers[12..14] == IPV4 && headers[14] == 0x45 && field(34) != field(36);
    let is_whole = fragment == 0 && (HEADERS..=len).contains(&end);
    (is_plain && is_whole && (verified || field(40) == 0)).then(|| end - HEADERS)
}

/// Adjusts the IP header's checksum to match (RFC 1624).
#[inline]
fn renew_time_to_live(headers: &mut [u8; HEADERS]) {
    let old = std::mem::replace(&mut headers[22], TIME_TO_LIVE);
    if old != TIME_TO_LIVE {
        let words = [
            !u16::from_be_bytes([headers[24], headers[25]]),
            !(u16::from(old) << 8),
            u16::from(TIME_TO_LIVE) << 8,
        ];
        let sum: u32 = words.into_iter().map(u32::from).sum();
        headers[24..26].copy_from_slice(&(!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes());
    }
}

#[inline]
fn swap(pair: &mut [u8]) {
    let (first, second) = pair.split_at_mut(pair.len() / 2);
    first.swap_with_slice(second);
}

#[test]
fn a_reply_has_a_full_time_to_live_and_a_sound_header() {
    let sum = |header: &[u8]| {
        let words = header.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word)));
        words.sum::<u32>() % 0xffff
    };
    for time_to_live in 0..=u8::MAX {
        for identity in (0..=u16::MAX).step_by(97) {
            let mut headers = [0; HEADERS];
            (headers[14], headers[22], headers[23]) = (0x45, time_to_live, 17);
            headers[18..20].copy_from_slice(&identity.to_be_bytes());
            let checksum = !(sum(&headers[14..34]) as u16);
            headers[24..26].copy_from_slice(&checksum.to_be_bytes());
            renew_time_to_live(&mut headers);
            assert_eq!((headers[22], sum(&headers[14..34])), (TIME_TO_LIVE, 0));
        }
    }
}

//! Readies an outgoing frame for the card to fill in its checksums, or to cut it into TCP segments.

const ETHERNET_HEADER: usize = 14;
const IPV4: [u8; 2] = [0x08, 0x00];
const MIN_IP_HEADER: usize = 20;
const MIN_TCP_HEADER: usize = 20;
/// The more-fragments flag and the fragment offset.
const FRAGMENT: u16 = 0x3fff;
const TCP: u8 = 6;
const UDP: u8 = 17;
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;

// A context descriptor's second quadword. We keep the IP header's length in its unused low byte.
const IP_HEADER_LEN: u64 = 0xff;
const CONTEXT_IPV4: u64 = 1 << 10;
const CONTEXT_TCP: u64 = 1 << 11;
const TCP_HEADER_LEN_SHIFT: u32 = 40;
const SEGMENT_SIZE_SHIFT: u32 = 48;

// A data descriptor's.
const SEGMENT: u64 = 1 << 31;
const INSERT_IP_CHECKSUM: u64 = 1 << 40;
const INSERT_TRANSPORT_CHECKSUM: u64 = 1 << 41;

/// The longest frame that a segment may make.
const MAX_FRAME: usize = 1514;

/// What the card is to do to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    pub(super) context: u64,
    pub(super) options: u64,
    /// The bytes of headers that each segment repeats.
    pub(super) repeated: u8,
}

/// An IPv4 header.
struct Ip([u8; MIN_IP_HEADER]);

impl Ip {
    /// The header of a frame that is exactly one IPv4 packet.
    #[inline]
    fn of(start: &[u8], frame_len: usize) -> Option<Self> {
        let ip = Self(*start.get(ETHERNET_HEADER..)?.first_chunk()?);
        let is_sound = ip.0[0] >> 4 == 4 && (MIN_IP_HEADER..=ip.word(2).into()).contains(&ip.len());
        (ipv4_frame_len(start)? == frame_len && is_sound).then_some(ip)
    }

    #[inline]
    fn word(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    #[inline]
    fn len(&self) -> usize {
        usize::from(self.0[0] & 0xf) * 4
    }

    /// `None` for a fragment.
    #[inline]
    fn protocol(&self) -> Option<u8> {
        (self.word(6) & FRAGMENT == 0).then_some(self.0[9])
    }

    #[inline]
    fn pseudo_header_sum(&self, payload_len: u16) -> [u8; 2] {
        let addresses = [12, 14, 16, 18].map(|at| u32::from(self.word(at)));
        let sum = addresses.iter().sum::<u32>() + u32::from(self.0[9]) + u32::from(payload_len);
        let sum = (sum & 0xffff) + (sum >> 16);
        ((sum + (sum >> 16)) as u16).to_be_bytes()
    }
}

impl Offload {
    /// The frame is sent as it is.
    pub const NONE: Self = Self { context: 0, options: 0, repeated: 0 };

    /// Clears the IPv4 checksum and seeds the transport's with the sum of the pseudo-header, as the card
    /// expects. `start` is the first buffer of a frame of `frame_len` bytes.
    ///
    /// A frame is left untouched unless it is exactly one IPv4 packet whose headers lie in `start`.
    #[inline]
    pub fn checksums(start: &mut [u8], frame_len: usize) -> Option<Self> {
        let ip = Ip::of(start, frame_len)?;
        let (header, payload) = start[ETHERNET_HEADER..].split_at_mut_checked(ip.len())?;
        let (kind, field) = match ip.protocol() {
            Some(TCP) => (CONTEXT_TCP, Some(TCP_CHECKSUM)),
            Some(UDP) => (0, Some(UDP_CHECKSUM)),
            _ => (0, None),
        };
        let mut options = INSERT_IP_CHECKSUM;
        if let Some(field) = field {
            let sum = ip.pseudo_header_sum(ip.word(2) - ip.len() as u16);
            payload.get_mut(field..field + 2)?.copy_from_slice(&sum);
            options |= INSERT_TRANSPORT_CHECKSUM;
        }
        header[10..12].copy_from_slice(&[0; 2]);
        Some(Self { context: CONTEXT_IPV4 | kind | ip.len() as u64, options, repeated: 0 })
    }

    /// Likewise for a TCP packet of any length, which the card sends as segments with `segment_size` bytes
    /// of data each. The card adds each segment's length to the IP header and to the sum.
    ///
    /// A frame is also left untouched if it has no data, or if a segment would be too long.
    pub fn segments(start: &mut [u8], frame_len: usize, segment_size: u16) -> Option<Self> {
        let ip = Ip::of(start, frame_len).filter(|ip| ip.protocol() == Some(TCP))?;
        let (header, tcp) = start[ETHERNET_HEADER..].split_at_mut_checked(ip.len())?;
        let tcp_len = usize::from(tcp.get(12)? >> 4) * 4;
        let repeated = ETHERNET_HEADER + ip.len() + tcp_len;
        if !(MIN_TCP_HEADER..=tcp.len()).contains(&tcp_len)
            || !(1..=MAX_FRAME - repeated).contains(&segment_size.into())
            || frame_len <= repeated
        {
            return None;
        }
        tcp[TCP_CHECKSUM..][..2].copy_from_slice(&ip.pseudo_header_sum(0));
        header[2..4].fill(0);
        header[10..12].fill(0);
        let sizes = (tcp_len as u64) << TCP_HEADER_LEN_SHIFT
            | u64::from(segment_size) << SEGMENT_SIZE_SHIFT;
        Some(Self {
            context: CONTEXT_IPV4 | CONTEXT_TCP | ip.len() as u64 | sizes,
            options: SEGMENT | INSERT_IP_CHECKSUM | INSERT_TRANSPORT_CHECKSUM,
            repeated: repeated as u8,
        })
    }

    /// Does to a whole frame what a card would, after [`checksums`](Self::checksums) has readied it.
    pub fn in_software(self, frame: &mut [u8]) {
        let ip_len = (self.context & IP_HEADER_LEN) as usize;
        let (header, payload) = frame[ETHERNET_HEADER..].split_at_mut(ip_len);
        let sum = checksum(header);
        header[10..12].copy_from_slice(&sum);
        if self.options & INSERT_TRANSPORT_CHECKSUM != 0 {
            let (field, sum) = match checksum(payload) {
                sum if self.context & CONTEXT_TCP != 0 => (TCP_CHECKSUM, sum),
                // To UDP, zero means that there is none.
                [0, 0] => (UDP_CHECKSUM, [0xff; 2]),
                sum => (UDP_CHECKSUM, sum),
            };
            payload[field..field + 2].copy_from_slice(&sum);
        }
    }

    /// The two quadwords of its context descriptor, less the descriptor's type.
    #[inline]
    pub(super) fn context_words(self) -> (u64, u64) {
        (
            (ETHERNET_HEADER as u64) << 9 | self.context & IP_HEADER_LEN,
            self.context & !IP_HEADER_LEN,
        )
    }
}

/// What a card would say of a frame that it received: whether it is a whole TCP or UDP packet over IPv4,
/// and both its checksums are there and right.
pub fn verify(frame: &[u8]) -> bool {
    let is_sound = || {
        let frame = frame.get(..ipv4_frame_len(frame)?)?;
        let ip = Ip::of(frame, frame.len())?;
        let (header, payload) = frame[ETHERNET_HEADER..].split_at(ip.len());
        let has_sum = match ip.protocol()? {
            TCP => payload.len() >= MIN_TCP_HEADER,
            UDP => *payload.get(UDP_CHECKSUM..)?.first_chunk()? != [0; 2],
            _ => false,
        };
        let whole =
            [checksum(payload).map(|byte| !byte), ip.pseudo_header_sum(payload.len() as u16)];
        Some(has_sum && checksum(header) == [0; 2] && checksum(whole.as_flattened()) == [0; 2])
    };
    is_sound() == Some(true)
}

/// The Internet checksum, which comes out the same in either byte order.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let sum = words.iter().map(|&word| u64::from(u32::from_le_bytes(word))).sum::<u64>() + rest;
    let folded = (0..4).fold(sum, |sum, _| (sum & 0xffff) + (sum >> 16));
    (!folded as u16).to_le_bytes()
}

/// How long an IPv4 frame says it is, which leaves out any padding.
#[inline]
pub fn ipv4_frame_len(start: &[u8]) -> Option<usize> {
    let [.., high, low, _, _, len_high, len_low] =
        *start.first_chunk::<{ ETHERNET_HEADER + 4 }>()?;
    let len = usize::from(u16::from_be_bytes([len_high, len_low]));
    ([high, low] == IPV4).then_some(ETHERNET_HEADER + len)
}

//! Readies an outgoing frame for the card to fill in its checksums.

const ETHERNET_HEADER: usize = 14;
const IPV4: [u8; 2] = [0x08, 0x00];
const MIN_IP_HEADER: usize = 20;
/// The more-fragments flag and the fragment offset.
const FRAGMENT: u16 = 0x3fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

/// The checksums that the card is to compute: the IPv4 header's, and the transport's if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    pub(super) ip_header_len: u8,
    pub(super) transport: Option<Transport>,
}

impl Offload {
    /// Clears the IPv4 checksum and seeds the transport's with the sum of the pseudo-header, as the card
    /// expects. `start` is the first buffer of a frame of `frame_len` bytes.
    ///
    /// A frame is left untouched unless it is exactly one IPv4 packet whose headers lie in `start`.
    #[inline]
    pub fn prepare(start: &mut [u8], frame_len: usize) -> Option<Self> {
        if ipv4_frame_len(start)? != frame_len {
            return None;
        }
        let packet = &mut start[ETHERNET_HEADER..];
        let header = *packet.first_chunk::<MIN_IP_HEADER>()?;
        let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let ip_header_len = (header[0] & 0xf) * 4;
        if header[0] >> 4 != 4 || usize::from(ip_header_len) < MIN_IP_HEADER {
            return None;
        }
        let payload_len = word(2).checked_sub(ip_header_len.into())?;
        let payload = packet.get_mut(ip_header_len.into()..)?;

        let transport = match header[9] {
            _ if word(6) & FRAGMENT != 0 => None,
            6 => Some((Transport::Tcp, 16)),
            17 => Some((Transport::Udp, 6)),
            _ => None,
        };
        if let Some((_, field)) = transport {
            let terms = [word(12), word(14), word(16), word(18), header[9].into(), payload_len];
            let sum: u32 = terms.into_iter().map(u32::from).sum();
            let sum = (sum & 0xffff) + (sum >> 16);
            let sum = (sum + (sum >> 16)) as u16;
            payload.get_mut(field..field + 2)?.copy_from_slice(&sum.to_be_bytes());
        }
        packet[10..12].copy_from_slice(&[0; 2]);
        Some(Self { ip_header_len, transport: transport.map(|(transport, _)| transport) })
    }
}

/// How long an IPv4 frame says it is, which leaves out any padding.
#[inline]
pub fn ipv4_frame_len(start: &[u8]) -> Option<usize> {
    let [.., high, low, _, _, len_high, len_low] =
        *start.first_chunk::<{ ETHERNET_HEADER + 4 }>()?;
    let len = usize::from(u16::from_be_bytes([len_high, len_low]));
    ([high, low] == IPV4).then_some(ETHERNET_HEADER + len)
}

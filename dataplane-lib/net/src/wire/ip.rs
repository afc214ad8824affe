//! The headers of IPv4 and IPv6, and one description of a packet that suits both.

use smoltcp::wire::checksum;
use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{End, Flow, Ip, Malformed, put};

pub const IPV4_HEADER: usize = size_of::<Ipv4Header>();
pub const IPV6_HEADER: usize = size_of::<Ipv6Header>();
pub const FRAGMENT_HEADER: usize = size_of::<FragmentHeader>();
/// What every IPv6 path carries.
pub const IPV6_LEAST_MTU: usize = 1280;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const FRAGMENT: u8 = 44;
pub const ICMPV6: u8 = 58;

const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv4Header {
    version_and_len: u8,
    class: u8,
    total_len: U16,
    ident: U16,
    fragment: U16,
    hop_limit: u8,
    protocol: u8,
    checksum: U16,
    from: [u8; 4],
    to: [u8; 4],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv6Header {
    version_class_and_label: U32,
    payload_len: U16,
    next: u8,
    hop_limit: u8,
    from: [u8; 16],
    to: [u8; 16],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct FragmentHeader {
    next: u8,
    reserved: u8,
    offset_and_more: U16,
    ident: U32,
}

/// What a socket may choose in its packets' IP headers.
#[derive(Clone, Copy)]
pub struct Marks {
    pub hop_limit: u8,
    pub class: u8,
}

impl Marks {
    pub const USUAL: Self = Self { hop_limit: 64, class: 0 };
}

/// An IP header, less its lengths. The two addresses are of one family.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub from: Ip,
    pub to: Ip,
    pub protocol: u8,
    pub marks: Marks,
}

/// Where a packet's payload lies in its datagram.
#[derive(Clone, Copy)]
pub struct Part {
    pub ident: u32,
    pub offset: usize,
    pub has_more: bool,
}

impl Part {
    #[inline]
    pub fn is_whole(self) -> bool {
        self.offset == 0 && !self.has_more
    }
}

#[inline]
pub fn header_len(ip: Ip) -> usize {
    if ip.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
}

/// The most that one datagram carries, in however many fragments.
pub fn max_payload(ip: Ip) -> usize {
    usize::from(u16::MAX) - if ip.is_ipv4() { IPV4_HEADER } else { 0 }
}

impl Flow {
    /// For a packet from the local end to the remote one.
    #[inline]
    pub fn envelope(&self, protocol: u8, marks: Marks) -> Envelope {
        Envelope { from: self.local.ip, to: self.remote.ip, protocol, marks }
    }
}

impl Envelope {
    /// The flow of a packet that came to us.
    #[inline]
    pub fn flow(&self, source_port: U16, destination_port: U16) -> Flow {
        Flow {
            local: End { ip: self.to, port: destination_port.get() },
            remote: End { ip: self.from, port: source_port.get() },
        }
    }

    /// Writes the headers for `len` bytes of payload, and returns the rest of `packet`. Routers may
    /// split an IPv4 packet only if it has a `part`. The link fills in IPv4's own checksum.
    #[inline(always)]
    pub fn write<'a>(&self, packet: &'a mut [u8], len: usize, part: Option<Part>) -> &'a mut [u8] {
        let Marks { hop_limit, class } = self.marks;
        if self.to.is_ipv6() {
            return self.write_v6(packet, len, part.filter(|part| !part.is_whole()));
        }
        let place = |part: Part| u16::from(part.has_more) * MORE_FRAGMENTS + part.offset as u16 / 8;
        let header = Ipv4Header {
            version_and_len: 0x45,
            class,
            total_len: U16::new((IPV4_HEADER + len) as u16),
            ident: U16::new(part.map_or(0, |part| part.ident as u16)),
            fragment: U16::new(part.map_or(DONT_FRAGMENT, place)),
            hop_limit,
            protocol: self.protocol,
            checksum: U16::ZERO,
            from: self.from.short(),
            to: self.to.short(),
        };
        put(packet, header.as_bytes())
    }

    #[inline(never)]
    fn write_v6(self, packet: &mut [u8], len: usize, part: Option<Part>) -> &mut [u8] {
        let header = Ipv6Header {
            version_class_and_label: U32::new(6 << 28 | u32::from(self.marks.class) << 20),
            payload_len: U16::new((len + part.map_or(0, |_| FRAGMENT_HEADER)) as u16),
            next: part.map_or(self.protocol, |_| FRAGMENT),
            hop_limit: self.marks.hop_limit,
            from: self.from.octets(),
            to: self.to.octets(),
        };
        let rest = put(packet, header.as_bytes());
        let Some(Part { ident, offset, has_more }) = part else { return rest };
        let header = FragmentHeader {
            next: self.protocol,
            reserved: 0,
            offset_and_more: U16::new(offset as u16 | u16::from(has_more)),
            ident: ident.into(),
        };
        put(rest, header.as_bytes())
    }

    /// The sum of a whole payload: all ones if its checksum is right.
    #[inline(never)]
    pub fn sum(self, payload: &[u8]) -> u16 {
        let address = |ip: Ip| checksum::data(&ip.octets()[if ip.is_ipv4() { 12 } else { 0 }..]);
        let (sum, len) = (checksum::data(payload), payload.len() as u16);
        match self.protocol {
            ICMP => sum,
            other => {
                checksum::combine(&[address(self.from), address(self.to), other.into(), len, sum])
            }
        }
    }

    /// Fills in the checksum of a whole payload, which has been left zero.
    pub fn seal(self, payload: &mut [u8]) {
        let (at, sum) = match (self.protocol, !self.sum(payload)) {
            (TCP, sum) => (16, sum),
            // Zero would mean that there is no checksum.
            (UDP, sum) => (6, if sum == 0 { !0 } else { sum }),
            (_, sum) => (2, sum),
        };
        put(&mut payload[at..], &sum.to_be_bytes());
    }
}

/// A received packet. An IPv6 extension header other than a fragment's counts as its protocol.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub envelope: Envelope,
    pub part: Part,
    /// Without padding. That of a packet which an ICMP error quotes may be cut short.
    pub payload: &'a [u8],
    pub is_cut_short: bool,
}

impl<'a> Packet<'a> {
    /// Reads a packet of either version, and checks no checksum.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match bytes.first() {
            Some(0x60..0x70) => Self::parse_v6(bytes),
            _ => Self::parse_v4(bytes, false),
        }
    }

    #[inline(always)]
    pub fn parse_v4(bytes: &'a [u8], verify: bool) -> Result<Self, Malformed> {
        let (header, _) = Ipv4Header::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let start = usize::from(header.version_and_len & 0xf) * 4;
        let end = usize::from(header.total_len.get());
        let payload = bytes.get(start..end.min(bytes.len())).ok_or(Malformed)?;
        if !(0x45..=0x4f).contains(&header.version_and_len)
            || verify && checksum::data(&bytes[..start]) != !0
        {
            return Err(Malformed);
        }
        let marks = Marks { hop_limit: header.hop_limit, class: header.class };
        let (from, to, place) = (header.from.into(), header.to.into(), header.fragment.get());
        Ok(Self {
            envelope: Envelope { from, to, protocol: header.protocol, marks },
            part: Part {
                ident: header.ident.get().into(),
                offset: usize::from(place % MORE_FRAGMENTS) * 8,
                has_more: place & MORE_FRAGMENTS != 0,
            },
            payload,
            is_cut_short: end > bytes.len(),
        })
    }

    pub fn parse_v6(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (header, rest) = Ipv6Header::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let (first_word, len) = (header.version_class_and_label.get(), header.payload_len.get());
        let (from, to) = (Ip::from(header.from), Ip::from(header.to));
        // A mapped address would pass for IPv4's.
        if first_word >> 28 != 6 || from.is_ipv4() || to.is_ipv4() {
            return Err(Malformed);
        }
        let marks = Marks { hop_limit: header.hop_limit, class: (first_word >> 20) as u8 };
        let mut packet = Self {
            envelope: Envelope { from, to, protocol: header.next, marks },
            part: Part { ident: 0, offset: 0, has_more: false },
            payload: &rest[..rest.len().min(len.into())],
            is_cut_short: usize::from(len) > rest.len(),
        };
        if header.next == FRAGMENT {
            let (fragment, payload) =
                FragmentHeader::ref_from_prefix(packet.payload).map_err(|_| Malformed)?;
            let (ident, place) =
                (fragment.ident.get(), usize::from(fragment.offset_and_more.get()));
            packet.part = Part { ident, offset: place & !7, has_more: place & 1 != 0 };
            (packet.envelope.protocol, packet.payload) = (fragment.next, payload);
        }
        Ok(packet)
    }
}

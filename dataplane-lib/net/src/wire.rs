//! Headers as they lie on the wire. Parsing checks lengths, and trusts nothing.

use core::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::wire::{TcpSeqNumber, checksum};
use zerocopy::network_endian::{I32, U16};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub type Mac = [u8; 6];
pub const BROADCAST_MAC: Mac = [0xff; 6];

pub const ETHERNET_HEADER: usize = size_of::<EthernetHeader>();
pub const IP_HEADER: usize = size_of::<IpHeader>();
pub const UDP_HEADER: usize = size_of::<UdpHeader>();
pub const TCP_HEADER: usize = size_of::<TcpHeader>();
pub const MTU: usize = arrakis_queue::link::MAX_FRAME - ETHERNET_HEADER;
pub const MAX_IP_PAYLOAD: usize = u16::MAX as usize - IP_HEADER;
pub const HOP_LIMIT: u8 = 64;

pub const ETHER_IPV4: u16 = 0x0800;
pub const ETHER_ARP: u16 = 0x0806;
pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// The mark of a packet that breaks its protocol's rules.
#[derive(Debug)]
pub struct Malformed;

/// The two ends of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub local: SocketAddrV4,
    pub remote: SocketAddrV4,
}

impl Flow {
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }

    pub fn key(self) -> u128 {
        let end = |end: SocketAddrV4| u64::from(end.ip().to_bits()) << 16 | u64::from(end.port());
        u128::from(end(self.local)) << 64 | u128::from(end(self.remote))
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct EthernetHeader {
    pub destination: Mac,
    pub source: Mac,
    pub ether_type: U16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct IpHeader {
    version_and_len: u8,
    service: u8,
    total_len: U16,
    pub ident: U16,
    fragment: U16,
    hop_limit: u8,
    pub protocol: u8,
    checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

impl IpHeader {
    const DONT_FRAGMENT: u16 = 0x4000;
    const MORE_FRAGMENTS: u16 = 0x2000;
    const OFFSET: u16 = 0x1fff;

    #[inline]
    pub fn new(from: Ipv4Addr, to: Ipv4Addr, protocol: u8, hop_limit: u8, payload: usize) -> Self {
        Self {
            version_and_len: 0x45,
            service: 0,
            total_len: U16::new((IP_HEADER + payload) as u16),
            ident: U16::ZERO,
            fragment: U16::new(Self::DONT_FRAGMENT),
            hop_limit,
            protocol,
            checksum: U16::ZERO,
            source: from.octets(),
            destination: to.octets(),
        }
    }

    /// The header for `len` bytes at `offset` of this one's payload, which routers may split further.
    pub fn for_part(mut self, ident: u16, offset: usize, len: usize) -> Self {
        let more = if offset + len < self.payload_len() { Self::MORE_FRAGMENTS } else { 0 };
        self.total_len = U16::new((IP_HEADER + len) as u16);
        self.ident = U16::new(ident);
        self.fragment = U16::new(more | (offset / 8) as u16);
        self
    }

    /// This header as an ICMP error quotes it: reassembled, and without options.
    pub fn for_quoting(&self, payload: usize) -> [u8; IP_HEADER] {
        let (from, to) = (self.source(), self.destination());
        let mut header = Self::new(from, to, self.protocol, self.hop_limit, payload);
        header.ident = self.ident;
        header.checksum = U16::new(!checksum::data(header.as_bytes()));
        zerocopy::transmute!(header)
    }

    /// Splits a packet into its header and its payload, without options or padding.
    #[inline]
    pub fn parse(packet: &[u8], verify: bool) -> Result<(&Self, &[u8]), Malformed> {
        let (header, _) = Self::ref_from_prefix(packet).map_err(|_| Malformed)?;
        let payload = packet.get(header.len()..header.total_len.get().into()).ok_or(Malformed)?;
        let sound = (0x45..=0x4f).contains(&header.version_and_len)
            && (!verify || checksum::data(&packet[..header.len()]) == !0);
        if sound { Ok((header, payload)) } else { Err(Malformed) }
    }

    pub fn len(&self) -> usize {
        usize::from(self.version_and_len & 0xf) * 4
    }

    pub fn payload_len(&self) -> usize {
        usize::from(self.total_len.get()).saturating_sub(self.len())
    }

    pub fn source(&self) -> Ipv4Addr {
        self.source.into()
    }

    pub fn destination(&self) -> Ipv4Addr {
        self.destination.into()
    }

    pub fn is_fragment(&self) -> bool {
        self.fragment.get() & (Self::MORE_FRAGMENTS | Self::OFFSET) != 0
    }

    pub fn has_more_fragments(&self) -> bool {
        self.fragment.get() & Self::MORE_FRAGMENTS != 0
    }

    pub fn fragment_offset(&self) -> usize {
        usize::from(self.fragment.get() & Self::OFFSET) * 8
    }

    /// The flow of a packet that came to us.
    pub fn flow(&self, source_port: U16, destination_port: U16) -> Flow {
        Flow {
            local: SocketAddrV4::new(self.destination(), destination_port.get()),
            remote: SocketAddrV4::new(self.source(), source_port.get()),
        }
    }

    /// The TCP or UDP sum of `payload`: all ones if its checksum is right.
    pub fn transport_sum(&self, payload: &[u8]) -> u16 {
        let (protocol, len) = (self.protocol.into(), payload.len() as u32);
        let pseudo = checksum::pseudo_header_v4(&self.source(), &self.destination(), protocol, len);
        checksum::combine(&[pseudo, checksum::data(payload)])
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct UdpHeader {
    pub source_port: U16,
    pub destination_port: U16,
    pub len: U16,
    pub checksum: U16,
}

impl UdpHeader {
    pub fn parse<'a>(
        ip: &IpHeader,
        bytes: &'a [u8],
        verify: bool,
    ) -> Result<(Flow, &'a [u8]), Malformed> {
        let (header, _) = Self::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let datagram = bytes.get(..header.len.get().into()).ok_or(Malformed)?;
        let payload = datagram.get(UDP_HEADER..).ok_or(Malformed)?;
        if verify && header.checksum != 0 && ip.transport_sum(datagram) != !0 {
            return Err(Malformed);
        }
        Ok((ip.flow(header.source_port, header.destination_port), payload))
    }
}

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct TcpHeader {
    source_port: U16,
    destination_port: U16,
    pub seq: I32,
    pub ack: I32,
    offset: u8,
    pub flags: u8,
    pub window: U16,
    checksum: U16,
    urgent: U16,
}

impl TcpHeader {
    pub fn len(&self) -> usize {
        usize::from(self.offset >> 4) * 4
    }
}

/// A TCP segment, less its addresses.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub seq: TcpSeqNumber,
    pub ack: TcpSeqNumber,
    pub flags: u8,
    pub window: u16,
    /// Kept only on a SYN: we agree to no option that later segments must carry.
    pub options: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Segment<'a> {
    pub fn bare(flags: u8, seq: TcpSeqNumber, ack: TcpSeqNumber, window: u16) -> Self {
        Self { seq, ack, flags, window, options: &[], payload: &[] }
    }

    #[inline]
    pub fn parse(ip: &IpHeader, bytes: &'a [u8], verify: bool) -> Result<(Flow, Self), Malformed> {
        let (header, _) = TcpHeader::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let options = bytes.get(TCP_HEADER..header.len()).ok_or(Malformed)?;
        let controls = header.flags & (SYN | FIN | RST);
        if controls & controls.wrapping_sub(1) != 0
            || header.source_port == 0
            || header.destination_port == 0
            || verify && ip.transport_sum(bytes) != !0
        {
            return Err(Malformed);
        }
        let segment = Self {
            seq: TcpSeqNumber(header.seq.get()),
            ack: TcpSeqNumber(header.ack.get()),
            flags: controls | header.flags & (ACK | PSH),
            window: header.window.get(),
            options: if controls == SYN { options } else { &[] },
            payload: &bytes[header.len()..],
        };
        Ok((ip.flow(header.source_port, header.destination_port), segment))
    }

    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The sequence number that follows this segment.
    pub fn end(&self) -> TcpSeqNumber {
        self.seq + self.payload.len() + usize::from(self.has(SYN | FIN))
    }

    /// The length of the IP packet that carries it.
    pub fn packet_len(&self) -> usize {
        IP_HEADER + TCP_HEADER + self.options.len() + self.payload.len()
    }

    /// Writes the packet that goes from `flow.local` to `flow.remote`, without checksums.
    #[inline(always)]
    pub fn emit(&self, flow: Flow, packet: &mut [u8]) {
        let (from, to) = (flow.local, flow.remote);
        let ip = IpHeader::new(*from.ip(), *to.ip(), TCP, HOP_LIMIT, self.packet_len() - IP_HEADER);
        let tcp = TcpHeader {
            source_port: from.port().into(),
            destination_port: to.port().into(),
            seq: self.seq.0.into(),
            ack: self.ack.0.into(),
            offset: (((TCP_HEADER + self.options.len()) / 4) << 4) as u8,
            flags: self.flags,
            window: self.window.into(),
            checksum: U16::ZERO,
            urgent: U16::ZERO,
        };
        let rest = put(put(packet, ip.as_bytes()), tcp.as_bytes());
        if !rest.is_empty() {
            put(put(rest, self.options), self.payload);
        }
    }
}

/// Copies `bytes` to the start of `buffer`, and returns the rest of it.
#[inline(always)]
pub fn put<'a>(buffer: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (head, rest) = buffer.split_at_mut(bytes.len());
    head.copy_from_slice(bytes);
    rest
}

//! The headers of UDP and TCP.

use smoltcp::wire::TcpSeqNumber;
use zerocopy::network_endian::{I32, U16};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Envelope, Flow, Malformed, put};

pub const UDP_HEADER: usize = size_of::<UdpHeader>();
pub const TCP_HEADER: usize = size_of::<TcpHeader>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct UdpHeader {
    pub source_port: U16,
    pub destination_port: U16,
    pub len: U16,
    pub checksum: U16,
}

impl UdpHeader {
    #[inline(always)]
    pub fn parse<'a>(
        ip: &Envelope,
        bytes: &'a [u8],
        verify: bool,
    ) -> Result<(Flow, &'a [u8]), Malformed> {
        let (header, _) = Self::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let datagram = bytes.get(..header.len.get().into()).ok_or(Malformed)?;
        let payload = datagram.get(UDP_HEADER..).ok_or(Malformed)?;
        let is_unsummed = header.checksum == 0 && ip.to.is_ipv4();
        if verify && !is_unsummed && ip.sum(datagram) != !0 {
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
    pub source_port: U16,
    pub destination_port: U16,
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

    #[inline(always)]
    pub fn parse(ip: &Envelope, bytes: &'a [u8], verify: bool) -> Result<(Flow, Self), Malformed> {
        let (header, _) = TcpHeader::ref_from_prefix(bytes).map_err(|_| Malformed)?;
        let options = bytes.get(TCP_HEADER..header.len()).ok_or(Malformed)?;
        let controls = header.flags & (SYN | FIN | RST);
        if controls & controls.wrapping_sub(1) != 0
            || header.source_port == 0
            || header.destination_port == 0
            || verify && ip.sum(bytes) != !0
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

    /// With its header.
    pub fn wire_len(&self) -> usize {
        TCP_HEADER + self.options.len() + self.payload.len()
    }

    /// Writes it as it goes from `flow.local` to `flow.remote`, without a checksum.
    #[inline(always)]
    pub fn emit(&self, flow: Flow, bytes: &mut [u8]) {
        let (from, to) = (flow.local, flow.remote);
        let tcp = TcpHeader {
            source_port: from.port.into(),
            destination_port: to.port.into(),
            seq: self.seq.0.into(),
            ack: self.ack.0.into(),
            offset: (((TCP_HEADER + self.options.len()) / 4) << 4) as u8,
            flags: self.flags,
            window: self.window.into(),
            checksum: U16::ZERO,
            urgent: U16::ZERO,
        };
        let rest = put(bytes, tcp.as_bytes());
        if !rest.is_empty() {
            put(put(rest, self.options), self.payload);
        }
    }
}

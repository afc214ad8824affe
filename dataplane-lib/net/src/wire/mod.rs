//! Headers as they lie on the wire. Parsing checks lengths, and trusts nothing.

mod address;
mod ip;
mod transport;

pub use address::*;
pub use ip::*;
pub use transport::*;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub type Mac = [u8; 6];
pub const BROADCAST_MAC: Mac = [0xff; 6];

pub const ETHERNET_HEADER: usize = size_of::<EthernetHeader>();
pub const MTU: usize = arrakis_queue::link::MAX_FRAME - ETHERNET_HEADER;

pub const ETHER_IPV4: u16 = 0x0800;
pub const ETHER_ARP: u16 = 0x0806;
pub const ETHER_IPV6: u16 = 0x86dd;

/// The mark of a packet that breaks its protocol's rules.
#[derive(Debug)]
pub struct Malformed;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct EthernetHeader {
    pub destination: Mac,
    pub source: Mac,
    pub ether_type: U16,
}

#[inline]
pub fn ether_type(ip: Ip) -> u16 {
    if ip.is_ipv4() { ETHER_IPV4 } else { ETHER_IPV6 }
}

/// Copies `bytes` to the start of `buffer`, and returns the rest of it.
#[inline(always)]
pub fn put<'a>(buffer: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (head, rest) = buffer.split_at_mut(bytes.len());
    head.copy_from_slice(bytes);
    rest
}

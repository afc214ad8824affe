//! Predicates on packet headers.

use alloc::vec::Vec;
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

/// Matches a packet whose remote end is among `peers` and whose local end is among `services`.
/// An empty list is a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub receive: bool,
    pub transmit: bool,
    /// `None` is every protocol, ARP and ICMP included.
    pub protocol: Option<Protocol>,
    pub peers: Vec<Endpoint>,
    pub services: Vec<Endpoint>,
}

impl Filter {
    /// All that the grant covers, in both directions.
    pub const EVERYTHING: Self = Self {
        receive: true,
        transmit: true,
        protocol: None,
        peers: Vec::new(),
        services: Vec::new(),
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protocol {
    Tcp,
    Udp,
    /// Any other protocol over IPv4 or IPv6, by its number.
    Ip(u8),
    /// Every frame of one EtherType. IPv4's holds all that IPv4 carries.
    Ethernet(u16),
}

impl Protocol {
    pub const IPV4: Self = Self::Ethernet(ether_type::IPV4);

    /// The protocol that an IP header's number stands for.
    #[inline]
    pub fn over_ip(number: u8) -> Self {
        match number {
            6 => Self::Tcp,
            17 => Self::Udp,
            _ => Self::Ip(number),
        }
    }

    /// Whether every packet of `other` is one of this.
    #[inline]
    pub fn holds(self, other: Self) -> bool {
        self == other || self == Self::IPV4 && !matches!(other, Self::Ethernet(_))
    }
}

pub mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const IPV6: u16 = 0x86dd;

    /// Whether an application may send it unexamined, and name it in a filter. A length (for LLC), a VLAN
    /// tag or an MPLS label would hide the addresses behind it, IPv6 goes by the protocols that it carries,
    /// and MAC control would pause the whole port.
    pub fn is_grantable(kind: u16) -> bool {
        !matches!(kind, ..0x0600 | 0x8100 | 0x88a8 | 0x9100 | 0x8847 | 0x8848 | IPV6 | 0x8808)
    }
}

/// One end of a packet's journey. `None` is a wildcard, which for a service stops at the grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub mac: Option<[u8; 6]>,
    pub addresses: Option<AddressRange>,
    pub ports: Option<PortRange>,
}

impl Endpoint {
    pub const ANY: Self = Self { mac: None, addresses: None, ports: None };
}

/// Both ends are included, and are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl AddressRange {
    #[inline]
    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        Self { first: address, last: address }
    }
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    #[inline]
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

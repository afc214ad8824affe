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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protocol {
    Tcp,
    Udp,
}

/// One end of a packet's journey. `None` is a wildcard, which for a service stops at the grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Option<IpAddr>,
    pub ports: Option<PortRange>,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

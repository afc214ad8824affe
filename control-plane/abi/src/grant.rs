//! What the operator allows an application.

use crate::filter::{PortRange, Protocol};
use alloc::{string::String, vec::Vec};
use core::net::{IpAddr, Ipv6Addr};
use serde::{Deserialize, Serialize};

/// The ports that every application may use for the connections it opens.
pub const EPHEMERAL_PORTS: PortRange = PortRange { first: 32768, last: 60999 };

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub addresses: Vec<Address>,
    /// The ports it may serve on.
    pub ports: Vec<(Protocol, PortRange)>,
    pub vsas: Vec<VsaGrant>,
    /// In bytes, the kernel's memory for the application included.
    pub memory: u64,
    /// The CPUs that it may run on, numbered from 0. An empty list is all of them.
    pub cpus: Vec<u16>,
    pub quotas: Quotas,
    /// The rates that it starts with.
    pub rates: Rates,
    /// Whether every rule must be held by a device or the mediator, and none by its own library.
    pub enforce: bool,
    pub doorbells: Doorbells,
    /// The names that it may serve. `writable` lets an importer write.
    pub exports: Vec<Share>,
    /// The exports of others that it may open.
    pub imports: Vec<Share>,
}

/// One VNIC's place on the link. Its IPv4 address names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix_len: u8,
    pub gateway: Option<IpAddr>,
    pub ipv6: Option<Ipv6Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ipv6Address {
    pub ip: Ipv6Addr,
    pub prefix_len: u8,
    pub gateway: Option<Ipv6Addr>,
}

impl Address {
    pub fn ips(self) -> impl Iterator<Item = IpAddr> + Clone {
        [Some(self.ip), self.ipv6.map(|ipv6| ipv6.ip.into())].into_iter().flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsaGrant {
    pub name: String,
    /// The most bytes it may be grown to; 0 if it is read-only.
    pub size: u64,
    /// Several applications may share a VSA if it is read-only to them all.
    pub read_only: bool,
}

/// The most that an application may hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    pub threads: u32,
    pub processes: u32,
    pub handles: u32,
    /// Bytes that devices or other applications can reach. They count as memory too.
    pub pinned: u64,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { threads: 4096, processes: 1024, handles: 4096, pinned: u64::MAX }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    /// Frames sent, over all of its VNICs.
    pub network: Rate,
    /// Reads, writes and flushes, over all of its VSICs.
    pub storage: Rate,
}

/// The most in a second. `None` is no limit, and a limit is never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub bytes: Option<u64>,
    /// Packets, or storage commands.
    pub operations: Option<u64>,
}

/// Doorbells between applications, by name. One application waits on each, and many may ring it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doorbells {
    pub wait: Vec<String>,
    pub ring: Vec<String>,
}

/// One side's right to an exported file or directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub writable: bool,
}

impl Grant {
    #[inline]
    pub fn allows_port(&self, protocol: Protocol, port: u16) -> bool {
        EPHEMERAL_PORTS.contains(port)
            || self
                .ports
                .iter()
                .any(|&(granted, range)| granted == protocol && range.contains(port))
    }

    pub fn allows_cpu(&self, cpu: usize) -> bool {
        self.cpus.is_empty() || self.cpus.iter().any(|&granted| usize::from(granted) == cpu)
    }

    /// Whether a [reply](crate::control::Reply::Grant) can carry it.
    pub fn fits_in_a_message(&self) -> bool {
        const ENVELOPE: usize = 16;
        postcard::to_allocvec(self)
            .is_ok_and(|bytes| bytes.len() + ENVELOPE <= crate::call::MAX_MESSAGE)
    }
}

impl Rate {
    pub fn is_limited(self) -> bool {
        self != Self::default()
    }
}

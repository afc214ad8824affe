//! Capabilities to send and receive.

use super::queue::Queue;
use crate::Enforcer;
use crate::error::{Error, refused};
use arrakis_abi::filter::{self as abi, AddressRange, PortRange, Protocol};
use arrakis_queue::host::{self, OwnedHandle};
use std::net::{IpAddr, SocketAddr};
use std::ops::{BitOr, RangeInclusive};
use std::sync::Arc;

/// A filter's directions and protocols, joined with `|`. Naming no protocol means all, ICMP included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(u8);

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Flags {
    /// Packets from a peer to a service.
    pub const RECEIVE: Self = Self(1);
    /// Packets from a service to a peer.
    pub const TRANSMIT: Self = Self(1 << 1);
    /// TCP segments.
    pub const TCP: Self = Self(1 << 2);
    /// UDP datagrams.
    pub const UDP: Self = Self(1 << 3);

    fn contains(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These flags, for one more protocol over IP, such as ICMP's 1.
    pub fn with_ip_protocol(self, number: u8) -> Traffic {
        Traffic(self, Some(Protocol::over_ip(number)))
    }

    /// These flags, for the frames of one EtherType too.
    pub fn with_ether_type(self, ether_type: u16) -> Traffic {
        Traffic(self, Some(Protocol::Ethernet(ether_type)))
    }
}

/// [`Flags`], and perhaps a protocol that has no flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic(Flags, Option<Protocol>);

impl From<Flags> for Traffic {
    fn from(flags: Flags) -> Self {
        Self(flags, None)
    }
}

impl Traffic {
    /// One for each protocol.
    pub(super) fn predicates(self, peers: &[Endpoint], services: &[Endpoint]) -> Vec<abi::Filter> {
        let Self(flags, other) = self;
        let flagged = [(Flags::TCP, Protocol::Tcp), (Flags::UDP, Protocol::Udp)]
            .into_iter()
            .filter_map(|(flag, protocol)| flags.contains(flag).then_some(protocol))
            .filter(|&protocol| other.is_none_or(|other| !other.holds(protocol)));
        let mut protocols: Vec<_> = flagged.chain(other).map(Some).collect();
        protocols.resize(protocols.len().max(1), None);
        let predicate = |protocol| abi::Filter {
            receive: flags.contains(Flags::RECEIVE),
            transmit: flags.contains(Flags::TRANSMIT),
            protocol,
            peers: peers.iter().map(|peer| peer.0).collect(),
            services: services.iter().map(|service| service.0).collect(),
        };
        protocols.into_iter().map(predicate).collect()
    }
}

/// One end of a packet's journey: an Ethernet address, IP addresses and ports. Each may be a wildcard.
///
/// ```
/// # use dataplane_lib::Endpoint;
/// let resolver = Endpoint::port(53).at([10, 0, 2, 3].into());
/// let anything_from_the_gateway = Endpoint::ANY.at([10, 0, 2, 2].into());
/// let local_browsers = Endpoint::ports(32768..=60999).within([10, 0, 2, 1].into()..=[10, 0, 2, 254].into());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint(abi::Endpoint);

impl Endpoint {
    /// Any address and any port.
    pub const ANY: Self = Self(abi::Endpoint::ANY);

    /// One port, at any address.
    pub fn port(port: u16) -> Self {
        Self::ports(port..=port)
    }

    /// A range of ports, at any address.
    pub fn ports(ports: RangeInclusive<u16>) -> Self {
        let (first, last) = ports.into_inner();
        Self(abi::Endpoint { ports: Some(PortRange { first, last }), ..abi::Endpoint::ANY })
    }

    /// The same ports, at one address.
    pub fn at(self, address: IpAddr) -> Self {
        self.within(address..=address)
    }

    /// The same ports, at a range of addresses.
    pub fn within(self, addresses: RangeInclusive<IpAddr>) -> Self {
        let (first, last) = addresses.into_inner();
        Self(abi::Endpoint { addresses: Some(AddressRange { first, last }), ..self.0 })
    }

    /// The same, behind one Ethernet address.
    pub fn with_mac(self, mac: [u8; 6]) -> Self {
        Self(abi::Endpoint { mac: Some(mac), ..self.0 })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::port(address.port()).at(address.ip())
    }
}

/// The right to send or receive the packets that match a predicate on their headers.
#[derive(Clone, Debug)]
pub struct Filter(pub(super) Arc<[(OwnedHandle, abi::Filter)]>);

/// Asks for the traffic between any of `peers`, which are remote, and any of `services`, which are ours.
///
/// An empty list is a wildcard. A wildcard among the services stops at the grant, and a service that the
/// grant does not cover is refused.
pub fn create_filter(
    traffic: impl Into<Traffic>,
    peers: &[Endpoint],
    services: &[Endpoint],
) -> Result<Filter, Error> {
    let create = |predicate: abi::Filter| {
        Ok((host::create_filter(predicate.clone()).map_err(refused("create_filter"))?, predicate))
    };
    let predicates = traffic.into().predicates(peers, services);
    predicates.into_iter().map(create).collect::<Result<_, _>>().map(Filter)
}

/// Lets a queue carry a filter's traffic for as long as the queue lives, and says who enforces that.
///
/// A queue carries nothing before its first filter. ARP passes in any direction that has one. A received
/// packet has one filter, so one that overlaps another of the VNIC's is refused with
/// [`InUse`](crate::Refusal::InUse). If only its second protocol overlaps, the first stays assigned.
pub fn assign_filter(queue: &Queue, filter: &Filter) -> Result<Enforcer, Error> {
    let link = &mut *queue.link.borrow_mut();
    let mut weakest = Enforcer::Device;
    for (handle, predicate) in filter.0.iter() {
        let enforcer = link.nic.assign_filter(handle.handle()).map_err(refused("assign_filter"))?;
        link.carry(filter, predicate);
        weakest = weaker(weakest, enforcer);
    }
    Ok(weakest)
}

pub(super) fn weaker(one: Enforcer, other: Enforcer) -> Enforcer {
    if one == Enforcer::Device || other == Enforcer::Library { other } else { one }
}

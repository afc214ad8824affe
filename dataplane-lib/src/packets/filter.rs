//! Capabilities to send and receive.

use super::queue::Queue;
use crate::Enforcer;
use crate::error::{Error, refused};
use arrakis_abi::filter::{self as abi, PortRange, Protocol};
use arrakis_queue::host::{self, OwnedHandle};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

bitflags::bitflags! {
    /// A filter's directions and protocols. Naming no protocol means all, ICMP included.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Packets from a peer to a service.
        const RECEIVE = 1;
        /// Packets from a service to a peer.
        const TRANSMIT = 1 << 1;
        /// TCP segments.
        const TCP = 1 << 2;
        /// UDP datagrams.
        const UDP = 1 << 3;
    }
}

/// One end of a packet's journey: an address and ports, either of which may be a wildcard.
///
/// ```
/// # use dataplane_lib::Endpoint;
/// let resolver = Endpoint::port(53).at([10, 0, 2, 3].into());
/// let anything_from_the_gateway = Endpoint::ANY.at([10, 0, 2, 2].into());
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
        Self(abi::Endpoint { addresses: Some(address.into()), ..self.0 })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::port(address.port()).at(address.ip())
    }
}

/// The right to send or receive the packets that match a predicate on their headers.
#[derive(Clone, Debug)]
pub struct Filter(Arc<[(OwnedHandle, abi::Filter)]>);

/// Asks for the traffic between any of `peers`, which are remote, and any of `services`, which are ours.
///
/// An empty list is a wildcard. A wildcard among the services stops at the grant, and a service that the
/// grant does not cover is refused.
pub fn create_filter(
    flags: Flags,
    peers: &[Endpoint],
    services: &[Endpoint],
) -> Result<Filter, Error> {
    let protocols: &[_] = match (flags.contains(Flags::TCP), flags.contains(Flags::UDP)) {
        (false, false) => &[None],
        (true, false) => &[Some(Protocol::Tcp)],
        (false, true) => &[Some(Protocol::Udp)],
        (true, true) => &[Some(Protocol::Tcp), Some(Protocol::Udp)],
    };
    let create = |&protocol| {
        let filter = abi::Filter {
            receive: flags.contains(Flags::RECEIVE),
            transmit: flags.contains(Flags::TRANSMIT),
            protocol,
            peers: peers.iter().map(|peer| peer.0).collect(),
            services: services.iter().map(|service| service.0).collect(),
        };
        Ok((host::create_filter(filter.clone()).map_err(refused("create_filter"))?, filter))
    };
    protocols.iter().map(create).collect::<Result<_, _>>().map(Filter)
}

/// Lets a queue carry a filter's traffic for as long as the queue lives, and says who enforces that.
///
/// A queue carries nothing before its first filter. ARP passes in any direction that has one.
pub fn assign_filter(queue: &Queue, filter: &Filter) -> Result<Enforcer, Error> {
    let link = &mut *queue.link.borrow_mut();
    let mut weakest = Enforcer::Device;
    for (handle, _) in filter.0.iter() {
        let enforcer = link.nic.assign_filter(handle.handle()).map_err(refused("assign_filter"))?;
        if weakest == Enforcer::Device || enforcer == Enforcer::Library {
            weakest = enforcer;
        }
    }
    filter.0.iter().for_each(|(_, predicate)| link.rules.add(predicate.clone()));
    link.filters.push(filter.clone());
    Ok(weakest)
}

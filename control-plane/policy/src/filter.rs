//! Which filters a grant covers, and which claim the same packets.

use crate::mac_address;
use alloc::vec::Vec;
use arrakis_abi::Error;
use arrakis_abi::filter::{AddressRange, Endpoint, Filter, PortRange, Protocol, ether_type};
use arrakis_abi::grant::{Address, EPHEMERAL_PORTS, Grant};
use core::net::{IpAddr, Ipv4Addr};

/// The most peers, and the most services, in one filter.
pub const MAX_ENDPOINTS: usize = 64;

/// Checks that a filter is well formed, and that every service it names is the application's own.
pub fn check(grant: &Grant, filter: &Filter) -> Result<(), Error> {
    if !is_well_formed(filter) {
        return Err(Error::Invalid);
    }
    let own = || grant.addresses.iter().map(|address| address.ip);
    let owns = |range: AddressRange| {
        let steps = match (range.first, range.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => (last.to_bits() - first.to_bits()).into(),
            (IpAddr::V6(first), IpAddr::V6(last)) => last.to_bits() - first.to_bits(),
            _ => return false,
        };
        let all = grant.addresses.iter().flat_map(|address| address.ips());
        all.filter(|&ip| range.contains(ip)).count() as u128 > steps
    };
    let is_granted = |service: &Endpoint| {
        service.mac.is_none_or(|mac| own().any(|ip| mac_address(ip) == mac))
            && service.addresses.is_none_or(owns)
            && service.ports.is_none_or(|ports| covers(grant, filter.protocol, ports))
    };
    let is_forbidden = matches!(filter.protocol, Some(Protocol::Ethernet(kind)) if !ether_type::is_grantable(kind));
    if grant.addresses.is_empty() || is_forbidden || !filter.services.iter().all(is_granted) {
        return Err(Error::Denied);
    }
    Ok(())
}

fn is_well_formed(filter: &Filter) -> bool {
    let is_sound = |end: &Endpoint| {
        end.ports.is_none_or(|ports| ports.first <= ports.last)
            && end.addresses.is_none_or(|AddressRange { first, last }| {
                first <= last && first.is_ipv4() == last.is_ipv4()
            })
            && suits(filter.protocol, end)
    };
    let are_sound = |ends: &[Endpoint]| ends.len() <= MAX_ENDPOINTS && ends.iter().all(is_sound);
    let has_a_better_name = |protocol| matches!(protocol, Protocol::Ip(number) if Protocol::over_ip(number) != protocol);
    (filter.receive || filter.transmit)
        && !filter.protocol.is_some_and(has_a_better_name)
        && are_sound(&filter.peers)
        && are_sound(&filter.services)
}

/// Whether a protocol's packets can have all that an endpoint asks about.
fn suits(protocol: Option<Protocol>, end: &Endpoint) -> bool {
    match protocol {
        None | Some(Protocol::Tcp | Protocol::Udp | Protocol::IPV4) => true,
        Some(Protocol::Ip(_)) => end.ports.is_none(),
        Some(_) => end.ports.is_none() && end.addresses.is_none(),
    }
}

/// A filter's peers or services, with an empty list spelt out.
fn listed(ends: &[Endpoint]) -> &[Endpoint] {
    if ends.is_empty() { &[Endpoint::ANY] } else { ends }
}

/// The services of a filter that the VNIC for `address` can have.
pub fn services_at(filter: &Filter, address: Address) -> impl Iterator<Item = &Endpoint> + Clone {
    listed(&filter.services).iter().filter(move |service| {
        service.mac.is_none_or(|mac| mac == mac_address(address.ip))
            && service.addresses.is_none_or(|range| address.ips().any(|ip| range.contains(ip)))
    })
}

/// Whether steering by MAC address is all that a filter needs: it receives everything for `address`, and
/// the grant leaves no port out.
pub fn is_whole_address(grant: &Grant, filter: &Filter, address: Address) -> bool {
    filter.protocol.is_none()
        && listed(&filter.peers).contains(&Endpoint::ANY)
        && address.ips().all(|ip| {
            services_at(filter, address).any(|service| {
                service.ports.is_none() && service.addresses.is_none_or(|range| range.contains(ip))
            })
        })
        && covers(grant, None, PortRange { first: 1, ..PortRange::ALL })
}

/// Whether the VNIC for `address` could receive a packet that matches both of two checked filters.
pub fn overlap(one: &Filter, other: &Filter, address: Address) -> bool {
    let protocol = match (one.protocol, other.protocol) {
        (None, narrower) | (narrower, None) => narrower,
        (Some(wider), Some(narrower)) if wider.holds(narrower) => Some(narrower),
        (Some(narrower), Some(wider)) if wider.holds(narrower) => Some(narrower),
        _ => return false,
    };
    let meet = |a: &Endpoint, b: &Endpoint| {
        suits(protocol, a)
            && suits(protocol, b)
            && a.mac.zip(b.mac).is_none_or(|(a, b)| a == b)
            && a.addresses
                .zip(b.addresses)
                .is_none_or(|(a, b)| a.first <= b.last && b.first <= a.last)
            && a.ports.zip(b.ports).is_none_or(|(a, b)| a.first <= b.last && b.first <= a.last)
    };
    one.receive
        && other.receive
        && services_at(one, address).any(|a| services_at(other, address).any(|b| meet(a, b)))
        && listed(&one.peers).iter().any(|a| listed(&other.peers).iter().any(|b| meet(a, b)))
}

/// Incoming TCP or UDP packets over IPv4, as a card's five-tuple filter names them. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub is_udp: bool,
    pub port: Option<u16>,
    pub peer: Option<Ipv4Addr>,
    pub peer_port: Option<u16>,
}

/// What a checked filter receives at `ip`, as at most `most` flows.
pub fn flows(filter: &Filter, ip: IpAddr, most: usize) -> Result<Vec<Flow>, Error> {
    let address = Address { ip, prefix_len: 32, gateway: None, ipv6: None };
    let mut flows = Vec::new();
    let is_udp = match filter.protocol {
        _ if !filter.receive => return Ok(flows),
        Some(Protocol::Tcp) => false,
        Some(Protocol::Udp) => true,
        _ => return Err(Error::Unenforceable),
    };
    // A wildcard is one flow, and a range is one for each of its members.
    let each = |range: Option<(u32, u32)>| {
        let (first, last) = range.unwrap_or_default();
        (first..=last).map(move |member| range.map(|_| member))
    };
    let ports = |end: &Endpoint| {
        each(end.ports.map(|range| (range.first.into(), range.last.into())))
            .map(|port| port.map(|port| port as u16))
    };
    for peer in listed(&filter.peers) {
        let addresses = match peer.addresses.map(|range| (range.first, range.last)) {
            _ if peer.mac.is_some() => return Err(Error::Unenforceable),
            Some((IpAddr::V4(first), IpAddr::V4(last))) => Some((first.to_bits(), last.to_bits())),
            Some(_) => return Err(Error::Unenforceable),
            None => None,
        };
        for port in services_at(filter, address).flat_map(ports) {
            for (peer, peer_port) in
                each(addresses).flat_map(|ip| ports(peer).map(move |port| (ip, port)))
            {
                if flows.len() == most {
                    return Err(Error::Exhausted);
                }
                flows.push(Flow { is_udp, port, peer: peer.map(Ipv4Addr::from_bits), peer_port });
            }
        }
    }
    Ok(flows)
}

/// Whether the grant's ranges, taken together, hold all of `wanted`.
fn covers(grant: &Grant, protocol: Option<Protocol>, wanted: PortRange) -> bool {
    let Some(protocol) = protocol.filter(|&protocol| protocol != Protocol::IPV4) else {
        return [Protocol::Tcp, Protocol::Udp]
            .iter()
            .all(|&each| covers(grant, Some(each), wanted));
    };
    let granted = grant.ports.iter().filter(|(granted, _)| *granted == protocol);
    let ranges = granted.map(|&(_, range)| range).chain([EPHEMERAL_PORTS]);
    let mut next = wanted.first;
    while let Some(range) = ranges.clone().find(|range| range.contains(next)) {
        if range.last >= wanted.last {
            return true;
        }
        next = range.last + 1;
    }
    false
}

#[test]
fn a_filter_becomes_a_flow_for_each_member_of_its_ranges() {
    let (own, other) = (IpAddr::from([10, 0, 2, 15]), IpAddr::from([10, 0, 2, 16]));
    let ports = |first, last| Endpoint { ports: Some(PortRange { first, last }), ..Endpoint::ANY };
    let at = |first, last, end| Endpoint { addresses: Some(AddressRange { first, last }), ..end };
    let filter = Filter {
        protocol: Some(Protocol::Udp),
        peers: [at(own, other, Endpoint::ANY)].into(),
        services: [ports(7, 8), at(other, other, ports(9, 9))].into(),
        ..Filter::EVERYTHING
    };
    let flow = |(port, host)| Flow {
        is_udp: true,
        port: Some(port),
        peer: Some([10, 0, 2, host].into()),
        peer_port: None,
    };
    assert_eq!(flows(&filter, own, 4), Ok([(7, 15), (7, 16), (8, 15), (8, 16)].map(flow).into()));
    assert_eq!(flows(&filter, own, 3), Err(Error::Exhausted));
    assert_eq!(flows(&Filter::EVERYTHING, own, 4), Err(Error::Unenforceable));
}

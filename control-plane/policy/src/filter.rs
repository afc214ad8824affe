//! Which filters a grant covers, and who makes them hold.

use arrakis_abi::Error;
use arrakis_abi::control::Enforcer;
use arrakis_abi::filter::{Endpoint, Filter, PortRange, Protocol};
use arrakis_abi::grant::{EPHEMERAL_PORTS, Grant};
use core::net::IpAddr;

/// The most peers, and the most services, in one filter.
pub const MAX_ENDPOINTS: usize = 64;

/// Checks that a filter is well formed, and that every service it names is the application's own.
pub fn check(grant: &Grant, filter: &Filter) -> Result<(), Error> {
    let backwards = |end: &Endpoint| end.ports.is_some_and(|ports| ports.first > ports.last);
    let malformed = |ends: &[Endpoint]| ends.len() > MAX_ENDPOINTS || ends.iter().any(backwards);
    if !(filter.receive || filter.transmit)
        || malformed(&filter.peers)
        || malformed(&filter.services)
    {
        return Err(Error::Invalid);
    }
    let granted = |service: &Endpoint| {
        service.addresses.is_none_or(|ips| grant.addresses.iter().any(|own| ips == own.ip.into()))
            && service.ports.is_none_or(|ports| covers(grant, filter.protocol, ports))
    };
    if grant.addresses.is_empty() || !filter.services.iter().all(granted) {
        return Err(Error::Denied);
    }
    Ok(())
}

/// Who enforces a checked filter on a direct VNIC for `address`, or `Invalid` if the filter matches
/// nothing there.
///
/// The card steers received frames by MAC address, of which each IP address has its own, and checks
/// nothing else. Any rule that is narrower than that, or about sending, falls to the library.
pub fn enforcer(grant: &Grant, filter: &Filter, address: IpAddr) -> Result<Enforcer, Error> {
    let here = || {
        filter.services.iter().filter(|end| end.addresses.is_none_or(|ips| ips.contains(address)))
    };
    if !filter.services.is_empty() && here().next().is_none() {
        return Err(Error::Invalid);
    }
    let any_port = |end: &Endpoint| end.ports.is_none_or(|ports| ports == PortRange::ALL);
    let whole_address = filter.protocol.is_none()
        && (filter.peers.is_empty()
            || filter.peers.iter().any(|end| end.addresses.is_none() && any_port(end)))
        && (filter.services.is_empty() || here().any(any_port))
        && covers(grant, None, PortRange { first: 1, ..PortRange::ALL });
    Ok(if whole_address && !filter.transmit { Enforcer::Device } else { Enforcer::Library })
}

/// Whether the grant's ranges, taken together, hold all of `wanted`.
fn covers(grant: &Grant, protocol: Option<Protocol>, wanted: PortRange) -> bool {
    let Some(protocol) = protocol else {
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

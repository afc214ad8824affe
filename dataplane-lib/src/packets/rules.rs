//! Filters as the library applies them, since the card steers by Ethernet address alone.

use arrakis_abi::filter::{Endpoint, Filter, Protocol};
use arrakis_abi::grant::{Address, Grant};
use std::net::{IpAddr, Ipv4Addr};

const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const ETHERNET_HEADER: usize = 14;
const FRAGMENT_OFFSET: u16 = 0x1fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Receive,
    Transmit,
}

/// The filters of one queue.
#[derive(Debug)]
pub struct Rules {
    pub address: Address,
    pub grant: Grant,
    receive: Vec<Filter>,
    transmit: Vec<Filter>,
}

#[derive(Clone, Copy)]
struct End {
    address: Ipv4Addr,
    port: Port,
}

#[derive(Clone, Copy)]
enum Port {
    Number(u16),
    /// The protocol has no ports.
    None,
    /// A later fragment, which is of no use unless the first passed.
    Elsewhere,
}

impl Rules {
    pub fn new(address: Address, grant: Grant) -> Self {
        Self { address, grant, receive: Vec::new(), transmit: Vec::new() }
    }

    pub fn add(&mut self, filter: Filter) {
        if filter.receive {
            self.receive.push(filter.clone());
        }
        if filter.transmit {
            self.transmit.push(filter);
        }
    }

    /// Whether the frame whose headers are in `start` may pass.
    pub fn allow(&self, direction: Direction, start: &[u8]) -> bool {
        let filters = match direction {
            Direction::Receive => &self.receive,
            Direction::Transmit => &self.transmit,
        };
        match start.split_first_chunk::<ETHERNET_HEADER>() {
            Some((&[.., high, low], packet)) if [high, low] == IPV4 => {
                self.allow_ipv4(direction, filters, packet)
            }
            Some((&[.., high, low], _)) if [high, low] == ARP => !filters.is_empty(),
            Some(_) => filters.iter().any(|filter| {
                filter.protocol.is_none() && filter.peers.is_empty() && filter.services.is_empty()
            }),
            None => false,
        }
    }

    fn allow_ipv4(&self, direction: Direction, filters: &[Filter], packet: &[u8]) -> bool {
        let Some((protocol, source, destination)) = parse(packet) else { return false };
        let (peer, service) = match direction {
            Direction::Receive => (source, destination),
            Direction::Transmit => (destination, source),
        };
        let ours = self.address.ip == service.address
            || direction == Direction::Receive && self.is_for_many(service.address);
        let granted = match (protocol, service.port) {
            (Some(protocol), Port::Number(port)) => self.grant.allows_port(protocol, port),
            _ => true,
        };
        let matches = |filter: &Filter| {
            filter.protocol.is_none_or(|wanted| Some(wanted) == protocol)
                && peer.is_among(&filter.peers)
                && service.is_among(&filter.services)
        };
        ours && granted && filters.iter().any(matches)
    }

    fn is_for_many(&self, address: Ipv4Addr) -> bool {
        let hosts = u32::MAX.checked_shr(self.address.prefix_len.into()).unwrap_or(0);
        address.is_broadcast()
            || address.is_multicast()
            || matches!(self.address.ip, IpAddr::V4(ip) if ip.to_bits() | hosts == address.to_bits())
    }
}

impl End {
    fn is_among(self, endpoints: &[Endpoint]) -> bool {
        let matches = |endpoint: &Endpoint| {
            endpoint.addresses.is_none_or(|range| range.contains(self.address.into()))
                && endpoint.ports.is_none_or(|ports| match self.port {
                    Port::Number(port) => ports.contains(port),
                    Port::None => false,
                    Port::Elsewhere => true,
                })
        };
        endpoints.is_empty() || endpoints.iter().any(matches)
    }
}

/// An IPv4 packet's transport, source and destination.
fn parse(packet: &[u8]) -> Option<(Option<Protocol>, End, End)> {
    let header = packet.first_chunk::<20>()?;
    let header_len = usize::from(header[0] & 0xf) * 4;
    if header[0] >> 4 != 4 || header_len < header.len() {
        return None;
    }
    let protocol = match header[9] {
        6 => Some(Protocol::Tcp),
        17 => Some(Protocol::Udp),
        _ => None,
    };
    let ports = if protocol.is_none() {
        [Port::None; 2]
    } else if u16::from_be_bytes([header[6], header[7]]) & FRAGMENT_OFFSET != 0 {
        [Port::Elsewhere; 2]
    } else {
        let &[a, b, c, d] = packet.get(header_len..)?.first_chunk()?;
        [[a, b], [c, d]].map(|bytes| Port::Number(u16::from_be_bytes(bytes)))
    };
    let end = |at: usize, port| End {
        address: Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]),
        port,
    };
    Some((protocol, end(12, ports[0]), end(16, ports[1])))
}

#[cfg(test)]
mod tests;

//! Filters applied to frames, for whoever does what the card cannot: the mediator, or the library.

mod ipv6;

use crate::filter::{Endpoint, Filter, Protocol, ether_type};
use crate::grant::{Address, Grant};
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

const ETHERNET_HEADER: usize = 14;
const FRAGMENT_OFFSET: u16 = 0x1fff;
/// How ARP for IPv4 over Ethernet starts.
const ARP_KIND: [u8; 6] = [0, 1, 8, 0, 6, 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Receive,
    Transmit,
}

/// The filters of one queue.
///
/// Whatever they say, a frame passes only within the grant, and is sent only as the VNIC itself.
#[derive(Debug)]
pub struct Rules {
    pub address: Address,
    pub mac: [u8; 6],
    pub grant: Grant,
    receive: Vec<Filter>,
    transmit: Vec<Filter>,
}

/// A frame's source and destination.
type Macs = [[u8; 6]; 2];
/// A frame's innermost protocol, its source and its destination.
type Parsed = (Protocol, End, End);

#[derive(Clone, Copy)]
struct End {
    mac: [u8; 6],
    address: Option<IpAddr>,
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
    /// No byte of a frame past these decides its fate.
    pub const HEADERS: usize = ETHERNET_HEADER + ipv6::HEADERS;

    pub fn new(address: Address, mac: [u8; 6], grant: Grant) -> Self {
        Self { address, mac, grant, receive: Vec::new(), transmit: Vec::new() }
    }

    pub fn add(&mut self, filter: Filter) {
        if filter.receive {
            self.receive.push(filter.clone());
        }
        if filter.transmit {
            self.transmit.push(filter);
        }
    }

    pub fn clear(&mut self) {
        self.receive.clear();
        self.transmit.clear();
    }

    /// Whether the frame whose headers are in `start` may pass. ARP and IPv6's neighbour
    /// discovery pass wherever anything may.
    #[inline(always)]
    pub fn allow(&self, direction: Direction, start: &[u8]) -> bool {
        let Some((&to, rest)) = start.split_first_chunk() else { return false };
        let Some((&from, rest)) = rest.split_first_chunk() else { return false };
        let Some((&kind, packet)) = rest.split_first_chunk() else { return false };
        match u16::from_be_bytes(kind) {
            ether_type::IPV4 => match parse_ipv4(packet, [from, to]) {
                Some(parsed) => self.judge(direction, parsed, packet),
                None => false,
            },
            kind => self.allow_other(direction, kind, packet, [from, to]),
        }
    }

    #[inline(never)]
    fn allow_other(&self, direction: Direction, kind: u16, packet: &[u8], macs: Macs) -> bool {
        let [source, destination] = macs.map(|mac| End { mac, address: None, port: Port::None });
        let parsed = match kind {
            ether_type::IPV6 => ipv6::parse(packet, macs),
            _ => Some((Protocol::Ethernet(kind), source, destination)),
        };
        parsed.is_some_and(|parsed| self.judge(direction, parsed, packet))
    }

    /// IPv4 gets a copy of its own, in which all that concerns other packets folds away.
    #[inline(always)]
    fn judge(&self, direction: Direction, parsed: Parsed, packet: &[u8]) -> bool {
        let (protocol, source, destination) = parsed;
        let (filters, peer, service) = match direction {
            Direction::Receive => (&self.receive, source, destination),
            Direction::Transmit => (&self.transmit, destination, source),
        };
        let is_ipv6 = matches!(service.address, Some(IpAddr::V6(_)));
        let is_ours = match direction {
            Direction::Receive => match service.address {
                Some(to) => self.hears(to),
                None => true,
            },
            Direction::Transmit => self.is_sender(protocol, service, packet),
        };
        let is_granted = match service.port {
            Port::Number(port) => self.grant.allows_port(protocol, port),
            Port::None | Port::Elsewhere => true,
        };
        if !(is_ours && is_granted) {
            return false;
        }
        if protocol == Protocol::Ethernet(ether_type::ARP) || is_ipv6 && ipv6::is_discovery(packet)
        {
            return !filters.is_empty();
        }
        for filter in filters {
            if filter.protocol.is_none_or(|wanted| wanted.holds(protocol))
                && !(is_ipv6 && filter.protocol == Some(Protocol::IPV4))
                && peer.is_among(&filter.peers)
                && service.is_among(&filter.services)
            {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn hears(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else {
            return self
                .address
                .ipv6
                .is_some_and(|own| address == own.ip || address.is_multicast());
        };
        let hosts = u32::MAX.checked_shr(self.address.prefix_len.into()).unwrap_or(0);
        let is_for = |ip: Ipv4Addr| ip == address || ip.to_bits() | hosts == address.to_bits();
        matches!(self.address.ip, IpAddr::V4(ip) if is_for(ip))
            || address.is_broadcast()
            || address.is_multicast()
    }

    #[inline(always)]
    fn is_sender(&self, protocol: Protocol, source: End, payload: &[u8]) -> bool {
        source.mac == self.mac
            && match protocol {
                Protocol::Ethernet(ether_type::ARP) => self.is_arp_sender(payload),
                Protocol::Ethernet(kind) => ether_type::is_grantable(kind),
                _ if source.address == Some(self.address.ip) => true,
                _ => self.address.ipv6.is_some_and(|own| {
                    source.address == Some(own.ip.into())
                        && ipv6::speaks_only_for(payload, own.ip, self.mac)
                }),
            }
    }

    fn is_arp_sender(&self, packet: &[u8]) -> bool {
        packet.first_chunk::<18>().is_some_and(|arp| {
            let sender = Ipv4Addr::new(arp[14], arp[15], arp[16], arp[17]);
            arp[..6] == ARP_KIND && arp[8..14] == self.mac && self.address.ip == sender
        })
    }
}

impl End {
    #[inline(always)]
    fn is_among(self, endpoints: &[Endpoint]) -> bool {
        for endpoint in endpoints {
            if endpoint.mac.is_none_or(|mac| mac == self.mac)
                && (endpoint.addresses)
                    .is_none_or(|range| self.address.is_some_and(|ip| range.contains(ip)))
                && endpoint.ports.is_none_or(|ports| match self.port {
                    Port::Number(port) => ports.contains(port),
                    Port::None => false,
                    Port::Elsewhere => true,
                })
            {
                return true;
            }
        }
        endpoints.is_empty()
    }
}

#[inline(always)]
fn parse_ipv4(packet: &[u8], [from, to]: Macs) -> Option<Parsed> {
    let header = packet.first_chunk::<20>()?;
    let header_len = usize::from(header[0] & 0xf) * 4;
    if header[0] >> 4 != 4 || header_len < header.len() {
        return None;
    }
    let protocol = Protocol::over_ip(header[9]);
    let ports = if matches!(protocol, Protocol::Ip(_)) {
        [Port::None; 2]
    } else if u16::from_be_bytes([header[6], header[7]]) & FRAGMENT_OFFSET != 0 {
        [Port::Elsewhere; 2]
    } else {
        // Ports in the frame's padding would not be those that a receiver puts together.
        let len = u16::from_be_bytes([header[2], header[3]]).into();
        let &[a, b, c, d] = packet.get(header_len..packet.len().min(len))?.first_chunk()?;
        [[a, b], [c, d]].map(|bytes| Port::Number(u16::from_be_bytes(bytes)))
    };
    let end = |mac, at: usize, port| {
        let address = Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]);
        End { mac, address: Some(address.into()), port }
    };
    Some((protocol, end(from, 12, ports[0]), end(to, 16, ports[1])))
}

#[cfg(test)]
mod tests;

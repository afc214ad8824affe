//! What the rules need to know of an IPv6 packet.

use super::{End, Macs, Parsed, Port};
use crate::filter::Protocol;
use core::net::{IpAddr, Ipv6Addr};

const HEADER: usize = 40;
/// As far as the end of a neighbour discovery message. That is further than any IPv4 packet's ports.
pub const HEADERS: usize = HEADER + 32;

const FRAGMENT: u8 = 44;
const ICMP: u8 = 58;
/// Any of these could hide the ports, or send the packet on to somebody else.
const EXTENSIONS: [u8; 10] = [0, 43, FRAGMENT, 51, 60, 135, 139, 140, 253, 254];

const ROUTER_SOLICITATION: u8 = 133;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;

struct Payload<'a> {
    protocol: u8,
    /// As much as is at hand, without padding. `None` for a fragment other than the first.
    start: Option<&'a [u8]>,
    /// With any fragment header.
    len: usize,
    is_fragment: bool,
}

fn payload(packet: &[u8]) -> Option<Payload<'_>> {
    let (header, rest) = packet.split_first_chunk::<HEADER>()?;
    let len = u16::from_be_bytes([header[4], header[5]]).into();
    let rest = &rest[..rest.len().min(len)];
    let is_fragment = header[6] == FRAGMENT;
    let (protocol, start) = if is_fragment {
        let (&[protocol, _, high, low, ..], rest) = rest.split_first_chunk::<8>()?;
        (protocol, (u16::from_be_bytes([high, low]) < 8).then_some(rest))
    } else {
        (header[6], Some(rest))
    };
    let is_plain = header[0] >> 4 == 6 && !EXTENSIONS.contains(&protocol);
    is_plain.then_some(Payload { protocol, start, len, is_fragment })
}

pub fn parse(packet: &[u8], [from, to]: Macs) -> Option<Parsed> {
    let Payload { protocol, start, .. } = payload(packet)?;
    let protocol = Protocol::over_ip(protocol);
    let ports = match (protocol, start) {
        (Protocol::Ip(_), _) => [Port::None; 2],
        (_, None) => [Port::Elsewhere; 2],
        (_, Some(start)) => {
            let &[a, b, c, d] = start.first_chunk()?;
            [[a, b], [c, d]].map(|bytes| Port::Number(u16::from_be_bytes(bytes)))
        }
    };
    let end = |mac, at: usize, port| {
        let address = IpAddr::from(*packet[at..].first_chunk::<16>()?);
        Some(End { mac, address: Some(address), port })
    };
    Some((protocol, end(from, 8, ports[0])?, end(to, 24, ports[1])?))
}

pub fn is_discovery(packet: &[u8]) -> bool {
    matches!(
        payload(packet),
        Some(Payload {
            protocol: ICMP,
            start: Some([SOLICITATION | ADVERTISEMENT, ..]),
            is_fragment: false,
            ..
        })
    )
}

/// Whether all that a packet tells its neighbours of who is where is that `ip` is at `mac`.
pub fn speaks_only_for(packet: &[u8], ip: Ipv6Addr, mac: [u8; 6]) -> bool {
    let Some(Payload { protocol: ICMP, start: Some(message), len, is_fragment }) = payload(packet)
    else {
        return true;
    };
    match message.first() {
        Some(&kind @ (SOLICITATION | ADVERTISEMENT)) if !is_fragment => {
            let names_itself = kind == SOLICITATION || message.get(8..24) == Some(&ip.octets());
            let has_own_mac =
                matches!(message.get(24..32), Some([1 | 2, 1, given @ ..]) if given == mac);
            names_itself && (len == 24 || len == 32 && has_own_mac)
        }
        None | Some(ROUTER_SOLICITATION..=REDIRECT) => false,
        Some(_) => true,
    }
}

//! `sockaddr_in` and `sockaddr_in6`.

use crate::errno::{EAFNOSUPPORT, EINVAL, Result, require};
use crate::socket::address::{Address, split};
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};

/// The index of the interface that has `ip`, or leads to it. Loopback is the first, as on Linux.
pub fn interface(ip: IpAddr) -> u32 {
    if ip.is_loopback() { 1 } else { crate::socket::packet::INTERFACE }
}

/// An address that must be of `domain`. `None` is `AF_UNSPEC`.
#[inline]
pub fn decode(address: &[u8], domain: u32) -> Result<Option<SocketAddr>> {
    let (family, rest) = split(address)?;
    if family == AF_UNSPEC {
        return Ok(None);
    }
    let (port, ip): (_, IpAddr) = if domain == AF_INET {
        let &[high, low, a, b, c, d, ..] = rest.first_chunk::<14>().ok_or(EINVAL)?;
        ([high, low], [a, b, c, d].into())
    } else {
        // There is one link, so the scope that may follow says nothing.
        let &[high, low, _, _, _, _, ip @ ..] = rest.first_chunk::<22>().ok_or(EINVAL)?;
        ([high, low], ip.into())
    };
    require(family == domain, EAFNOSUPPORT)?;
    Ok(Some((ip, u16::from_be_bytes(port)).into()))
}

pub fn as_ipv6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

#[inline]
pub fn encode(address: SocketAddr, domain: u32) -> Address {
    let port = address.port().to_be_bytes();
    match address.ip() {
        IpAddr::V4(ip) if domain == AF_INET => {
            Address::new(AF_INET, &[&port, &ip.octets(), &[0; 8]])
        }
        ip => {
            let scope = if as_ipv6(ip).is_unicast_link_local() { interface(ip) } else { 0 };
            Address::new(AF_INET6, &[&port, &[0; 4], &as_ipv6(ip).octets(), &scope.to_ne_bytes()])
        }
    }
}

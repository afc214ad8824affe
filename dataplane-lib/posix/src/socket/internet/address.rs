//! `sockaddr_in` and `sockaddr_in6`.

use crate::errno::{EAFNOSUPPORT, EINVAL, Result, require};
use crate::socket::address::{Address, split};
use arrakis_net::{End, Ip};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};

/// The index of the interface that has `ip`, or leads to it. Loopback is the first, as on Linux.
pub fn interface(ip: Ip) -> u32 {
    if ip.is_loopback() { 1 } else { crate::socket::packet::INTERFACE }
}

/// An address that must be of `domain`. `None` is `AF_UNSPEC`.
#[inline(always)]
pub fn decode(address: &[u8], domain: u32) -> Result<Option<End>> {
    let (family, rest) = split(address)?;
    if family == AF_UNSPEC {
        return Ok(None);
    }
    let (port, rest) = rest.split_first_chunk().ok_or(EINVAL)?;
    let ip = if domain == AF_INET {
        let &[ip @ .., _, _, _, _, _, _, _, _] = rest.first_chunk::<12>().ok_or(EINVAL)?;
        Ip::from(ip)
    } else {
        // There is one link, so the scope that may follow says nothing.
        let &[_, _, _, _, ip @ ..] = rest.first_chunk::<20>().ok_or(EINVAL)?;
        Ip::from(ip)
    };
    require(family == domain, EAFNOSUPPORT)?;
    Ok(Some(End { ip, port: u16::from_be_bytes(*port) }))
}

/// The bytes of a `sockaddr_in`.
#[inline]
pub fn encode_v4(end: End) -> [u8; 16] {
    let (port, ip) = (end.port.swap_bytes(), u32::from_le_bytes(end.ip.short()));
    (u128::from(AF_INET) | u128::from(port) << 16 | u128::from(ip) << 32).to_le_bytes()
}

#[inline(never)]
pub fn encode(end: End, domain: u32) -> Address {
    if domain == AF_INET {
        return Address::new(AF_INET, &[&encode_v4(end)[2..]]);
    }
    let scope = if end.ip.is_link_local() { interface(end.ip) } else { 0 };
    Address::new(
        AF_INET6,
        &[&end.port.to_be_bytes(), &[0; 4], &end.ip.octets(), &scope.to_ne_bytes()],
    )
}

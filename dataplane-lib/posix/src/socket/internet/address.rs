//! `sockaddr_in`.

use crate::errno::{EAFNOSUPPORT, EINVAL, Result, require};
use crate::socket::address::{Address, split};
use core::net::{Ipv4Addr, SocketAddr};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};

/// `None` is `AF_UNSPEC`.
pub fn decode(address: &[u8]) -> Result<Option<SocketAddr>> {
    let (family, rest) = split(address)?;
    if family == AF_UNSPEC {
        return Ok(None);
    }
    let &[high, low, a, b, c, d, ..] = rest.first_chunk::<14>().ok_or(EINVAL)?;
    require(family == AF_INET, EAFNOSUPPORT)?;
    Ok(Some((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low])).into()))
}

pub fn encode(address: SocketAddr) -> Address {
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(address) => Address::new(AF_INET, &[&port, &address.ip().octets(), &[0; 8]]),
        SocketAddr::V6(address) => {
            let scope = address.scope_id().to_ne_bytes();
            Address::new(AF_INET6, &[&port, &[0; 4], &address.ip().octets(), &scope])
        }
    }
}

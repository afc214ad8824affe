//! Which addresses are ours, and the way to the others.

use core::net::Ipv4Addr;

use crate::{Error, Ipv4Config, Result};

#[derive(Clone, Copy)]
pub struct Routes(pub Option<Ipv4Config>);

impl Routes {
    /// Our address on the link.
    #[inline]
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.0.map(|config| config.address)
    }

    #[inline]
    pub fn is_local(&self, ip: Ipv4Addr) -> bool {
        ip.is_loopback() || Some(ip) == self.address()
    }

    #[inline]
    pub fn is_broadcast(&self, ip: Ipv4Addr) -> bool {
        // Networks of one or two addresses have none to spare for it.
        let subnet = self.0.filter(|config| config.prefix_len < 31);
        ip.is_broadcast() || subnet.is_some_and(|config| ip == config.address | host_mask(config))
    }

    /// Whether `ip` names one host other than this one.
    #[inline]
    pub fn is_peer(&self, ip: Ipv4Addr) -> bool {
        !(ip.is_unspecified() || ip.is_multicast() || self.is_local(ip) || self.is_broadcast(ip))
    }

    /// The neighbour that takes packets for the peer `ip`.
    pub fn next_hop(&self, ip: Ipv4Addr) -> Option<Ipv4Addr> {
        let config = self.0?;
        let mask = host_mask(config);
        if ip | mask == config.address | mask { Some(ip) } else { config.gateway }
    }

    /// The address from which a socket that is bound to `bound` talks to `to`.
    pub fn source(&self, bound: Ipv4Addr, to: Ipv4Addr) -> Result<Ipv4Addr> {
        if self.is_local(to) {
            let default = if to.is_loopback() { Ipv4Addr::LOCALHOST } else { to };
            return Ok(if self.is_local(bound) { bound } else { default });
        }
        let is_routed = !self.is_peer(to) || self.next_hop(to).is_some();
        let address = self.address().filter(|_| is_routed).ok_or(Error::NetworkUnreachable)?;
        if bound.is_loopback() { Err(Error::Invalid) } else { Ok(address) }
    }
}

fn host_mask(config: Ipv4Config) -> Ipv4Addr {
    Ipv4Addr::from_bits(u32::MAX.unbounded_shr(config.prefix_len.into()))
}

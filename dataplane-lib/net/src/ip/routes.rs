//! Which addresses are ours, and the way to the others.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Error, Ipv4Config, Ipv6Config, Result};

#[derive(Clone, Copy)]
pub struct Routes {
    pub ipv4: Option<Ipv4Config>,
    pub ipv6: Option<Ipv6Config>,
}

impl Routes {
    /// Our address on the link, of the same family as `like`.
    #[inline]
    pub fn address(&self, like: IpAddr) -> Option<IpAddr> {
        match like {
            IpAddr::V4(_) => Some(self.ipv4?.address.into()),
            IpAddr::V6(_) => Some(self.ipv6?.address.into()),
        }
    }

    #[inline]
    pub fn is_own(&self, ip: IpAddr) -> bool {
        self.address(ip) == Some(ip)
    }

    #[inline]
    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.is_own(ip)
    }

    #[inline]
    pub fn is_broadcast(&self, ip: IpAddr) -> bool {
        let IpAddr::V4(ip) = ip else { return false };
        // Networks of one or two addresses have none to spare for it.
        let subnet = self.ipv4.filter(|config| config.prefix_len < 31);
        let hosts = |config: Ipv4Config| u32::MAX.unbounded_shr(config.prefix_len.into());
        ip.is_broadcast()
            || subnet.is_some_and(|config| ip.to_bits() == config.address.to_bits() | hosts(config))
    }

    /// Whether `ip` names one host other than this one.
    #[inline]
    pub fn is_peer(&self, ip: IpAddr) -> bool {
        !(ip.is_unspecified() || ip.is_multicast() || self.is_local(ip) || self.is_broadcast(ip))
            && ip.to_canonical() == ip
    }

    /// The neighbour that takes packets for the peer `ip`.
    #[inline(always)]
    pub fn next_hop(&self, ip: IpAddr) -> Option<IpAddr> {
        let (is_on_link, gateway) = match ip {
            IpAddr::V4(ip) => {
                let config = self.ipv4?;
                let shared = (ip.to_bits() ^ config.address.to_bits()).leading_zeros();
                (shared >= config.prefix_len.into(), config.gateway.map(IpAddr::V4))
            }
            IpAddr::V6(ip) => {
                let config = self.ipv6?;
                let shared = (ip.to_bits() ^ config.address.to_bits()).leading_zeros();
                let is_on_link = shared >= config.prefix_len.into() || ip.is_unicast_link_local();
                (is_on_link, config.gateway.map(IpAddr::V6))
            }
        };
        if is_on_link { Some(ip) } else { gateway }
    }

    /// The address from which a socket that is bound to `bound` talks to `to`.
    #[inline(always)]
    pub fn source(&self, bound: IpAddr, to: IpAddr) -> Result<IpAddr> {
        if bound != Ipv6Addr::UNSPECIFIED && bound.is_ipv4() != to.is_ipv4() {
            return Err(Error::NetworkUnreachable);
        }
        if self.is_local(to) {
            let default = if to.is_loopback() { localhost(to) } else { to };
            return Ok(if self.is_local(bound) { bound } else { default });
        }
        let is_routed = !self.is_peer(to) || self.next_hop(to).is_some();
        let address = self.address(to).filter(|_| is_routed).ok_or(Error::NetworkUnreachable)?;
        if bound.is_loopback() { Err(Error::Invalid) } else { Ok(address) }
    }
}

/// The loopback address of the same family as `like`.
pub fn localhost(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

//! Which addresses are ours, and the way to the others.

use crate::wire::Ip;
use crate::{Config, Error, IpConfig, Result};

/// Our place on the link, for one family.
#[derive(Clone, Copy)]
struct Subnet {
    own: Ip,
    /// The bits in which its addresses differ.
    hosts: u128,
    gateway: Option<Ip>,
}

impl Subnet {
    fn new(config: IpConfig<impl Into<Ip>>, all: u128) -> Self {
        let (own, gateway) = (config.address.into(), config.gateway.map(Into::into));
        Self { own, hosts: all.unbounded_shr(config.prefix_len.into()), gateway }
    }
}

pub struct Routes {
    ipv4: Option<Subnet>,
    ipv6: Option<Subnet>,
    /// The subnet's, if it has one.
    broadcast: Ip,
}

impl Routes {
    pub fn new(config: &Config) -> Self {
        let ipv4 = config.ipv4.map(|config| Subnet::new(config, u32::MAX.into()));
        let ipv6 = config.ipv6.map(|config| Subnet::new(config, u128::MAX));
        // Networks of one or two addresses have none to spare for it.
        let wide = ipv4.filter(|subnet| subnet.hosts > 1);
        Self { ipv4, ipv6, broadcast: wide.map_or(Ip::BROADCAST, |it| Ip(it.own.0 | it.hosts)) }
    }

    #[inline]
    fn subnet(&self, like: Ip) -> Option<&Subnet> {
        if like.is_ipv4() { self.ipv4.as_ref() } else { self.ipv6.as_ref() }
    }

    /// Our address on the link, of the same family as `like`.
    #[inline]
    pub fn address(&self, like: Ip) -> Option<Ip> {
        Some(self.subnet(like)?.own)
    }

    #[inline]
    pub fn is_own(&self, ip: Ip) -> bool {
        self.address(ip) == Some(ip)
    }

    #[inline]
    pub fn is_local(&self, ip: Ip) -> bool {
        ip.is_loopback() || self.is_own(ip)
    }

    #[inline]
    pub fn is_broadcast(&self, ip: Ip) -> bool {
        ip == Ip::BROADCAST || ip == self.broadcast
    }

    /// Whether `ip` names one host other than this one.
    #[inline(always)]
    pub fn is_peer(&self, ip: Ip) -> bool {
        !(ip.is_unspecified() || ip.is_multicast() || self.is_local(ip) || self.is_broadcast(ip))
    }

    /// The neighbour that takes packets for the peer `ip`.
    #[inline]
    pub fn next_hop(&self, ip: Ip) -> Option<Ip> {
        let subnet = self.subnet(ip)?;
        let is_on_link = (ip.0 ^ subnet.own.0) <= subnet.hosts || ip.is_link_local();
        if is_on_link { Some(ip) } else { subnet.gateway }
    }

    /// The address from which a socket that is bound to `bound` talks to `to`.
    #[inline(always)]
    pub fn source(&self, bound: Ip, to: Ip) -> Result<Ip> {
        if bound != Ip::ANY && bound.is_ipv4() != to.is_ipv4() {
            return Err(Error::NetworkUnreachable);
        }
        if self.is_local(to) {
            let default = if to.is_loopback() { to.localhost() } else { to };
            return Ok(if self.is_local(bound) { bound } else { default });
        }
        let is_routed = self.next_hop(to).is_some() || !self.is_peer(to);
        let address = self.address(to).filter(|_| is_routed).ok_or(Error::NetworkUnreachable)?;
        if bound.is_loopback() { Err(Error::Invalid) } else { Ok(address) }
    }
}

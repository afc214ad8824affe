//! Whether a set of grants makes sense, alone and together.

use crate::{MAX_NAME, is_valid_name};
use alloc::{string::String, vec::Vec};
use arrakis_abi::grant::{Address, Grant};
use core::net::{IpAddr, Ipv4Addr};

// Together these keep a grant within one control message.
pub const MAX_ADDRESSES: usize = 16;
pub const MAX_PORT_RANGES: usize = 256;
pub const MAX_VSAS: usize = 16;

/// What is wrong, and with which application's grant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("application {application:?}: {fault}")]
pub struct GrantError {
    pub application: String,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("the name {0:?} is not 1 to {MAX_NAME} letters, digits or any of . _ - +")]
    Name(String),
    #[error("another application has the same name")]
    SameName,
    #[error("a grant holds at most {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("{0} is an IPv6 address, and only IPv4 is supported")]
    Ipv6(IpAddr),
    #[error("{0}/{1} is not the address of a host")]
    NotAHost(IpAddr, u8),
    #[error("the gateway {0} is not another host on the address's network")]
    Gateway(IpAddr),
    #[error("the port range {0}-{1} runs backwards")]
    Ports(u16, u16),
    #[error("the address {0} is already granted to {1:?}")]
    AddressTaken(IpAddr, String),
    #[error("the VSA {0:?} is already granted to {1:?}")]
    VsaTaken(String, String),
}

/// Checks each grant, and that no two share a name, an address or a VSA.
pub fn check<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Result<(), GrantError> {
    let mut granted = Granted::default();
    grants.into_iter().try_for_each(|grant| {
        check_alone(grant)
            .and_then(|()| granted.add(grant))
            .map_err(|fault| GrantError { application: grant.name.clone(), fault })
    })
}

/// What earlier grants gave away, and to whom.
#[derive(Default)]
struct Granted<'a> {
    names: Vec<&'a str>,
    addresses: Vec<(IpAddr, &'a str)>,
    vsas: Vec<(&'a str, &'a str)>,
}

impl<'a> Granted<'a> {
    fn add(&mut self, grant: &'a Grant) -> Result<(), Fault> {
        if self.names.contains(&grant.name.as_str()) {
            return Err(Fault::SameName);
        }
        self.names.push(&grant.name);
        for address in &grant.addresses {
            if let Some(&(ip, owner)) = self.addresses.iter().find(|(ip, _)| *ip == address.ip) {
                return Err(Fault::AddressTaken(ip, owner.into()));
            }
            self.addresses.push((address.ip, &grant.name));
        }
        for vsa in &grant.vsas {
            if let Some(&(name, owner)) = self.vsas.iter().find(|(name, _)| *name == vsa.name) {
                return Err(Fault::VsaTaken(name.into(), owner.into()));
            }
            self.vsas.push((&vsa.name, &grant.name));
        }
        Ok(())
    }
}

fn check_alone(grant: &Grant) -> Result<(), Fault> {
    let mut names = grant.vsas.iter().map(|vsa| &vsa.name).chain([&grant.name]);
    if let Some(name) = names.find(|name| !is_valid_name(name)) {
        return Err(Fault::Name(name.clone()));
    }
    for (count, limit, what) in [
        (grant.addresses.len(), MAX_ADDRESSES, "addresses"),
        (grant.ports.len(), MAX_PORT_RANGES, "port ranges"),
        (grant.vsas.len(), MAX_VSAS, "VSAs"),
    ] {
        if count > limit {
            return Err(Fault::TooMany { what, limit });
        }
    }
    if let Some((_, range)) = grant.ports.iter().find(|(_, range)| range.first > range.last) {
        return Err(Fault::Ports(range.first, range.last));
    }
    grant.addresses.iter().try_for_each(check_address)
}

fn check_address(address: &Address) -> Result<(), Fault> {
    let IpAddr::V4(ip) = address.ip else { return Err(Fault::Ipv6(address.ip)) };
    let host_bits = u32::MAX.checked_shr(address.prefix_len.into()).unwrap_or(0);
    let is_host = |other: Ipv4Addr| {
        // Networks of one or two addresses set none aside for the network and for broadcast.
        let reserved = host_bits > 1 && [0, host_bits].contains(&(other.to_bits() & host_bits));
        let special = other.octets()[0] == 0 || other.is_loopback() || other.octets()[0] >= 224;
        (other.to_bits() ^ ip.to_bits()) & !host_bits == 0 && !reserved && !special
    };
    if address.prefix_len > 32 || !is_host(ip) {
        return Err(Fault::NotAHost(address.ip, address.prefix_len));
    }
    match address.gateway {
        None => Ok(()),
        Some(IpAddr::V4(gateway)) if gateway != ip && is_host(gateway) => Ok(()),
        Some(gateway) => Err(Fault::Gateway(gateway)),
    }
}

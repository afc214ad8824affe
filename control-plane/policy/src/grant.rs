//! Whether a set of grants makes sense, alone and together.

use crate::{MAX_NAME, is_valid_name};
use alloc::{string::String, vec::Vec};
use arrakis_abi::grant::{Address, Grant, Ipv6Address, Quotas, VsaGrant};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const MAX_ADDRESSES: usize = 16;
pub const MAX_PORT_RANGES: usize = 256;
pub const MAX_VSAS: usize = 16;
/// Of exports, of imports, and of doorbells to wait on.
pub const MAX_NAMES: usize = 16;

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
    #[error("that name is kept for the mediator")]
    Reserved,
    #[error("a grant holds at most {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("its grant is too long: name fewer ports, VSAs, doorbells, exports or imports")]
    TooLong,
    #[error("its quota of {0} is 0, with which nothing runs")]
    NoQuota(&'static str),
    #[error("{0} is an IPv6 address, which a VNIC has only beside an IPv4 one")]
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
    #[error("the {0} {1:?} already belongs to {2:?}")]
    NameTaken(&'static str, String, String),
    #[error("it rings the doorbell {0:?}, on which no application waits")]
    NoWaiter(String),
    #[error("it imports {0:?}, which no other application exports")]
    NoExport(String),
    #[error("it imports {0:?} twice")]
    ImportedTwice(String),
    #[error("it would write to {0:?}, which {1:?} exports read-only")]
    ReadOnlyExport(String, String),
}

/// Checks each grant, that no two claim the same thing, and that what one uses another offers.
pub fn check<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Result<(), GrantError> {
    let all: Vec<&Grant> = grants.into_iter().collect();
    let blame = |grant: &Grant, fault| GrantError { application: grant.name.clone(), fault };
    let mut granted = Granted::default();
    for grant in &all {
        check_alone(grant)
            .and_then(|()| granted.add(grant))
            .map_err(|fault| blame(grant, fault))?;
    }
    all.iter().try_for_each(|grant| check_uses(grant, &all).map_err(|fault| blame(grant, fault)))
}

/// What earlier grants gave away, and to whom.
#[derive(Default)]
struct Granted<'a> {
    names: Vec<&'a str>,
    addresses: Vec<(IpAddr, &'a str)>,
    vsas: Vec<(&'a VsaGrant, &'a str)>,
    /// Each is a kind of thing, its name and its owner.
    served: Vec<(&'static str, &'a str, &'a str)>,
}

impl<'a> Granted<'a> {
    fn add(&mut self, grant: &'a Grant) -> Result<(), Fault> {
        if self.names.contains(&grant.name.as_str()) {
            return Err(Fault::SameName);
        }
        self.names.push(&grant.name);
        for ip in grant.addresses.iter().flat_map(|address| address.ips()) {
            if let Some(&(_, owner)) = self.addresses.iter().find(|(taken, _)| *taken == ip) {
                return Err(Fault::AddressTaken(ip, owner.into()));
            }
            self.addresses.push((ip, &grant.name));
        }
        for vsa in &grant.vsas {
            let clashes = |&&(other, owner): &&(&VsaGrant, &str)| {
                other.name == vsa.name && !(other.read_only && vsa.read_only && owner != grant.name)
            };
            if let Some(&(_, owner)) = self.vsas.iter().find(clashes) {
                return Err(Fault::VsaTaken(vsa.name.clone(), owner.into()));
            }
            self.vsas.push((vsa, &grant.name));
        }
        let doorbells = grant.doorbells.wait.iter().map(|name| ("doorbell", name));
        for (kind, name) in doorbells.chain(grant.exports.iter().map(|one| ("export", &one.name))) {
            if let Some(taken) = self.served.iter().find(|one| (one.0, one.1) == (kind, name)) {
                return Err(Fault::NameTaken(kind, name.clone(), taken.2.into()));
            }
            self.served.push((kind, name, &grant.name));
        }
        Ok(())
    }
}

fn check_uses(grant: &Grant, all: &[&Grant]) -> Result<(), Fault> {
    for name in &grant.doorbells.ring {
        if !all.iter().any(|other| other.doorbells.wait.contains(name)) {
            return Err(Fault::NoWaiter(name.clone()));
        }
    }
    for (index, import) in grant.imports.iter().enumerate() {
        if grant.imports[index + 1..].iter().any(|later| later.name == import.name) {
            return Err(Fault::ImportedTwice(import.name.clone()));
        }
        let (owner, export) = (all.iter().filter(|other| other.name != grant.name))
            .flat_map(|owner| owner.exports.iter().map(move |export| (owner, export)))
            .find(|(_, export)| export.name == import.name)
            .ok_or_else(|| Fault::NoExport(import.name.clone()))?;
        if import.writable && !export.writable {
            return Err(Fault::ReadOnlyExport(import.name.clone(), owner.name.clone()));
        }
    }
    Ok(())
}

fn check_alone(grant: &Grant) -> Result<(), Fault> {
    if grant.name == arrakis_abi::mediator::NAME {
        return Err(Fault::Reserved);
    }
    let mut names = (grant.vsas.iter().map(|vsa| &vsa.name))
        .chain(grant.exports.iter().chain(&grant.imports).map(|share| &share.name))
        .chain(grant.doorbells.wait.iter().chain(&grant.doorbells.ring))
        .chain([&grant.name]);
    if let Some(name) = names.find(|name| !is_valid_name(name)) {
        return Err(Fault::Name(name.clone()));
    }
    for (count, limit, what) in [
        (grant.addresses.len(), MAX_ADDRESSES, "addresses"),
        (grant.ports.len(), MAX_PORT_RANGES, "port ranges"),
        (grant.vsas.len(), MAX_VSAS, "VSAs"),
        (grant.exports.len(), MAX_NAMES, "exports"),
        (grant.imports.len(), MAX_NAMES, "imports"),
        (grant.doorbells.wait.len(), MAX_NAMES, "doorbells to wait on"),
    ] {
        if count > limit {
            return Err(Fault::TooMany { what, limit });
        }
    }
    if let Some((_, range)) = grant.ports.iter().find(|(_, range)| range.first > range.last) {
        return Err(Fault::Ports(range.first, range.last));
    }
    if !grant.fits_in_a_message() {
        return Err(Fault::TooLong);
    }
    let Quotas { threads, processes, handles, .. } = grant.quotas;
    let counts = [(threads, "threads"), (processes, "processes"), (handles, "handles")];
    if let Some((_, what)) = counts.into_iter().find(|&(count, _)| count == 0) {
        return Err(Fault::NoQuota(what));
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
    address.ipv6.iter().try_for_each(check_ipv6)?;
    match address.gateway {
        None => Ok(()),
        Some(IpAddr::V4(gateway)) if gateway != ip && is_host(gateway) => Ok(()),
        Some(gateway) => Err(Fault::Gateway(gateway)),
    }
}

fn check_ipv6(&Ipv6Address { ip, prefix_len, gateway }: &Ipv6Address) -> Result<(), Fault> {
    // The addresses that start with a zero byte are the unspecified one, loopback, and IPv4's.
    let is_host = |other: Ipv6Addr| other.octets()[0] != 0 && !other.is_multicast();
    let is_on_link = |other: Ipv6Addr| {
        other.is_unicast_link_local()
            || (other.to_bits() ^ ip.to_bits()).leading_zeros() >= prefix_len.into()
    };
    if prefix_len > 128 || !is_host(ip) {
        return Err(Fault::NotAHost(ip.into(), prefix_len));
    }
    match gateway.filter(|&gateway| gateway == ip || !is_host(gateway) || !is_on_link(gateway)) {
        Some(gateway) => Err(Fault::Gateway(gateway.into())),
        None => Ok(()),
    }
}

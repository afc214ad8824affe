//! One holder at a time for each address and each VSA.

use alloc::{collections::BTreeSet, string::String};
use arrakis_abi::Error;
use arrakis_abi::grant::Grant;
use core::net::IpAddr;

/// The addresses and VSAs that are held, on the whole machine.
#[derive(Debug, Default)]
pub struct Holders {
    addresses: BTreeSet<IpAddr>,
    vsas: BTreeSet<String>,
}

impl Holders {
    pub fn take_address(&mut self, grant: &Grant, address: IpAddr) -> Result<(), Error> {
        if !grant.addresses.iter().any(|granted| granted.ip == address) {
            return Err(Error::Denied);
        }
        self.addresses.insert(address).then_some(()).ok_or(Error::InUse)
    }

    pub fn release_address(&mut self, address: IpAddr) {
        self.addresses.remove(&address);
    }

    /// Returns the most bytes that the holder may grow the VSA to.
    pub fn take_vsa(&mut self, grant: &Grant, name: &str) -> Result<u64, Error> {
        let granted = grant.vsas.iter().find(|vsa| vsa.name == name).ok_or(Error::Denied)?;
        self.vsas.insert(name.into()).then_some(granted.size).ok_or(Error::InUse)
    }

    pub fn release_vsa(&mut self, name: &str) {
        self.vsas.remove(name);
    }
}

/// The locally administered MAC address that goes with an IP address. It is the same on every boot and
/// every function, so peers' ARP caches stay right across a restart.
pub fn mac_address(address: IpAddr) -> [u8; 6] {
    match address {
        IpAddr::V4(ip) => {
            let [a, b, c, d] = ip.octets();
            [0x02, 0x41, a, b, c, d]
        }
        IpAddr::V6(ip) => {
            let [.., a, b, c, d, e] = xxhash_rust::xxh64::xxh64(&ip.octets(), 0).to_be_bytes();
            [0x06, a, b, c, d, e]
        }
    }
}

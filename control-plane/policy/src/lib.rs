//! Grants, filters, the VSA table and the meaning of each control call: every decision of a control
//! plane that needs no hardware.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

pub mod debt;
pub mod filter;
pub mod grant;
mod handles;
pub mod input;
pub mod placement;
pub mod plane;
pub mod shares;
pub mod supervisor;
pub mod terminal;
pub mod vsa;

use core::net::IpAddr;

/// The most bytes in the name of an application or a VSA.
pub const MAX_NAME: usize = 64;

/// Names are kept plain so that they are safe in a log line and on a command line.
pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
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

/// The address that a VNIC's [MAC address](mac_address) stands for.
pub fn address_of([_, _, a, b, c, d]: [u8; 6]) -> core::net::IpAddr {
    [a, b, c, d].into()
}

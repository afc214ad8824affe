//! What is taken from Linux for an application.

use anyhow::{Result, ensure};
use arrakis_abi::filter::{PortRange, Protocol};
use arrakis_abi::grant::{EPHEMERAL_PORTS, Grant};
use std::net::{IpAddr, UdpSocket};

/// What is steered to one address.
pub struct Claim {
    pub address: IpAddr,
    pub ports: Vec<(Protocol, PortRange)>,
    /// Whether Linux has the address too, and so keeps all but the `ports`.
    pub is_shared: bool,
    /// Of the switch's port that serves it.
    pub mac: [u8; 6],
}

impl Claim {
    pub fn new(grant: &Grant, address: IpAddr, mac: [u8; 6]) -> Result<Self> {
        let (mut ports, is_shared) = (grant.ports.clone(), UdpSocket::bind((address, 0)).is_ok());
        let (name, PortRange { first, last }) = (&grant.name, EPHEMERAL_PORTS);
        if is_shared {
            // Both would need the neighbours' advertisements.
            ensure!(address.is_ipv4(), "Linux has {address} too; give {name} its own IPv6 address");
            ensure!(
                ports.iter().all(|(_, range)| range.last < first || range.first > last),
                "{name} would take ports {first} to {last} of {address} from Linux, which needs them for its \
                 own connections; give it another `address`, or fewer `ports`"
            );
        } else {
            ports
                .extend([Protocol::Tcp, Protocol::Udp].map(|protocol| (protocol, EPHEMERAL_PORTS)));
        }
        Ok(Self { address, ports, is_shared, mac })
    }
}

//! What the operator allows an application.

use crate::filter::{PortRange, Protocol};
use alloc::{string::String, vec::Vec};
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

/// The ports that every application may use for the connections it opens.
pub const EPHEMERAL_PORTS: PortRange = PortRange { first: 32768, last: 60999 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub addresses: Vec<Address>,
    /// The ports it may serve on.
    pub ports: Vec<(Protocol, PortRange)>,
    pub vsas: Vec<VsaGrant>,
    /// In bytes, the kernel's memory for the application included.
    pub memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix_len: u8,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsaGrant {
    pub name: String,
    /// The most bytes it may be grown to.
    pub size: u64,
}

impl Grant {
    pub fn allows_port(&self, protocol: Protocol, port: u16) -> bool {
        EPHEMERAL_PORTS.contains(port)
            || self
                .ports
                .iter()
                .any(|&(granted, range)| granted == protocol && range.contains(port))
    }
}

//! What `arrakis status --json` prints. docs/status.md describes it, and its fields may only be added to.

use arrakis_abi::console::{Exit, Phase};
use arrakis_abi::report::{Counters, State};
use arrakis_abi::status::KernelEntries;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub machine: Machine,
    pub applications: Vec<Application>,
    /// What the host has seen, from outside the machine.
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub host: super::Host,
    /// Who makes each rule hold, on a host where that is not always the kernel.
    pub protection: Vec<Rule>,
    pub memory: u64,
    pub heap: u64,
    pub threads: u64,
    pub handles: u64,
    pub nic_functions: u64,
    pub storage_functions: u64,
    pub iommu_domains: u64,
    pub dma_faults: u64,
    pub entries: KernelEntries,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// A name that stays, for programs.
    pub name: String,
    /// For people. Its wording may change.
    pub description: String,
    pub enforcer: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub name: String,
    pub state: Phase,
    pub standby: bool,
    pub starts: u32,
    pub last_exit: Option<Exit>,
    pub memory: Quota,
    pub pinned: Quota,
    pub threads: Quota,
    pub processes: Quota,
    pub handles: Quota,
    pub cpu_seconds: f64,
    pub page_faults: u64,
    pub dma_faults: u64,
    pub rates: Rates,
    pub vnics: Vec<Vnic>,
    pub vsics: Vec<Vsic>,
    pub vsas: Vec<Vsa>,
    /// `None` while nothing of it runs.
    pub reported: Option<Reported>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub used: u64,
    pub limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    pub network: Rate,
    pub storage: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub bytes_per_second: Option<u64>,
    pub operations_per_second: Option<u64>,
}

/// The limit on one VIC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    #[serde(flatten)]
    pub rate: Rate,
    pub enforcer: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vnic {
    pub address: IpAddr,
    pub ipv6: Option<Ipv6Addr>,
    pub mac: String,
    pub mediated: bool,
    pub steering: String,
    pub anti_spoofing: String,
    pub refused: u64,
    pub rate: Option<Limit>,
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub queue: u16,
    pub receive: bool,
    pub transmit: bool,
    pub protocol: Option<String>,
    pub peers: Vec<Endpoint>,
    pub services: Vec<Endpoint>,
    pub enforcer: String,
}

/// Each range is its first and its last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub mac: Option<String>,
    pub addresses: Option<[IpAddr; 2]>,
    pub ports: Option<[u16; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vsic {
    pub mediated: bool,
    pub refused: u64,
    pub rate: Option<Limit>,
    pub vsas: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vsa {
    pub name: String,
    pub writable: bool,
    /// `None` until the application acquires it.
    pub size: Option<u64>,
    pub enforcer: Option<String>,
}

/// What an application says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reported {
    pub counters: Counters,
    pub sockets: Vec<Socket>,
    /// Whether each instance of its library answered in time, and had room for all its sockets.
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Socket {
    pub protocol: String,
    pub state: State,
    pub local: SocketAddr,
    pub peer: Option<SocketAddr>,
    pub receive_queue: u32,
    pub send_queue: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// `table`, or `area-N`.
    pub name: String,
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Report {
    pub fn application(&self, name: &str) -> Option<&Application> {
        self.applications.iter().find(|application| application.name == name)
    }
}

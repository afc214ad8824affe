//! What the control plane itself knows of the machine and of each application.

use crate::console::Life;
use crate::control::Enforcer;
use crate::filter::Filter;
use crate::grant::{Rate, Rates};
use alloc::{string::String, vec::Vec};
use core::{net::IpAddr, time::Duration};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineStatus {
    pub resources: Resources,
    /// The bytes of the control plane's own records.
    pub heap: u64,
    pub entries: KernelEntries,
    pub dma_faults: u64,
    /// Whether devices are in use with no IOMMU, and so are all the mediator's.
    pub is_dma_unconfined: bool,
}

/// What the kernel has handed out or uses itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub frames: u64,
    pub handles: u64,
    pub threads: u64,
    pub nic_functions: u64,
    pub storage_functions: u64,
    pub iommu_domains: u64,
}

/// Entries since boot on all CPUs, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelEntries {
    pub calls: u64,
    /// `syscall` instructions sent back to the library.
    pub bounces: u64,
    pub faults: u64,
    /// From devices and other CPUs.
    pub interrupts: u64,
    pub timer_ticks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationStatus {
    pub life: Life,
    /// Bytes charged to its grant.
    pub memory: u64,
    pub threads: u32,
    pub processes: u32,
    /// In this run, as are the page faults.
    pub cpu_time: Duration,
    pub page_faults: u64,
    /// DMA of its devices that the IOMMU blocked, since boot.
    pub dma_faults: u64,
    pub holdings: Holdings,
}

/// What an application has by way of control calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub handles: u32,
    /// In bytes.
    pub pinned: u64,
    /// Its grant's, or what the operator has set since.
    pub rates: Rates,
    pub vnics: Vec<VnicStatus>,
    pub vsics: Vec<VsicStatus>,
    pub vsas: Vec<VsaStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VnicStatus {
    pub address: IpAddr,
    pub mac: [u8; 6],
    pub mediated: bool,
    /// Who keeps others' frames from it.
    pub steering: Enforcer,
    /// Who stops it sending from another MAC address.
    pub anti_spoofing: Enforcer,
    /// How much of its work the mediator has refused.
    pub refused: u64,
    pub rate: Option<(Rate, Enforcer)>,
    pub filters: Vec<FilterStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilterStatus {
    pub filter: Filter,
    pub queue: u16,
    pub enforcer: Enforcer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsicStatus {
    pub mediated: bool,
    /// How much of its work the mediator has refused.
    pub refused: u64,
    pub rate: Option<(Rate, Enforcer)>,
    /// The names of the VSAs that are assigned to it.
    pub vsas: Vec<String>,
}

/// A VSA that the application has acquired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsaStatus {
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// Of its size, once it is assigned.
    pub enforcer: Option<Enforcer>,
}

//! Devices: the kernel runs the physical functions, lends the virtual ones, and takes them back.
//!
//! No packet and no application's block passes through here. `docs/devices.md` has the whole picture.

mod arena;
mod devices;
mod discovery;
mod functions;
mod iommu;
mod machine;
mod network;
mod storage;
mod virtio;

pub use discovery::Setting;

use crate::memory::{Account, Pinned};
use alloc::{string::String, vec::Vec};
use arena::Arena;
use arrakis_abi::grant::Grant;
use arrakis_abi::status::Resources;
use arrakis_abi::{Error, mediator};
use arrakis_drivers::vtd::Fault;
use arrakis_drivers::{pci::Address, platform};
use arrakis_policy::{placement::Placement, plane::Line};
use devices::Devices;
use functions::Lease;

/// Later faults of one application are only counted, so that it cannot flood the operator.
const FAULTS_SHOWN: u64 = 8;

pub struct Io {
    devices: Devices,
    /// Whom the mediator serves, if there is one.
    pub placements: Option<Vec<Placement>>,
    /// By application.
    tenants: Vec<Tenant>,
    /// Faults of devices that nobody holds.
    stray_faults: u64,
}

struct Tenant {
    name: String,
    faults: u64,
}

impl Io {
    /// The last grant may be the mediator's.
    pub fn new(setting: &Setting, grants: &[&Grant]) -> Self {
        let has_mediator = grants.last().is_some_and(|grant| grant.name == mediator::NAME);
        let clients = &grants[..grants.len() - usize::from(has_mediator)];
        if let Err(error) = arrakis_policy::grant::check(clients.iter().copied()) {
            crate::fail!("{error}")
        }
        let mut devices = Devices::start(setting, grants);
        let placements = Some(devices.place(clients, has_mediator)).filter(|_| has_mediator);
        let tenant = |grant: &&Grant| Tenant { name: grant.name.clone(), faults: 0 };
        let tenants = grants.iter().map(tenant).collect();
        Self { devices, placements, tenants, stray_faults: 0 }
    }

    /// Lets an application's devices reach pages, and returns their address for them.
    pub fn pin(&mut self, app: u16, account: &Account, pages: Pinned) -> Result<u64, Error> {
        self.devices.iommu.as_mut().ok_or(Error::Denied)?.pin(app, account, pages)
    }

    /// Where an application's pinned memory must lie, if it is the mediator and there is no IOMMU.
    pub fn arena(&mut self, app: u16) -> Option<&mut Arena> {
        self.devices.arena.as_mut().filter(|_| usize::from(app) + 1 == self.tenants.len())
    }

    /// How much of the mediator's grant that takes.
    pub fn set_aside(&self) -> u64 {
        self.devices.arena.as_ref().map_or(0, |_| arena::LEN)
    }

    pub fn unpin(&mut self, app: u16, address: u64) {
        self.arena(app).into_iter().for_each(|arena| arena.unpin(address));
        self.devices.iommu.iter_mut().for_each(|iommu| iommu.unpin(app, address));
    }

    /// Frees the IOMMU domain of an application that has ended and holds nothing.
    pub fn evict(&mut self, app: u16) {
        self.devices.iommu.iter_mut().for_each(|iommu| iommu.evict(app));
    }

    /// Lets a queue raise its interrupt once.
    pub fn arm(&self, line: Line) {
        self.lease_of(line).into_iter().for_each(|lease| lease.set_armed(line, true));
        let virtio = self.devices.virtio.leases().filter(|(_, holder)| holder.line == line);
        virtio.for_each(|(function, _)| function.set_armed(true));
    }

    /// If an interrupt is a queue's, masks it and returns whose it is and what it is to them.
    pub fn interrupt(&self, line: Line) -> Option<(u16, Line)> {
        let mut virtio = self.devices.virtio.leases();
        if let Some((function, holder)) = virtio.find(|(it, _)| line == it.vector.number().into()) {
            function.set_armed(false);
            return Some((holder.app, holder.line));
        }
        self.devices.network.iter().for_each(|network| network.note_interrupt(line));
        self.lease_of(line)
            .inspect(|lease| lease.set_armed(line, false))
            .map(|lease| (lease.app, line))
    }

    fn lease_of(&self, line: Line) -> Option<&Lease> {
        self.devices.leases().find(|lease| lease.lines().any(|own| own == line))
    }

    pub fn resources(&self, resources: &mut Resources) {
        let Devices { iommu, network, storage, virtio, .. } = &self.devices;
        resources.nic_functions =
            network.as_ref().map_or(0, |n| n.functions.leases().count() as u64);
        resources.nic_functions +=
            virtio.card.iter().flat_map(|it| it.function.holder).count() as u64;
        resources.storage_functions =
            storage.as_ref().map_or(0, |s| s.functions.leases().count() as u64);
        resources.storage_functions +=
            virtio.disks.iter().flat_map(|it| it.vsics.iter().flatten()).count() as u64;
        resources.iommu_domains = iommu.as_ref().map_or(0, |iommu| iommu.domains() as u64);
    }

    pub fn dma_faults(&mut self) -> u64 {
        self.collect_faults();
        self.stray_faults + self.tenants.iter().map(|tenant| tenant.faults).sum::<u64>()
    }

    pub fn dma_faults_of(&mut self, app: u16) -> u64 {
        self.collect_faults();
        self.tenants[usize::from(app)].faults
    }

    pub fn shutdown(&mut self) {
        self.collect_faults();
        if let Some(storage) = &mut self.devices.storage {
            storage.drive.shut_down();
        }
    }

    /// A fault is put down to whoever holds the function when the record is read.
    pub fn collect_faults(&mut self) {
        let mut faults = Vec::new();
        if let Some(iommu) = &mut self.devices.iommu {
            iommu.take_faults(|fault| faults.push(fault));
        }
        for Fault { source, access, reason } in faults {
            self.report_fault(
                source,
                format_args!(
                    "the IOMMU blocked {access} from device {source} (reason {reason:#x})"
                ),
            );
        }
    }

    fn report_fault(&mut self, source: Address, what: core::fmt::Arguments) {
        let (holder, count) = match self.devices.holder_of(source) {
            Some(app) => {
                let Tenant { name, faults, .. } = &mut self.tenants[usize::from(app)];
                (name.as_str(), faults)
            }
            None => ("no application", &mut self.stray_faults),
        };
        *count += 1;
        if *count > FAULTS_SHOWN {
            return;
        }
        let last = if *count == FAULTS_SHOWN { "; later ones are only counted" } else { "" };
        crate::warn!("{holder}: {what}{last}");
    }
}

/// Tells the operator why a call is about to fail with [`Error::Device`].
fn report(device: &'static str) -> impl Fn(platform::Error) -> Error {
    move |error| {
        crate::warn!("{device} failed: {error}");
        Error::Device
    }
}

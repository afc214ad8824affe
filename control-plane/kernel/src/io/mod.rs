//! Devices: the kernel runs the physical functions, lends the virtual ones, and takes them back.
//!
//! No packet and no application's block passes through here. `docs/devices.md` has the whole picture.

mod devices;
mod drive;
mod functions;
mod iommu;
mod machine;
mod network;
mod requests;
mod storage;

use crate::acpi::Acpi;
use crate::memory::Charge;
use alloc::{boxed::Box, string::String, vec::Vec};
use arrakis_abi::console::Resources;
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::platform;
use arrakis_drivers::vtd::Fault;
use arrakis_policy::Holders;
use core::ops::Range;
use devices::Devices;

/// Later faults of one application are only counted, so that it cannot flood the operator.
const FAULTS_SHOWN: u64 = 8;

pub struct Io {
    devices: Devices,
    holders: Holders,
    /// By application.
    tenants: Vec<Tenant>,
    /// Faults of devices that nobody holds.
    stray_faults: u64,
}

struct Tenant {
    name: String,
    /// How many storage functions are kept for it.
    vsics: usize,
    faults: u64,
}

/// What a handle can name. A VIC is the index of its virtual function.
pub enum Object {
    Vnic(usize),
    Vsic(usize),
    Filter { filter: Box<Filter>, _charge: Charge },
    Vsa(Box<storage::Vsa>),
}

impl Io {
    pub fn new(acpi: &Acpi, grants: &[&Grant]) -> Self {
        if let Err(error) = arrakis_policy::grant::check(grants.iter().copied()) {
            crate::fail!("{error}")
        }
        let devices = Devices::start(acpi, grants);
        if grants.iter().filter(|grant| !grant.addresses.is_empty()).count() > 1 {
            crate::warn!(
                "the NIC steers frames by MAC address only: ports, peers and senders' addresses \
                 are left to each application's library"
            );
        }
        let tenant = |grant: &&Grant| Tenant {
            name: grant.name.clone(),
            vsics: grant.vsas.len(),
            faults: 0,
        };
        let tenants = grants.iter().map(tenant).collect();
        Self { devices, holders: Holders::default(), tenants, stray_faults: 0 }
    }

    /// Gives back an object whose registers are no longer mapped.
    pub fn close(&mut self, app: u16, handle: Handle, object: Object) {
        match (&object, &mut self.devices.network) {
            (Object::Filter { .. }, Some(network)) => network.withdraw_filter(app, handle),
            _ => self.release(object),
        }
    }

    fn release(&mut self, object: Object) {
        // A fault is put down to whoever holds the function when the record is read.
        self.collect_faults();
        let Devices { iommu, network, storage } = &mut self.devices;
        match (object, iommu, network, storage) {
            (Object::Vnic(index), Some(iommu), Some(network), _) => {
                self.holders.release_address(network.destroy(iommu, index));
            }
            (Object::Vsic(index), Some(iommu), _, Some(storage)) => storage.destroy(iommu, index),
            (Object::Vsa(vsa), _, _, Some(storage)) => {
                storage.release(&vsa);
                self.holders.release_vsa(&vsa.name);
            }
            _ => {}
        }
    }

    /// Puts a memory object out of the devices' reach, if it was within it.
    pub fn unpin(&mut self, app: u16, memory: Handle) {
        if let Some(iommu) = &mut self.devices.iommu {
            iommu.unpin(app, memory);
        }
    }

    /// Takes back everything from an application that has ended. Its memory goes last.
    pub fn teardown(&mut self, app: u16, mut objects: Vec<Object>) {
        // A VSIC finishes its commands as it stops, for which it must still have its VSAs.
        objects.sort_unstable_by_key(|object| matches!(object, Object::Vsa(_)));
        objects.into_iter().for_each(|object| self.release(object));
        if let Some(iommu) = &mut self.devices.iommu {
            iommu.evict(app);
        }
        self.tenants[usize::from(app)].vsics = 0;
    }

    /// The physical addresses that the holder of a VIC may map.
    pub fn registers(&self, _app: u16, object: &Object) -> Result<Range<u64>, Error> {
        match (object, &self.devices.network, &self.devices.storage) {
            (&Object::Vnic(index), Some(network), _) => Ok(network.functions.exposed(index)),
            (&Object::Vsic(index), _, Some(storage)) => Ok(storage.functions.exposed(index)),
            _ => Err(Error::BadHandle),
        }
    }

    /// The vector that a VIC's queue raises while it is [unmasked](Self::set_masked).
    pub fn queue_vector(&mut self, _app: u16, object: &Object, queue: u16) -> Result<u8, Error> {
        let lease = match (object, &self.devices.network, &self.devices.storage) {
            (&Object::Vnic(index), Some(network), _) => network.functions.lease(index),
            (&Object::Vsic(index), _, Some(storage)) => storage.functions.lease(index),
            _ => return Err(Error::BadHandle),
        };
        if queue == 0 { Ok(lease.vector.number()) } else { Err(Error::Invalid) }
    }

    pub fn set_masked(&mut self, vector: u8, masked: bool) {
        if let Some(lease) = self.devices.leases().find(|lease| lease.vector.number() == vector) {
            lease.msix.set_masked(masked);
        }
    }

    /// Handles a device vector that is no doorbell's.
    pub fn interrupt(&mut self, vector: u8) {
        self.set_masked(vector, true);
        self.collect_faults();
    }

    pub fn resources(&self, resources: &mut Resources) {
        let Devices { iommu, network, storage } = &self.devices;
        resources.nic_functions =
            network.as_ref().map_or(0, |n| n.functions.leases().count() as u64);
        resources.storage_functions =
            storage.as_ref().map_or(0, |s| s.functions.leases().count() as u64);
        resources.iommu_domains = iommu.as_ref().map_or(0, |iommu| iommu.domains() as u64);
    }

    pub fn dma_faults(&mut self) -> u64 {
        self.collect_faults();
        self.stray_faults + self.tenants.iter().map(|tenant| tenant.faults).sum::<u64>()
    }

    pub fn shutdown(&mut self) {
        if let Some(storage) = &mut self.devices.storage {
            storage.shut_down();
        }
    }

    fn collect_faults(&mut self) {
        let mut faults = Vec::new();
        if let Some(iommu) = &mut self.devices.iommu {
            iommu.take_faults(|fault| faults.push(fault));
        }
        faults.into_iter().for_each(|fault| self.report_fault(fault));
    }

    fn report_fault(&mut self, Fault { source, access, reason }: Fault) {
        let (holder, count) = match self.devices.leases().find(|lease| lease.device == source) {
            Some(lease) => {
                let Tenant { name, faults, .. } = &mut self.tenants[usize::from(lease.app)];
                (name.as_str(), faults)
            }
            None => ("no application", &mut self.stray_faults),
        };
        *count += 1;
        if *count > FAULTS_SHOWN {
            return;
        }
        let last = if *count == FAULTS_SHOWN { "; later ones are only counted" } else { "" };
        crate::warn!(
            "{holder}: the IOMMU blocked {access} from device {source} (reason {reason:#x}){last}"
        );
    }
}

/// Tells the operator why a call is about to fail with [`Error::Device`].
fn report(device: &'static str) -> impl Fn(platform::Error) -> Error {
    move |error| {
        crate::warn!("{device} failed: {error}");
        Error::Device
    }
}

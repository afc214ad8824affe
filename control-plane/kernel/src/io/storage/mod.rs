//! VSICs, which are the drive's functions, and the VSAs that they may reach.

mod divided;
mod nvme;
mod plain;

use super::functions::{Functions, Lease, Lent};
use super::iommu::{Iommu, Reach};
use super::report;
use crate::kernel::Kernel;
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::Error;
use arrakis_abi::boot::Claim;
use arrakis_abi::control::VsicInfo;
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::queue::Status;
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform;
use arrakis_policy::plane::{self, App, Setback};
use arrakis_policy::vsa::{self, Holds, Table};
use core::ops::Range;

pub const NAME: &str = "the drive";

/// Zeroing lets go of the kernel's lock after the step in which this many nanoseconds have passed.
pub const ZEROING_TIME: u64 = 1_000_000;

pub type Pool = dyn vsa::Pool<Error = platform::Error>;

pub struct Storage {
    pub drive: Box<dyn Drive>,
    pub table: Table,
    pub functions: Functions,
}

/// A kind of drive. Its functions go by their index, and `registers` are all of one's BAR 0.
pub trait Drive {
    fn pool(&mut self) -> &mut Pool;

    /// Gives a function its queue. Meanwhile it reaches the kernel's pages, and not yet the rings.
    fn start(
        &mut self,
        index: usize,
        registers: Window,
        rings: plane::Rings,
    ) -> Result<VsicInfo, Error>;

    /// Returns once none of a function's commands is running.
    fn stop(&mut self, index: usize, registers: Window);

    fn attach(&mut self, _index: usize, _namespace: u32) -> Result<(), Error> {
        Ok(())
    }

    fn detach(&mut self, _index: usize, _namespace: u32) {}

    /// The power is about to go, and every function has been stopped.
    fn shut_down(&mut self) {}
}

impl Storage {
    /// Takes the NVMe drive that suits best. Of several, those that fail are passed over.
    pub fn new(endpoints: Vec<Endpoint<Window>>, iommu: &mut Iommu, claim: Claim) -> Self {
        let refuse =
            |address, error| -> ! { crate::fail!("{NAME} at {address} cannot be used: {error}") };
        let (is_alone, mut holds) = (endpoints.len() == 1, Vec::new());
        let mut drives = Vec::<nvme::Candidate>::new();
        for endpoint in endpoints {
            let address = endpoint.function.address();
            let surveyed = nvme::Candidate::new(endpoint, iommu, claim).and_then(|mut drive| {
                Ok((if is_alone { Holds::Nothing } else { drive.survey()? }, drive))
            });
            match surveyed {
                Ok((found, drive)) => {
                    holds.push(found);
                    drives.push(drive);
                }
                // One that does not answer, or whose partitions are damaged, may be the one that has the VSAs.
                Err(error) if is_alone || is_malfunction(error) => {
                    drives.into_iter().for_each(|other| other.dismiss(iommu));
                    refuse(address, error)
                }
                Err(error) => {
                    crate::warn!("{NAME} at {address} is not used: {error}");
                    iommu.attach(address, Reach::Nothing);
                }
            }
        }
        if drives.is_empty() {
            crate::fail!("no drive can hold the VSAs");
        }
        let chosen = vsa::choose::<platform::Error>(&holds, claim);
        let drive = chosen.map(|index| drives.remove(index));
        drives.into_iter().for_each(|other| other.dismiss(iommu));
        let drive = drive.unwrap_or_else(|error| crate::fail!("{error}"));
        let address = drive.endpoint.function.address();
        crate::log!("the VSAs are on {NAME} at {address}");
        drive.adopt(iommu, claim).unwrap_or_else(|error| refuse(address, error))
    }
}

fn is_malfunction(error: nvme::Failure) -> bool {
    matches!(error, vsa::Error::Pool(error) if !matches!(error, platform::Error::Lacks(_)))
        || error == vsa::Error::Partition
}

impl Kernel {
    /// Only a grant with a VSA leads here, and the boot found these for it.
    fn storage(&mut self) -> (&mut Storage, &mut Iommu) {
        let devices = &mut self.io.devices;
        devices.storage.as_mut().zip(devices.iommu.as_mut()).expect("started at boot")
    }
}

impl plane::Storage for Kernel {
    type Vsic = usize;
    type Pool = Pool;

    fn store(&mut self) -> Option<(&mut Table, &mut Pool)> {
        self.io.devices.store()
    }

    fn explain(&mut self, error: vsa::Error<platform::Error>) -> Error {
        match error {
            vsa::Error::Pool(platform::Error::Refused { status, .. })
                if Status(status) == Status::CAPACITY_EXCEEDED =>
            {
                Error::NoSpace
            }
            vsa::Error::Pool(error) => report(NAME)(error),
            error => {
                crate::warn!("{error}");
                Error::Device
            }
        }
    }

    fn storage_functions(&self) -> usize {
        self.io.devices.storage_functions()
    }

    fn create_vsic(&mut self, app: App) -> Result<Lent, Setback> {
        if let Some((disks, _)) = self.virtio_disks() {
            return Ok(disks.lend(app)?);
        }
        let (storage, iommu) = self.storage();
        storage.functions.lend(iommu, app, 1)
    }

    /// A VF's admin queue can take any namespace, and its doorbell shares a page with the I/O queue's.
    /// So the function is set up inside the kernel's domain and only then moved to the application's,
    /// where ringing that doorbell can only fault.
    fn start_vsic(
        &mut self,
        &mut index: &mut usize,
        rings: plane::Rings,
    ) -> Result<VsicInfo, Error> {
        if let Some((disks, _)) = self.virtio_disks() {
            return Ok(disks.describe());
        }
        let (storage, iommu) = self.storage();
        let &Lease { app, device, .. } = storage.functions.lease(index);
        let (drive, registers) = (&mut storage.drive, storage.functions.registers(index));
        iommu.attach(device, Reach::Kernel);
        let started =
            drive.start(index, registers, rings).inspect_err(|_| drive.stop(index, registers));
        iommu
            .attach(device, if started.is_ok() { Reach::Application(app) } else { Reach::Nothing });
        started
    }

    fn attach(&mut self, &mut index: &mut usize, namespace: u32) -> Result<(), Error> {
        if let Some((disks, iommu)) = self.virtio_disks() {
            return disks.attach(iommu, index, namespace);
        }
        self.storage().0.drive.attach(index, namespace)
    }

    fn start_disk(
        &mut self,
        &mut index: &mut usize,
        namespace: u32,
        rings: Range<u64>,
    ) -> Result<[u32; 2], Error> {
        let (disks, iommu) = self.virtio_disks().ok_or(Error::Invalid)?;
        disks.start(iommu, index, namespace, rings)
    }

    fn pause(&mut self, &mut index: &mut usize, namespace: u32) {
        if let Some((disks, iommu)) = self.virtio_disks() {
            disks.pause(iommu, index, namespace);
        }
    }

    fn detach(&mut self, &mut index: &mut usize, namespace: u32) {
        if let Some((disks, iommu)) = self.virtio_disks() {
            if let Some((app, doorbells)) = disks.detach(iommu, index, namespace) {
                self.unmap_everywhere(app, &doorbells, 0..doorbells.len());
            }
            return;
        }
        self.storage().0.drive.detach(index, namespace);
    }

    fn destroy_vsic(&mut self, index: usize) {
        self.io.collect_faults();
        if let Some((disks, iommu)) = self.virtio_disks() {
            return disks.take_back(iommu, index);
        }
        let (storage, iommu) = self.storage();
        storage.drive.stop(index, storage.functions.registers(index));
        storage.functions.take_back(iommu, index);
    }
}

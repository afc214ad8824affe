//! An NVMe drive that cannot be divided. The kernel opens its table, and then lends all of it to the mediator.

use super::nvme::{DOORBELLS, Failure, Primary, in_bytes, release, start_lent};
use super::{Drive, NAME, Pool, Storage};
use crate::io::functions::Functions;
use crate::io::iommu::{Iommu, Reach};
use alloc::boxed::Box;
use arrakis_abi::{Error, boot::Claim, control::VsicInfo};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::primary;
use arrakis_drivers::pci::{Endpoint, VirtualFunction};
use arrakis_drivers::platform;
use arrakis_policy::plane;
use arrakis_policy::vsa::{self, Namespace, Plain, Table};

pub struct Disk {
    pub primary: Primary,
    pub namespace: primary::Namespace,
}

pub fn adopt(
    mut drive: Box<Plain<Disk>>,
    endpoint: Endpoint<Window>,
    iommu: &mut Iommu,
    claim: Claim,
) -> Result<Storage, Failure> {
    let table =
        Table::claim(&mut *drive, claim).inspect_err(|_| release(&mut drive.disk.primary))?;
    drive.disk.primary.shut_down().map_err(Failure::Pool)?;
    iommu.attach(endpoint.function.address(), Reach::Nothing);
    let functions = Functions::new([VirtualFunction::whole(endpoint)].into(), DOORBELLS);
    Ok(Storage { drive, table, functions: functions.map_err(Failure::Pool)? })
}

impl Drive for Plain<Disk> {
    fn pool(&mut self) -> &mut Pool {
        self
    }

    fn start(
        &mut self,
        _: usize,
        registers: Window,
        rings: plane::Rings,
    ) -> Result<VsicInfo, Error> {
        start_lent(&self.disk.primary, registers, rings)
    }

    /// One that will not stop is cut off from memory all the same, and is reset before its next use.
    fn stop(&mut self, _: usize, registers: Window) {
        if let Err(error) = self.disk.primary.stop_lent(&registers) {
            crate::warn!("{NAME} failed: {error}");
        }
    }
}

impl vsa::Disk for Disk {
    type Error = platform::Error;

    fn namespace(&self) -> Namespace {
        in_bytes(self.namespace)
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Self::Error> {
        self.primary.read(self.namespace, offset, buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error> {
        self.primary.write(self.namespace, offset, bytes)
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.primary.flush(self.namespace.id)
    }
}

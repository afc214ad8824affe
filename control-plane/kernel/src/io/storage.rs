//! VSICs, which are the drive's virtual functions, and the VSAs that they may reach.

use super::drive::{Drive, REGISTERS_LEN, kernel_rings};
use super::functions::{Functions, Lease, Lent};
use super::iommu::{Iommu, KernelPage, Reach};
use super::machine::Machine;
use super::report;
use crate::kernel::Kernel;
use crate::memory::PAGE;
use alloc::vec::Vec;
use arrakis_abi::control::VsicInfo;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::controller::{Controller, DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::ControllerId;
use arrakis_drivers::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE, Status};
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform;
use arrakis_policy::plane::{self, App, Setback};
use arrakis_policy::vsa::{self, Table};

pub const NAME: &str = "the NVMe drive";
const MAX_VFS: u16 = 64;

pub struct Storage {
    pub drive: Drive,
    pub table: Table,
    pub functions: Functions,
    secondaries: Vec<ControllerId>,
    /// The admin rings of whichever function is being set up.
    admin: Rings<KernelPage>,
}

impl Storage {
    pub fn new(endpoint: &Endpoint<Window>, iommu: &mut Iommu) -> Result<Self, platform::Error> {
        let mut drive = Drive::new(endpoint, iommu)?;
        let capacity = drive.primary.secondary_capacity()?.min(MAX_VFS);
        let vfs = endpoint.enable_vfs(&Machine::KERNEL, capacity)?;
        let table = match Table::open(&mut drive) {
            Ok(table) => table,
            Err(vsa::Error::Pool(error)) => return Err(error),
            Err(error) => crate::fail!("{error}"),
        };
        Ok(Self {
            secondaries: drive.primary.secondaries(vfs.len())?,
            functions: Functions::new(vfs, DOORBELL_PAGE as u64..REGISTERS_LEN)?,
            admin: kernel_rings(iommu)?,
            drive,
            table,
        })
    }

    fn start(
        &mut self,
        index: usize,
        rings: Rings<u64>,
        depth: u16,
    ) -> Result<Rings<usize>, Error> {
        self.drive.primary.bring_online(self.secondaries[index]).map_err(report(NAME))?;
        let (registers, clock) = (self.functions.registers(index), &Machine::KERNEL);
        let mut controller =
            Controller::start(registers, self.admin, clock).map_err(report(NAME))?;
        if depth > controller.max_depth() {
            return Err(Error::Invalid);
        }
        controller.create_io_queue(clock, rings, depth).map_err(report(NAME))
    }

    fn stop(&mut self, index: usize) {
        insist(self.drive.primary.take_offline(self.secondaries[index]));
    }

    pub fn shut_down(&mut self) {
        insist(self.drive.primary.shut_down());
    }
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
    type Pool = Drive;

    fn store(&mut self) -> Option<(&mut Table, &mut Drive)> {
        self.io.devices.storage.as_mut().map(|storage| (&mut storage.table, &mut storage.drive))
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
        self.io.devices.storage.as_ref().map_or(0, |storage| storage.functions.count())
    }

    fn create_vsic(&mut self, app: App) -> Result<Lent, Setback> {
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
        let plane::Rings { address, len, depth } = rings;
        let bytes = |entry: usize| (u64::from(depth) * entry as u64).next_multiple_of(PAGE);
        if depth < 2 || bytes(COMMAND_SIZE) + bytes(COMPLETION_SIZE) > len {
            return Err(Error::Invalid);
        }
        let rings = Rings { submissions: address, completions: address + bytes(COMMAND_SIZE) };
        let (storage, iommu) = self.storage();
        let &Lease { app, device, .. } = storage.functions.lease(index);
        iommu.attach(device, Reach::Kernel);
        let started = storage.start(index, rings, depth).inspect_err(|_| storage.stop(index));
        iommu
            .attach(device, if started.is_ok() { Reach::Application(app) } else { Reach::Nothing });
        started.map(|doorbells| VsicInfo {
            handle: Handle(0),
            submission_doorbell: doorbells.submissions as u32,
            completion_doorbell: doorbells.completions as u32,
            max_transfer: storage.drive.primary.max_transfer(),
            ring_len: None,
            uring: None,
        })
    }

    fn attach(&mut self, &mut index: &mut usize, namespace: u32) -> Result<(), Error> {
        let (storage, _) = self.storage();
        let (primary, secondary) = (&mut storage.drive.primary, storage.secondaries[index]);
        if primary.holder(namespace).is_some_and(|holder| holder != secondary) {
            return Err(Error::InUse);
        }
        primary.attach(namespace, Some(secondary)).map_err(report(NAME))
    }

    fn detach(&mut self, _: &mut usize, namespace: u32) {
        insist(self.storage().0.drive.primary.attach(namespace, None));
    }

    fn destroy_vsic(&mut self, index: usize) {
        self.io.collect_faults();
        let (storage, iommu) = self.storage();
        storage.stop(index);
        storage.functions.take_back(iommu, index);
    }
}

/// What the drive will not take back might reach the function's next holder.
fn insist(outcome: Result<(), platform::Error>) {
    outcome.unwrap_or_else(|error| crate::fail!("{NAME} failed: {error}"));
}

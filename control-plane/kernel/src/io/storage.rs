//! VSICs, which are the drive's virtual functions, and the VSAs that they may reach.

use super::drive::{Drive, REGISTERS_LEN, kernel_rings};
use super::functions::Functions;
use super::iommu::{Iommu, KernelPage, Reach};
use super::machine::Machine;
use super::report;
use crate::memory::PAGE;
use alloc::{string::String, vec::Vec};
use arrakis_abi::control::{VsaInfo, VsicInfo};
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::controller::{Controller, DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::ControllerId;
use arrakis_drivers::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE, Status};
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform;
use arrakis_policy::vsa::{self, Table};

pub const NAME: &str = "the NVMe drive";
const MAX_VFS: u16 = 64;

pub struct Storage {
    drive: Drive,
    table: Table,
    /// A VSIC's state is where its doorbells are.
    pub functions: Functions<Rings<usize>>,
    secondaries: Vec<ControllerId>,
    /// The admin rings of whichever function is being set up.
    admin: Rings<KernelPage>,
}

/// A VSA that is held.
pub struct Vsa {
    pub name: String,
    /// The most bytes that the grant allows.
    limit: u64,
    namespace: u32,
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

    /// A VF's admin queue can take any namespace, and its doorbell shares a page with the I/O queue's.
    /// So the function is set up inside the kernel's domain and only then moved to the application's,
    /// where ringing that doorbell can only fault.
    pub fn create(
        &mut self,
        iommu: &mut Iommu,
        app: u16,
        rings: Rings<u64>,
        depth: u16,
    ) -> Result<usize, Error> {
        if depth < 2 || !(rings.submissions | rings.completions).is_multiple_of(PAGE) {
            return Err(Error::Invalid);
        }
        let pinned = |ring, entry| iommu.is_pinned(app, ring, u64::from(depth) * entry as u64);
        if !pinned(rings.submissions, COMMAND_SIZE) || !pinned(rings.completions, COMPLETION_SIZE) {
            return Err(Error::BadAddress);
        }
        let index = self.functions.lend(iommu, app, Rings { submissions: 0, completions: 0 })?;
        let device = self.functions.lease(index).device;
        iommu.attach(device, Reach::Kernel);
        *self.functions.state(index) =
            self.start(index, rings, depth).inspect_err(|_| self.destroy(iommu, index))?;
        iommu.attach(device, Reach::Application(app));
        Ok(index)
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

    pub fn info(&mut self, index: usize, handle: Handle) -> VsicInfo {
        let doorbells = self.functions.state(index);
        VsicInfo {
            handle,
            submission_doorbell: doorbells.submissions as u32,
            completion_doorbell: doorbells.completions as u32,
            max_transfer: self.drive.primary.max_transfer(),
        }
    }

    pub fn destroy(&mut self, iommu: &mut Iommu, index: usize) {
        insist(self.drive.primary.take_offline(self.secondaries[index]));
        self.functions.take_back(iommu, index);
    }

    pub fn acquire(&mut self, name: &str, limit: u64) -> Result<Vsa, Error> {
        let area = self.table.acquire(&mut self.drive, name).map_err(refusal)?;
        Ok(Vsa { name: name.into(), limit, namespace: area.namespace() })
    }

    /// Everything but the handle of a VSA that is held.
    pub fn describe(&self, vsa: &Vsa) -> impl FnOnce(Handle) -> VsaInfo + use<> {
        let sector_size = self.drive.sector_size(vsa.namespace);
        let extents = self.table.get(&vsa.name).expect("acquired").extents.clone();
        move |handle| VsaInfo { handle, sector_size, extents }
    }

    pub fn resize(&mut self, vsa: &Vsa, size: u64) -> Result<(), Error> {
        if size > vsa.limit {
            return Err(Error::Denied);
        }
        self.table.resize(&mut self.drive, &vsa.name, size).map(drop).map_err(refusal)
    }

    pub fn assign(&mut self, index: usize, vsa: &Vsa) -> Result<(), Error> {
        let (primary, secondary) = (&mut self.drive.primary, self.secondaries[index]);
        if primary.holder(vsa.namespace).is_some_and(|holder| holder != secondary) {
            return Err(Error::InUse);
        }
        primary.attach(vsa.namespace, Some(secondary)).map_err(report(NAME))
    }

    pub fn release(&mut self, vsa: &Vsa) {
        insist(self.drive.primary.attach(vsa.namespace, None));
    }

    pub fn shut_down(&mut self) {
        insist(self.drive.primary.shut_down());
    }
}

fn refusal(error: vsa::Error<platform::Error>) -> Error {
    match error {
        vsa::Error::PoolFull | vsa::Error::TooLarge(_) => Error::NoSpace,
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

/// What the drive will not take back might reach the function's next holder.
fn insist(outcome: Result<(), platform::Error>) {
    outcome.unwrap_or_else(|error| crate::fail!("{NAME} failed: {error}"));
}

//! What NVMe drives have in common, whether or not they can be divided.

use super::{NAME, Storage, divided::Divided, plain};
use crate::clock::Tsc;
use crate::io::iommu::{Iommu, Reach};
use crate::io::machine::Machine;
use crate::io::report;
use alloc::boxed::Box;
use arrakis_abi::{Error, boot::Claim, control::VsicInfo};
use arrakis_drivers::hal::{DmaWindow, Window};
use arrakis_drivers::nvme::controller::{DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::{self, Memory};
use arrakis_drivers::nvme::quirks::Quirks;
use arrakis_drivers::pci::{Endpoint, MsiX};
use arrakis_drivers::platform::{self, PAGE, Platform};
use arrakis_policy::plane;
use arrakis_policy::vsa::{self, Holds, Namespace, Plain};
use core::ops::Range;

pub type Primary = primary::Primary<DmaWindow, Window, Tsc>;
pub type Failure = vsa::Error<platform::Error>;

/// The bytes of a controller's registers that its holder may map.
pub const DOORBELLS: Range<u64> = DOORBELL_PAGE as u64..(DOORBELL_PAGE + PAGE) as u64;

/// A drive that has been started, and to which nothing has been written.
pub struct Candidate {
    pub endpoint: Endpoint<Window>,
    kind: Kind,
}

enum Kind {
    Divided(Box<Divided>),
    Plain(Box<Plain<plain::Disk>>),
}

impl Candidate {
    pub fn new(
        endpoint: Endpoint<Window>,
        iommu: &mut Iommu,
        claim: Claim,
    ) -> Result<Self, Failure> {
        let mut primary = start(&endpoint, iommu).map_err(Failure::Pool)?;
        let namespaces = match endpoint.has_sriov() && primary.can_be_divided() {
            true => primary.list_namespaces().map_err(Failure::Pool)?,
            false => [].into(),
        };
        let disk = if Divided::suits(&primary, &namespaces) {
            let mut drive = Box::new(Divided::new(primary, namespaces));
            drive.narrow(claim).inspect_err(|_| release(&mut drive.primary))?;
            match drive.into_plain() {
                Ok(disk) => disk,
                Err(drive) => return Ok(Self { endpoint, kind: Kind::Divided(drive) }),
            }
        } else {
            let namespace = primary.first_namespace().map_err(Failure::Pool)?;
            plain::Disk { primary, namespace }
        };
        Ok(Self { endpoint, kind: Kind::Plain(Plain::new(disk)?.into()) })
    }

    pub fn survey(&mut self) -> Result<Holds, Failure> {
        match &mut self.kind {
            Kind::Divided(drive) => vsa::survey(&mut **drive),
            Kind::Plain(drive) => vsa::survey(&mut **drive),
        }
    }

    pub fn dismiss(self, iommu: &mut Iommu) {
        match self.kind {
            Kind::Divided(mut drive) => release(&mut drive.primary),
            Kind::Plain(mut drive) => release(&mut drive.disk.primary),
        }
        iommu.attach(self.endpoint.function.address(), Reach::Nothing);
    }

    pub fn adopt(self, iommu: &mut Iommu, claim: Claim) -> Result<Storage, Failure> {
        match self.kind {
            Kind::Divided(drive) => drive.adopt(&self.endpoint, claim),
            Kind::Plain(drive) => plain::adopt(drive, self.endpoint, iommu, claim),
        }
    }
}

/// Leaves a drive that is not used as it was found, and ready to lose its power.
pub fn release(primary: &mut Primary) {
    _ = primary.restore().and_then(|()| primary.shut_down()).map_err(report(NAME));
}

fn start(endpoint: &Endpoint<Window>, iommu: &mut Iommu) -> Result<Primary, platform::Error> {
    let regions = endpoint.regions();
    if regions[0].end - regions[0].start < DOORBELLS.end {
        return Err(platform::Error::Lacks("some of its registers"));
    }
    // The kernel polls, so the interrupt stays masked.
    MsiX::enable(&Machine::KERNEL, &endpoint.function, &regions, 1)?;
    let mut rings = || -> Result<_, platform::Error> {
        Ok(Rings { submissions: iommu.kernel_page()?, completions: iommu.kernel_page()? })
    };
    let (admin, io, lent_admin) = (rings()?, rings()?, rings()?);
    let memory = Memory { admin, io, lent_admin, buffer: iommu.kernel_page()? };
    iommu.attach(endpoint.function.address(), Reach::Kernel);
    let registers = Machine::KERNEL.registers(regions[0].start..regions[0].start + DOORBELLS.end);
    Primary::start(registers, memory, Tsc, Quirks::of(endpoint.function.id()))
}

pub fn in_bytes(primary::Namespace { id, sectors, sector_size }: primary::Namespace) -> Namespace {
    Namespace { id, size: sectors * u64::from(sector_size), sector_size }
}

pub fn start_lent(
    primary: &Primary,
    registers: Window,
    plane::Rings { address, len, depth }: plane::Rings,
) -> Result<VsicInfo, Error> {
    let started = primary.start_lent(registers, address..address + len, depth);
    started.map_err(report(NAME))?.ok_or(Error::Invalid)
}

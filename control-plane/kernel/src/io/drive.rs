//! The NVMe drive, as the pool that holds the VSA table and the VSAs.

use super::iommu::{Iommu, KernelPage, Reach};
use super::machine::Machine;
use crate::clock::{self, Tsc};
use alloc::vec::Vec;
use arrakis_abi::control::Extent;
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::controller::{DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::{self, Memory, Primary};
use arrakis_drivers::pci::{Endpoint, MsiX};
use arrakis_drivers::platform::{Error, PAGE, Platform};
use arrakis_policy::vsa::{Namespace, Pool, TABLE_NAMESPACE};

/// The registers of a controller that reach to the end of its doorbells.
pub const REGISTERS_LEN: u64 = (DOORBELL_PAGE + PAGE) as u64;

/// Zeroing lets go of the kernel's lock after the step in which this many nanoseconds have passed.
const ZEROING_TIME: u64 = 1_000_000;
const ZEROING_STEP: u64 = 256 << 20;

pub struct Drive {
    pub primary: Primary<KernelPage, Window, Tsc>,
    table: primary::Namespace,
    namespaces: Vec<Namespace>,
}

pub fn kernel_rings(iommu: &mut Iommu) -> Result<Rings<KernelPage>, Error> {
    Ok(Rings { submissions: iommu.kernel_page()?, completions: iommu.kernel_page()? })
}

impl Drive {
    pub fn new(endpoint: &Endpoint<Window>, iommu: &mut Iommu) -> Result<Self, Error> {
        let regions = endpoint.regions();
        if regions[0].end - regions[0].start < REGISTERS_LEN {
            return Err(Error::Lacks("some of its registers"));
        }
        // The kernel polls, so the interrupt stays masked.
        MsiX::enable(&Machine::KERNEL, &endpoint.function, &regions, 1)?;
        let (admin, io, buffer) =
            (kernel_rings(iommu)?, kernel_rings(iommu)?, iommu.kernel_page()?);
        iommu.attach(endpoint.function.address(), Reach::Kernel);
        let registers = Machine::KERNEL.registers(regions[0].clone());
        let mut primary = Primary::start(registers, Memory { admin, io, buffer }, Tsc)?;

        let found = primary.gather_namespaces()?;
        let table = found.iter().find(|namespace| namespace.id == TABLE_NAMESPACE);
        let table = *table.ok_or(Error::Lacks("namespace 1, for the VSA table"))?;
        primary.attach(TABLE_NAMESPACE, Some(primary.id()))?;
        let in_bytes = |primary::Namespace { id, sectors, sector_size }| Namespace {
            id,
            size: sectors * u64::from(sector_size),
            sector_size,
        };
        Ok(Self { primary, table, namespaces: found.into_iter().map(in_bytes).collect() })
    }

    /// Returns how many bytes it zeroed. A namespace has one controller at a time, so this borrows it
    /// from any VSIC that has it.
    fn zero_until(
        &mut self,
        Extent { namespace, offset, len }: Extent,
        deadline: u64,
    ) -> Result<u64, Error> {
        let space = self.namespaces.iter().find(|space| space.id == namespace);
        let sector = u64::from(space.expect("it is in the pool").sector_size);
        let (primary, mut done) = (&mut self.primary, 0);
        let holder = primary.holder(namespace);
        let outcome = primary.attach(namespace, Some(primary.id())).and_then(|()| {
            while done < len {
                let end = len.min(done + ZEROING_STEP);
                primary.zero(namespace, (offset + done) / sector..(offset + end) / sector)?;
                done = end;
                if done < len && clock::now() >= deadline {
                    return Ok(());
                }
            }
            primary.flush(namespace)
        });
        outcome.and(primary.attach(namespace, holder)).map(|()| done)
    }
}

impl Pool for Drive {
    type Error = Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.primary.read(self.table, offset, buffer)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.primary.write(self.table, offset, bytes)
    }

    fn flush_table(&mut self) -> Result<(), Error> {
        self.primary.flush(TABLE_NAMESPACE)
    }

    fn zero(&mut self, extent: Extent) -> Result<(), Error> {
        self.zero_until(extent, u64::MAX).map(drop)
    }

    fn zero_some(&mut self, extent: Extent) -> Result<u64, Error> {
        self.zero_until(extent, clock::now() + ZEROING_TIME)
    }
}

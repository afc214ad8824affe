//! A real NVMe function. Whoever can map its registers can reach all of the drive, so only the mediator is
//! given it, once the control plane has opened the table.

use crate::clock::Monotonic;
use crate::memory::{Mapped, Piece};
use crate::pci::{Address, System};
use crate::vfio::{Device, Domain};
use anyhow::Result;
use arrakis_abi::{Handle, boot::Claim, control::VsicInfo};
use arrakis_drivers::hal::{Dma, Mmio, Window};
use arrakis_drivers::nvme::controller::{self, Controller, DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::{self, Memory, Primary};
use arrakis_drivers::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE};
use arrakis_drivers::nvme::quirks::Quirks;
use arrakis_drivers::platform::PAGE;
use arrakis_policy::plane;
use arrakis_policy::vsa::{self, Namespace, Plain, Table};
use std::io;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Drive {
    pub pool: Plain<Disk>,
    pub device: Device,
    pub doorbells: Piece,
    pub is_lent: bool,
    registers: Window,
    admin: Rings<Page>,
    quirks: Quirks,
}

pub struct Disk {
    primary: Primary<Page, Window, Monotonic>,
    namespace: primary::Namespace,
}

/// It stays pinned for as long as the process lives.
#[derive(Clone, Copy)]
struct Page {
    window: Window,
    address: u64,
}

impl Drive {
    /// `domain` is the mediator's.
    pub fn open(address: &Address, domain: &mut Domain, claim: Claim) -> Result<(Table, Self)> {
        let quirks = Quirks::of(System::this().function(address)?.id());
        let device = Device::open(address, domain, 1)?;
        let registers = Mapped::window(&device.registers(0, (DOORBELL_PAGE + PAGE) as u64)?)?;
        let mut page = || {
            let piece = Piece::new("arrakis-drive", PAGE as u64)?;
            io::Result::Ok(Page { window: Mapped::window(&piece)?, address: domain.pin(piece)? })
        };
        let buffer = page()?;
        let mut rings = || io::Result::Ok(Rings { submissions: page()?, completions: page()? });
        let (admin, io) = (rings()?, rings()?);

        device.wake()?;
        let mut primary =
            Primary::start(registers, Memory { admin, io, buffer }, Monotonic, quirks)?;
        let namespace = primary.first_namespace()?;
        let mut pool = Plain::new(Disk { primary, namespace })?;
        let table = Table::claim(&mut pool, claim);
        let stopped = pool.disk.primary.shut_down();
        device.silence();
        let (table, ()) = (table?, stopped?);
        let doorbells = device.registers(DOORBELL_PAGE as u64, PAGE as u64)?;
        Ok((table, Self { pool, device, doorbells, is_lent: false, registers, admin, quirks }))
    }

    pub fn start(&self, plane::Rings { address, len, depth }: plane::Rings) -> Result<VsicInfo> {
        let bytes = |entry: usize| (usize::from(depth) * entry).next_multiple_of(PAGE) as u64;
        let fits = depth >= 2 && bytes(COMMAND_SIZE) + bytes(COMPLETION_SIZE) <= len;
        anyhow::ensure!(fits, "its rings do not fit their memory");
        self.device.wake()?;
        let mut controller =
            Controller::start(self.registers, self.admin, &Monotonic, self.quirks)?;
        let rings = Rings { submissions: address, completions: address + bytes(COMMAND_SIZE) };
        let (depth, primary) = (depth.min(controller.max_depth()), &self.pool.disk.primary);
        let doorbells = controller.create_io_queue(&Monotonic, rings, depth)?;
        Ok(VsicInfo {
            handle: Handle(0),
            submission_doorbell: doorbells.submissions as u32,
            completion_doorbell: doorbells.completions as u32,
            depth,
            max_transfer: primary.max_transfer(),
            max_zeroes: primary.max_zeroes(),
            ring_len: None,
            uring: None,
            virtio_namespaces: None,
        })
    }

    /// One that will not shut down is cut off and reset all the same.
    pub fn stop(&mut self) -> Result<()> {
        let outcome = controller::stop(&self.registers, &Monotonic, self.quirks);
        self.device.reset();
        self.is_lent = false;
        Ok(outcome?)
    }
}

impl vsa::Disk for Disk {
    type Error = io::Error;

    fn namespace(&self) -> Namespace {
        let primary::Namespace { id, sectors, sector_size } = self.namespace;
        Namespace { id, size: sectors * u64::from(sector_size), sector_size }
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.primary.read(self.namespace, offset, buffer).map_err(io::Error::other)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.primary.write(self.namespace, offset, bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.primary.flush(self.namespace.id).map_err(io::Error::other)
    }
}

impl Mmio for Page {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.window.read(offset)
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.window.write(offset, value);
    }
}

impl Dma for Page {
    fn device_address(&self) -> u64 {
        self.address
    }
}

//! A real NVMe function. Whoever can map its registers can reach all of the drive, so only the mediator is
//! given it, once the control plane has opened the table.

use crate::clock::Monotonic;
use crate::memory::{Mapped, Piece};
use crate::pci::{Address, System};
use crate::vfio::{Device, Domain};
use anyhow::{Context, Result};
use arrakis_abi::{boot::Claim, control::VsicInfo};
use arrakis_drivers::hal::{DmaWindow, Window};
use arrakis_drivers::nvme::controller::{DOORBELL_PAGE, Rings};
use arrakis_drivers::nvme::primary::{self, Memory, Primary};
use arrakis_drivers::nvme::quirks::Quirks;
use arrakis_drivers::platform::PAGE;
use arrakis_policy::plane;
use arrakis_policy::vsa::{self, Namespace, Plain, Table};
use std::io;

pub struct Drive {
    pub pool: Plain<Disk>,
    pub device: Device,
    pub doorbells: Piece,
    pub is_lent: bool,
    registers: Window,
}

pub struct Disk {
    primary: Primary<DmaWindow, Window, Monotonic>,
    namespace: primary::Namespace,
}

impl Drive {
    /// `domain` is the mediator's.
    pub fn open(address: &Address, domain: &mut Domain, claim: Claim) -> Result<(Table, Self)> {
        let quirks = Quirks::of(System::this().function(address)?.id());
        let device = Device::open(address, domain, 1)?;
        let registers = Mapped::window(&device.registers(0, (DOORBELL_PAGE + PAGE) as u64)?)?;
        // These stay pinned for as long as the process lives.
        let mut page = || {
            let piece = Piece::new("arrakis-drive", PAGE as u64)?;
            io::Result::Ok(DmaWindow {
                window: Mapped::window(&piece)?,
                address: domain.pin(piece)?,
            })
        };
        let buffer = page()?;
        let mut rings = || io::Result::Ok(Rings { submissions: page()?, completions: page()? });
        let (admin, io) = (rings()?, rings()?);

        device.wake()?;
        let memory = Memory { admin, io, buffer, lent_admin: admin };
        let mut primary = Primary::start(registers, memory, Monotonic, quirks)?;
        let namespace = primary.first_namespace()?;
        let mut pool = Plain::new(Disk { primary, namespace })?;
        let table = Table::claim(&mut pool, claim);
        let stopped = pool.disk.primary.shut_down();
        device.silence();
        let (table, ()) = (table?, stopped?);
        let doorbells = device.registers(DOORBELL_PAGE as u64, PAGE as u64)?;
        Ok((table, Self { pool, device, doorbells, is_lent: false, registers }))
    }

    pub fn start(&self, plane::Rings { address, len, depth }: plane::Rings) -> Result<VsicInfo> {
        self.device.wake()?;
        let started =
            self.pool.disk.primary.start_lent(self.registers, address..address + len, depth);
        let fitted = || started?.context("its rings do not fit their memory");
        fitted().inspect_err(|_| self.device.silence())
    }

    /// One that will not shut down is cut off and reset all the same.
    pub fn stop(&mut self) -> Result<()> {
        let outcome = self.pool.disk.primary.stop_lent(&self.registers);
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

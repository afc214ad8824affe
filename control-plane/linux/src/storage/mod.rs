//! VSICs: io_urings over the state folder, or else a real drive.

mod drive;
mod folder;
mod images;
mod ring;

pub use drive::Drive;
pub use folder::{Folder, check_direct};
pub use images::Images;
pub use ring::Ring;

use crate::host::{Linux, Owned};
use crate::memory::Memory;
use arrakis_abi::Error;
use arrakis_abi::control::VsicInfo;
use arrakis_abi::linux::Uring;
use arrakis_policy::plane::{self, App, Function, Line, Setback};
use arrakis_policy::vsa::{self, Pool as _, TABLE_NAMESPACE, Table};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

/// How many direct VSICs a state folder has.
pub const FUNCTIONS: usize = 64;
const MAX_TRANSFER: u32 = 1 << 20;
pub const DRIVE_LINE: Line = 0x200;

/// Above the switch's lines.
pub fn line(ring: u8) -> Line {
    0x100 + Line::from(ring)
}

type Pool = dyn vsa::Pool<Error = io::Error>;

pub enum Disks {
    Folder(Folder),
    Drive(Box<Drive>),
}

pub enum Vsic {
    Ring(Lease),
    Drive,
}

pub struct Lease {
    app: App,
    ring: u8,
    namespaces: Vec<u32>,
}

impl Disks {
    pub fn pool(&mut self) -> &mut Pool {
        match self {
            Self::Folder(folder) => &mut folder.images,
            Self::Drive(drive) => &mut drive.pool,
        }
    }

    pub fn folder(&self) -> Option<&Folder> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    pub fn drive(&self) -> Option<&Drive> {
        if let Self::Drive(drive) = self { Some(drive) } else { None }
    }
}

impl Linux {
    fn ring_of(&mut self, lease: &Lease) -> &mut Ring {
        let run = self.applications[usize::from(lease.app)].run.as_mut().expect("its holder runs");
        &mut run.rings[usize::from(lease.ring)]
    }

    fn report(&mut self, error: io::Error) -> Error {
        if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
            return Error::NoSpace;
        }
        self.warnings.push(match self.disks.drive() {
            Some(drive) => format!("the drive {} failed: {error}", drive.device.address),
            None => format!("the state folder failed: {error}"),
        });
        Error::Device
    }

    fn take_file(&mut self, lease: &Lease, namespace: u32) {
        // If this fails the file stays locked, so nobody else is given it.
        if let Err(error) = self.ring_of(lease).set_file(namespace, None) {
            self.report(error);
        }
    }
}

impl plane::Storage for Linux {
    type Vsic = Vsic;
    type Pool = Pool;

    fn store(&mut self) -> Option<(&mut Table, &mut Pool)> {
        Some((&mut self.table, self.disks.pool()))
    }

    fn explain(&mut self, error: vsa::Error<io::Error>) -> Error {
        match error {
            vsa::Error::Pool(error) => self.report(error),
            error => self.report(io::Error::other(error.to_string())),
        }
    }

    fn storage_functions(&self) -> usize {
        self.disks.drive().map_or(FUNCTIONS, |_| 1)
    }

    fn create_vsic(&mut self, app: App) -> Result<Function<Vsic, Owned>, Setback> {
        let application = &mut self.applications[usize::from(app)];
        if let Disks::Drive(drive) = &mut self.disks {
            if drive.is_lent || !application.is_service {
                return Err(Error::Exhausted.into());
            }
            drive.is_lent = true;
            let registers = Memory::from(drive.doorbells.clone()).into();
            return Ok(Function { id: Vsic::Drive, registers, lines: vec![DRIVE_LINE] });
        }
        let rings = application.run.iter_mut().flat_map(|run| &mut run.rings);
        let (ring, free) =
            (0..).zip(rings).find(|(_, ring)| !ring.is_lent).ok_or(Error::Exhausted)?;
        free.is_lent = true;
        let id = Vsic::Ring(Lease { app, ring, namespaces: Vec::new() });
        Ok(Function { id, registers: Memory::default().into(), lines: vec![line(ring)] })
    }

    fn start_vsic(&mut self, vsic: &mut Vsic, rings: plane::Rings) -> Result<VsicInfo, Error> {
        let Vsic::Ring(lease) = vsic else {
            let started = self.disks.drive().ok_or(Error::Invalid)?.start(rings);
            return started.map_err(|error| self.report(io::Error::other(error)));
        };
        // Linux has made the rings, so the application's go unused.
        Ok(VsicInfo {
            max_transfer: MAX_TRANSFER,
            max_zeroes: 32 << 20,
            uring: Some(Uring { index: lease.ring, ..self.ring_of(lease).layout }),
            ..VsicInfo::default()
        })
    }

    fn attach(&mut self, vsic: &mut Vsic, namespace: u32) -> Result<(), Error> {
        let (Vsic::Ring(lease), Some(folder)) = (vsic, self.disks.folder()) else { return Ok(()) };
        // If there is no other, only the mediator has a VSIC.
        if namespace == TABLE_NAMESPACE && folder.images.namespaces().len() > 1 {
            return Err(Error::Denied);
        }
        if !lease.namespaces.contains(&namespace) {
            let attached = (folder.claim(namespace))
                .and_then(|file| self.ring_of(lease).set_file(namespace, Some(file.as_fd())));
            attached.map_err(|error| self.report(error))?;
            lease.namespaces.push(namespace);
        }
        Ok(())
    }

    fn detach(&mut self, vsic: &mut Vsic, namespace: u32) {
        if let Vsic::Ring(lease) = vsic {
            lease.namespaces.retain(|&other| other != namespace);
            self.take_file(lease, namespace);
        }
    }

    fn destroy_vsic(&mut self, vsic: Vsic) {
        if let Vsic::Ring(lease) = vsic {
            lease.namespaces.iter().for_each(|&namespace| self.take_file(&lease, namespace));
            self.ring_of(&lease).is_lent = false;
        } else if let Disks::Drive(drive) = &mut self.disks
            && let Err(error) = drive.stop()
        {
            self.report(io::Error::other(error));
        }
    }
}

//! The state folder as a drive: an io_uring stands for a function, and a file in it for an attached namespace.

mod images;
mod ring;

pub use images::Images;
pub use ring::Ring;

use crate::host::{Linux, Owned};
use crate::memory::Memory;
use anyhow::{Context, Result, bail, ensure};
use arrakis_abi::control::VsicInfo;
use arrakis_abi::linux::Uring;
use arrakis_abi::{Error, Handle};
use arrakis_policy::plane::{self, App, Function, Line, Setback};
use arrakis_policy::vsa::{self, Pool, TABLE_NAMESPACE, Table};
use rustix::fs::{AtFlags, StatxFlags, statx};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// How many direct VSICs a machine has.
pub const FUNCTIONS: usize = 64;
const MAX_TRANSFER: u32 = 1 << 20;
/// How long the commands of a namespace's last holder may take to end.
const QUIET_TIME: Duration = Duration::from_secs(10);

/// Above the switch's lines.
pub fn line(ring: u8) -> Line {
    0x100 + Line::from(ring)
}

pub struct Disks {
    pub images: Images,
    pub table: Table,
    lock: File,
}

pub struct Vsic {
    app: App,
    ring: u8,
    namespaces: Vec<u32>,
}

impl Disks {
    pub fn open(mut images: Images, lock: File) -> Result<Self> {
        let table = Table::open(&mut images)?;
        Ok(Self { images, table, lock })
    }

    pub fn create_ring(&self) -> Result<Ring> {
        let last = *self.images.namespaces().last().context("there are no disks")?;
        check_direct(self.images.path(last.id)?, last.sector_size)?;
        Ring::new(self.lock.as_fd(), last.id)
    }

    /// The length of the images that the mediator, or else an application, can be given. A write past it would
    /// lengthen one.
    pub fn reach(&self, is_mediator: bool) -> u64 {
        let all = self.images.namespaces();
        let given = if is_mediator { all.into() } else { Table::default().ownable(all) };
        given.iter().map(|namespace| namespace.size).max().unwrap_or(0)
    }

    /// Opens an image once nothing else can write to it. Linux holds a file, and so its lock, until the last
    /// command on it has ended.
    fn claim(&self, namespace: u32) -> io::Result<File> {
        let (file, deadline) =
            (open_direct(self.images.path(namespace)?)?, Instant::now() + QUIET_TIME);
        loop {
            match file.try_lock().map_err(io::Error::from) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                outcome => return outcome.and(Ok(file)),
            }
        }
    }
}

fn open_direct(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(path)
}

pub fn check_direct(path: &Path, sector: u32) -> Result<()> {
    const REMEDY: &str = "put --state on another, such as ext4 or XFS, or use --host kernel";
    let file = match open_direct(path) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            bail!("the state folder's file system has no O_DIRECT; {REMEDY}")
        }
        opened => opened.context("cannot open its disks")?,
    };
    let found = statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)?;
    let is_told = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::DIOALIGN);
    ensure!(
        !is_told || (1..=sector).contains(&found.stx_dio_offset_align),
        "the state folder's file system has no O_DIRECT for sectors of {sector} bytes; {REMEDY}"
    );
    Ok(())
}

impl Linux {
    fn ring_of(&mut self, vsic: &Vsic) -> &mut Ring {
        let run = self.applications[usize::from(vsic.app)].run.as_mut().expect("its holder runs");
        &mut run.rings[usize::from(vsic.ring)]
    }

    fn report(&mut self, error: io::Error) -> Error {
        if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
            return Error::NoSpace;
        }
        self.warnings.push(format!("the state folder failed: {error}"));
        Error::Device
    }
}

impl plane::Storage for Linux {
    type Vsic = Vsic;
    type Pool = Images;

    fn store(&mut self) -> Option<(&mut Table, &mut Images)> {
        Some((&mut self.disks.table, &mut self.disks.images))
    }

    fn explain(&mut self, error: vsa::Error<io::Error>) -> Error {
        match error {
            vsa::Error::Pool(error) => self.report(error),
            error => self.report(io::Error::other(error.to_string())),
        }
    }

    fn storage_functions(&self) -> usize {
        FUNCTIONS
    }

    fn create_vsic(&mut self, app: App) -> Result<Function<Vsic, Owned>, Setback> {
        let rings =
            self.applications[usize::from(app)].run.iter_mut().flat_map(|run| &mut run.rings);
        let (ring, free) =
            (0..).zip(rings).find(|(_, ring)| !ring.is_lent).ok_or(Error::Exhausted)?;
        free.is_lent = true;
        let id = Vsic { app, ring, namespaces: Vec::new() };
        Ok(Function { id, registers: Memory::default().into(), lines: vec![line(ring)] })
    }

    /// Linux has made the rings, so the application's go unused.
    fn start_vsic(&mut self, vsic: &mut Vsic, _: plane::Rings) -> Result<VsicInfo, Error> {
        Ok(VsicInfo {
            handle: Handle(0),
            submission_doorbell: 0,
            completion_doorbell: 0,
            depth: 0,
            max_transfer: MAX_TRANSFER,
            max_zeroes: 32 << 20,
            ring_len: None,
            uring: Some(Uring { index: vsic.ring, ..self.ring_of(vsic).layout }),
            virtio_namespaces: None,
        })
    }

    fn attach(&mut self, vsic: &mut Vsic, namespace: u32) -> Result<(), Error> {
        // If there is no other, only the mediator has a VSIC.
        if namespace == TABLE_NAMESPACE && self.disks.images.namespaces().len() > 1 {
            return Err(Error::Denied);
        }
        if !vsic.namespaces.contains(&namespace) {
            let attached = (self.disks.claim(namespace))
                .and_then(|file| self.ring_of(vsic).set_file(namespace, Some(file.as_fd())));
            attached.map_err(|error| self.report(error))?;
            vsic.namespaces.push(namespace);
        }
        Ok(())
    }

    fn detach(&mut self, vsic: &mut Vsic, namespace: u32) {
        vsic.namespaces.retain(|&other| other != namespace);
        // If this fails the file stays locked, so nobody else is given it.
        if let Err(error) = self.ring_of(vsic).set_file(namespace, None) {
            self.report(error);
        }
    }

    fn destroy_vsic(&mut self, mut vsic: Vsic) {
        while let Some(&namespace) = vsic.namespaces.last() {
            self.detach(&mut vsic, namespace);
        }
        self.ring_of(&vsic).is_lent = false;
    }
}

//! The state folder as a drive: an io_uring stands for a function, and a file in it for an attached namespace.

use super::{Images, Ring};
use anyhow::{Context, Result, bail, ensure};
use arrakis_policy::vsa::{Pool, Table};
use rustix::fs::{AtFlags, StatxFlags, statx};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long the commands of a namespace's last holder may take to end.
const QUIET_TIME: Duration = Duration::from_secs(10);

pub struct Folder {
    pub images: Images,
    pub lock: File,
}

impl Folder {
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
    pub fn claim(&self, namespace: u32) -> io::Result<File> {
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

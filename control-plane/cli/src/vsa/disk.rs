//! An image from `arrakis image`, or the plain drive of a real machine, in a state folder's place.

use anyhow::{Context, Result, bail, ensure};
use arrakis_linux::Images;
use arrakis_policy::vsa::{self, Holds, Namespace, Plain, Pool, TABLE_NAMESPACE, Table};
use rustix::fs::{FlockOperation, fcntl_lock, ioctl_blksszget};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

/// It is only read.
struct Probe<'a>(&'a File, Namespace);

/// Returns its pool, and a file that keeps other commands out. A disk that is not ours is refused.
pub fn open(path: &Path, writable: bool) -> Result<(Images, File)> {
    let kind = path.metadata()?.file_type();
    ensure!(kind.is_file() || kind.is_block_device(), "it is neither a file nor a block device");
    let mut file = File::options().read(true).write(writable).open(path)?;
    file.try_lock().ok().context("it is in use by another arrakis command")?;
    if writable {
        let lock = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
        lock.ok().context("it is in use, as by a virtual machine")?;
    }
    let size = file.seek(SeekFrom::End(0))?;
    let sector_sizes = if kind.is_file() { vec![512, 4096] } else { vec![ioctl_blksszget(&file)?] };
    for sector_size in sector_sizes {
        let namespace = Namespace { id: TABLE_NAMESPACE, size, sector_size };
        let mut pool = Plain::new(Probe(&file, namespace))?;
        let suits = !matches!(Table::read(&mut pool), Err(vsa::Error::SectorSize(_)));
        if suits && vsa::survey(&mut pool)? <= Holds::Room {
            let offset = pool.window().map_or(0, |window| window.offset);
            let images = Images::new([(pool.namespaces()[0], path.into())].into_iter(), writable);
            return Ok((images.starting_at(offset), file));
        }
    }
    bail!("it has neither a VSA table nor a blank partition for one")
}

impl vsa::Disk for Probe<'_> {
    type Error = io::Error;

    fn namespace(&self) -> Namespace {
        self.1
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    fn write(&mut self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Image files as a storage pool.

use arrakis_abi::control::Extent;
use arrakis_policy::vsa::{Namespace, Pool, TABLE_NAMESPACE};
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Images {
    namespaces: Vec<Namespace>,
    paths: Vec<PathBuf>,
    writable: bool,
    /// Where in its file each namespace starts.
    start: u64,
}

impl Images {
    pub fn new(images: impl Iterator<Item = (Namespace, PathBuf)>, writable: bool) -> Self {
        let (namespaces, paths) = images.unzip();
        Self { namespaces, paths, writable, start: 0 }
    }

    /// For a pool that is a partition.
    pub fn starting_at(self, start: u64) -> Self {
        Self { start, ..self }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub(crate) fn path(&self, namespace: u32) -> io::Result<&Path> {
        let place = self.namespaces.iter().position(|one| one.id == namespace);
        Ok(&self.paths[place.ok_or(io::ErrorKind::NotFound)?])
    }

    pub fn file(&self, namespace: u32) -> io::Result<File> {
        File::options().read(true).write(self.writable).open(self.path(namespace)?)
    }
}

impl Pool for Images {
    type Error = io::Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.read_exact_at(buffer, self.start + offset)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.write_all_at(bytes, self.start + offset)
    }

    fn flush_table(&mut self) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.sync_data()
    }

    fn zero_some(&mut self, Extent { namespace, offset, len }: Extent) -> io::Result<u64> {
        let file = self.file(namespace)?;
        fallocate(
            &file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            self.start + offset,
            len,
        )?;
        file.sync_all().map(|()| len)
    }
}

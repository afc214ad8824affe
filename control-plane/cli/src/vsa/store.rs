//! A state folder's images as a storage pool, with its VSA table.

use super::volume::{SECTOR, Volume};
use crate::state::State;
use anyhow::{Context, Result};
use arrakis_abi::control::Extent;
use arrakis_policy::vsa::{self, Area, Namespace, Pool, TABLE_NAMESPACE, Table};
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub struct Store {
    pub images: Images,
    pub table: Table,
}

impl Store {
    /// Opens the images read-only, so that nothing can change.
    pub fn read(state: State) -> Result<Self> {
        let mut images = Images::new(state, false);
        let table = Table::read(&mut images).with_context(|| images.describe())?;
        Ok(Self { images, table })
    }

    pub fn open(state: State) -> Result<Self> {
        let mut images = Images::new(state, true);
        let table = Table::open(&mut images).with_context(|| images.describe())?;
        Ok(Self { images, table })
    }

    pub fn area(&self, name: &str) -> Result<&Area> {
        self.table.get(name).with_context(|| {
            let names: Vec<_> = self.table.list().iter().map(|area| area.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("{} has no VSA `{name}`; it has {others}", self.images.describe())
        })
    }

    /// The VSA as a device whose writes stay in memory.
    pub fn view(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::view(self.images.file(area.namespace())?, area.size()))
    }

    pub fn volume(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::writable(self.images.file(area.namespace())?, area.size()))
    }
}

pub struct Images {
    state: State,
    namespaces: Vec<Namespace>,
    writable: bool,
}

impl Images {
    fn new(state: State, writable: bool) -> Self {
        let namespaces = state
            .images()
            .map(|image| Namespace {
                id: image.namespace,
                size: image.len,
                sector_size: SECTOR as u32,
            })
            .collect();
        Self { state, namespaces, writable }
    }

    fn describe(&self) -> String {
        format!("state folder {}", self.state.path().display())
    }

    fn file(&self, namespace: u32) -> io::Result<File> {
        let image = self.state.image(namespace).ok_or(io::ErrorKind::NotFound)?;
        File::options().read(true).write(self.writable).open(image.path)
    }
}

impl Pool for Images {
    type Error = io::Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.read_exact_at(buffer, offset)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.write_all_at(bytes, offset)
    }

    fn flush_table(&mut self) -> io::Result<()> {
        self.file(TABLE_NAMESPACE)?.sync_data()
    }

    fn zero(&mut self, Extent { namespace, offset, len }: Extent) -> io::Result<()> {
        let file = self.file(namespace)?;
        fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len)?;
        file.sync_all()
    }
}

/// Whether `error` from opening a store says that its table is damaged.
pub fn is_damaged_table(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<vsa::Error<io::Error>>(), Some(vsa::Error::Damaged))
}

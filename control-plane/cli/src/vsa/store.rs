//! A state folder's images as a storage pool, with its VSA table.

use super::pieces::Pieces;
use super::volume::{SECTOR, Volume};
use crate::state::{self, State};
use anyhow::{Context, Result};
use arrakis_abi::{control::Extent, extents};
use arrakis_policy::vsa::{self, Area, Namespace, Pool, TABLE_NAMESPACE, Table};
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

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
        Ok(Volume::view(self.pieces(area)?))
    }

    pub fn volume(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::writable(self.pieces(area)?))
    }

    fn pieces(&self, area: &Area) -> io::Result<Pieces> {
        let images = extents::namespaces(&area.extents).map(|id| Ok((id, self.images.file(id)?)));
        Ok(Pieces { images: images.collect::<io::Result<_>>()?, extents: area.extents.clone() })
    }
}

/// The table of a state folder, and the namespaces, with no lock taken. A table that is missing or cannot
/// be read counts as empty: whoever opens the folder will say why.
pub fn peek(path: &Path) -> (Table, Vec<Namespace>) {
    let mut images = Images::at(path, false);
    (Table::read(&mut images).unwrap_or_default(), images.namespaces)
}

pub struct Images {
    path: PathBuf,
    /// Holds the folder's lock.
    _state: Option<State>,
    namespaces: Vec<Namespace>,
    writable: bool,
}

impl Images {
    fn new(state: State, writable: bool) -> Self {
        let images = Self::at(state.path(), writable);
        Self { _state: Some(state), ..images }
    }

    fn at(path: &Path, writable: bool) -> Self {
        let namespaces = state::images(path)
            .map(|image| Namespace {
                id: image.namespace,
                size: image.len,
                sector_size: SECTOR as u32,
            })
            .collect();
        Self { path: path.into(), _state: None, namespaces, writable }
    }

    fn describe(&self) -> String {
        format!("state folder {}", self.path.display())
    }

    fn file(&self, namespace: u32) -> io::Result<File> {
        let image = state::images(&self.path)
            .find(|image| image.namespace == namespace)
            .ok_or(io::ErrorKind::NotFound)?;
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

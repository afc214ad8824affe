//! A state folder's images, or a disk, as a storage pool, with its VSA table.

use super::pieces::Pieces;
use super::volume::Volume;
use crate::state::{self, Choice, Layout, State};
use anyhow::{Context, Result};
use arrakis_abi::{control::Extent, extents};
use arrakis_linux::Images;
use arrakis_policy::vsa::{self, Area, Namespace, Pool, Table};
use std::path::Path;
use std::{any::Any, io};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Folder(&'a Path),
    /// Likewise, but it is made if it is missing.
    NewFolder(&'a Path, Choice),
    Disk(&'a Path),
}

pub struct Store {
    pub images: Images,
    pub table: Table,
    name: String,
    _lock: Box<dyn Any>,
}

impl Store {
    /// Opens the images read-only, so that nothing can change.
    pub fn read(source: Source) -> Result<Self> {
        Self::new(source, false)
    }

    pub fn open(source: Source) -> Result<Self> {
        Self::new(source, true)
    }

    fn new(source: Source, writable: bool) -> Result<Self> {
        let folder = |state: State| {
            let name = format!("state folder {}", state.path().display());
            (images(state.path(), writable), name, Box::new(state) as Box<dyn Any>)
        };
        let (mut images, name, _lock) = match source {
            Source::Folder(path) => folder(State::open(path)?),
            Source::NewFolder(path, choice) => folder(State::open_or_create(path, choice)?),
            Source::Disk(path) => {
                let name = format!("disk {}", path.display());
                let (images, lock) = super::disk::open(path, writable).context(name.clone())?;
                (images, name, Box::new(lock) as _)
            }
        };
        let table = if writable { Table::open(&mut images) } else { Table::read(&mut images) };
        Ok(Self { table: table.context(name.clone())?, images, name, _lock })
    }

    pub fn area(&self, name: &str) -> Result<&Area> {
        self.table.get(name).with_context(|| {
            let names: Vec<_> = self.table.list().iter().map(|area| area.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("{} has no VSA `{name}`; it has {others}", self.name)
        })
    }

    /// The VSA as a device whose writes stay in memory.
    pub fn view(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::view(self.pieces(area)?, area.sector_size(self.images.namespaces())))
    }

    pub fn volume(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::writable(self.pieces(area)?, area.sector_size(self.images.namespaces())))
    }

    fn pieces(&self, area: &Area) -> io::Result<Pieces> {
        let images = extents::namespaces(&area.extents).map(|id| Ok((id, self.images.file(id)?)));
        let in_file = |&it: &Extent| Extent { offset: self.images.start() + it.offset, ..it };
        let extents = area.extents.iter().map(in_file).collect();
        Ok(Pieces { images: images.collect::<io::Result<_>>()?, extents })
    }
}

/// The table of a state folder, and the namespaces, with no lock taken. A table that is missing or cannot
/// be read counts as empty: whoever opens the folder will say why.
pub fn peek(path: &Path, choice: Choice) -> (Table, Vec<Namespace>) {
    let mut images = images_as(path, choice, false);
    (Table::read(&mut images).unwrap_or_default(), images.namespaces().into())
}

/// It takes no lock.
pub fn images(path: &Path, writable: bool) -> Images {
    images_as(path, Choice::default(), writable)
}

fn images_as(path: &Path, choice: Choice, writable: bool) -> Images {
    let layout @ Layout { sector_size, .. } = state::layout(path, choice);
    let namespace = |image: state::Image| {
        (Namespace { id: image.namespace, size: image.len, sector_size }, image.path)
    };
    Images::new(layout.images(path).map(namespace), writable)
}

/// Whether `error` from opening a store says that its table is damaged.
pub fn is_damaged_table(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<vsa::Error<io::Error>>(), Some(vsa::Error::Damaged))
}

//! A state folder's images as a storage pool, with its VSA table.

use super::pieces::Pieces;
use super::volume::Volume;
use crate::state::{self, Choice, Layout, State};
use anyhow::{Context, Result};
use arrakis_abi::extents;
use arrakis_linux::Images;
use arrakis_policy::vsa::{self, Area, Namespace, Pool, Table};
use std::io;
use std::path::Path;

pub struct Store {
    pub images: Images,
    pub table: Table,
    /// Holds the folder's lock.
    state: State,
}

impl Store {
    /// Opens the images read-only, so that nothing can change.
    pub fn read(state: State) -> Result<Self> {
        let mut images = images(state.path(), false);
        let table = Table::read(&mut images).with_context(|| describe(&state))?;
        Ok(Self { images, table, state })
    }

    pub fn open(state: State) -> Result<Self> {
        let mut images = images(state.path(), true);
        let table = Table::open(&mut images).with_context(|| describe(&state))?;
        Ok(Self { images, table, state })
    }

    pub fn area(&self, name: &str) -> Result<&Area> {
        self.table.get(name).with_context(|| {
            let names: Vec<_> = self.table.list().iter().map(|area| area.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("{} has no VSA `{name}`; it has {others}", describe(&self.state))
        })
    }

    /// The VSA as a device whose writes stay in memory.
    pub fn view(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::view(self.pieces(area)?, self.state.layout().sector_size))
    }

    pub fn volume(&self, area: &Area) -> Result<Volume> {
        Ok(Volume::writable(self.pieces(area)?, self.state.layout().sector_size))
    }

    fn pieces(&self, area: &Area) -> io::Result<Pieces> {
        let images = extents::namespaces(&area.extents).map(|id| Ok((id, self.images.file(id)?)));
        Ok(Pieces { images: images.collect::<io::Result<_>>()?, extents: area.extents.clone() })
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

fn describe(state: &State) -> String {
    format!("state folder {}", state.path().display())
}

/// Whether `error` from opening a store says that its table is damaged.
pub fn is_damaged_table(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<vsa::Error<io::Error>>(), Some(vsa::Error::Damaged))
}

//! Creating, resizing and removing VSAs.

use super::contents::Contents;
use super::store::{Source, Store};
use crate::size::Size;
use crate::state::{AREA_LEN, SHARED_LEN};
use anyhow::{Result, bail, ensure};
use arrakis_abi::extents;
use arrakis_policy::vsa::{self, Area, Pool};
use std::io;

pub fn create(source: Source, name: &str, size: Size, shared: bool) -> Result<()> {
    ensure!(arrakis_policy::is_valid_name(name), vsa::Error::<io::Error>::Name);
    let size = in_bytes(size)?;
    let Store { images, table, .. } = &mut Store::open(source)?;
    ensure!(table.get(name).is_none(), "it exists");
    let shared = shared || size > AREA_LEN || table.ownable(images.namespaces()).is_empty();
    table.create(images, name, shared)?;
    if let Err(error) = table.resize(images, name, size) {
        table.delete(images, name)?;
        return Err(error.into());
    }
    Ok(())
}

pub fn resize(store: &mut Store, name: &str, size: Size) -> Result<()> {
    let area = store.area(name)?.clone();
    let size = in_bytes(size)?.next_multiple_of(area.sector_size(store.images.namespaces()).into());
    let fits = size <= AREA_LEN || area.owned_namespace().is_none();
    ensure!(fits, "it owns a namespace, which holds at most {}", Size(AREA_LEN));
    if size < area.size() {
        ensure_fits(store, &area, size)?;
    }
    store.table.resize(&mut store.images, name, size)?;
    // Gives what was cut off back to the host.
    Ok(extents::locate(&area.extents, size, u64::MAX).try_for_each(|cut| store.images.zero(cut))?)
}

pub fn remove(store: &mut Store, name: &str, force: bool) -> Result<()> {
    let is_empty = store.view(store.area(name)?)?.is_blank_from(0)?;
    ensure!(is_empty || force, "it holds data; --force erases it");
    Ok(store.table.delete(&mut store.images, name)?)
}

fn in_bytes(Size(bytes): Size) -> Result<u64> {
    ensure!(bytes <= SHARED_LEN, "a VSA holds at most {}", Size(SHARED_LEN));
    Ok(bytes)
}

fn ensure_fits(store: &Store, area: &Area, size: u64) -> Result<()> {
    let (what, needed) = match Contents::of(store, area)? {
        Contents::Log { needed } => ("Caladan log", needed),
        Contents::FileSystem(_) => {
            let report = arrakis_fs::check(store.view(area)?)?;
            ensure!(report.damage.is_empty(), "it is damaged; `arrakis vsa check` says where");
            ("file system", report.min_size)
        }
        Contents::Empty => return Ok(()),
        Contents::Unknown if store.view(area)?.is_blank_from(size)? => return Ok(()),
        Contents::Unknown => bail!("it holds data past that point"),
    };
    ensure!(size >= needed, "its {what} needs {} KiB", needed.div_ceil(1024));
    Ok(())
}

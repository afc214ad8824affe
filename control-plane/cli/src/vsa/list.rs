//! Listing VSAs, and the files in one.

use super::contents::Contents;
use super::files::Files;
use super::printable;
use super::store::Store;
use crate::size::Size;
use anyhow::{Context, Result};
use arrakis_fs::{BLOCK_SIZE, Kind};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn areas(store: &Store) -> Result<String> {
    let width = store.table.list().iter().map(|area| area.name.len()).fold(4, usize::max);
    let mut text = format!("{:width$}  {:>10}  NAMESPACE  HOLDS\n", "NAME", "SIZE");
    for area in store.table.list() {
        let holds = match Contents::of(store, area) {
            Ok(Contents::Empty) => "nothing".into(),
            Ok(Contents::Log { .. }) => "a Caladan log".into(),
            Ok(Contents::FileSystem(files)) => {
                let free = files.fs.statfs().free_blocks * BLOCK_SIZE as u64;
                format!("a file system, {} free", Size(free))
            }
            Ok(Contents::Unknown) => "data in an unknown format".into(),
            Err(error) => format!("something unreadable: {error:#}"),
        };
        let (name, size) = (&area.name, Size(area.size()).to_string());
        let namespace = if area.owned_namespace().is_some() { "its own" } else { "shared" };
        writeln!(text, "{name:width$}  {size:>10}  {namespace:9}  {holds}")?;
    }
    Ok(text)
}

pub fn files(store: &Store, name: &str, path: &Path) -> Result<String> {
    let area = store.area(name)?;
    let mut files = Files::read(store, area).with_context(|| format!("the VSA `{name}`"))?;
    let found =
        files.find(path).with_context(|| format!("{} in the VSA `{name}`", path.display()))?;
    let entries = match found.kind {
        Kind::Directory => files.children(found.ino)?,
        _ => vec![(path.as_os_str().as_bytes().into(), found)],
    };
    let mut text = String::new();
    for (name, stat) in entries {
        let (size, suffix) = match stat.kind {
            Kind::File => (stat.size.to_string(), String::new()),
            Kind::Directory => ("-".into(), "/".into()),
            Kind::Socket => ("-".into(), "=".into()),
            Kind::Fifo => ("-".into(), "|".into()),
            Kind::Symlink => {
                let target = files.fs.blocking(|fs| fs.readlink(stat.ino))?;
                ("-".into(), format!(" -> {}", printable(&target)))
            }
        };
        writeln!(text, "{size:>12}  {}{suffix}", printable(&name))?;
    }
    Ok(text)
}

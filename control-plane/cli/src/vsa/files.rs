//! A VSA's file system, by path.

use super::contents::Contents;
use super::printable;
use super::store::Store;
use super::volume::Volume;
use anyhow::{Result, bail, ensure};
use arrakis_fs::{Error, FileSystem, Ino, Kind, MountError, Options, ROOT, Stat, Time};
use arrakis_policy::vsa::Area;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::time::{SystemTime, UNIX_EPOCH};

/// How deep a copied folder may go. It also ends a cycle in a forged file system.
const MAX_DEPTH: usize = 256;

/// How much of a file is copied at a time.
pub const CHUNK: usize = 1 << 20;

pub struct Files {
    pub fs: FileSystem<Volume>,
}

impl Files {
    pub fn mount(volume: Volume) -> Result<Self, MountError> {
        Ok(Self { fs: FileSystem::mount(volume, Options::default(), now())? })
    }

    /// `volume` must be blank.
    pub fn format(volume: Volume) -> Result<Self, MountError> {
        Ok(Self { fs: FileSystem::format(volume, Options::default(), now())? })
    }

    /// Recovers the file system in memory only.
    pub fn read(store: &Store, area: &Area) -> Result<Self> {
        match Contents::of(store, area)? {
            Contents::FileSystem(files) => Ok(*files),
            Contents::Empty => bail!("it is empty"),
            Contents::Log { .. } => bail!("it holds a Caladan log, not a file system"),
            Contents::Unknown => bail!("it holds something that is not an Arrakis file system"),
        }
    }

    /// Follows no symbolic link: one may well point outside the VSA.
    pub fn find(&mut self, path: &Path) -> Result<Stat, Error> {
        let mut found = self.fs.blocking(|fs| fs.stat(ROOT))?;
        for part in path.components().filter(|&part| part != Component::RootDir) {
            found = self.fs.blocking(|fs| fs.lookup(found.ino, part.as_os_str().as_bytes()))?;
        }
        Ok(found)
    }

    pub fn child(&mut self, folder: Ino, name: &[u8]) -> Result<Option<Stat>, Error> {
        match self.fs.blocking(|fs| fs.lookup(folder, name)) {
            Err(Error::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    /// In order of name. Each name is safe to join to a host's path.
    pub fn children(&mut self, folder: Ino) -> Result<Vec<(Vec<u8>, Stat)>> {
        let (mut children, mut cookie) = (Vec::new(), 0);
        while let Some(entry) = self.fs.blocking(|fs| fs.readdir(folder, cookie))? {
            ensure!(entry.next > cookie, Error::Damaged);
            cookie = entry.next;
            if !matches!(&entry.name[..], b"." | b"..") {
                let is_plain = !entry.name.is_empty() && !entry.name.contains(&b'/');
                ensure!(is_plain, "`{}` is not a file's name", printable(&entry.name));
                children.push((entry.name, self.fs.blocking(|fs| fs.stat(entry.ino))?));
            }
        }
        children.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(children)
    }

    /// Removes a name if it is there, with everything under it.
    pub fn remove(&mut self, folder: Ino, name: &[u8], depth: usize) -> Result<()> {
        match self.child(folder, name)? {
            Some(Stat { kind: Kind::Directory, ino, .. }) => {
                for (name, _) in self.children(ino)? {
                    self.remove(ino, &name, deeper(depth)?)?;
                }
                self.fs.blocking(|fs| fs.rmdir(folder, name, now()))?;
            }
            Some(_) => self.fs.blocking(|fs| fs.unlink(folder, name, now()))?,
            None => {}
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        let ticket = self.fs.blocking(|fs| fs.sync(None))?;
        self.fs.blocking(|fs| fs.require_durable(ticket))
    }
}

pub fn deeper(depth: usize) -> Result<usize> {
    ensure!(depth < MAX_DEPTH, "folders are nested more than {MAX_DEPTH} deep");
    Ok(depth + 1)
}

pub fn now() -> Time {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Time { seconds: since.as_secs() as i64, nanos: since.subsec_nanos() }
}

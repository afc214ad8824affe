//! Directory entries. An entry's key is the hash of its name, which is also its cookie.

use arrayvec::ArrayVec;
use caladan_log::device::Device;
use xxhash_rust::xxh64::xxh64;

use crate::format::{Inode, Item, Key, item_size};
use crate::{DirEntry, Error, FileSystem, Ino, Kind, MAX_NAME, Result, Stat, Time};

/// The low bits of a key tell apart names with the same hash.
const COLLISIONS: u64 = 0xff;
/// The inode number and its kind come before the name.
const HEADER: usize = 9;

/// A private copy, since the caller's may change.
pub struct Name(ArrayVec<u8, MAX_NAME>);

impl Name {
    pub fn new(name: &[u8]) -> Result<Self> {
        let name = ArrayVec::try_from(name).map_err(|_| Error::NameTooLong)?;
        if name.is_empty() {
            Err(Error::NotFound)
        } else if name.iter().any(|byte| matches!(byte, 0 | b'/')) {
            Err(Error::Invalid)
        } else {
            Ok(Self(name))
        }
    }

    pub fn is_dots(&self) -> bool {
        matches!(&self.0[..], b"." | b"..")
    }

    pub fn entry_size(&self) -> u64 {
        item_size(HEADER + self.0.len())
    }
}

pub fn decode_entry(value: &[u8]) -> Result<(Ino, Kind, &[u8])> {
    let (&[ino @ .., kind], name) = value.split_first_chunk::<HEADER>().ok_or(Error::Damaged)?;
    Ok((u64::from_le_bytes(ino), Kind::decode(kind)?, name))
}

/// A name in a directory, whether or not it exists.
pub struct Place {
    pub name: Name,
    /// Where the entry is, or would go.
    pub key: Key,
    pub occupant: Option<Ino>,
}

impl<D: Device> FileSystem<D> {
    /// Also knows `.` and `..`.
    pub fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Stat> {
        self.attempt(|fs| {
            let parent = fs.directory(dir)?.parent;
            let name = Name::new(name)?;
            let ino = match &name.0[..] {
                b"." => dir,
                b".." => parent,
                _ => fs.find(dir, name)?.occupant.ok_or(Error::NotFound)?,
            };
            fs.inode(ino).map(|inode| fs.describe(ino, &inode))
        })
    }

    /// The entry at or after `cookie`. Cookie 0 starts with `.` and `..`.
    pub fn readdir(&mut self, dir: Ino, cookie: u64) -> Result<Option<DirEntry>> {
        self.attempt(|fs| {
            let inode = fs.directory(dir)?;
            let entry = |(ino, kind, name): (Ino, Kind, &[u8]), next| DirEntry {
                name: name.into(),
                ino,
                kind,
                next,
            };
            if inode.links == 0 || cookie > Key::MAX_INDEX {
                return Ok(None);
            }
            match cookie {
                0 => return Ok(Some(entry((dir, Kind::Directory, b"."), 1))),
                1 => return Ok(Some(entry((inode.parent, Kind::Directory, b".."), 2))),
                _ => {}
            }
            let key = |index| Key::new(dir, Item::Entry, index);
            let Some(key) = fs.store.first(&mut fs.disk, key(cookie), key(Key::MAX_INDEX))? else {
                return Ok(None);
            };
            let value = fs.store.get(&mut fs.disk, key)?.ok_or(Error::Damaged)?;
            Ok(Some(entry(decode_entry(value)?, key.index() + 1)))
        })
    }

    pub(crate) fn directory(&mut self, ino: Ino) -> Result<Inode> {
        Some(self.inode(ino)?)
            .filter(|inode| inode.kind == Kind::Directory)
            .ok_or(Error::NotDirectory)
    }

    pub(crate) fn find(&mut self, dir: Ino, name: Name) -> Result<Place> {
        let hash =
            (xxh64(&name.0, self.superblock.seed.get()) >> 2 & !COLLISIONS).max(COLLISIONS + 1);
        let key = |index| Key::new(dir, Item::Entry, index);
        let (mut next, mut vacant, last) = (hash, hash, hash + COLLISIONS);
        while next <= last
            && let Some(key) = self.store.first(&mut self.disk, key(next), key(last))?
        {
            let (ino, _, stored) =
                decode_entry(self.store.get(&mut self.disk, key)?.ok_or(Error::Damaged)?)?;
            if stored == &name.0[..] {
                return Ok(Place { name, key, occupant: Some(ino) });
            }
            vacant += u64::from(key.index() == vacant);
            next = key.index() + 1;
        }
        if vacant > last {
            Err(Error::NoSpace)
        } else {
            Ok(Place { name, key: key(vacant), occupant: None })
        }
    }

    /// Fills a vacant place. The caller stores `parent`.
    pub(crate) fn add_entry(
        &mut self,
        parent: &mut Inode,
        place: &Place,
        ino: Ino,
        kind: Kind,
        now: Time,
    ) {
        let header = ino.to_le_bytes().into_iter().chain([kind.encode()]);
        let value: ArrayVec<u8, { HEADER + MAX_NAME }> =
            header.chain(place.name.0.iter().copied()).collect();
        self.set(place.key, Some(&value));
        self.totals.metadata += place.name.entry_size();
        parent.size += 1;
        parent.links = parent.links.saturating_add((kind == Kind::Directory).into());
        parent.modified(now);
    }

    /// Vacates a place. The caller stores `parent`.
    pub(crate) fn remove_entry(
        &mut self,
        parent: &mut Inode,
        place: &Place,
        kind: Kind,
        now: Time,
    ) {
        self.set(place.key, None);
        self.totals.metadata = self.totals.metadata.saturating_sub(place.name.entry_size());
        parent.size = parent.size.saturating_sub(1);
        parent.links = parent.links.saturating_sub((kind == Kind::Directory).into());
        parent.modified(now);
    }
}

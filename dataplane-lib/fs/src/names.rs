//! Operations that add, remove and move names. They refuse in the order that Linux does.

use alloc::vec::Vec;

use caladan_log::device::Device;

use crate::admission::Need;
use crate::directory::{Name, Place};
use crate::format::{INODE_SIZE, Inode, Item, Key, MAX_VALUE, item_size};
use crate::{
    Access, Error, FileSystem, Ino, Kind, MAX_LINKS, MAX_SYMLINK, New, ROOT, Rename, Result, Stat,
    Time,
};

/// A walk towards the root that has not met `sought` so far.
#[derive(Clone, Copy)]
pub struct Ascent {
    start: Ino,
    sought: Ino,
    reached: Ino,
}

/// The bytes of the items that hold a symbolic link's target.
pub fn target_size(len: u64) -> u64 {
    len + len.div_ceil(MAX_VALUE as u64) * item_size(0)
}

impl<D: Device> FileSystem<D> {
    pub fn create(
        &mut self,
        dir: Ino,
        name: &[u8],
        new: New<'_>,
        access: Access,
        now: Time,
    ) -> Result<Stat> {
        let (kind, target) = match new {
            New::File => (Kind::File, Vec::new()),
            New::Directory => (Kind::Directory, Vec::new()),
            New::Socket => (Kind::Socket, Vec::new()),
            New::Fifo => (Kind::Fifo, Vec::new()),
            New::Symlink([]) => return Err(Error::NotFound),
            New::Symlink(target) if target.len() > MAX_SYMLINK => return Err(Error::NameTooLong),
            New::Symlink(target) => (Kind::Symlink, target.to_vec()),
        };
        self.attempt(|fs| {
            let (mut parent, place) = fs.vacancy(dir, name)?;
            let size = target.len() as u64;
            fs.admit(Need::metadata(INODE_SIZE + target_size(size) + place.name.entry_size()))?;
            let (ino, inode) = fs.add_inode(dir, kind, &target, access, now);
            fs.add_entry(&mut parent, &place, ino, kind, now);
            fs.put_inode(dir, parent);
            Ok(fs.describe(ino, &inode))
        })
    }

    pub fn link(&mut self, ino: Ino, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        self.attempt(|fs| {
            let mut inode = fs.inode(ino)?;
            let (mut parent, place) = fs.vacancy(dir, name)?;
            match inode.links {
                _ if inode.kind == Kind::Directory => return Err(Error::NotPermitted),
                0 => return Err(Error::NotFound),
                MAX_LINKS.. => return Err(Error::TooManyLinks),
                _ => fs.admit(Need::metadata(place.name.entry_size()))?,
            }
            fs.add_entry(&mut parent, &place, ino, inode.kind, now);
            fs.put_inode(dir, parent);
            inode.links += 1;
            inode.ctime = now;
            fs.put_inode(ino, inode);
            Ok(())
        })
    }

    pub fn unlink(&mut self, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        self.attempt(|fs| fs.remove(dir, name, false, now))
    }

    pub fn rmdir(&mut self, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        self.attempt(|fs| fs.remove(dir, name, true, now))
    }

    /// Each end is a directory and a name in it.
    pub fn rename(
        &mut self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        how: Rename,
        now: Time,
    ) -> Result<()> {
        self.attempt(|fs| fs.try_rename(from, to, how, now))
    }

    pub(crate) fn add_inode(
        &mut self,
        dir: Ino,
        kind: Kind,
        target: &[u8],
        access: Access,
        now: Time,
    ) -> (Ino, Inode) {
        let ino = self.totals.next_ino;
        let is_directory = kind == Kind::Directory;
        let inode = Inode {
            kind,
            mode: access.mode & 0o7777,
            uid: access.uid,
            gid: access.gid,
            links: if is_directory { 2 } else { 1 },
            size: target.len() as u64,
            blocks: 0,
            parent: if is_directory { dir } else { 0 },
            atime: now,
            mtime: now,
            ctime: now,
            trim: 0..0,
            dying: false,
        };
        self.totals.next_ino += 1;
        self.totals.inodes += 1;
        self.totals.metadata += INODE_SIZE + target_size(inode.size);
        for (index, piece) in (0..).zip(target.chunks(MAX_VALUE)) {
            self.set(Key::new(ino, Item::Target, index), Some(piece));
        }
        self.put_inode(ino, inode.clone());
        (ino, inode)
    }

    fn vacancy(&mut self, dir: Ino, name: &[u8]) -> Result<(Inode, Place)> {
        let parent = self.directory(dir)?;
        let place = self.find(dir, Name::new(name)?)?;
        if place.occupant.is_some() || place.name.is_dots() {
            return Err(Error::Exists);
        }
        if parent.links == 0 { Err(Error::NotFound) } else { Ok((parent, place)) }
    }

    fn remove(&mut self, dir: Ino, name: &[u8], directory: bool, now: Time) -> Result<()> {
        let mut parent = self.directory(dir)?;
        match (name, directory) {
            (b"." | b"..", false) => return Err(Error::IsDirectory),
            (b".", true) => return Err(Error::Invalid),
            (b"..", true) => return Err(Error::NotEmpty),
            _ => {}
        }
        let place = self.find(dir, Name::new(name)?)?;
        let ino = place.occupant.ok_or(Error::NotFound)?;
        let inode = self.inode(ino)?;
        removable(&inode, directory)?;
        self.admit(Need::default())?;
        self.remove_entry(&mut parent, &place, inode.kind, now);
        self.put_inode(dir, parent);
        self.drop_link(ino, inode, now);
        Ok(())
    }

    fn try_rename(
        &mut self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        how: Rename,
        now: Time,
    ) -> Result<()> {
        let (mut old_parent, mut new_parent) = (self.directory(from.0)?, self.directory(to.0)?);
        let source = self.find(from.0, Name::new(from.1)?)?;
        if source.name.is_dots() {
            return Err(Error::Invalid);
        }
        let ino = source.occupant.ok_or(Error::NotFound)?;
        let target = self.find(to.0, Name::new(to.1)?)?;
        if how == Rename::NoReplace && (target.occupant.is_some() || target.name.is_dots()) {
            return Err(Error::Exists);
        }
        if target.name.is_dots() {
            return Err(Error::Invalid);
        }
        if new_parent.links == 0 {
            return Err(Error::NotFound);
        }
        if target.occupant == Some(ino) {
            return Ok(());
        }
        let mut inode = self.inode(ino)?;
        let is_directory = inode.kind == Kind::Directory;
        if is_directory && from.0 != to.0 && self.is_within(to.0, ino)? {
            return Err(Error::Invalid);
        }
        let replaced =
            target.occupant.map(|ino| self.inode(ino).map(|inode| (ino, inode))).transpose()?;
        let mut growth = target.name.entry_size().saturating_sub(source.name.entry_size());
        if let Some((ino, inode)) = &replaced {
            if !is_directory && inode.kind == Kind::Directory && self.is_within(from.0, *ino)? {
                return Err(Error::NotEmpty);
            }
            removable(inode, is_directory)?;
            growth = 0;
        }
        self.admit(Need::metadata(growth))?;

        self.remove_entry(&mut old_parent, &source, inode.kind, now);
        if from.0 == to.0 {
            new_parent = old_parent;
        } else {
            self.put_inode(from.0, old_parent);
        }
        if let Some((ino, inode)) = replaced {
            self.remove_entry(&mut new_parent, &target, inode.kind, now);
            self.drop_link(ino, inode, now);
        }
        // Many programs replace a file without syncing the new one, and expect one or the other.
        let unsynced = self.files.get(&ino).is_some_and(|file| file.tally.unlogged > 0);
        if unsynced && target.occupant.is_some() {
            self.request_sync(Some(ino));
        }
        self.add_entry(&mut new_parent, &target, ino, inode.kind, now);
        self.put_inode(to.0, new_parent);
        if is_directory {
            inode.parent = to.0;
            self.ascent = None;
        }
        inode.ctime = now;
        self.put_inode(ino, inode);
        Ok(())
    }

    /// Whether the directory `start` is `sought` or lies under it.
    fn is_within(&mut self, start: Ino, sought: Ino) -> Result<bool> {
        let resumed = self.ascent.filter(|ascent| (ascent.start, ascent.sought) == (start, sought));
        let mut reached = resumed.map_or(start, |ascent| ascent.reached);
        for _ in 0..=self.totals.inodes {
            if reached == sought || reached == ROOT {
                return Ok(reached == sought);
            }
            reached = self.inode(reached)?.parent;
            self.ascent = Some(Ascent { start, sought, reached });
        }
        Err(Error::Damaged)
    }
}

/// Whether a name of `inode` can be removed by, or replaced with, a directory or a non-directory.
fn removable(inode: &Inode, directory: bool) -> Result<()> {
    match (inode.kind == Kind::Directory, directory) {
        (true, false) => Err(Error::IsDirectory),
        (false, true) => Err(Error::NotDirectory),
        (true, true) if inode.size > 0 => Err(Error::NotEmpty),
        _ => Ok(()),
    }
}

//! Inodes: their attributes, their block maps and their lifetime.

use alloc::vec::Vec;

use caladan_log::device::Device;
use zerocopy::IntoBytes;

use crate::admission::Need;
use crate::format::{CHUNK_PAGES, Chunk, Inode, Item, Key, MAX_VALUE, Pointer};
use crate::{Attributes, Error, FileSystem, Ino, Kind, Result, Stat, Time};

#[derive(Default)]
pub struct Hold {
    count: u64,
    /// The last name went while the inode was held.
    orphaned: bool,
}

/// The chunk that an operation used last, by its number.
pub type LastChunk = Option<(u64, Chunk)>;

impl<D: Device> FileSystem<D> {
    pub fn stat(&mut self, ino: Ino) -> Result<Stat> {
        self.attempt(|fs| fs.inode(ino).map(|inode| fs.describe(ino, &inode)))
    }

    pub fn set_attributes(&mut self, ino: Ino, attributes: Attributes, now: Time) -> Result<()> {
        self.attempt(|fs| {
            let mut inode = fs.inode(ino)?;
            fs.admit(Need::default())?;
            inode.mode = attributes.mode.unwrap_or(inode.mode) & 0o7777;
            inode.uid = attributes.uid.unwrap_or(inode.uid);
            inode.gid = attributes.gid.unwrap_or(inode.gid);
            inode.atime = attributes.atime.unwrap_or(inode.atime);
            inode.mtime = attributes.mtime.unwrap_or(inode.mtime);
            inode.ctime = now;
            fs.put_inode(ino, inode);
            Ok(())
        })
    }

    pub fn readlink(&mut self, ino: Ino) -> Result<Vec<u8>> {
        self.attempt(|fs| {
            let inode = fs.inode(ino)?;
            if inode.kind != Kind::Symlink {
                return Err(Error::Invalid);
            }
            let mut target = Vec::with_capacity(inode.size as usize);
            for piece in 0..inode.size.div_ceil(MAX_VALUE as u64) {
                let key = Key::new(ino, Item::Target, piece);
                target.extend_from_slice(fs.store.get(&mut fs.disk, key)?.ok_or(Error::Damaged)?);
            }
            Ok(target)
        })
    }

    /// Keeps an inode after its last name is gone, until as many calls of [`release`](Self::release).
    pub fn retain(&mut self, ino: Ino) {
        self.holds.entry(ino).or_default().count += 1;
    }

    pub fn release(&mut self, ino: Ino) {
        let Some(hold) = self.holds.get_mut(&ino) else { return };
        hold.count -= 1;
        if hold.count == 0 {
            if hold.orphaned {
                self.chores.push_back(ino);
            }
            self.holds.remove(&ino);
            self.tidy(ino);
            self.advance();
        }
    }

    pub(crate) fn describe(&self, ino: Ino, inode: &Inode) -> Stat {
        let Inode { kind, mode, uid, gid, links, size, atime, mtime, ctime, .. } = *inode;
        let blocks = inode.blocks + self.files.get(&ino).map_or(0, |file| file.tally.fresh as u64);
        Stat { ino, kind, mode, uid, gid, links, size, blocks, atime, mtime, ctime }
    }

    /// Also finds an inode that only waits to be deleted.
    pub(crate) fn any_inode(&mut self, ino: Ino) -> Result<Option<Inode>> {
        match self.files.get(&ino) {
            Some(file) => Ok(Some(file.inode.clone())),
            None => self.store.get(&mut self.disk, Key::inode(ino))?.map(Inode::decode).transpose(),
        }
    }

    pub(crate) fn is_alive(&self, ino: Ino, inode: &Inode) -> bool {
        inode.links > 0 || self.holds.get(&ino).is_some_and(|hold| hold.orphaned)
    }

    pub(crate) fn inode(&mut self, ino: Ino) -> Result<Inode> {
        self.any_inode(ino)?.filter(|inode| self.is_alive(ino, inode)).ok_or(Error::NotFound)
    }

    /// The inode of a file whose data can be used.
    pub(crate) fn regular(&mut self, ino: Ino) -> Result<Inode> {
        let inode = self.inode(ino)?;
        match inode.kind {
            Kind::Directory => Err(Error::IsDirectory),
            Kind::Symlink | Kind::Socket | Kind::Fifo => Err(Error::Invalid),
            Kind::File if inode.trim.is_empty() => Ok(inode),
            Kind::File => {
                if self.chores.front() != Some(&ino) {
                    self.chores.retain(|&other| other != ino);
                    self.chores.push_front(ino);
                }
                Err(self.failure.unwrap_or(Error::Pending))
            }
        }
    }

    pub(crate) fn put_inode(&mut self, ino: Ino, inode: Inode) {
        let mut size = inode.size;
        if let Some(file) = self.files.get_mut(&ino) {
            if file.tally.unlogged > 0 {
                size = size.min(file.stored_size);
            }
            file.stored_size = size;
            file.inode = inode.clone();
        }
        self.set(Key::inode(ino), Some(inode.encode(size).as_bytes()));
    }

    /// Takes one name from an inode.
    pub(crate) fn drop_link(&mut self, ino: Ino, mut inode: Inode, now: Time) {
        inode.links = if inode.kind == Kind::Directory { 0 } else { inode.links.saturating_sub(1) };
        inode.ctime = now;
        if inode.links == 0 {
            if inode.blocks == 0 && inode.trim.is_empty() && !self.holds.contains_key(&ino) {
                self.delete(ino, inode);
                return;
            }
            self.set(Key::chore(ino), Some(&[]));
            match self.holds.get_mut(&ino) {
                Some(hold) => hold.orphaned = true,
                None => self.chores.push_back(ino),
            }
        }
        self.put_inode(ino, inode);
    }

    /// Forgets a file that is no longer being written.
    pub(crate) fn tidy(&mut self, ino: Ino) {
        let idle = self
            .files
            .get(&ino)
            .is_some_and(|file| file.pages.is_empty() && !file.in_pass && !file.syncing);
        if idle && !self.holds.contains_key(&ino) {
            self.files.remove(&ino);
        }
    }

    pub(crate) fn chunk(&mut self, ino: Ino, number: u64) -> Result<Chunk> {
        let value = self.store.get(&mut self.disk, Key::new(ino, Item::Chunk, number))?;
        Chunk::decode(value.unwrap_or_default())
    }

    pub(crate) fn put_chunk(&mut self, ino: Ino, number: u64, chunk: &Chunk, old_size: u64) {
        self.totals.metadata = (self.totals.metadata + chunk.size()).saturating_sub(old_size);
        let value = Some(chunk.encode()).filter(|value| !value.is_empty());
        self.set(Key::new(ino, Item::Chunk, number), value);
    }

    /// Where the block map puts a page.
    pub(crate) fn locate(&mut self, ino: Ino, index: u64, last: &mut LastChunk) -> Result<Pointer> {
        let number = index / CHUNK_PAGES;
        match last {
            Some((cached, chunk)) if *cached == number => Ok(*chunk.at(index)),
            _ => Ok(*last.insert((number, self.chunk(ino, number)?)).1.at(index)),
        }
    }
}

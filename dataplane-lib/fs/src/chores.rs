//! Frees the blocks of truncated and deleted files, a chunk at a time.
//!
//! The inode records how far that has got and a mark in the tree lists it, so a crash only pauses it.

use arrayvec::ArrayVec;
use caladan_log::device::Device;

use crate::admission::Need;
use crate::format::{CHUNK_PAGES, INODE_SIZE, Inode, Item, Key, MAX_PAGES, MAX_VALUE, Pointer};
use crate::journal::Record;
use crate::names::target_size;
use crate::space::Owner;
use crate::{FileSystem, Ino, Kind, Result};

/// Some of the blocks of one chunk.
pub type Blocks = ArrayVec<u32, { CHUNK_PAGES as usize }>;

pub fn runs(blocks: &[u32]) -> impl Iterator<Item = core::ops::Range<u32>> {
    blocks.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32)
}

impl<D: Device> FileSystem<D> {
    pub(crate) fn do_chores(&mut self) -> Result<()> {
        while let Some(&ino) = self.chores.front() {
            self.admit(Need::default())?;
            match self.any_inode(ino)? {
                Some(inode) if !inode.trim.is_empty() => self.trim(ino, inode)?,
                Some(inode) if !self.is_alive(ino, &inode) => {
                    if self.delete(ino, inode) {
                        self.set(Key::chore(ino), None);
                    }
                }
                _ => drop(self.chores.pop_front()),
            }
            self.progress += 1;
        }
        Ok(())
    }

    /// Queues the chores that the last mount left.
    pub(crate) fn find_chores(&mut self) -> Result<()> {
        let mut from = Key::chore(0);
        while let Some(key) =
            self.blocking(|fs| fs.store.first(&mut fs.disk, from, Key::chore(Key::MAX_INDEX)))?
        {
            self.chores.push_back(key.index());
            from = Key(key.0 + 1);
        }
        Ok(())
    }

    fn trim(&mut self, ino: Ino, mut inode: Inode) -> Result<()> {
        let key = |page| Key::new(ino, Item::Chunk, page / CHUNK_PAGES);
        if let Some(key) =
            self.store.first(&mut self.disk, key(inode.trim.start), key(inode.trim.end - 1))?
        {
            let mut chunk = self.chunk(ino, key.index())?;
            let (old_size, mut freed) = (chunk.size(), Blocks::new());
            let first = key.index() * CHUNK_PAGES;
            for index in inode.trim.start.max(first)..inode.trim.end.min(first + CHUNK_PAGES) {
                let old = core::mem::replace(chunk.at(index), Pointer::NULL);
                freed.extend(old.is_stored().then_some(old.block.get()));
                let held = u64::from(old != Pointer::NULL);
                inode.blocks = inode.blocks.saturating_sub(held);
                self.totals.blocks = self.totals.blocks.saturating_sub(held);
            }
            self.free_blocks(&freed)?;
            self.put_chunk(ino, key.index(), &chunk, old_size);
            inode.trim.start = first + CHUNK_PAGES;
        } else {
            inode.trim = 0..0;
        }
        if inode.trim.is_empty() && inode.links > 0 {
            self.set(Key::chore(ino), None);
        }
        self.put_inode(ino, inode);
        Ok(())
    }

    pub(crate) fn free_blocks(&mut self, blocks: &[u32]) -> Result<()> {
        blocks.iter().try_for_each(|&block| self.space.free(block, Owner::File))?;
        runs(blocks).for_each(|run| self.record(Record::Free(run)));
        Ok(())
    }

    /// Returns whether the inode is gone. One with blocks has to be trimmed first.
    pub(crate) fn delete(&mut self, ino: Ino, mut inode: Inode) -> bool {
        if !inode.dying {
            inode.dying = true;
            self.unmap(ino, &mut inode, 0..MAX_PAGES);
            self.files.remove(&ino);
            if !inode.trim.is_empty() {
                self.put_inode(ino, inode);
                return false;
            }
        }
        let target = if inode.kind == Kind::Symlink { inode.size } else { 0 };
        for piece in 0..target.div_ceil(MAX_VALUE as u64) {
            self.set(Key::new(ino, Item::Target, piece), None);
        }
        self.set(Key::inode(ino), None);
        self.totals.inodes = self.totals.inodes.saturating_sub(1);
        self.totals.metadata =
            self.totals.metadata.saturating_sub(INODE_SIZE + target_size(target));
        true
    }
}

//! Gives dirty pages their blocks.
//!
//! A pass writes the pages that one file had when the pass began, in ascending order, and lets the
//! stored size follow. So it ends however busy the writer is, and an appended file stays a prefix.

use caladan_log::device::Device;

use crate::chores::{Blocks, runs};
use crate::dirty::File;
use crate::format::{BLOCK, CHUNK_PAGES, Pointer};
use crate::journal::Record;
use crate::space::Owner;
use crate::{FileSystem, Ino, Result};

impl File {
    /// Returns whether a pass began, which the caller must queue.
    pub(crate) fn begin_pass(&mut self) -> bool {
        if self.in_pass || self.pages.is_empty() {
            return false;
        }
        self.in_pass = true;
        self.pass.extend(self.pages.keys());
        self.pass.sort_unstable_by(|a, b| b.cmp(a));
        // Sheds the pages that earlier passes wrote.
        self.unlogged.clear();
        self.unlogged
            .extend(self.pass.iter().rev().filter(|index| !self.pages[*index].unlogged.is_empty()));
        true
    }
}

impl<D: Device> FileSystem<D> {
    /// Keeps the device busy behind a bulk writer.
    pub(crate) fn stream_out(&mut self, ino: Ino) {
        if let Some(file) = self.files.get_mut(&ino)
            && file.pages.len() > self.limits.inline_pages
            && !self.write_all
            && file.begin_pass()
        {
            // The writer is about to fill a partial last page.
            if file.pass[0] == file.inode.size / BLOCK {
                file.pass.remove(0);
            }
            self.passes.push_back(ino);
        }
    }

    pub(crate) fn write_back(&mut self) -> Result<()> {
        self.writable()?;
        self.write_all |= self.dirty.pages > self.limits.dirty_pages * 3 / 4;
        if self.write_all && self.passes.is_empty() {
            self.write_all = false;
            self.passes.extend(
                self.files.iter_mut().filter_map(|(&ino, file)| file.begin_pass().then_some(ino)),
            );
            self.passes.make_contiguous().sort_unstable();
        }
        while let Some(&ino) = self.passes.front()
            && !self.commits.awaits_flush
            && self.disk.unwritten() < self.limits.writing_pages
        {
            match self.files.get_mut(&ino) {
                Some(File { pass, .. }) if let Some(&index) = pass.last() => {
                    self.write_chunk(ino, index / CHUNK_PAGES)?
                }
                file => {
                    if let Some(file) = file {
                        file.in_pass = false;
                    }
                    self.passes.pop_front();
                    self.tidy(ino);
                    if self.files.get(&ino).is_some_and(|file| file.bulk) {
                        self.stream_out(ino);
                    }
                }
            }
            self.progress += 1;
        }
        Ok(())
    }

    /// Writes the pass's pages in one chunk.
    fn write_chunk(&mut self, ino: Ino, number: u64) -> Result<()> {
        let mut chunk = self.chunk(ino, number)?;
        let old_size = chunk.size();
        let Some(file) = self.files.get_mut(&ino) else { return Ok(()) };
        let (mut taken, mut freed, mut logged) = (Blocks::new(), Blocks::new(), Blocks::new());
        while let Some(&index) = file.pass.last().filter(|&index| index / CHUNK_PAGES == number) {
            let block = match self.space.take(&mut self.disk, Owner::File) {
                Ok(block) => block,
                Err(error) if taken.is_empty() => return Err(error),
                Err(_) => break,
            };
            file.pass.pop();
            let page = file.remove(index, &mut self.dirty).expect("a pass lists only dirty pages");
            let old = core::mem::replace(chunk.at(index), self.disk.put(block, page.slot));
            taken.push(block);
            freed.extend(old.is_stored().then_some(old.block.get()));
            logged.extend(page.logged.then_some((index % CHUNK_PAGES) as u32));
            file.inode.blocks += u64::from(old == Pointer::NULL);
            self.totals.blocks += u64::from(old == Pointer::NULL);
            file.stored_size = file.stored_size.max(file.inode.size.min((index + 1) * BLOCK));
        }
        let inode = file.inode.clone();
        self.put_inode(ino, inode);
        self.put_chunk(ino, number, &chunk, old_size);
        runs(&taken).for_each(|run| self.record(Record::Take(run)));
        let page = |within: u32| number * CHUNK_PAGES + u64::from(within);
        runs(&logged).for_each(|run| {
            self.record(Record::Forget { ino, pages: page(run.start)..page(run.end) })
        });
        self.commits.refers_to = self.disk.mark();
        self.free_blocks(&freed)
    }
}

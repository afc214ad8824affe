//! `truncate` and `fallocate`.

use core::ops::Range;

use caladan_log::device::Device;

use crate::admission::Need;
use crate::format::{BLOCK, CHUNK_PAGES, Inode, Key, MAX_PAGES, Pointer};
use crate::journal::Record;
use crate::{Allocate, Error, FileSystem, Ino, MAX_FILE_SIZE, Result, Time};

const MAX_RESERVATIONS: usize = 64;

/// Pages that a pending `fallocate` has dealt with.
pub struct Reservation {
    ino: Ino,
    pages: Range<u64>,
}

impl<D: Device> FileSystem<D> {
    /// Unless the file grows, this also frees what is reserved past its end.
    pub fn truncate(&mut self, ino: Ino, size: u64, now: Time) -> Result<()> {
        self.attempt(|fs| {
            let mut inode = fs.regular(ino)?;
            if size > MAX_FILE_SIZE {
                return Err(Error::TooLarge);
            }
            fs.admit(Need::default())?;
            if size > inode.size {
                fs.zero_tail(ino, &inode, size)?;
            } else {
                fs.unmap(ino, &mut inode, size.div_ceil(BLOCK)..MAX_PAGES);
            }
            inode.size = size;
            inode.modified(now);
            fs.put_inode(ino, inode);
            fs.tidy(ino);
            Ok(())
        })
    }

    /// A reservation that is pending, or runs out of space, may have set some of the range aside.
    pub fn fallocate(
        &mut self,
        ino: Ino,
        offset: u64,
        len: u64,
        how: Allocate,
        now: Time,
    ) -> Result<()> {
        if len == 0 {
            return Err(Error::Invalid);
        }
        let end =
            offset.checked_add(len).filter(|&end| end <= MAX_FILE_SIZE).ok_or(Error::TooLarge)?;
        self.attempt(|fs| {
            let mut inode = fs.regular(ino)?;
            fs.admit(Need::default())?;
            if how == Allocate::PunchHole {
                fs.punch(ino, &mut inode, offset..end)?;
            } else {
                fs.reserve(ino, &mut inode, offset / BLOCK..end.div_ceil(BLOCK))?;
            }
            if how == Allocate::Extend && end > inode.size {
                fs.zero_tail(ino, &inode, end)?;
                inode.size = end;
            }
            inode.modified(now);
            fs.put_inode(ino, inode);
            fs.reservations.retain(|done| (done.ino, done.pages.start) != (ino, offset / BLOCK));
            fs.tidy(ino);
            Ok(())
        })
    }

    fn punch(&mut self, ino: Ino, inode: &mut Inode, bytes: Range<u64>) -> Result<()> {
        let whole = bytes.start.div_ceil(BLOCK)..bytes.end / BLOCK;
        let head_end = bytes.end.min(whole.start * BLOCK);
        let edges = [bytes.start..head_end, head_end.max(whole.end * BLOCK)..bytes.end];
        let edges = edges.iter().filter(|edge| !edge.is_empty() && edge.start < inode.size);
        // Neither edge may change until both can.
        edges.clone().try_for_each(|edge| self.zero(ino, inode, edge.start..edge.start))?;
        edges.cloned().try_for_each(|edge| self.zero(ino, inode, edge))?;
        self.unmap(ino, inode, whole);
        Ok(())
    }

    /// Drops pages at once, and leaves their blocks to a chore. The caller stores `inode`.
    pub(crate) fn unmap(&mut self, ino: Ino, inode: &mut Inode, pages: Range<u64>) {
        if let Some(file) = self.files.get_mut(&ino)
            && file.discard(&pages, &mut self.dirty, &mut self.disk.cache)
        {
            self.record(Record::Forget { ino, pages: pages.clone() });
        }
        self.reservations.retain(|done| done.ino != ino);
        if inode.blocks > 0 && !pages.is_empty() {
            inode.trim = pages;
            self.set(Key::chore(ino), Some(&[]));
            self.chores.push_front(ino);
        }
    }

    fn reserve(&mut self, ino: Ino, inode: &mut Inode, pages: Range<u64>) -> Result<()> {
        // Refuses at once what cannot fit, wherever the file's present blocks are.
        let blocks = (pages.end - pages.start).saturating_sub(self.describe(ino, inode).blocks);
        self.admit(Need { pages: 0, blocks, metadata: blocks * size_of::<Pointer>() as u64 })?;

        let resumed = self
            .reservations
            .iter()
            .position(|done| (done.ino, done.pages.start) == (ino, pages.start));
        let mut next =
            resumed.map_or(pages.start, |index| self.reservations.remove(index).pages.end);
        let mut result = Ok(());
        while next < pages.end && result.is_ok() {
            let end = pages.end.min((next + 1).next_multiple_of(CHUNK_PAGES));
            result = self.reserve_in_chunk(ino, inode, next..end).map(|()| next = end);
        }
        if self.reservations.len() == MAX_RESERVATIONS {
            self.reservations.remove(0);
        }
        self.reservations.push(Reservation { ino, pages: pages.start..next });
        result
    }

    fn reserve_in_chunk(&mut self, ino: Ino, inode: &mut Inode, pages: Range<u64>) -> Result<()> {
        let number = pages.start / CHUNK_PAGES;
        let mut chunk = self.chunk(ino, number)?;
        let (old_size, mut holes) = (chunk.size(), 0);
        for index in pages.clone() {
            if *chunk.at(index) == Pointer::NULL {
                *chunk.at(index) = Pointer::RESERVED;
                holes += 1;
            }
        }
        if holes == 0 {
            return Ok(());
        }
        self.admit(Need { pages: 0, blocks: holes, metadata: chunk.size() - old_size })?;
        if let Some(file) = self.files.get_mut(&ino) {
            for index in pages {
                file.update(index, &mut self.dirty, |page| page.fresh = false);
            }
        }
        self.put_chunk(ino, number, &chunk, old_size);
        self.totals.blocks += holes;
        inode.blocks += holes;
        self.put_inode(ino, inode.clone());
        Ok(())
    }
}

//! Writing into the cache.
//!
//! A file's last page may hold anything past its end. Whatever grows the file zeroes that first.

use core::ops::Range;

use caladan_log::device::Device;

use crate::admission::Need;
use crate::dirty::{DirtyPage, File};
use crate::format::{BLOCK, Inode, Pointer};
use crate::inode::LastChunk;
use crate::read::pieces;
use crate::{Error, FileSystem, Ino, MAX_FILE_SIZE, Result, Time};

/// An append up to this long is short only when the disk is full, so that appenders do not interleave.
const WHOLE_APPEND: usize = 64 << 10;

impl<D: Device> FileSystem<D> {
    /// May be short, but is never 0 for data that is not empty.
    pub fn write(&mut self, ino: Ino, offset: u64, data: &[u8], now: Time) -> Result<usize> {
        self.attempt(|fs| {
            let inode = fs.regular(ino)?;
            fs.write_at(ino, &inode, offset, data, now)
        })
    }

    /// Writes at the end, and returns the count and the new size. Up to 64 KiB go in one piece.
    pub fn append(&mut self, ino: Ino, data: &[u8], now: Time) -> Result<(usize, u64)> {
        self.attempt(|fs| {
            let inode = fs.regular(ino)?;
            let pages = inode.size / BLOCK..(inode.size + data.len() as u64).div_ceil(BLOCK);
            if pages.end - pages.start > 1 && data.len() <= WHOLE_APPEND {
                fs.locate(ino, pages.end - 1, &mut None)?;
                if fs.admit(Need::fresh_pages(pages.count())) == Err(Error::Pending) {
                    return Err(Error::Pending);
                }
            }
            let count = fs.write_at(ino, &inode, inode.size, data, now)?;
            Ok((count, inode.size + count as u64))
        })
    }

    fn write_at(
        &mut self,
        ino: Ino,
        inode: &Inode,
        offset: u64,
        data: &[u8],
        now: Time,
    ) -> Result<usize> {
        self.writable()?;
        if data.is_empty() {
            return Ok(0);
        }
        if offset >= MAX_FILE_SIZE {
            return Err(Error::TooLarge);
        }
        // A sync could never catch up with a writer that is faster than the device.
        if self.files.get(&ino).is_some_and(|file| file.syncing && file.bulk) {
            return Err(Error::Pending);
        }
        self.zero_tail(ino, inode, offset)?;
        let (mut done, mut last) = (0, None);
        let end = MAX_FILE_SIZE.min(offset + data.len() as u64);
        let result = pieces(offset..end).try_for_each(|(index, range)| {
            let into = self.edit(ino, inode, index, range, &mut last)?;
            into.copy_from_slice(&data[done..done + into.len()]);
            done += into.len();
            Ok(())
        });
        let Some(file) = self.files.get_mut(&ino).filter(|_| done > 0) else {
            return result.map(|()| 0);
        };
        file.inode.size = inode.size.max(offset + done as u64);
        file.inode.modified(now);
        file.bulk |= file.tally.unlogged > self.limits.inline_pages;
        if file.bulk {
            self.stream_out(ino);
        }
        Ok(done)
    }

    /// Prepares for the file to grow to `size`.
    pub(crate) fn zero_tail(&mut self, ino: Ino, inode: &Inode, size: u64) -> Result<()> {
        let end = size.min(inode.size.next_multiple_of(BLOCK));
        if inode.size < end { self.zero(ino, inode, inode.size..end) } else { Ok(()) }
    }

    /// Zeroes bytes within one page. With an empty range, it ensures that doing so will not fail.
    pub(crate) fn zero(&mut self, ino: Ino, inode: &Inode, bytes: Range<u64>) -> Result<()> {
        let (index, mut last) = (bytes.start / BLOCK, None);
        let is_dirty = self.files.get(&ino).is_some_and(|file| file.pages.contains_key(&index));
        if is_dirty || self.locate(ino, index, &mut last)?.is_stored() {
            let within = |offset: u64| (offset - index * BLOCK) as usize;
            self.edit(ino, inode, index, within(bytes.start)..within(bytes.end), &mut last)?
                .fill(0);
        }
        Ok(())
    }

    /// Makes a page dirty, and returns a part of it that the caller must overwrite.
    fn edit(
        &mut self,
        ino: Ino,
        inode: &Inode,
        index: u64,
        range: Range<usize>,
        last: &mut LastChunk,
    ) -> Result<&mut [u8]> {
        let (start, end) = (range.start as u16, range.end as u16);
        let widen = |page: &mut DirtyPage| {
            let old = if page.unlogged.is_empty() { start..end } else { page.unlogged.clone() };
            page.unlogged = old.start.min(start)..old.end.max(end);
        };
        if let Some(slot) =
            self.files.get_mut(&ino).and_then(|file| file.update(index, &mut self.dirty, widen))
        {
            return Ok(&mut self.disk.cache[slot].page[range]);
        }

        let pointer = self.locate(ino, index, last)?;
        let fresh = pointer == Pointer::NULL;
        self.admit(if fresh {
            Need::fresh_pages(1)
        } else {
            Need { pages: 1, ..Need::default() }
        })?;
        let valid = inode.size.saturating_sub(index * BLOCK).min(BLOCK) as usize;
        let slot = if pointer.is_stored() && (range.start > 0 || range.end < valid) {
            let stored = self.disk.slot(pointer)?;
            self.disk.cache.make_private(stored)
        } else {
            let slot = self.disk.cache.allocate();
            self.disk.cache[slot].page[..range.start].fill(0);
            self.disk.cache[slot].page[range.end..].fill(0);
            slot
        };
        let page = DirtyPage { slot, unlogged: 0..end.max(valid as u16), logged: false, fresh };
        self.files.entry(ino).or_insert_with(|| File::new(inode.clone())).insert(
            index,
            page,
            &mut self.dirty,
        );
        Ok(&mut self.disk.cache[slot].page[range])
    }
}

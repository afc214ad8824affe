//! Shared mappings of files.
//!
//! The mapped part of a file is copied into arena pages, which every process maps. While they exist they
//! are the file's contents: `read` and `write` go through them too. Changes are found by comparison, and
//! reach the file at `msync`, `fsync`, the end of a writable mapping, or the end of the application.

use super::{Inode, Node};
use crate::edge::arena::Region;
use crate::edge::layout::PAGE;
use crate::edge::{pages, start::log};
use crate::errno::{EIO, ENODEV, Errno, Result, require};
use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::ops::Range;
use linux_raw_sys::general::{MAP_FIXED, MAP_SHARED};

#[derive(Default)]
pub struct Pages {
    /// By their offsets in the file. They do not overlap.
    runs: BTreeMap<u64, Region>,
    views: usize,
    writable_views: usize,
    /// From a write-back that had nobody to tell; the next one reports it.
    failure: Option<Errno>,
}

impl Pages {
    /// The runs' parts within `range`: each region, where it starts, and the part's range in the file.
    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (&Region, u64, Range<u64>)> {
        let parts = self.runs.range(..range.end).map(move |(&start, region)| {
            (region, start, start.max(range.start)..(start + region.len()).min(range.end))
        });
        parts.filter(|(_, _, part)| !part.is_empty())
    }

    /// Brings bytes that were read from the file up to date.
    #[inline]
    pub fn overlay(&self, offset: u64, buffer: &mut [u8]) {
        for (region, start, part) in self.within(offset..offset + buffer.len() as u64) {
            region.read(
                part.start - start,
                &mut buffer[(part.start - offset) as usize..(part.end - offset) as usize],
            );
        }
    }

    /// Writes some of `data` to the file, and shows it to the mappings.
    #[inline]
    pub fn write(&self, node: Node, offset: Option<u64>, data: &[u8]) -> Result<(usize, u64)> {
        let (written, end) = node.volume().write(node.ino, offset, data)?;
        let offset = end - written as u64;
        for (region, start, part) in self.within(offset..end) {
            region.write(
                part.start - start,
                &data[(part.start - offset) as usize..(part.end - offset) as usize],
            );
        }
        Ok((written, end))
    }

    pub fn clear(&self, range: Range<u64>) {
        for (region, start, part) in self.within(range) {
            for at in part.clone().step_by(PAGE as usize) {
                region.write(at - start, &[0; PAGE as usize][..(part.end - at).min(PAGE) as usize]);
            }
        }
    }

    fn load(&mut self, node: Node, range: Range<u64>) -> Result<()> {
        let (mut gaps, mut covered) = (Vec::new(), range.start);
        for part in
            self.within(range.clone()).map(|(_, _, part)| part).chain(Some(range.end..range.end))
        {
            gaps.extend((covered < part.start).then_some(covered..part.start));
            covered = part.end;
        }
        let (size, mut page) = (node.stat()?.size, [0; PAGE as usize]);
        for gap in gaps {
            let region = Region::new(gap.end - gap.start)?;
            for at in (gap.start..gap.end.min(size)).step_by(PAGE as usize) {
                let len = (size - at).min(PAGE) as usize;
                require(node.read(at, &mut page[..len])? == len, EIO)?;
                region.write(at - gap.start, &page[..len]);
            }
            self.runs.insert(gap.start, region);
        }
        Ok(())
    }

    #[inline]
    pub fn write_back(&mut self, node: Node) -> Result<()> {
        if self.writable_views > 0 {
            self.write_changes(node)?;
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn write_changes(&self, node: Node) -> Result<()> {
        let (mut mapped, mut stored) = ([0; PAGE as usize], [0; PAGE as usize]);
        for (region, start, part) in self.within(0..node.stat()?.size) {
            for at in part.clone().step_by(PAGE as usize) {
                let len = (part.end - at).min(PAGE) as usize;
                region.read(at - start, &mut mapped[..len]);
                let is_same =
                    node.read(at, &mut stored[..len])? == len && mapped[..len] == stored[..len];
                let mut written = if is_same { len } else { 0 };
                while written < len {
                    written += node
                        .volume()
                        .write(node.ino, Some(at + written as u64), &mapped[written..len])?
                        .0;
                }
            }
        }
        Ok(())
    }
}

/// Keeps a range of a file in shared pages, for one call of `mmap` and the copies that `fork` makes of it.
pub struct View {
    pub inode: Arc<Inode>,
    range: Range<u64>,
    may_write: bool,
}

impl View {
    pub fn new(inode: Arc<Inode>, range: Range<u64>, may_write: bool) -> Result<Self> {
        // The pages would not show what the owner writes.
        require(inode.node().import().is_none(), ENODEV)?;
        crate::edge::arena::has_room()?;
        let view = Self { inode, range, may_write };
        let mut pages = view.inode.pages.lock();
        pages.views += 1;
        pages.writable_views += usize::from(may_write);
        let loaded = pages.load(view.inode.node(), view.range.clone());
        drop(pages);
        loaded.and(Ok(view))
    }

    pub fn show(&self, address: u64, prot: u32) -> Result<()> {
        self.inode.pages.lock().within(self.range.clone()).try_for_each(|(region, start, part)| {
            let (at, len) = (address + part.start - self.range.start, part.end - part.start);
            pages::map(at, len, prot, MAP_SHARED | MAP_FIXED, region.backing(part.start - start))
                .map(drop)
        })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let mut pages = self.inode.pages.lock();
        if self.may_write {
            pages.failure = pages.write_back(self.inode.node()).err();
            if let Some(Errno(code)) = pages.failure {
                log(format_args!(
                    "stores to a shared mapping did not reach their file: errno {code}"
                ));
            }
            pages.writable_views -= 1;
        }
        pages.views -= 1;
        if pages.views == 0 {
            pages.runs.clear();
        }
    }
}

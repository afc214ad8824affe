//! Reading files, and reading ahead.

use core::ops::Range;

use caladan_log::device::Device;

use crate::format::{BLOCK, Page};
use crate::inode::LastChunk;
use crate::{BLOCK_SIZE, Error, FileSystem, Ino, Result};

const MAX_WINDOW: u64 = 512;

/// Reads that each began where the one before ended.
#[derive(Clone, Copy, Default)]
struct Stream {
    ino: Ino,
    start: u64,
    next: u64,
    /// Pages before this one have been asked for.
    ahead: u64,
}

/// The latest first.
#[derive(Default)]
pub struct Streams([Stream; 8]);

impl Streams {
    fn follow(&mut self, ino: Ino, offset: u64) -> &mut Stream {
        let known = self.0.iter().position(|stream| (stream.ino, stream.next) == (ino, offset));
        let index = known.unwrap_or(self.0.len() - 1);
        self.0[..=index].rotate_right(1);
        if known.is_none() {
            self.0[0] = Stream { ino, start: offset, next: offset, ahead: 0 };
        }
        &mut self.0[0]
    }
}

/// Cuts a range of a file into the pages it touches, each with the range within it.
pub fn pieces(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)).map(move |index| {
        let within = |offset: u64| offset.saturating_sub(index * BLOCK).min(BLOCK) as usize;
        (index, within(bytes.start)..within(bytes.end))
    })
}

impl<D: Device> FileSystem<D> {
    /// May be short anywhere; only 0 means the end of the file.
    pub fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.attempt(|fs| {
            // Nothing finishes a truncation in a read-only file system, so its pages count as holes.
            let (size, cut) = match fs.regular(ino) {
                Err(Error::ReadOnly) => fs.inode(ino).map(|inode| (inode.size, inode.trim))?,
                inode => (inode?.size, 0..0),
            };
            let end = size.min(offset.saturating_add(buffer.len() as u64));
            if offset >= end {
                return Ok(0);
            }
            let (mut done, mut last) = (0, None);
            let result = pieces(offset..end).try_for_each(|(index, range)| {
                let into = &mut buffer[done..done + range.len()];
                match fs.page(ino, index, &mut last)? {
                    Some(page) if !cut.contains(&index) => into.copy_from_slice(&page[range]),
                    _ => into.fill(0),
                }
                done += into.len();
                Ok(())
            });
            if matches!(result, Ok(()) | Err(Error::Pending)) {
                fs.read_ahead(ino, offset..end, offset + done as u64, size, &mut last);
            }
            if done > 0 { Ok(done) } else { result.map(|()| 0) }
        })
    }

    /// `None` is a hole.
    fn page(&mut self, ino: Ino, index: u64, last: &mut LastChunk) -> Result<Option<&Page>> {
        if let Some(page) = self.files.get(&ino).and_then(|file| file.pages.get(&index)) {
            return Ok(Some(&self.disk.cache[page.slot].page));
        }
        let pointer = self.locate(ino, index, last)?;
        pointer.is_stored().then(|| self.disk.get(pointer)).transpose()
    }

    /// Asks for the rest of a read that got as far as `reached`, and for more the longer its stream is.
    fn read_ahead(
        &mut self,
        ino: Ino,
        wanted: Range<u64>,
        reached: u64,
        size: u64,
        last: &mut LastChunk,
    ) {
        let most = MAX_WINDOW.min(self.disk.cache.capacity as u64 / 8);
        let stream = self.streams.follow(ino, wanted.start);
        stream.next = reached;
        let window = (2 * (wanted.start - stream.start) / BLOCK_SIZE as u64).min(most);
        let here = reached / BLOCK;
        let end = (wanted.end.div_ceil(BLOCK) + window).min(here + most).min(size.div_ceil(BLOCK));
        let mut index = here;
        if reached == wanted.end {
            // Asking for half a window or more at a time keeps requests large.
            if window == 0 || stream.ahead > here + window / 2 {
                return;
            }
            index = index.max(stream.ahead);
        }
        while index < end
            && let Ok(pointer) = self.locate(ino, index, last)
            && (!pointer.is_stored() || self.disk.prefetch(pointer).is_ok())
        {
            index += 1;
        }
        self.streams.0[0].ahead = index;
    }
}

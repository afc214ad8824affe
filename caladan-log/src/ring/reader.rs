//! Reading commits back, trusting nothing on the disk.

use alloc::vec::Vec;

use super::block::{self, BLOCK, Block, MAX_STREAM, PREFIX, Stamp};
use super::{PAGE, Position, Region};
use crate::{Device, Error, blocking};

const READ_AHEAD: u64 = 256 << 10;

/// An entry read from a ring.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// Its number.
    pub sequence: u64,
    /// Every entry below this number was flushed before this one's commit was written.
    pub flushed: u64,
    /// What was appended.
    pub bytes: &'a [u8],
}

/// A read-ahead buffer, addressed by ring offsets.
pub struct Window {
    pub region: Region,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    /// The block at `offset`. Nothing from `limit` on is kept, since it may yet be written.
    pub fn block(
        &mut self,
        device: &mut impl Device,
        offset: u64,
        limit: u64,
    ) -> Result<&Block, Error> {
        if !(self.start..self.start + self.bytes.len() as u64).contains(&offset) {
            self.start = offset - offset % PAGE as u64;
            let place = self.region.place(self.start);
            let wanted = (limit - self.start).min(self.region.len - place).min(READ_AHEAD) as usize;
            self.bytes.resize(wanted.next_multiple_of(PAGE), 0);
            let result = blocking::read(device, self.region.start + place, &mut self.bytes);
            self.bytes.truncate(if result.is_ok() { wanted } else { 0 });
            result?;
        }
        Ok(&self.bytes.as_chunks().0[(offset - self.start) as usize / BLOCK])
    }
}

/// Follows the chain of commits from a position.
pub struct Reader {
    pub(super) window: Window,
    /// The offset of the next commit, and the sequence number of the next entry.
    next: Position,
    /// The stamp of the commit in `stream`.
    current: Option<Stamp>,
    stream: Vec<u8>,
    consumed: usize,
}

impl Reader {
    pub fn new(region: Region, from: Position) -> Reader {
        let window = Window { region, start: 0, bytes: Vec::new() };
        Reader { window, next: from, current: None, stream: Vec::new(), consumed: 0 }
    }

    /// Once [`advance`](Reader::advance) has said no, this is where the chain ends.
    pub fn end(&self) -> Position {
        self.next
    }

    /// The position of the next entry, once [`advance`](Reader::advance) has found one.
    pub fn position(&self) -> Position {
        let offset = self.current.map_or(self.next.offset, |stamp| stamp.offset.get());
        Position { offset, sequence: self.next.sequence }
    }

    pub(super) fn epoch(&self) -> u32 {
        self.current.map_or(0, |stamp| stamp.epoch.get())
    }

    /// Looks for another entry in the commits that end by `limit`.
    pub fn advance(&mut self, device: &mut impl Device, limit: u64) -> Result<bool, Error> {
        while block::entry_len(&self.stream[self.consumed..]).is_none() {
            self.consumed = 0;
            let loaded = self.load(device, limit);
            if loaded != Ok(true) {
                self.stream.clear();
                return loaded;
            }
        }
        Ok(true)
    }

    /// The entry that [`advance`](Reader::advance) found.
    pub fn peek(&self) -> Option<Entry<'_>> {
        let rest = &self.stream[self.consumed..];
        let bytes = rest.get(PREFIX..PREFIX + block::entry_len(rest)?)?;
        Some(Entry { sequence: self.next.sequence, flushed: self.current?.sequence.get(), bytes })
    }

    /// Like [`peek`](Reader::peek), and moves past the entry.
    pub fn take(&mut self) -> Option<Entry<'_>> {
        let Entry { sequence, flushed, bytes } = self.peek()?;
        let start = self.consumed + PREFIX;
        self.consumed = start + bytes.len();
        self.next.sequence += 1;
        Some(Entry { sequence, flushed, bytes: &self.stream[start..self.consumed] })
    }

    /// Loads the next commit, if all of it is there.
    fn load(&mut self, device: &mut impl Device, limit: u64) -> Result<bool, Error> {
        let Some(stamp) = self.gather(device, limit)? else { return Ok(false) };
        // A whole commit was not torn, so one that does not continue the chain is damage.
        let damaged = self.window.region.damaged_at(self.next.offset);
        let skip = self.next.sequence.checked_sub(stamp.sequence.get()).ok_or(damaged)?;
        if stamp.epoch.get() < self.epoch() || (skip > 0 && self.current.is_some()) {
            return Err(damaged);
        }
        self.consumed = offset_of_entry(&self.stream, skip).ok_or(damaged)?;
        self.next.offset += stamp.span();
        self.current = Some(stamp);
        Ok(true)
    }

    /// Joins the payloads of the next commit's blocks in `stream`.
    fn gather(&mut self, device: &mut impl Device, limit: u64) -> Result<Option<Stamp>, Error> {
        let (start, region) = (self.next.offset, self.window.region);
        if start >= limit {
            return Ok(None);
        }
        let stamp = Stamp::claimed_by(self.window.block(device, start, limit)?);
        let longest = (limit - start).min(block::span(MAX_STREAM, PAGE));
        if stamp.offset != start || !(1..=longest).contains(&stamp.span()) {
            return Ok(None);
        }
        self.stream.clear();
        for offset in (start..start + stamp.span()).step_by(BLOCK) {
            let block = self.window.block(device, offset, limit)?;
            if Stamp::claimed_by(block) != stamp || !block::is_intact(block, region.place(offset)) {
                return Ok(None);
            }
            self.stream.try_reserve(BLOCK)?;
            self.stream.extend_from_slice(block::payload(block));
        }
        Ok(Some(stamp))
    }
}

/// Where entry `index` starts, which may be the stream's end. `None` if any entry overruns it.
fn offset_of_entry(stream: &[u8], index: u64) -> Option<usize> {
    let (mut offset, mut found) = (0, None);
    for current in 0.. {
        if current == index {
            found = Some(offset);
        }
        let Some(len) = block::entry_len(stream.get(offset..)?) else { break };
        offset += PREFIX + len;
    }
    found
}

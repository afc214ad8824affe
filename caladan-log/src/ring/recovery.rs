//! Finding the end of a ring after a crash.
//!
//! The chain of whole commits is followed from the head until it breaks. Each intact block in the rest
//! of the region then says what the break is:
//!
//! | The block's commit starts | It is | So the break is |
//! |---|---|---|
//! | before the break | from an earlier lap or an earlier torn commit | unaffected |
//! | at the break | part of a commit that nothing records as flushed | a torn tail, and dropped |
//! | after the break | proof that the commit at the break was flushed | damage |

use super::block::{self, BLOCK, Stamp};
use super::{Entry, Position, Reader, Region, Ring};
use crate::{Device, Error, blocking};

/// No ring gets this far, and arithmetic on anything less cannot overflow.
const IMPLAUSIBLE: u64 = 1 << 62;

/// Reads a ring's entries from its head, and then gives the ring back. It never writes.
///
/// Its calls block, and nothing else may be in flight during one. Between them the device is free.
pub struct Recovery {
    reader: Reader,
    head: Position,
    /// The highest epoch on the disk, known once the end has been found.
    last_epoch: Option<u32>,
}

impl Recovery {
    /// Starts at `head`, the position that the owner last stored.
    pub fn new(device: &impl Device, region: Region, head: Position) -> Result<Recovery, Error> {
        region.check(device)?;
        if head.offset.max(head.sequence) >= IMPLAUSIBLE
            || !head.offset.is_multiple_of(BLOCK as u64)
        {
            return Err(region.damaged_at(head.offset));
        }
        Ok(Recovery { reader: Reader::new(region, head), head, last_epoch: None })
    }

    /// The next entry, or `None` at the end. Before it says `None` it reads the rest of the region.
    pub fn next(&mut self, device: &mut impl Device) -> Result<Option<Entry<'_>>, Error> {
        Ok(if self.advance(device)?.is_some() { self.reader.take() } else { None })
    }

    /// The position of the entry that [`next`](Recovery::next) will give.
    pub(crate) fn advance(&mut self, device: &mut impl Device) -> Result<Option<Position>, Error> {
        if self.last_epoch.is_none() {
            if self.reader.advance(device, self.limit())? {
                return Ok(Some(self.reader.position()));
            }
            self.last_epoch = Some(self.survey(device)?);
        }
        Ok(None)
    }

    pub(crate) fn end(&self) -> Position {
        self.reader.end()
    }

    /// Passes over any entries left, and gives the ring, whose requests will carry `tag`.
    ///
    /// It flushes once: if only the process died, what was read may still be in a volatile cache.
    pub fn finish(mut self, device: &mut impl Device, tag: u64) -> Result<Ring, Error> {
        while self.next(device)?.is_some() {}
        let (region, end) = (self.reader.window.region, self.end());
        let epoch = self.last_epoch.and_then(|epoch| epoch.checked_add(1));
        let epoch = epoch.ok_or(region.damaged_at(end.offset))?;
        let ring = Ring::at(device, region, tag, self.head, end, epoch)?;
        blocking::flush(device)?;
        Ok(ring)
    }

    fn limit(&self) -> u64 {
        self.head.offset + self.reader.window.region.len
    }

    /// Makes sure that nothing was written after the break, and finds the highest epoch.
    fn survey(&mut self, device: &mut impl Device) -> Result<u32, Error> {
        let (region, end, limit) = (self.reader.window.region, self.end().offset, self.limit());
        let mut epoch = self.reader.epoch();
        for offset in (end..limit).step_by(BLOCK) {
            let block = self.reader.window.block(device, offset, limit)?;
            let stamp = Stamp::claimed_by(block);
            let matters = stamp.offset > end || stamp.epoch > epoch;
            if matters && block::is_intact(block, region.place(offset)) {
                if stamp.offset > end {
                    return Err(region.damaged_at(end));
                }
                epoch = stamp.epoch.get();
            }
        }
        Ok(epoch)
    }
}

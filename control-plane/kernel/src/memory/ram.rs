//! Memory that has never been handed out. It needs no heap, as the heap is cut from it.

use super::{PAGE, page_of};
use core::ops::Range;

/// Whole pages, in no order. Ranges past the capacity go unused.
pub struct Ram([Range<u64>; 128]);

impl Default for Ram {
    fn default() -> Self {
        Self([const { 0..0 }; _])
    }
}

impl Ram {
    pub fn add(&mut self, range: Range<u64>) {
        if let Some(free) = self.0.iter_mut().find(|slot| slot.is_empty()) {
            *free = range.start.next_multiple_of(PAGE)..page_of(range.end);
        }
    }

    pub fn remove(&mut self, hole: Range<u64>) {
        let overlaps =
            |range: &&mut Range<u64>| range.start.max(hole.start) < range.end.min(hole.end);
        while let Some(range) = self.0.iter_mut().find(overlaps).map(core::mem::take) {
            self.add(range.start..hole.start);
            self.add(hole.end..range.end);
        }
    }

    /// Takes consecutive pages that end at or below `limit`.
    pub fn take(&mut self, len: u64, limit: u64) -> Option<u64> {
        let len = len.next_multiple_of(PAGE);
        let range = self.0.iter_mut().find(|range| range.start + len <= range.end.min(limit))?;
        range.start += len;
        Some(range.start - len)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().filter(|range| !range.is_empty()).cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }
}

//! Memory that has never been handed out. It needs no heap, as the heap is cut from it.

use super::{PAGE, page_of};
use core::ops::Range;

/// Whole pages, in no order. Ranges past the capacity go unused.
pub struct Ram {
    ranges: [Range<u64>; 128],
    count: usize,
}

impl Default for Ram {
    fn default() -> Self {
        Self { ranges: [const { 0..0 }; _], count: 0 }
    }
}

impl Ram {
    pub fn add(&mut self, range: Range<u64>) {
        let pages = range.start.next_multiple_of(PAGE)..page_of(range.end);
        if let Some(free) = self.ranges.get_mut(self.count).filter(|_| !pages.is_empty()) {
            *free = pages;
            self.count += 1;
        }
    }

    pub fn remove(&mut self, hole: Range<u64>) {
        let overlaps =
            |range: &&mut Range<u64>| range.start.max(hole.start) < range.end.min(hole.end);
        while let Some(range) = self.ranges.iter_mut().find(overlaps).map(core::mem::take) {
            self.add(range.start..hole.start);
            self.add(hole.end..range.end);
        }
    }

    /// Takes consecutive pages that end at or below `limit`, from the last range that has them.
    pub fn take(&mut self, len: u64, limit: u64) -> Option<u64> {
        let len = len.next_multiple_of(PAGE);
        let range = self.ranges[..self.count]
            .iter_mut()
            .rfind(|range| range.start + len <= range.end.min(limit))?;
        range.start += len;
        Some(range.start - len)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges.iter().filter(|range| !range.is_empty()).cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }
}

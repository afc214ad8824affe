//! The pinned pages through which a disk's data passes.

#![allow(unsafe_code)]

use crate::memory::Pinned;
use arrakis_drivers::nvme::io::{PAGE, PrpList};
use core::ops::Range;

const PAGES: usize = PrpList::AREA / PAGE;

/// Some bytes of the staging area, from the start of a page.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub offset: usize,
    pub len: usize,
}

impl Run {
    fn pages(self) -> Range<usize> {
        self.offset / PAGE..(self.offset + self.len).div_ceil(PAGE)
    }
}

#[derive(Debug)]
pub(crate) struct Staging {
    used: [bool; PAGES],
    /// No page before this one is free.
    lowest_free: usize,
    list: PrpList,
    memory: Pinned,
}

impl Staging {
    /// The area, and a page for its PRP list.
    pub const SIZE: usize = PrpList::AREA + PAGE;

    pub fn new(memory: Pinned) -> Self {
        // SAFETY: the region is used only here, and `bytes` never covers the list.
        let page = unsafe { memory.region(PrpList::AREA, PAGE) };
        let list = PrpList::new(&page, memory.device_address);
        Self { used: [false; PAGES], lowest_free: 0, list, memory }
    }

    /// The lowest free run, so that a light load keeps to a few warm pages.
    pub fn allocate(&mut self, len: usize) -> Option<Run> {
        let needed = len.div_ceil(PAGE);
        let mut first = self.lowest_free;
        while let Some(taken) = self.used.get(first..first + needed)?.iter().rposition(|&used| used)
        {
            first += taken + 1;
        }
        self.used[first..first + needed].fill(true);
        if first == self.lowest_free {
            self.lowest_free += needed;
        }
        Some(Run { offset: first * PAGE, len })
    }

    pub fn release(&mut self, run: Run) {
        if run.len > 0 {
            self.used[run.pages()].fill(false);
            self.lowest_free = self.lowest_free.min(run.offset / PAGE);
        }
    }

    pub fn describe(&self, offset: usize, len: usize) -> [u64; 2] {
        self.list.describe(offset, len)
    }

    /// The bytes of a run that no outstanding command names.
    pub fn bytes(&mut self, run: Run) -> &mut [u8] {
        assert!(run.offset + run.len <= PrpList::AREA);
        // SAFETY: the run is within the mapping, `self` is borrowed for as long as the slice lives,
        // and the device touches only the runs of outstanding commands.
        unsafe {
            core::slice::from_raw_parts_mut(
                self.memory.mapping.base().as_ptr().add(run.offset),
                run.len,
            )
        }
    }
}

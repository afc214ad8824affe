//! The pages through which a disk's data passes.

#![allow(unsafe_code)]

use crate::ring::Shared;
use alloc::boxed::Box;
use arrakis_abi::PAGE_SIZE as PAGE;
use core::ops::Range;

/// Some bytes of the staging area, from the start of a page.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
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
    used: Box<[bool]>,
    /// No page before this one is free.
    lowest_free: usize,
    memory: Shared,
}

impl Staging {
    /// Hands `memory` out in whole pages. Only the drive or the mediator, which are trusted, may share it.
    pub fn new(memory: Shared) -> Self {
        Self { used: alloc::vec![false; memory.size() / PAGE].into(), lowest_free: 0, memory }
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

    /// The bytes of a run that no outstanding command names.
    pub fn bytes(&mut self, run: Run) -> &mut [u8] {
        let start = self.memory.at(run.offset, run.len);
        // SAFETY: the run is within the mapping, `self` is borrowed for as long as the slice lives,
        // and the device touches only the runs of outstanding commands.
        unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), run.len) }
    }
}

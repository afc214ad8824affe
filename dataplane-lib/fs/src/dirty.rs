//! File data that has no block yet.

use alloc::vec::Vec;
use core::ops::Range;

use crate::cache::{Cache, SlotId};
use crate::format::Inode;
use crate::{Ino, Map};

pub struct DirtyPage {
    pub slot: SlotId,
    /// The bytes that the journal lacks.
    pub unlogged: Range<u16>,
    /// The journal holds some of it, so it must get a block before the journal is trimmed.
    pub logged: bool,
    /// It fills a hole for which no space was reserved.
    pub fresh: bool,
}

/// How many dirty pages there are, and how many of them are of each sort.
#[derive(Default)]
pub struct Tally {
    pub pages: usize,
    pub unlogged: usize,
    pub logged: usize,
    pub fresh: usize,
}

impl Tally {
    fn count(&mut self, page: &DirtyPage, sign: isize) {
        let add = |total: &mut usize, counts: bool| {
            *total = total.wrapping_add_signed(sign * isize::from(counts))
        };
        add(&mut self.pages, true);
        add(&mut self.unlogged, !page.unlogged.is_empty());
        add(&mut self.logged, page.logged);
        add(&mut self.fresh, page.fresh);
    }
}

/// A file that is being written.
pub struct File {
    /// Newer than the stored inode, if any page is unlogged.
    pub inode: Inode,
    /// The size after a crash. It never covers appended data that would be lost.
    pub stored_size: u64,
    pub pages: Map<u64, DirtyPage>,
    pub tally: Tally,
    /// Includes every unlogged page.
    pub unlogged: Vec<u64>,
    /// What the running write-back pass has yet to write, last page first.
    pub pass: Vec<u64>,
    pub in_pass: bool,
    /// The next journal entry waits for this file's data.
    pub syncing: bool,
    /// Too much was written since the last sync to send it through the journal.
    pub bulk: bool,
}

/// The methods keep the file's tally, and `all` files', in step with the pages.
impl File {
    pub fn new(inode: Inode) -> Self {
        Self {
            stored_size: inode.size,
            inode,
            pages: Map::default(),
            tally: Tally::default(),
            unlogged: Vec::new(),
            pass: Vec::new(),
            in_pass: false,
            syncing: false,
            bulk: false,
        }
    }

    pub fn insert(&mut self, index: u64, page: DirtyPage, all: &mut Tally) {
        self.tally.count(&page, 1);
        all.count(&page, 1);
        if !page.unlogged.is_empty() {
            self.unlogged.push(index);
        }
        self.pages.insert(index, page);
    }

    pub fn update(
        &mut self,
        index: u64,
        all: &mut Tally,
        change: impl FnOnce(&mut DirtyPage),
    ) -> Option<SlotId> {
        let page = self.pages.get_mut(&index)?;
        let was_listed = !page.unlogged.is_empty();
        self.tally.count(page, -1);
        all.count(page, -1);
        change(page);
        self.tally.count(page, 1);
        all.count(page, 1);
        if !was_listed && !page.unlogged.is_empty() {
            self.unlogged.push(index);
        }
        Some(page.slot)
    }

    pub fn remove(&mut self, index: u64, all: &mut Tally) -> Option<DirtyPage> {
        let page = self.pages.remove(&index)?;
        self.tally.count(&page, -1);
        all.count(&page, -1);
        Some(page)
    }

    /// Drops the pages in `range`, and returns whether the journal holds any of them.
    pub fn discard(&mut self, range: &Range<u64>, all: &mut Tally, cache: &mut Cache) -> bool {
        let logged = self.tally.logged;
        for (_, page) in self.pages.extract_if(|index, _| range.contains(index)) {
            self.tally.count(&page, -1);
            all.count(&page, -1);
            cache.release(page.slot);
        }
        self.pass.retain(|index| !range.contains(index));
        self.unlogged.retain(|index| !range.contains(index));
        self.tally.logged < logged
    }
}

pub type Files = Map<Ino, File>;

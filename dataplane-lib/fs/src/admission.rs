//! Decides whether a change may start. Whatever is admitted can be written and checkpointed.

use caladan_log::device::Device;

use crate::format::{BLOCK, MAX_VALUE, Totals, item_size};
use crate::node::most_nodes;
use crate::{BLOCK_SIZE, Error, FileSystem, MIN_DEVICE_SIZE, Result, StatFs};

/// What a page that fills a hole may add to its file's block map.
pub const MAP_GROWTH: u64 = item_size(MAX_VALUE);

pub struct Limits {
    /// Blocks that can be allocated.
    capacity: u64,
    /// Blocks that only overwrites may use, so that they work on a full disk.
    slack: u64,
    pub journal_bytes: u64,
    /// Pages that are dirty or being written.
    pub dirty_pages: usize,
    /// Pages that write-back keeps in flight.
    pub writing_pages: usize,
    /// Pages that one journal entry carries, and that a bulk file gathers before they are written.
    pub inline_pages: usize,
    /// Bytes of records that start a commit, and of changed items that start a checkpoint. At twice
    /// as much, changes wait.
    pub record_bytes: usize,
    pub change_bytes: usize,
}

/// What the journal carries is written twice. Past this, that costs more than a second flush.
const INLINE_PAGES: usize = 128;

impl Limits {
    pub fn new(capacity: u64, journal_bytes: u64, cache_pages: usize) -> Self {
        Self {
            capacity,
            slack: (capacity / 64).clamp(8, 4096),
            journal_bytes,
            dirty_pages: cache_pages / 2,
            writing_pages: (cache_pages / 8).min(1024),
            inline_pages: (cache_pages / 4)
                .min((journal_bytes / 7 / BLOCK) as usize)
                .min(INLINE_PAGES),
            record_bytes: (journal_bytes / 16) as usize,
            change_bytes: cache_pages * BLOCK_SIZE / 8,
        }
    }
}

/// What a change adds.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Need {
    /// Dirty pages.
    pub pages: usize,
    /// Blocks that files hold.
    pub blocks: u64,
    /// Bytes of items.
    pub metadata: u64,
}

impl Need {
    pub fn metadata(metadata: u64) -> Self {
        Self { metadata, ..Self::default() }
    }

    pub fn fresh_pages(pages: usize) -> Self {
        Self { pages, blocks: pages as u64, metadata: pages as u64 * MAP_GROWTH }
    }
}

/// A checkpoint may write a whole new tree before it frees the old one.
fn tree_blocks(metadata: u64) -> u64 {
    2 * most_nodes(metadata)
}

impl<D: Device> FileSystem<D> {
    pub fn statfs(&self) -> StatFs {
        let used = self.totals.blocks + self.dirty.fresh as u64 + tree_blocks(self.totals.metadata);
        let unused = self.limits.capacity.saturating_sub(used + self.limits.slack);
        // Data written to the rest needs a block map too.
        let free_blocks = unused.saturating_sub(unused / 50 + 2);
        StatFs { blocks: self.limits.capacity, free_blocks, inodes: self.totals.inodes }
    }

    /// The least size in bytes that the device can be shrunk to, once all changes are durable.
    /// Blocks are never moved for that.
    pub fn min_size(&self) -> u64 {
        let blocks = self.space.least_blocks(self.committed(Need::default()));
        (blocks * BLOCK).max(MIN_DEVICE_SIZE)
    }

    fn metadata_with(&self, need: Need) -> u64 {
        self.totals.metadata + self.dirty.fresh as u64 * MAP_GROWTH + need.metadata
    }

    /// The blocks that are spoken for, however many checkpoints pass.
    fn committed(&self, need: Need) -> u64 {
        let data = self.totals.blocks + self.dirty.fresh as u64 + need.blocks;
        data + tree_blocks(self.metadata_with(need)) + self.limits.slack
    }

    /// The blocks that may be in use before any is freed.
    fn occupied(&self, need: Need) -> u64 {
        let stored = Totals::decode(self.superblock.totals).unwrap_or_default().metadata;
        let metadata = self.metadata_with(need).max(stored).max(self.phase.metadata());
        let added = self.dirty.pages as u64 + need.blocks.max(need.pages as u64);
        self.totals.blocks + added + self.space.held_back() + tree_blocks(metadata)
    }

    /// If the change must wait, asks for the background work that lets it through.
    pub(crate) fn admit(&mut self, need: Need) -> Result<()> {
        self.writable()?;
        if need.blocks + need.metadata > 0 && self.committed(need) > self.limits.capacity {
            // Fresh pages are charged their worst case, and chores free space.
            if self.dirty.fresh == 0 && self.chores.is_empty() {
                return Err(Error::NoSpace);
            }
            self.write_all = true;
            return Err(Error::Pending);
        }
        if need != Need::default() && self.occupied(need) > self.limits.capacity {
            self.write_all = true;
            if self.dirty.pages == 0 || self.space.held_back() > 0 {
                self.request_checkpoint();
            }
            return Err(Error::Pending);
        }
        if need.pages > 0
            && self.dirty.pages + self.disk.unwritten() + need.pages > self.limits.dirty_pages
        {
            self.write_all = true;
            return Err(Error::Pending);
        }
        let backlog = self.commits.records.len() > 2 * self.limits.record_bytes
            || self.store.recent_bytes > 2 * self.limits.change_bytes;
        if backlog { Err(Error::Pending) } else { Ok(()) }
    }
}

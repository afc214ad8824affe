//! Writes a new tree, bitmaps and superblock beside the running work, and then trims the journal.

use alloc::boxed::Box;

use caladan_log::device::Device;

use crate::format::{Pointer, SUPERBLOCKS, Superblock, Totals};
use crate::merge::Merge;
use crate::space::Bitmaps;
use crate::store::Tree;
use crate::{Error, FileSystem, Result};

/// Pages written in one go, which bounds how long the caller is kept.
const BATCH: u64 = 64;

pub enum Phase {
    Idle,
    /// Data that is only in the journal gets its blocks.
    Draining,
    Writing(Box<Checkpoint>),
}

pub struct Checkpoint {
    superblock: Superblock,
    step: Step,
    /// The disk's mark after the last batch.
    mark: u64,
}

enum Step {
    Tree(Box<Merge>),
    Bitmaps(Bitmaps),
    /// One copy is written at a time, each after a flush, so that one is always whole. Nothing that
    /// the old one needs is reused before both are, so either will do for recovery.
    Superblocks {
        bitmaps: Bitmaps,
        written: u32,
    },
}

impl Phase {
    /// The bytes of items in the tree that is being written.
    pub fn metadata(&self) -> u64 {
        match self {
            Self::Writing(next) => {
                Totals::decode(next.superblock.totals).unwrap_or_default().metadata
            }
            _ => 0,
        }
    }
}

impl Superblock {
    pub(crate) fn tree(&self) -> Tree {
        Tree {
            root: self.root,
            level: if self.root == Pointer::NULL { 0 } else { self.root_level },
        }
    }
}

impl<D: Device> FileSystem<D> {
    pub(crate) fn request_checkpoint(&mut self) {
        if matches!(self.phase, Phase::Idle) {
            self.phase = Phase::Draining;
        }
    }

    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        self.writable()?;
        if self.ring.free() < self.limits.journal_bytes * 5 / 8
            || self.store.recent_bytes > self.limits.change_bytes
            || self.store.cluttered
        {
            self.request_checkpoint();
        }
        match self.phase {
            Phase::Idle => Ok(()),
            Phase::Draining if self.dirty.logged > 0 => {
                self.write_all = true;
                Ok(())
            }
            Phase::Draining => {
                self.freeze();
                Ok(())
            }
            Phase::Writing(_) => self.write_checkpoint(),
        }
    }

    /// Fixes what the checkpoint holds. Later changes go to the next one.
    fn freeze(&mut self) {
        self.commits.epoch += 1;
        self.commits.included = self.commits.records.len();
        self.store.freeze();
        self.space.freeze();
        let mut superblock = self.superblock.clone();
        superblock.epoch.set(self.commits.epoch);
        superblock.set_head(self.ring.tail());
        superblock.totals = self.totals.encode();
        let step = Step::Tree(Box::new(Merge::new(self.store.tree, &self.store.frozen)));
        self.phase = Phase::Writing(Box::new(Checkpoint { superblock, step, mark: 0 }));
        self.progress += 1;
    }

    fn write_checkpoint(&mut self) -> Result<()> {
        let Phase::Writing(next) = &mut self.phase else { return Ok(()) };
        let (disk, space) = (&mut self.disk, &mut self.space);
        if disk.written < next.mark {
            return Err(Error::Pending);
        }
        let batch_end = disk.mark() + BATCH.min(self.limits.writing_pages as u64);
        while disk.mark() < batch_end {
            match &mut next.step {
                Step::Tree(merge) => {
                    if let Some(tree) = merge.step(&self.store.frozen, space, disk)? {
                        (next.superblock.root, next.superblock.root_level) =
                            (tree.root, tree.level);
                        next.step = Step::Bitmaps(space.begin_bitmaps());
                    }
                }
                Step::Bitmaps(bitmaps) => {
                    if !space.write_bitmap(bitmaps, disk)? {
                        bitmaps.write_tables(&mut next.superblock.tables, disk);
                        next.step =
                            Step::Superblocks { bitmaps: core::mem::take(bitmaps), written: 0 };
                        break;
                    }
                }
                Step::Superblocks { bitmaps, written } => {
                    disk.barrier(next.mark)?;
                    if *written < 2 {
                        disk.put_with(SUPERBLOCKS + *written, |page| next.superblock.encode(page));
                        *written += 1;
                        break;
                    }
                    space.adopt(core::mem::take(bitmaps));
                    self.superblock = next.superblock.clone();
                    self.finish_checkpoint();
                    return Ok(());
                }
            }
        }
        next.mark = disk.mark();
        self.progress += 1;
        Ok(())
    }

    fn finish_checkpoint(&mut self) {
        self.store.adopt(self.superblock.tree());
        self.ring.trim(self.superblock.head());
        // Records that found no room in the journal need none now.
        self.commits.records.drain(..core::mem::take(&mut self.commits.included));
        self.phase = Phase::Idle;
        self.counters.checkpoints += 1;
        self.progress += 1;
    }
}

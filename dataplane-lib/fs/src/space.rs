//! Which blocks are in use: the last checkpoint's bitmaps, and what was taken and freed since.
//!
//! A freed block is not reused until a checkpoint records it as free. So allocation is one sweep
//! upwards, which starts again after each checkpoint, and recovery finds all it refers to intact.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use caladan_log::device::Device;
use zerocopy::{FromZeros, IntoBytes};

use crate::disk::Disk;
use crate::format::{
    BITMAPS, GROUP, GROUP_HEADER, GROUPS_PER_TABLE, Group, MAX_TABLES, Page, Pointer, TABLES,
};
use crate::{BLOCK_SIZE, Error, Result};

#[derive(Clone, Copy)]
pub enum Owner {
    /// The change goes through the journal.
    File,
    /// The change is part of the running checkpoint.
    Checkpoint,
}

/// No run crosses from one group into the next.
#[derive(Default)]
pub struct Runs {
    pub runs: Vec<Range<u32>>,
    blocks: u64,
}

impl Runs {
    pub fn add(&mut self, run: Range<u32>) {
        self.blocks += run.len() as u64;
        match self.runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => self.runs.push(run),
        }
    }

    /// The runs must be sorted.
    fn in_group(&self, group: u32) -> &[Range<u32>] {
        let before = |group| self.runs.partition_point(|run| run.start / GROUP < group);
        &self.runs[before(group)..before(group + 1)]
    }
}

#[derive(Default)]
pub struct Delta {
    pub taken: Runs,
    pub freed: Runs,
}

pub struct Space {
    pub groups: Vec<Group>,
    pub recent: Delta,
    frozen: Delta,
    blocks: u32,
    journal_blocks: u32,
    /// Where the sweep stands, and the group for which `busy` holds the blocks it must skip.
    cursor: u32,
    loaded: Option<u32>,
    busy: Box<Page>,
}

/// The next checkpoint's bitmaps, while they are being written.
#[derive(Default)]
pub struct Bitmaps {
    groups: Vec<Group>,
    changed: Vec<u32>,
    done: usize,
}

impl Space {
    pub fn new(mut groups: Vec<Group>, blocks: u32, journal_blocks: u32) -> Self {
        groups.resize(blocks.div_ceil(GROUP) as usize, Group::new_zeroed());
        let (recent, frozen) = Default::default();
        let busy = Box::new([0; BLOCK_SIZE]);
        Self { groups, recent, frozen, blocks, journal_blocks, cursor: 0, loaded: None, busy }
    }

    /// The blocks of a group that can be allocated.
    fn usable(&self, group: u32) -> Range<u32> {
        let journal = if group == 0 { self.journal_blocks } else { 0 };
        group * GROUP + GROUP_HEADER + journal..self.blocks.min((group + 1) * GROUP)
    }

    pub fn contains(&self, run: &Range<u32>) -> bool {
        run.start < run.end && run.end <= self.blocks && {
            let usable = self.usable(run.start / GROUP);
            usable.start <= run.start && run.end <= usable.end
        }
    }

    pub fn capacity(&self) -> u64 {
        (0..self.groups.len() as u32).map(|group| self.usable(group).len() as u64).sum()
    }

    /// Blocks that are free but cannot be reused yet.
    pub fn held_back(&self) -> u64 {
        self.recent.freed.blocks + self.frozen.freed.blocks
    }

    /// The fewest blocks that include all in use, and at least `capacity` usable ones.
    pub fn least_blocks(&self, capacity: u64) -> u64 {
        let taken = self.recent.taken.runs.iter().chain(&self.frozen.taken.runs).map(|run| run.end);
        let top = taken.fold(top(&self.groups), u32::max);
        let body = capacity + u64::from(self.journal_blocks);
        let headers = body.div_ceil((GROUP - GROUP_HEADER).into()) * u64::from(GROUP_HEADER);
        (body + headers).max(top.into())
    }

    fn delta(&mut self, owner: Owner) -> &mut Delta {
        match owner {
            Owner::File => &mut self.recent,
            Owner::Checkpoint => &mut self.frozen,
        }
    }

    pub fn take(&mut self, disk: &mut Disk<impl Device>, owner: Owner) -> Result<u32> {
        while self.cursor < self.blocks {
            let group = self.cursor / GROUP;
            let usable = self.usable(group);
            if usize::from(self.groups[group as usize].used.get()) < usable.len() {
                self.load(group, disk)?;
                if let Some(block) =
                    first_clear(&self.busy, self.cursor.max(usable.start)..usable.end)
                {
                    self.cursor = block + 1;
                    self.delta(owner).taken.add(block..block + 1);
                    return Ok(block);
                }
            }
            self.cursor = (group + 1) * GROUP;
        }
        Err(Error::NoSpace)
    }

    pub fn free(&mut self, block: u32, owner: Owner) -> Result<()> {
        let run = block..block.saturating_add(1);
        if !self.contains(&run) {
            return Err(Error::Damaged);
        }
        self.delta(owner).freed.add(run);
        Ok(())
    }

    fn load(&mut self, group: u32, disk: &mut Disk<impl Device>) -> Result<()> {
        if self.loaded != Some(group) {
            *self.busy = self.stored(group, disk)?;
            let taken = self.recent.taken.runs.iter().chain(&self.frozen.taken.runs);
            paint(&mut self.busy, taken.filter(|run| run.start / GROUP == group), true);
            self.loaded = Some(group);
        }
        Ok(())
    }

    pub fn stored(&self, group: u32, disk: &mut Disk<impl Device>) -> Result<Page> {
        match self.groups[group as usize].bitmap {
            Pointer::NULL => Ok([0; BLOCK_SIZE]),
            bitmap => disk.get(bitmap).copied(),
        }
    }

    pub fn freeze(&mut self) {
        self.frozen = core::mem::take(&mut self.recent);
    }

    /// To be called once the checkpoint has taken and freed its last block.
    pub fn begin_bitmaps(&mut self) -> Bitmaps {
        let Delta { taken, freed } = &mut self.frozen;
        taken.runs.sort_unstable_by_key(|run| run.start);
        freed.runs.sort_unstable_by_key(|run| run.start);
        let mut changed: Vec<u32> =
            taken.runs.iter().chain(&freed.runs).map(|run| run.start / GROUP).collect();
        changed.sort_unstable();
        changed.dedup();
        Bitmaps { groups: self.groups.clone(), changed, done: 0 }
    }

    /// Writes one changed bitmap, and returns whether there was one.
    pub fn write_bitmap(&self, next: &mut Bitmaps, disk: &mut Disk<impl Device>) -> Result<bool> {
        let Some(&group) = next.changed.get(next.done) else { return Ok(false) };
        let mut bits = self.stored(group, disk)?;
        paint(&mut bits, self.frozen.taken.in_group(group), true);
        paint(&mut bits, self.frozen.freed.in_group(group), false);
        let entry = &mut next.groups[group as usize];
        *entry = match bits.iter().rposition(|&byte| byte != 0) {
            None => Group::new_zeroed(),
            Some(last) => Group {
                bitmap: disk
                    .put_with(entry.bitmap.other_of(group * GROUP + BITMAPS), |page| *page = bits),
                used: bits.iter().map(|byte| byte.count_ones() as u16).sum::<u16>().into(),
                top: (last as u16 * 8 + 8 - bits[last].leading_zeros() as u16).into(),
            },
        };
        next.done += 1;
        Ok(true)
    }

    pub fn adopt(&mut self, next: Bitmaps) {
        self.groups = next.groups;
        self.frozen = Delta::default();
        self.cursor = 0;
        self.loaded = None;
    }
}

impl Bitmaps {
    /// Writes the pages of the group table that changed.
    pub fn write_tables(&self, tables: &mut [Pointer; MAX_TABLES], disk: &mut Disk<impl Device>) {
        let table_of = |group: u32| group as usize / GROUPS_PER_TABLE;
        for changed in self.changed.chunk_by(|&a, &b| table_of(a) == table_of(b)) {
            let table = table_of(changed[0]);
            let first = table * GROUPS_PER_TABLE;
            let groups = &self.groups[first..self.groups.len().min(first + GROUPS_PER_TABLE)];
            tables[table] = match top(groups) {
                0 => Pointer::NULL,
                _ => disk.put_with(tables[table].other_of(first as u32 * GROUP + TABLES), |page| {
                    page.fill(0);
                    page[..size_of_val(groups)].copy_from_slice(groups.as_bytes());
                }),
            };
        }
    }
}

/// One past the last block that these groups use.
pub fn top(groups: &[Group]) -> u32 {
    let last = groups.iter().rposition(|group| group.top != 0);
    last.map_or(0, |last| last as u32 * GROUP + u32::from(groups[last].top.get()))
}

pub fn paint<'a>(bits: &mut Page, runs: impl IntoIterator<Item = &'a Range<u32>>, used: bool) {
    for bit in runs.into_iter().cloned().flatten().map(|block| (block % GROUP) as usize) {
        bits[bit / 8] = bits[bit / 8] & !(1 << (bit % 8)) | u8::from(used) << (bit % 8);
    }
}

fn first_clear(bits: &Page, mut blocks: Range<u32>) -> Option<u32> {
    while blocks.start < blocks.end {
        let bit = blocks.start % GROUP;
        match (bits[bit as usize / 8] >> (bit % 8)).trailing_ones() {
            0 => return Some(blocks.start),
            used => blocks.start += used,
        }
    }
    None
}

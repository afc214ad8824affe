//! The contents of a file in memory.

use crate::errno::{ENOSPC, Result, require};
use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use arrakis_fs::BLOCK_SIZE;
use core::ops::Range;

const BLOCK: u64 = BLOCK_SIZE as u64;

/// Blocks that are missing read as `image`, and past that as zeros.
#[derive(Default)]
pub struct Data {
    pub image: &'static [u8],
    blocks: BTreeMap<u64, Box<[u8]>>,
}

impl Data {
    pub fn in_image(image: &'static [u8]) -> Self {
        Self { image, blocks: BTreeMap::new() }
    }

    /// Blocks in memory of their own.
    pub fn held(&self) -> u64 {
        self.blocks.len() as u64
    }

    /// Fills `buffer`, which lies within one block.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) {
        let stored = match self.blocks.get(&(offset / BLOCK)) {
            Some(block) => &block[(offset % BLOCK) as usize..],
            None => self.image.get(offset as usize..).unwrap_or_default(),
        };
        let (filled, rest) = buffer.split_at_mut(stored.len().min(buffer.len()));
        filled.copy_from_slice(&stored[..filled.len()]);
        rest.fill(0);
    }

    /// The rest of the block at `offset`. Making the block takes one from `room`.
    pub fn block(&mut self, offset: u64, room: &mut u64) -> Result<&mut [u8]> {
        let index = offset / BLOCK;
        if !self.blocks.contains_key(&index) {
            let mut block = Vec::new();
            require(*room > 0 && crate::edge::arena::has_room().is_ok(), ENOSPC)?;
            block.resize(BLOCK_SIZE, 0);
            self.read(index * BLOCK, &mut block);
            self.blocks.insert(index, block.into());
            *room -= 1;
        }
        Ok(&mut self.blocks.entry(index).or_default()[(offset % BLOCK) as usize..])
    }

    /// Makes `range` read as zeros, and gives whole blocks back to `room`.
    pub fn clear(&mut self, range: Range<u64>, room: &mut u64) -> Result<()> {
        let image_len = self.image.len() as u64;
        if range.end < image_len {
            (range.end..image_len)
                .step_by(BLOCK_SIZE)
                .chain([image_len - 1])
                .try_for_each(|at| self.block(at, room).map(drop))?;
        }
        self.image = &self.image[..range.start.min(image_len) as usize];
        let touched = range.start / BLOCK..range.end.div_ceil(BLOCK);
        let freed = self.blocks.extract_if(touched, |&index, block| {
            let [from, to] = [range.start, range.end]
                .map(|at| at.saturating_sub(index * BLOCK).min(BLOCK) as usize);
            block[from..to].fill(0);
            to - from == BLOCK_SIZE
        });
        *room += freed.count() as u64;
        Ok(())
    }
}

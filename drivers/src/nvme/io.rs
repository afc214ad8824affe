//! The NVM command set's read, write and flush.

use super::queue::Command;
use crate::hal::Dma;

/// The controller's memory page size, as the control plane configures it.
pub const PAGE: usize = 4096;

const FLUSH: u8 = 0;
const WRITE_ZEROES: u8 = 8;
const DEALLOCATE: u32 = 1 << 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Write = 1,
    Read = 2,
}

/// Consecutive blocks of a namespace: from 1 to 65,536 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    pub namespace: u32,
    pub first: u64,
    pub count: u32,
}

pub fn transfer(id: u16, direction: Direction, blocks: Blocks, prp: [u64; 2]) -> Command {
    assert!((1..=1 << 16).contains(&blocks.count));
    Command {
        opcode: direction as u8,
        id,
        namespace: blocks.namespace,
        prp,
        dwords: [blocks.first as u32, (blocks.first >> 32) as u32, blocks.count - 1, 0, 0, 0],
        ..Command::default()
    }
}

/// Makes blocks read as zeros, and lets the drive reclaim them.
pub fn zero(id: u16, blocks: Blocks) -> Command {
    let mut command =
        Command { opcode: WRITE_ZEROES, ..transfer(id, Direction::Write, blocks, [0; 2]) };
    command.dwords[2] |= DEALLOCATE;
    command
}

pub fn flush(id: u16, namespace: u32) -> Command {
    Command { opcode: FLUSH, id, namespace, ..Command::default() }
}

/// One PRP list that names every page of an area, written once.
///
/// A list may start in mid-page, so any range of the area is described by pointing into this one, and a
/// command builds no list of its own.
#[derive(Clone, Copy, Debug)]
pub struct PrpList {
    list: u64,
    area: u64,
}

impl PrpList {
    /// The length of the area: what one page of entries covers.
    pub const AREA: usize = PAGE / size_of::<u64>() * PAGE;

    /// Fills `page` with the list for the area at the device address `area`. Both are page-aligned.
    pub fn new(page: &impl Dma, area: u64) -> Self {
        for index in 0..Self::AREA / PAGE {
            page.write(index * size_of::<u64>(), area + (index * PAGE) as u64);
        }
        Self { list: page.device_address(), area }
    }

    /// A command's two data pointers for `len` bytes at `offset` in the area.
    pub fn describe(&self, offset: usize, len: usize) -> [u64; 2] {
        assert!(offset + len <= Self::AREA);
        let second_page = offset / PAGE + 1;
        let rest = match (offset % PAGE + len).div_ceil(PAGE) {
            0 | 1 => 0,
            2 => self.area + (second_page * PAGE) as u64,
            _ => self.list + (second_page * size_of::<u64>()) as u64,
        };
        [self.area + offset as u64, rest]
    }
}

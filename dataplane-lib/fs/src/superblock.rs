//! Telling a file system from a blank or a foreign device, and choosing between its two superblocks.

use alloc::vec;

use caladan_log::blocking;
use caladan_log::device::Device;
use caladan_log::ring::Position;
use zerocopy::FromZeros;

use crate::format::*;
use crate::node::MAX_LEVEL;
use crate::{BLOCK_SIZE, MountError, ROOT, Time};

/// The newer whole superblock, and which copies are the same, damaged or behind.
pub struct Found {
    pub superblock: Superblock,
    pub damaged: [bool; 2],
    pub stale: [bool; 2],
}

/// All but its first sector is zero, so a power cut leaves either it or a blank device.
pub fn first_superblock(size: u64, now: Time) -> Superblock {
    let mut superblock = Superblock::new_zeroed();
    superblock.magic = MAGIC;
    superblock.version.set(VERSION);
    let (least, most) = JOURNAL_BLOCKS.into_inner();
    superblock.journal_blocks.set((size / BLOCK / 16).clamp(least.into(), most.into()) as u32);
    superblock.seed.set((now.seconds as u64) << 30 ^ u64::from(now.nanos));
    superblock.set_head(Position::START);
    superblock.totals = Totals { next_ino: ROOT, ..Totals::default() }.encode();
    superblock
}

/// Whether the device holds a file system, going by its superblocks. Blocks, and writes nothing.
pub fn probe(device: &mut impl Device) -> Result<bool, MountError> {
    Ok(read_superblocks(device)?.is_some())
}

/// `None` is a device of nothing but zeros.
pub fn find_superblock(device: &mut impl Device) -> Result<Option<Found>, MountError> {
    match read_superblocks(device)? {
        None if !is_blank(device)? => Err(MountError::Foreign),
        found => Ok(found),
    }
}

fn read_superblocks(device: &mut impl Device) -> Result<Option<Found>, MountError> {
    let mut pages = vec![0; 2 * BLOCK_SIZE];
    let readable =
        (device.size() as usize).min(pages.len()) / device.sector_size() * device.sector_size();
    blocking::read(device, 0, &mut pages[..readable])?;
    let pages = [&pages[..BLOCK_SIZE], &pages[BLOCK_SIZE..]];
    let copies = pages.map(Superblock::decode);
    let rank = |(superblock, intact): &(Superblock, bool)| {
        (*intact, superblock.version.get(), superblock.epoch.get())
    };
    let Some(best) =
        (0..2).filter(|&i| copies[i].is_some()).max_by_key(|&i| copies[i].as_ref().map(rank))
    else {
        return Ok(None);
    };
    let damaged = copies.each_ref().map(|copy| !matches!(copy, Some((_, true))));
    match copies[best].clone() {
        Some((superblock, _)) if superblock.version > VERSION => {
            Err(MountError::Newer(superblock.version.get()))
        }
        Some((superblock, true))
            if superblock.version == VERSION
                && JOURNAL_BLOCKS.contains(&superblock.journal_blocks.get())
                && superblock.root_level <= MAX_LEVEL
                && superblock.epoch < 1 << 63 =>
        {
            Ok(Some(Found { superblock, damaged, stale: pages.map(|page| page != pages[best]) }))
        }
        _ => Err(MountError::Damaged("superblock")),
    }
}

fn is_blank(device: &mut impl Device) -> Result<bool, MountError> {
    let size = device.size() / device.sector_size() as u64 * device.sector_size() as u64;
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..size).step_by(buffer.len()) {
        let bytes = &mut buffer[..(size - offset).min(1 << 20) as usize];
        blocking::read(device, offset, bytes)?;
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

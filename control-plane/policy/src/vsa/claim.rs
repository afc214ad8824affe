//! The rule that a drive which holds anything but our own format is never written unasked.

use super::format::{self, Found};
use super::table::COPIES;
use super::{BLOCK, Error, Namespace, Pool, TABLE_NAMESPACE, TABLE_SIZE, Table, partition};
use alloc::{vec, vec::Vec};
use arrakis_abi::boot::Claim;

/// How many blocks, spread over a drive, are read besides its two ends.
const SAMPLES: u64 = 256;

/// What a drive holds, from the most welcome to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    /// A VSA table, even one that is damaged, newer or half overwritten.
    Ours,
    /// A partition that was made for one.
    Room,
    Nothing,
    Foreign,
}

/// Writes nothing.
pub fn survey<P: Pool + ?Sized>(pool: &mut P) -> Result<Holds, Error<P::Error>> {
    let holds = examine(pool)?;
    let has_copy = |offset| {
        matches!(
            format::read(pool, offset),
            Ok(Found::Sound(_) | Found::Damaged) | Err(Error::Newer(_))
        )
    };
    Ok(if holds == Holds::Foreign && COPIES.into_iter().any(has_copy) {
        Holds::Ours
    } else {
        holds
    })
}

/// Here a table that is half overwritten is foreign.
fn examine<P: Pool + ?Sized>(pool: &mut P) -> Result<Holds, Error<P::Error>> {
    match Table::read(pool) {
        Ok(table) if table.sound_copies() > 0 => Ok(Holds::Ours),
        Ok(_) if pool.looks_unused().map_err(Error::Pool)? => {
            let is_partition = pool.window().is_some_and(|window| window.offset > 0);
            Ok(if is_partition { Holds::Room } else { Holds::Nothing })
        }
        Ok(_) | Err(Error::Foreign) => Ok(Holds::Foreign),
        Err(error @ (Error::Pool(_) | Error::Truncated)) => Err(error),
        Err(_) => Ok(Holds::Ours),
    }
}

/// Which of some drives to use. Only among those that are empty is the choice left to their order.
pub fn choose<E>(drives: &[Holds], claim: Claim) -> Result<usize, Error<E>> {
    let (index, &best) = drives.iter().enumerate().min_by_key(|it| it.1).ok_or(Error::Truncated)?;
    let matters = best == Holds::Ours || best == Holds::Foreign && claim == Claim::Overwrite;
    if matters && drives[index + 1..].contains(&best) { Err(Error::Ambiguous) } else { Ok(index) }
}

/// Which namespaces of a drive with SR-IOV make the pool. If it is only one, the drive is used as a plain one.
/// Namespaces can be added between boots, so each that `table` does not use is looked at every time.
pub fn divide<E>(
    namespaces: &[Namespace],
    table: &Table,
    claim: Claim,
    mut read: impl FnMut(u32, u64, &mut [u8]) -> Result<(), E>,
) -> Result<Vec<u32>, Error<E>> {
    let is_used =
        |id| table.list().iter().flat_map(|area| &area.extents).any(|it| it.namespace == id);
    if is_used(TABLE_NAMESPACE) {
        return Ok(vec![TABLE_NAMESPACE]);
    }
    let mut pool = Vec::new();
    for &namespace @ Namespace { id, size, .. } in namespaces {
        let mut read = |offset, buffer: &mut [u8]| read(id, offset, buffer);
        // What a VSA holds says nothing, even if it looks like a partition table.
        let found = if is_used(id) { Ok(None) } else { partition::find(namespace, &mut read) };
        match found {
            Ok(Some(_)) if table.list().is_empty() => return Ok(vec![id]),
            Ok(Some(_)) => {}
            Err(Error::BootDisk) if id != TABLE_NAMESPACE => {}
            Err(error) => return Err(error),
            Ok(None) => {
                let is_given = id == TABLE_NAMESPACE || is_used(id) || claim == Claim::Overwrite;
                if is_given || looks_blank(size, read).map_err(Error::Pool)? {
                    pool.push(id);
                }
            }
        }
    }
    Ok(pool)
}

impl Table {
    /// [Opens](Self::open) the table of a drive that may be someone else's. Even an overwrite spares
    /// each copy that is ours, so an image that always asks for one never loses its own VSAs.
    pub fn claim<P: Pool + ?Sized>(pool: &mut P, claim: Claim) -> Result<Self, Error<P::Error>> {
        if claim != Claim::Ours && examine(pool)? == Holds::Foreign {
            if claim != Claim::Overwrite {
                return Err(Error::Occupied);
            }
            let mut is_new = true;
            for offset in COPIES {
                match format::read(pool, offset) {
                    Ok(Found::Blank) | Err(Error::Foreign) => {
                        let zeros = vec![0; BLOCK];
                        let mut blocks = (offset..offset + TABLE_SIZE / 2).step_by(BLOCK);
                        blocks
                            .try_for_each(|at| pool.write_table(at, &zeros))
                            .map_err(Error::Pool)?;
                    }
                    Err(error @ Error::Pool(_)) => return Err(error),
                    _ => is_new = false,
                }
            }
            if is_new {
                pool.erase_labels().map_err(Error::Pool)?;
            }
        }
        Self::open(pool)
    }
}

/// Whether `size` bytes seem never to have been used. Reading them all could take hours, so this reads
/// the first and last MiB, where partition tables, file systems and RAID sets put their labels, and
/// samples the rest.
pub fn looks_blank<E>(
    size: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<bool, E> {
    let (blocks, end) = (size / BLOCK as u64, TABLE_SIZE / BLOCK as u64);
    let ends = (0..end.min(blocks)).chain(blocks.saturating_sub(end)..blocks);
    let mut bytes = vec![0; BLOCK];
    for block in ends.chain((0..blocks).step_by((blocks / SAMPLES).max(1) as usize)) {
        read(block * BLOCK as u64, &mut bytes)?;
        if bytes != [0; BLOCK] {
            return Ok(false);
        }
    }
    Ok(true)
}

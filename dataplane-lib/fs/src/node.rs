//! A node of the tree: a header, sorted keys with the ends of their values, then the values.
//!
//! Leaves are level 0. Higher up, a key is the first key under a child, and the value points to it.

use zerocopy::FromBytes;

use crate::format::{Key, MAX_VALUE, Page, Pointer, item_size};
use crate::{BLOCK_SIZE, Error, Result};

const HEADER: usize = 4;
const SLOT: usize = item_size(0) as usize;
pub const CAPACITY: usize = BLOCK_SIZE - HEADER;
/// Every node but the last of its level holds this much, which bounds the size of a tree.
pub const MIN_FILL: usize = 1536;
pub const MAX_LEVEL: u8 = 7;

/// The most nodes that a tree with `bytes` of items can have.
pub fn most_nodes(bytes: u64) -> u64 {
    // A node above the leaves has over 50 children.
    bytes / (MIN_FILL as u64 * 49 / 50) + u64::from(MAX_LEVEL) + 1
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    slots: &'a [[u8; SLOT]],
    values: &'a [u8],
}

impl<'a> Node<'a> {
    pub fn parse(page: &'a Page, level: u8) -> Result<Self> {
        let count = usize::from(u16::from_le_bytes([page[2], page[3]]));
        match page[HEADER..].split_at_checked(count * SLOT) {
            Some((slots, values)) if page[0] == level && count > 0 => {
                Ok(Self { slots: slots.as_chunks().0, values })
            }
            _ => Err(Error::Damaged),
        }
    }

    pub fn key(self, index: usize) -> Option<Key> {
        self.slots.get(index).map(key_of)
    }

    /// How many keys are at most `key`.
    pub fn rank(self, key: Key) -> usize {
        self.slots.partition_point(|slot| key_of(slot) <= key)
    }

    pub fn value(self, index: usize) -> Result<&'a [u8]> {
        let end =
            |i: usize| usize::from(u16::from_le_bytes([self.slots[i][16], self.slots[i][17]]));
        let value = self.values.get(index.checked_sub(1).map_or(0, end)..end(index));
        value.filter(|value| value.len() <= MAX_VALUE).ok_or(Error::Damaged)
    }

    pub fn child(self, index: usize) -> Result<Pointer> {
        Pointer::read_from_bytes(self.value(index)?).map_err(|_| Error::Damaged)
    }
}

fn key_of(slot: &[u8; SLOT]) -> Key {
    let [key @ .., _, _] = *slot;
    Key(u128::from_le_bytes(key))
}

/// Lays out a node from keys with the lengths of their values, and the values end to end.
pub fn build(page: &mut Page, level: u8, items: &[(Key, u16)], values: &[u8]) {
    let [low, high] = (items.len() as u16).to_le_bytes();
    page[..HEADER].copy_from_slice(&[level, 0, low, high]);
    let (slots, rest) = page[HEADER..].split_at_mut(items.len() * SLOT);
    let mut end = 0;
    for (slot, (key, len)) in slots.chunks_exact_mut(SLOT).zip(items) {
        end += len;
        slot[..16].copy_from_slice(&key.0.to_le_bytes());
        slot[16..].copy_from_slice(&end.to_le_bytes());
    }
    rest[..values.len()].copy_from_slice(values);
    rest[values.len()..].fill(0);
}

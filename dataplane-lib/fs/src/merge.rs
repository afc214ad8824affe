//! Builds the next tree from the old one and the frozen changes, in key order and in small steps.
//!
//! A subtree without changes is taken over as it is, unless its items are needed to fill a node.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Bound;

use caladan_log::device::Device;
use zerocopy::{FromBytes, IntoBytes};

use crate::disk::Disk;
use crate::format::{Key, Page, Pointer, item_size};
use crate::node::{self, CAPACITY, MAX_LEVEL, MIN_FILL, Node};
use crate::space::{Owner, Space};
use crate::store::{Changes, Tree};
use crate::{Error, Result};

/// An old node that is being taken apart.
struct Frame {
    page: Box<Page>,
    level: u8,
    next: usize,
    /// Where the following node's keys begin.
    end: Option<Key>,
}

/// The items of one level that are not yet in a node.
#[derive(Default)]
struct Level {
    items: Vec<(Key, u16)>,
    values: Vec<u8>,
}

impl Level {
    fn size(&self) -> usize {
        self.items.len() * item_size(0) as usize + self.values.len()
    }

    fn push(&mut self, key: Key, value: &[u8]) {
        self.items.push((key, value.len() as u16));
        self.values.extend_from_slice(value);
    }

    /// How many bytes go into the next node, so that what is left can fill another.
    fn share(&self) -> usize {
        let size = self.size();
        if size <= CAPACITY || size >= CAPACITY + MIN_FILL { CAPACITY } else { size / 2 }
    }
}

pub struct Merge {
    /// The old tree, until its root has been opened.
    unopened: Option<Tree>,
    frames: Vec<Frame>,
    /// With one above the highest, for the pointer to a root there.
    levels: [Level; MAX_LEVEL as usize + 2],
    next_change: Option<Key>,
}

impl Merge {
    pub fn new(old: Tree, changes: &Changes) -> Self {
        Self {
            unopened: (old.root != Pointer::NULL).then_some(old),
            frames: Vec::new(),
            levels: Default::default(),
            next_change: changes.keys().next().copied(),
        }
    }

    /// Moves a few items or writes one node, or is pending having done neither.
    /// Returns the finished tree.
    pub fn step(
        &mut self,
        changes: &Changes,
        space: &mut Space,
        disk: &mut Disk<impl Device>,
    ) -> Result<Option<Tree>> {
        if let Some(old) = self.unopened {
            self.open(old.root, old.level, None, space, disk)?;
            self.unopened = None;
        }
        if let Some(level) =
            self.levels.iter().position(|level| level.size() >= CAPACITY + MIN_FILL)
        {
            self.emit(level, space, disk)?;
            return Ok(None);
        }
        let Some(frame) = self.frames.last_mut() else {
            return match self.next_change {
                Some(key) => {
                    self.apply(key, changes);
                    Ok(None)
                }
                None => self.finish(space, disk),
            };
        };
        let node = Node::parse(&frame.page, frame.level)?;
        let changed_before =
            |end: Option<Key>| self.next_change.filter(|&key| end.is_none_or(|end| key < end));
        match node.key(frame.next) {
            None => match changed_before(frame.end) {
                Some(key) => self.apply(key, changes),
                None => drop(self.frames.pop()),
            },
            Some(old) if frame.level == 0 => match self.next_change {
                Some(key) if key <= old => {
                    frame.next += usize::from(key == old);
                    self.apply(key, changes);
                }
                change => {
                    let unchanged = |key: &Key| change.is_none_or(|change| *key < change);
                    while let Some(key) = node.key(frame.next).filter(unchanged) {
                        self.levels[0].push(key, node.value(frame.next)?);
                        frame.next += 1;
                    }
                }
            },
            Some(first) => {
                let (level, child) = (frame.level, node.child(frame.next)?);
                let end = node.key(frame.next + 1).or(frame.end);
                let unchanged = changed_before(end).is_none();
                let parent = self.frames.len() - 1;
                // What is gathered below must be in nodes before a whole subtree can follow it.
                match self.levels[..level.into()].iter().position(|level| level.size() > 0) {
                    None if unchanged => {
                        self.levels[usize::from(level)].push(first, child.as_bytes())
                    }
                    Some(lower) if unchanged && self.levels[lower].size() >= MIN_FILL => {
                        self.emit(lower, space, disk)?;
                        return Ok(None);
                    }
                    _ => self.open(child, level - 1, end, space, disk)?,
                }
                self.frames[parent].next += 1;
            }
        }
        Ok(None)
    }

    fn apply(&mut self, key: Key, changes: &Changes) {
        let mut rest = changes.range((Bound::Included(key), Bound::Unbounded));
        if let Some((_, Some(value))) = rest.next() {
            self.levels[0].push(key, value);
        }
        self.next_change = rest.next().map(|(&key, _)| key);
    }

    fn open(
        &mut self,
        pointer: Pointer,
        level: u8,
        end: Option<Key>,
        space: &mut Space,
        disk: &mut Disk<impl Device>,
    ) -> Result<()> {
        let page = Box::new(*disk.get(pointer)?);
        self.frames.push(Frame { page, level, next: 0, end });
        space.free(pointer.block.get(), Owner::Checkpoint)
    }

    fn emit(
        &mut self,
        level: usize,
        space: &mut Space,
        disk: &mut Disk<impl Device>,
    ) -> Result<()> {
        let [from, above, ..] = &mut self.levels[level..] else { return Err(Error::Damaged) };
        let block = space.take(disk, Owner::Checkpoint)?;
        let mut room = from.share();
        let mut fits = |&&(_, len): &&(Key, u16)| {
            room.checked_sub(item_size(len.into()) as usize).map(|left| room = left).is_some()
        };
        let count = from.items.iter().take_while(&mut fits).count();
        let items = &from.items[..count];
        let bytes = items.iter().map(|&(_, len)| usize::from(len)).sum();
        let pointer = disk
            .put_with(block, |page| node::build(page, level as u8, items, &from.values[..bytes]));
        above.push(items[0].0, pointer.as_bytes());
        from.items.drain(..count);
        from.values.drain(..bytes);
        Ok(())
    }

    /// Closes the levels from the bottom up, until a single pointer is left.
    fn finish(&mut self, space: &mut Space, disk: &mut Disk<impl Device>) -> Result<Option<Tree>> {
        let Some(lowest) = self.levels.iter().position(|level| level.size() > 0) else {
            return Ok(Some(Tree { root: Pointer::NULL, level: 0 }));
        };
        if lowest > 0 && self.levels.iter().map(|level| level.items.len()).sum::<usize>() == 1 {
            let root = Pointer::read_from_bytes(&self.levels[lowest].values)
                .map_err(|_| Error::Damaged)?;
            return Ok(Some(Tree { root, level: lowest as u8 - 1 }));
        }
        self.emit(lowest, space, disk)?;
        Ok(None)
    }
}

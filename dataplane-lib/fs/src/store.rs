//! All metadata, as sorted items: the last checkpoint's tree, under the changes made since.

use alloc::{borrow::ToOwned, collections::BTreeMap, vec::Vec};

use caladan_log::device::Device;

use crate::Result;
use crate::cache::SlotId;
use crate::disk::Disk;
use crate::format::{Key, Pointer};
use crate::node::Node;

/// `None` is a deletion.
pub type Changes = BTreeMap<Key, Option<Vec<u8>>>;

/// The memory that a change takes besides its value.
const CHANGE_OVERHEAD: usize = 80;
/// A search that steps over more deletions than this asks for a checkpoint.
const MAX_SKIPPED: usize = 128;

#[derive(Clone, Copy)]
pub struct Tree {
    pub root: Pointer,
    pub level: u8,
}

pub struct Store {
    pub tree: Tree,
    /// What the running checkpoint is merging into the next tree.
    pub frozen: Changes,
    recent: Changes,
    pub recent_bytes: usize,
    pub cluttered: bool,
}

impl Store {
    pub fn new(tree: Tree) -> Self {
        Self {
            tree,
            frozen: Changes::new(),
            recent: Changes::new(),
            recent_bytes: 0,
            cluttered: false,
        }
    }

    pub fn set(&mut self, key: Key, value: Option<&[u8]>) {
        let change = self.recent.entry(key).or_insert_with(|| {
            self.recent_bytes += CHANGE_OVERHEAD;
            None
        });
        self.recent_bytes += value.map_or(0, <[u8]>::len);
        self.recent_bytes -= change.as_ref().map_or(0, Vec::len);
        match (change, value) {
            (Some(old), Some(new)) => new.clone_into(old),
            (change, _) => *change = value.map(Vec::from),
        }
    }

    pub fn freeze(&mut self) {
        self.frozen = core::mem::take(&mut self.recent);
        self.recent_bytes = 0;
    }

    pub fn adopt(&mut self, tree: Tree) {
        self.tree = tree;
        self.frozen.clear();
        self.cluttered = false;
    }

    fn change(&self, key: Key) -> Option<Option<&[u8]>> {
        self.recent.get(&key).or_else(|| self.frozen.get(&key)).map(Option::as_deref)
    }

    pub fn get<'a>(
        &'a self,
        disk: &'a mut Disk<impl Device>,
        key: Key,
    ) -> Result<Option<&'a [u8]>> {
        if let Some(value) = self.change(key) {
            return Ok(value);
        }
        let Some((leaf, _)) = self.tree.descend(disk, key)? else { return Ok(None) };
        let node = Node::parse(&disk.cache[leaf].page, 0)?;
        let index = node.rank(key).checked_sub(1).filter(|&index| node.key(index) == Some(key));
        index.map(|index| node.value(index)).transpose()
    }

    /// The least key from `from` to `to`, both included.
    pub fn first(
        &mut self,
        disk: &mut Disk<impl Device>,
        mut from: Key,
        to: Key,
    ) -> Result<Option<Key>> {
        let mut skipped = 0;
        while from <= to {
            let changed = |changes: &Changes| changes.range(from..=to).next().map(|(&key, _)| key);
            let stored = self.tree.seek(disk, from)?.filter(|key| (from..=to).contains(key));
            let candidates = [changed(&self.recent), changed(&self.frozen), stored];
            match candidates.into_iter().flatten().min() {
                Some(key) if self.change(key) != Some(None) => return Ok(Some(key)),
                Some(key) if key < to => from = Key(key.0 + 1),
                _ => break,
            }
            skipped += 1;
            self.cluttered |= skipped > MAX_SKIPPED;
        }
        Ok(None)
    }
}

impl Tree {
    /// The leaf where `key` belongs, and the first key of the next one.
    fn descend(
        self,
        disk: &mut Disk<impl Device>,
        key: Key,
    ) -> Result<Option<(SlotId, Option<Key>)>> {
        if self.root == Pointer::NULL {
            return Ok(None);
        }
        let (mut pointer, mut next) = (self.root, None);
        for level in (1..=self.level).rev() {
            let node = Node::parse(disk.get(pointer)?, level)?;
            let index = node.rank(key).saturating_sub(1);
            next = node.key(index + 1).or(next);
            pointer = node.child(index)?;
        }
        Ok(Some((disk.slot(pointer)?, next)))
    }

    /// The least key that is at least `key`.
    fn seek(self, disk: &mut Disk<impl Device>, key: Key) -> Result<Option<Key>> {
        let Some((leaf, next)) = self.descend(disk, key)? else { return Ok(None) };
        let node = Node::parse(&disk.cache[leaf].page, 0)?;
        let below = key.0.checked_sub(1).map_or(0, |previous| node.rank(Key(previous)));
        Ok(node.key(below).or(next))
    }
}

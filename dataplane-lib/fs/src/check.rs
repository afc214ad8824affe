//! Reads a whole stopped file system, and names what is damaged.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{format, string::String, vec, vec::Vec};

use caladan_log::device::Device;

use crate::directory::decode_entry;
use crate::format::*;
use crate::node::Node;
use crate::space::paint;
use crate::superblock::find_superblock;
use crate::{BLOCK_SIZE, Error, FileSystem, Ino, Kind, MountError, Options, ROOT, Result};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One line for each damaged thing.
    pub damage: Vec<String>,
    /// The least size in bytes that the device can be shrunk to.
    pub min_size: u64,
}

/// Verifies every checksum, and that names, counts and free space agree. Writes nothing.
///
/// Damage that would stop a mount is an error; any other is in the report. A blank device is sound.
pub fn check<D: Device>(mut device: D) -> Result<Report, MountError> {
    let Some(found) = find_superblock(&mut device)? else { return Ok(Report::default()) };
    let (fs, _) = FileSystem::recover(device, found.superblock, Options::default())?;
    let mut checker = Checker {
        report: Report { damage: Vec::new(), min_size: fs.min_size() },
        owned: vec![[0; BLOCK_SIZE]; fs.space.groups.len()],
        totals: Totals { next_ino: fs.totals.next_ino, ..Totals::default() },
        fs,
        unreadable: Vec::new(),
        inodes: BTreeMap::new(),
        chores: BTreeSet::new(),
        findings: Vec::new(),
    };
    for copy in (0..2).filter(|&copy| found.damaged[copy]) {
        checker
            .say(format!("superblock copy {copy} is damaged or torn; the next mount rewrites it"));
    }
    Ok(checker.run())
}

/// What the items say about one inode.
#[derive(Default)]
struct Seen {
    inode: Option<Inode>,
    /// The last entry that names it.
    name: Option<(Ino, Kind, String)>,
    names: u64,
    entries: u64,
    subdirectories: u64,
    blocks: u64,
}

struct Checker<D> {
    fs: FileSystem<D>,
    report: Report,
    /// The bitmaps as they should be.
    owned: Vec<Page>,
    totals: Totals,
    /// The first and last key under each node that cannot be read, in order.
    unreadable: Vec<(Key, Key)>,
    inodes: BTreeMap<Ino, Seen>,
    chores: BTreeSet<Ino>,
    /// Reported at the end, when paths are known.
    findings: Vec<(Ino, String)>,
}

impl<D: Device> Checker<D> {
    fn say(&mut self, line: String) {
        self.report.damage.push(line);
    }

    fn run(mut self) -> Report {
        let tree = self.fs.store.tree;
        if tree.root != Pointer::NULL {
            self.walk(tree.root, tree.level, Key(0), Key(u128::MAX));
        }
        let gaps = self.unreadable.clone();
        let starts =
            [Some(0)].into_iter().chain(gaps.iter().map(|(_, last)| last.0.checked_add(1)));
        let ends = gaps.iter().map(|(first, _)| first.0.checked_sub(1)).chain([Some(u128::MAX)]);
        for (from, to) in starts.zip(ends).filter_map(|(from, to)| from.zip(to)) {
            if let Err(error) = self.scan(Key(from), Key(to)) {
                self.say(format!("metadata cannot be searched: {error}"));
            }
        }
        // Sums over part of the items prove nothing.
        let whole = gaps.is_empty();
        if whole {
            self.compare_counts();
        }
        self.compare_bitmaps(whole);
        for (ino, finding) in core::mem::take(&mut self.findings) {
            let path = self.path(ino).unwrap_or_else(|| format!("inode {ino}"));
            self.say(format!("{path}: {finding}"));
        }
        self.report
    }

    /// Returns whether the block can have this owner.
    fn claim(&mut self, block: u32) -> bool {
        let run = block..block.saturating_add(1);
        let (group, bit) = ((block / GROUP) as usize, (block % GROUP) as usize);
        let free = self.fs.space.contains(&run) && self.owned[group][bit / 8] >> (bit % 8) & 1 == 0;
        if free {
            paint(&mut self.owned[group], [&run], true);
        } else {
            self.say(format!("block {block} is used twice, or lies outside the file system"));
        }
        free
    }

    fn walk(&mut self, pointer: Pointer, level: u8, first: Key, last: Key) {
        if let Err(error) = self.walk_node(pointer, level, first, last) {
            let (block, from, to) =
                (pointer.block, first.ino().max(ROOT), last.ino().min(self.totals.next_ino - 1));
            self.say(format!("metadata block {block}, for inodes {from} to {to}: {error}"));
            self.unreadable.push((first, last));
        }
    }

    fn walk_node(&mut self, pointer: Pointer, level: u8, first: Key, last: Key) -> Result<()> {
        if !self.claim(pointer.block.get()) {
            return Err(Error::Damaged);
        }
        let page = self.fs.blocking(|fs| fs.disk.get(pointer).copied())?;
        let node = Node::parse(&page, level)?;
        let keys: Vec<Key> = (0..).map_while(|index| node.key(index)).collect();
        if !keys.is_sorted_by(|a, b| a < b) || !keys.iter().all(|key| (first..=last).contains(key))
        {
            return Err(Error::Damaged);
        }
        if level > 0 {
            let children =
                (0..keys.len()).map(|index| node.child(index)).collect::<Result<Vec<_>>>()?;
            for (index, child) in children.into_iter().enumerate() {
                let from = if index == 0 { first } else { keys[index] };
                self.walk(
                    child,
                    level - 1,
                    from,
                    keys.get(index + 1).map_or(last, |next| Key(next.0 - 1)),
                );
            }
        }
        Ok(())
    }

    fn scan(&mut self, mut from: Key, to: Key) -> Result<()> {
        while let Some(key) = self.fs.blocking(|fs| fs.store.first(&mut fs.disk, from, to))? {
            let value =
                self.fs.blocking(|fs| Ok(fs.store.get(&mut fs.disk, key)?.map(Vec::from)))?;
            if value.is_none_or(|value| self.item(key, &value).is_err()) {
                self.findings.push((
                    key.ino(),
                    format!("{:?} item {} is malformed", key.item(), key.index()),
                ));
            }
            let Some(next) = key.0.checked_add(1) else { break };
            from = Key(next);
        }
        Ok(())
    }

    fn item(&mut self, key: Key, value: &[u8]) -> Result<()> {
        let ino = key.ino();
        if ino == 0 {
            self.chores.insert(key.index());
            return Ok(());
        }
        self.totals.metadata +=
            if key.item() == Item::Inode { INODE_SIZE } else { item_size(value.len()) };
        let seen = self.inodes.entry(ino).or_default();
        match key.item() {
            Item::Inode => {
                self.totals.inodes += 1;
                seen.inode = Some(Inode::decode(value)?);
            }
            Item::Entry => {
                let (child, kind, name) = decode_entry(value)?;
                seen.entries += 1;
                seen.subdirectories += u64::from(kind == Kind::Directory);
                let child = self.inodes.entry(child).or_default();
                child.names += 1;
                child.name = Some((ino, kind, format!("{}", name.escape_ascii())));
            }
            Item::Chunk if key.index() < MAX_PAGES / CHUNK_PAGES => {
                let chunk = Chunk::decode(value)?;
                let held =
                    chunk.0.iter().filter(|&&pointer| pointer != Pointer::NULL).count() as u64;
                seen.blocks += held;
                self.totals.blocks += held;
                self.read_data(ino, key.index(), &chunk);
            }
            Item::Chunk => return Err(Error::Damaged),
            Item::Target => {}
        }
        Ok(())
    }

    fn read_data(&mut self, ino: Ino, number: u64, chunk: &Chunk) {
        let pages =
            (number * CHUNK_PAGES..).zip(chunk.0).filter(|(_, pointer)| pointer.is_stored());
        // Whatever this does not fetch, or fails to, is read below.
        _ = pages.clone().try_for_each(|(_, pointer)| self.fs.disk.prefetch(pointer));
        for (index, pointer) in pages {
            if self.claim(pointer.block.get())
                && let Err(error) = self.fs.blocking(|fs| fs.disk.slot(pointer))
            {
                let start = index * BLOCK;
                self.findings
                    .push((ino, format!("bytes {start} to {}: {error}", start + BLOCK - 1)));
            }
        }
    }

    fn compare_counts(&mut self) {
        for (&ino, seen) in &self.inodes {
            let mut expect = |holds: bool, finding: &str| {
                if !holds {
                    self.findings.push((ino, finding.into()));
                }
            };
            let Some(inode) = &seen.inode else {
                expect(false, "its inode is missing");
                continue;
            };
            let links = match inode.kind {
                Kind::Directory if seen.names + u64::from(ino == ROOT) == 1 => {
                    2 + seen.subdirectories
                }
                _ => seen.names,
            };
            expect(u64::from(inode.links) == links, "its link count is wrong");
            expect(inode.blocks == seen.blocks, "its block count is wrong");
            expect(
                seen.entries == if inode.kind == Kind::Directory { inode.size } else { 0 },
                "its entry count is wrong",
            );
            let has_chore = inode.links == 0 || !inode.trim.is_empty();
            expect(has_chore == self.chores.contains(&ino), "its mark for freeing space is wrong");
            if let Some((parent, kind, _)) = seen.name {
                expect(kind == inode.kind, "its entry has the wrong kind");
                expect(kind != Kind::Directory || parent == inode.parent, "its parent is wrong");
            }
        }
        let adrift = |&(&ino, seen): &(&Ino, &Seen)| seen.names > 0 && self.path(ino).is_none();
        let adrift: Vec<Ino> = self.inodes.iter().filter(adrift).map(|(&ino, _)| ino).collect();
        self.findings.extend(
            adrift.into_iter().map(|ino| (ino, "it cannot be reached from the root".into())),
        );
        if self.totals != self.fs.totals {
            self.say(format!(
                "the totals say {:?}, but the items add up to {:?}",
                self.fs.totals, self.totals
            ));
        }
    }

    fn compare_bitmaps(&mut self, whole: bool) {
        for group in 0..self.owned.len() as u32 {
            match self.fs.blocking(|fs| fs.space.stored(group, &mut fs.disk)) {
                Ok(mut bits) => {
                    let delta = &self.fs.space.recent;
                    for (runs, used) in [(&delta.taken, true), (&delta.freed, false)] {
                        paint(
                            &mut bits,
                            runs.runs.iter().filter(|run| run.start / GROUP == group),
                            used,
                        );
                    }
                    if whole && bits != self.owned[group as usize] {
                        self.say(format!("the free-space bitmap of group {group} disagrees with the blocks in use"));
                    }
                }
                Err(error) => self.say(format!("the free-space bitmap of group {group}: {error}")),
            }
        }
    }

    fn path(&self, mut ino: Ino) -> Option<String> {
        let mut names = Vec::new();
        while ino != ROOT {
            let (parent, _, name) =
                self.inodes.get(&ino)?.name.as_ref().filter(|_| names.len() < self.inodes.len())?;
            names.push(name.as_str());
            ino = *parent;
        }
        names.reverse();
        Some(format!("/{}", names.join("/")))
    }
}

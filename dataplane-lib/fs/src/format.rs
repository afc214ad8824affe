//! What is stored, byte for byte. `docs/file-system.md` gives the overview.

use core::ops::{Range, RangeInclusive};

use caladan_log::ring::{Position, Region};
use xxhash_rust::xxh64::xxh64;
use zerocopy::little_endian::{I64, U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{BLOCK_SIZE, Error, Ino, Kind, MAX_FILE_SIZE, MAX_SYMLINK, Result, Time};

pub const MAGIC: [u8; 8] = *b"ArrakFS\n";
pub const VERSION: u32 = 1;

pub type Page = [u8; BLOCK_SIZE];
pub const BLOCK: u64 = BLOCK_SIZE as u64;

/// The blocks that one bitmap covers.
pub const GROUP: u32 = 8 * BLOCK_SIZE as u32;
/// Every group starts with three pairs of blocks, at these offsets. The journal follows the first group's.
pub const SUPERBLOCKS: u32 = 0;
pub const BITMAPS: u32 = 2;
pub const TABLES: u32 = 4;
pub const GROUP_HEADER: u32 = 6;

pub const GROUPS_PER_TABLE: usize = BLOCK_SIZE / size_of::<Group>();
pub const MAX_TABLES: usize = 128;
pub const MAX_BLOCKS: u32 = (MAX_TABLES * GROUPS_PER_TABLE) as u32 * GROUP;
pub const JOURNAL_BLOCKS: RangeInclusive<u32> = 64..=4096;

pub fn checksum(bytes: &[u8]) -> u64 {
    xxh64(bytes, 0)
}

/// Where a block is, and what it must contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pointer {
    pub block: U32,
    pub checksum: U64,
}

impl Pointer {
    /// A hole, an empty tree, or a page of zeros.
    pub const NULL: Self = Self::new(0, 0);
    /// A hole for which `fallocate` has set space aside.
    pub const RESERVED: Self = Self::new(1, 0);

    pub const fn new(block: u32, checksum: u64) -> Self {
        Self { block: U32::new(block), checksum: U64::new(checksum) }
    }

    pub fn is_stored(self) -> bool {
        self.block.get() > 1
    }

    /// The block of the pair at `pair` that this pointer does not use.
    pub fn other_of(self, pair: u32) -> u32 {
        pair + u32::from(self.block.get() == pair)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Group {
    pub bitmap: Pointer,
    pub used: U16,
    /// One past the last used block, from the start of the group.
    pub top: U16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub next_ino: Ino,
    pub inodes: u64,
    /// Blocks that files map or reserve.
    pub blocks: u64,
    /// Bytes that all items take in the tree's leaves.
    pub metadata: u64,
}

pub type StoredTotals = [U64; 4];

impl Totals {
    pub fn encode(self) -> StoredTotals {
        [self.next_ino, self.inodes, self.blocks, self.metadata].map(U64::new)
    }

    pub fn decode(stored: StoredTotals) -> Option<Self> {
        let [next_ino, inodes, blocks, metadata] = stored.map(U64::get);
        let sane = (1..1 << 61).contains(&next_ino) && inodes.max(blocks).max(metadata) < 1 << 48;
        sane.then_some(Self { next_ino, inodes, blocks, metadata })
    }
}

/// The first three fields keep their place and meaning in every version.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Superblock {
    pub magic: [u8; 8],
    /// Of the rest of the block.
    pub checksum: U64,
    pub version: U32,
    pub journal_blocks: U32,
    /// Of the hash of names.
    pub seed: U64,
    /// Rises with each checkpoint.
    pub epoch: U64,
    pub head_offset: U64,
    pub head_sequence: U64,
    pub totals: StoredTotals,
    pub root: Pointer,
    pub root_level: u8,
    pub tables: [Pointer; MAX_TABLES],
}

impl Superblock {
    pub fn journal(&self) -> Region {
        let len = u64::from(self.journal_blocks.get()) * BLOCK;
        Region { start: u64::from(GROUP_HEADER) * BLOCK, len }
    }

    pub fn head(&self) -> Position {
        Position { offset: self.head_offset.get(), sequence: self.head_sequence.get() }
    }

    pub fn set_head(&mut self, head: Position) {
        self.head_offset.set(head.offset);
        self.head_sequence.set(head.sequence);
    }

    pub fn encode(&self, page: &mut Page) {
        page.fill(0);
        page[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let sum = checksum(&page[16..]);
        page[8..16].copy_from_slice(&sum.to_le_bytes());
    }

    /// The superblock, if the page has the magic number, and whether its checksum holds.
    pub fn decode(page: &[u8]) -> Option<(Self, bool)> {
        let (this, _) = Self::read_from_prefix(page).ok()?;
        let intact = this.checksum.get() == checksum(&page[16..]);
        (this.magic == MAGIC).then_some((this, intact))
    }
}

/// Sorts by inode, then by [`Item`], then by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// Under inode 0, an empty item marks the inode at its index as having a chore.
    Inode,
    /// A directory entry, by the hash of its name.
    Entry,
    /// A [`Chunk`] of a file's block map.
    Chunk,
    /// A piece of a symbolic link's target.
    Target,
}

impl Key {
    pub const MAX_INDEX: u64 = (1 << 62) - 1;

    pub fn new(ino: Ino, item: Item, index: u64) -> Self {
        Self(u128::from(ino) << 64 | (item as u128) << 62 | u128::from(index & Self::MAX_INDEX))
    }

    pub fn inode(ino: Ino) -> Self {
        Self::new(ino, Item::Inode, 0)
    }

    pub fn chore(ino: Ino) -> Self {
        Self::new(0, Item::Inode, ino)
    }

    pub fn ino(self) -> Ino {
        (self.0 >> 64) as u64
    }

    pub fn item(self) -> Item {
        [Item::Inode, Item::Entry, Item::Chunk, Item::Target][(self.0 >> 62) as usize & 3]
    }

    pub fn index(self) -> u64 {
        self.0 as u64 & Self::MAX_INDEX
    }
}

pub const MAX_VALUE: usize = size_of::<Chunk>();

/// The bytes that an item with a value of `len` bytes takes in a node.
pub const fn item_size(len: usize) -> u64 {
    18 + len as u64
}

/// An inode pays for its chore mark in advance, so that deleting never needs space.
pub const INODE_SIZE: u64 = item_size(size_of::<StoredInode>()) + item_size(0);

pub const CHUNK_PAGES: u64 = 32;
/// One past the last page that a file can have.
pub const MAX_PAGES: u64 = MAX_FILE_SIZE / BLOCK;

/// Where consecutive pages of a file are. Trailing holes are not stored.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Chunk(pub [Pointer; CHUNK_PAGES as usize]);

impl Chunk {
    pub fn decode(value: &[u8]) -> Result<Self> {
        let mut chunk = Self::new_zeroed();
        chunk.as_mut_bytes().get_mut(..value.len()).ok_or(Error::Damaged)?.copy_from_slice(value);
        Ok(chunk)
    }

    pub fn encode(&self) -> &[u8] {
        let len = self.0.iter().rposition(|&page| page != Pointer::NULL).map_or(0, |last| last + 1);
        self.0[..len].as_bytes()
    }

    pub fn size(&self) -> u64 {
        match self.encode().len() {
            0 => 0,
            len => item_size(len),
        }
    }

    /// The pointer of the file's page `index`, which lies in this chunk.
    pub fn at(&mut self, index: u64) -> &mut Pointer {
        &mut self.0[(index % CHUNK_PAGES) as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Inode {
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    /// Of a directory: the number of entries.
    pub size: u64,
    pub blocks: u64,
    /// Of a directory.
    pub parent: Ino,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
    /// Pages that a chore has yet to unmap.
    pub trim: Range<u64>,
    /// The trim covers the whole file, and the inode goes when it ends.
    pub dying: bool,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredInode {
    kind: u8,
    dying: u8,
    mode: U16,
    uid: U32,
    gid: U32,
    links: U32,
    size: U64,
    blocks: U64,
    parent: U64,
    trim: [U64; 2],
    seconds: [I64; 3],
    nanos: [U32; 3],
}

impl Kind {
    pub(crate) fn encode(self) -> u8 {
        match self {
            Self::File => 1,
            Self::Directory => 2,
            Self::Symlink => 3,
            Self::Socket => 4,
            Self::Fifo => 5,
        }
    }

    pub(crate) fn decode(byte: u8) -> Result<Self> {
        match byte {
            1 => Ok(Self::File),
            2 => Ok(Self::Directory),
            3 => Ok(Self::Symlink),
            4 => Ok(Self::Socket),
            5 => Ok(Self::Fifo),
            _ => Err(Error::Damaged),
        }
    }
}

impl Inode {
    /// Stores `size` in place of the inode's own, which may count data that is not yet written.
    pub fn encode(&self, size: u64) -> StoredInode {
        let times = [self.atime, self.mtime, self.ctime];
        StoredInode {
            kind: self.kind.encode(),
            dying: self.dying.into(),
            mode: self.mode.into(),
            uid: self.uid.into(),
            gid: self.gid.into(),
            links: self.links.into(),
            size: size.into(),
            blocks: self.blocks.into(),
            parent: self.parent.into(),
            trim: [self.trim.start.into(), self.trim.end.into()],
            seconds: times.map(|time| time.seconds.into()),
            nanos: times.map(|time| time.nanos.into()),
        }
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let stored = StoredInode::read_from_bytes(value).map_err(|_| Error::Damaged)?;
        let time =
            |i: usize| Time { seconds: stored.seconds[i].get(), nanos: stored.nanos[i].get() };
        let inode = Self {
            kind: Kind::decode(stored.kind)?,
            mode: stored.mode.get(),
            uid: stored.uid.get(),
            gid: stored.gid.get(),
            links: stored.links.get(),
            size: stored.size.get(),
            blocks: stored.blocks.get(),
            parent: stored.parent.get(),
            atime: time(0),
            mtime: time(1),
            ctime: time(2),
            trim: stored.trim[0].get()..stored.trim[1].get(),
            dying: stored.dying != 0,
        };
        let max_size = if inode.kind == Kind::Symlink { MAX_SYMLINK as u64 } else { MAX_FILE_SIZE };
        let sane = inode.size <= max_size && inode.blocks.max(inode.trim.end) <= MAX_PAGES;
        if sane { Ok(inode) } else { Err(Error::Damaged) }
    }

    pub fn modified(&mut self, now: Time) {
        self.mtime = now;
        self.ctime = now;
    }
}

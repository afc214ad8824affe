//! The values that callers pass in and get back.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// An inode number. None is used twice, unless a crash lost its first use, so a stale one gives
/// [`Error::NotFound`](crate::Error).
pub type Ino = u64;

pub const ROOT: Ino = 1;

/// The unit of allocation, caching and checksums.
pub const BLOCK_SIZE: usize = 4096;
pub const MAX_NAME: usize = 255;
pub const MAX_SYMLINK: usize = 4095;
pub const MAX_FILE_SIZE: u64 = 1 << 44;
pub const MAX_LINKS: u32 = 65_000;
/// The smallest device that can be formatted.
pub const MIN_DEVICE_SIZE: u64 = 1 << 20;

/// Wall time since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// The name of a Unix socket. It holds nothing.
    Socket,
    /// The name of a pipe. It holds nothing.
    Fifo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub ino: Ino,
    pub kind: Kind,
    /// Permission bits only: at most `0o7777`.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub size: u64,
    /// Blocks of [`BLOCK_SIZE`] that the inode holds or has reserved.
    pub blocks: u64,
    /// Reading does not change it.
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

/// What to create.
#[derive(Clone, Copy, Debug)]
pub enum New<'a> {
    File,
    Directory,
    Symlink(&'a [u8]),
    Socket,
    Fifo,
}

/// The permissions and owner of a new inode.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Access {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
}

/// Attributes to change; `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
}

/// What a rename does if the new name exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rename {
    Replace,
    NoReplace,
}

/// The modes of `fallocate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allocate {
    /// Reserves the range and grows the file to cover it.
    Extend,
    /// Reserves the range.
    KeepSize,
    /// Frees the range, which then reads as zeros. The size stays.
    PunchHole,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirEntry {
    pub name: Vec<u8>,
    pub ino: Ino,
    pub kind: Kind,
    /// The cookie that resumes after this entry, whatever is added or removed meanwhile. Below 2^63.
    pub next: u64,
}

/// Space, in blocks of [`BLOCK_SIZE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatFs {
    pub blocks: u64,
    pub free_blocks: u64,
    /// Inodes in use. There is no limit but space.
    pub inodes: u64,
}

/// A point in the history of changes, from [`sync`](crate::FileSystem::sync).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

/// Totals since mounting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub log_appends: u64,
    pub checkpoints: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Memory for cached data and metadata, taken as it is needed.
    pub cache_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { cache_bytes: 32 << 20 }
    }
}

//! The directory tree: the root image and the writable directories in memory, with a store at each mount.

pub mod attributes;
pub mod calls;
mod inode;
pub mod locks;
mod memory;
pub mod open;
pub mod path;
mod proc;
pub mod shared;
mod store;
mod system;

pub use arrakis_fs::{Ino, Kind, Stat};
pub use inode::Inode;

use crate::edge::arena::application;
use crate::edge::lock::Lock;
use crate::errno::Result;
use alloc::collections::BTreeMap;
use alloc::sync::Weak;
use alloc::vec::Vec;
use arrakis_abi::call::FOREVER;
use arrakis_abi::report::Counters;
use arrakis_abi::root::{Entry, Mount};
use arrakis_fs::{Access, Allocate, Attributes, DirEntry, New, ROOT, Rename, StatFs};
use arrakis_queue::disk;
use memory::MemoryVolume;
use store::Store;

/// A file system, by inode number. Its calls wait for the device as they need to.
pub trait Volume {
    /// Also knows `.` and `..`.
    fn lookup(&self, directory: Ino, name: &[u8]) -> Result<Stat>;
    fn stat(&self, ino: Ino) -> Result<Stat>;
    fn set_attributes(&self, ino: Ino, attributes: Attributes) -> Result<()>;
    fn create(&self, directory: Ino, name: &[u8], new: New, access: Access) -> Result<Stat>;
    fn readlink(&self, ino: Ino) -> Result<Vec<u8>>;
    fn link(&self, ino: Ino, directory: Ino, name: &[u8]) -> Result<()>;
    fn unlink(&self, directory: Ino, name: &[u8]) -> Result<()>;
    fn rmdir(&self, directory: Ino, name: &[u8]) -> Result<()>;
    fn rename(&self, from: (Ino, &[u8]), to: (Ino, &[u8]), how: Rename) -> Result<()>;
    /// The entry at or after `cookie`; 0 is the first.
    fn readdir(&self, directory: Ino, cookie: u64) -> Result<Option<DirEntry>>;
    /// Keeps an inode that loses its last name, until as many calls of `release`.
    fn retain(&self, ino: Ino);
    fn release(&self, ino: Ino);
    /// May be short; only 0 is the end.
    fn read(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize>;
    /// Writes some of `data` at `offset`, or else at the end. Returns how much, and where that stops.
    fn write(&self, ino: Ino, offset: Option<u64>, data: &[u8]) -> Result<(usize, u64)>;
    fn truncate(&self, ino: Ino, size: u64) -> Result<()>;
    fn fallocate(&self, ino: Ino, offset: u64, len: u64, how: Allocate) -> Result<()>;
    /// Returns once one inode, or everything, is durable.
    fn sync(&self, ino: Option<Ino>) -> Result<()>;
    fn statfs(&self) -> Result<StatFs>;
}

pub struct Vfs {
    memory: MemoryVolume,
    stores: Vec<Store>,
    /// The inodes that are open, mapped or a working directory.
    inodes: Lock<BTreeMap<Node, Weak<Inode>>>,
}

/// An inode, which may be gone by the time it is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node {
    /// 0 is the memory volume, and the stores follow.
    pub volume: usize,
    pub ino: Ino,
}

fn vfs() -> &'static Vfs {
    &application().vfs
}

impl Node {
    const ROOT: Self = Self { volume: 0, ino: ROOT };

    fn store(self) -> Option<&'static Store> {
        vfs().stores.get(self.volume.checked_sub(1)?)
    }

    fn volume(self) -> &'static dyn Volume {
        self.store().map_or(&vfs().memory, |store| store)
    }

    pub fn stat(self) -> Result<Stat> {
        self.volume().stat(self.ino)
    }

    /// The root of the store mounted here, or else itself.
    fn enter(self) -> Self {
        let covering = vfs().stores.iter().position(|store| self == store.mount_point);
        covering.map_or(self, |index| Self { volume: index + 1, ino: ROOT })
    }

    /// The directory under a store's root, or else itself.
    fn leave(self) -> Self {
        self.store().filter(|_| self.ino == ROOT).map_or(self, |store| store.mount_point)
    }
}

impl Vfs {
    pub fn new(
        image: &'static [u8],
        entries: Vec<Entry>,
        mounts: &[Mount],
        granted_memory: u64,
    ) -> Self {
        let mut tree = system::tree(image, entries, granted_memory);
        let mut store = |mount: &Mount| {
            Store::new(&mount.vsa, Node { volume: 0, ino: tree.mount_point(&mount.path) })
        };
        let stores = mounts.iter().map(&mut store).collect();
        Self { memory: MemoryVolume::new(tree), stores, inodes: Lock::default() }
    }

    /// Makes everything durable, in the stores that have been used.
    pub fn sync_all(&self) -> Result<()> {
        let inodes: Vec<_> = self.inodes.lock().values().filter_map(Weak::upgrade).collect();
        let written = inodes.iter().map(|inode| inode.write_back());
        let synced =
            self.stores.iter().filter(|store| store.is_mounted()).map(|store| store.sync(None));
        written.chain(synced).fold(Ok(()), Result::and)
    }

    /// The last use of the stores.
    pub fn close(&self) -> Result<()> {
        self.stores.iter().map(Store::unmount).fold(self.sync_all(), Result::and)
    }

    /// The keeper's turn. Returns when it is next due.
    pub fn keep(&self, now: u64, counters: &mut Counters) -> u64 {
        let due = self.stores.iter().map(|store| store.keep(now)).min();
        let sum = |part: fn(&(u64, disk::Counters)) -> u64| {
            self.stores.iter().map(|store| part(&store.totals.lock())).sum()
        };
        counters.log_appends = sum(|(appends, _)| *appends);
        counters.device_reads = sum(|(_, disk)| disk.reads);
        counters.device_writes = sum(|(_, disk)| disk.writes);
        counters.device_flushes = sum(|(_, disk)| disk.flushes);
        counters.device_bytes_written = sum(|(_, disk)| disk.bytes_written);
        due.unwrap_or(FOREVER)
    }
}

//! The directory tree: the root image and the writable directories in memory, with a store or an import at
//! each mount.

pub mod attributes;
pub mod calls;
mod inode;
pub mod locks;
mod memory;
pub mod open;
pub mod path;
pub mod permission;
mod proc;
pub mod shared;
mod sharing;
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
use arrakis_abi::grant::Grant;
use arrakis_abi::report::Counters;
use arrakis_abi::root::{Entry, Launch};
use arrakis_fs::{Access, Allocate, Attributes, DirEntry, New, ROOT, Rename, StatFs};
use arrakis_queue::disk;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use memory::MemoryVolume;
use sharing::{import::Import, server::Server};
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
    imports: Vec<Import>,
    /// Of the stores and then the imports.
    mount_points: Vec<Node>,
    pub server: Server,
    /// The inodes that are open, mapped or a working directory.
    inodes: Lock<BTreeMap<Node, Weak<Inode>>>,
    /// Counts the calls that have taken a name from what it led to, where an export's path may lead.
    names_removed: AtomicU64,
}

enum Mounted {
    Store(&'static Store),
    Import(&'static Import),
}

/// An inode, which may be gone by the time it is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node {
    /// 0 is the memory volume, and the stores and then the imports follow.
    pub volume: usize,
    pub ino: Ino,
}

fn vfs() -> &'static Vfs {
    &application().vfs
}

fn count_removal(_: &()) {
    vfs().names_removed.fetch_add(1, SeqCst);
}

impl Node {
    const ROOT: Self = Self { volume: 0, ino: ROOT };

    #[inline]
    fn mounted(self) -> Option<Mounted> {
        let (index, Vfs { stores, imports, .. }) = (self.volume.checked_sub(1)?, vfs());
        match stores.get(index) {
            Some(store) => Some(Mounted::Store(store)),
            None => imports.get(index - stores.len()).map(Mounted::Import),
        }
    }

    fn import(self) -> Option<&'static Import> {
        if let Mounted::Import(import) = self.mounted()? { Some(import) } else { None }
    }

    #[inline]
    fn volume(self) -> &'static dyn Volume {
        match self.mounted() {
            None => &vfs().memory,
            Some(Mounted::Store(store)) => store,
            Some(Mounted::Import(import)) => import,
        }
    }

    pub fn stat(self) -> Result<Stat> {
        self.volume().stat(self.ino)
    }

    /// The root of what is mounted here.
    fn enter(self) -> Option<Self> {
        let index = vfs().mount_points.iter().position(|&point| point == self)?;
        Some(Self { volume: index + 1, ino: ROOT })
    }

    /// The directory under a mount's root, or else itself.
    fn leave(self) -> Self {
        if self.volume > 0 && self.ino == ROOT { vfs().mount_points[self.volume - 1] } else { self }
    }
}

impl Vfs {
    pub fn new(image: &'static [u8], entries: Vec<Entry>, launch: &Launch, grant: &Grant) -> Self {
        let mut tree = system::tree(image, entries, grant);
        let paths = launch.mounts.iter().map(|mount| &mount.path);
        let paths = paths.chain(launch.imports.iter().map(|import| &import.path));
        Self {
            mount_points: paths
                .map(|path| Node { volume: 0, ino: tree.mount_point(path) })
                .collect(),
            memory: MemoryVolume::new(tree),
            stores: launch.mounts.iter().map(Store::new).collect(),
            imports: launch.imports.iter().map(Import::new).collect(),
            server: Server::default(),
            inodes: Lock::default(),
            names_removed: AtomicU64::new(0),
        }
    }

    /// Makes everything durable, in the stores and imports that have been used.
    pub fn sync_all(&self) -> Result<()> {
        let inodes: Vec<_> = self.inodes.lock().values().filter_map(Weak::upgrade).collect();
        let written = inodes.iter().map(|inode| inode.write_back());
        let synced =
            self.stores.iter().filter(|store| store.is_mounted()).map(|store| store.sync(None));
        written
            .chain(synced)
            .chain(self.imports.iter().map(Import::sync_changes))
            .fold(Ok(()), Result::and)
    }

    /// The last use of the stores.
    pub fn close(&self) -> Result<()> {
        // Two applications may import from each other, so this one serves while it waits.
        let synced = self.sync_all();
        self.server.stop(|| self.stores.iter().map(Store::unmount).fold(synced, Result::and))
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

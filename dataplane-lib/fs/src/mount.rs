//! Mounting and formatting.

use alloc::vec::Vec;

use caladan_log::blocking;
use caladan_log::device::Device;
use caladan_log::ring::Ring;

use crate::admission::Limits;
use crate::checkpoint::Phase;
use crate::disk::{Disk, JOURNAL_TAG};
use crate::format::*;
use crate::space::Space;
use crate::store::Store;
use crate::superblock::{find_superblock, first_superblock};
use crate::{
    Access, BLOCK_SIZE, Error, FileSystem, Kind, MIN_DEVICE_SIZE, MountError, Options, ROOT, Time,
};

const MIN_CACHE_PAGES: usize = 128;

impl<D: Device> FileSystem<D> {
    /// Recovers the file system on `device`, or formats the device if it is blank. Blocks.
    ///
    /// The file system takes the device's present size, if that is at least [`min_size`](Self::min_size).
    pub fn mount(mut device: D, options: Options, now: Time) -> Result<Self, MountError> {
        let Some(found) = find_superblock(&mut device)? else {
            return Self::format(device, options, now);
        };
        let (mut fs, recovery) = Self::recover(device, found.superblock, options)?;
        fs.ring = recovery.finish(&mut fs.disk.device, JOURNAL_TAG)?;
        Self::start(fs, found.stale, now)
    }

    /// Recovers the file system in memory alone. Every change and sync gives [`Error::ReadOnly`]. Blocks.
    pub fn mount_read_only(mut device: D, options: Options) -> Result<Self, MountError> {
        let found = find_superblock(&mut device)?.ok_or(MountError::Blank)?;
        let (fs, _) = Self::recover(device, found.superblock, options)?;
        if fs.totals.next_ino == ROOT { Err(MountError::Blank) } else { Ok(fs) }
    }

    /// Formats a device that the caller knows to hold only zeros, without reading it all. Blocks.
    pub fn format(device: D, options: Options, now: Time) -> Result<Self, MountError> {
        if device.size() < MIN_DEVICE_SIZE {
            return Err(MountError::TooSmall(device.size()));
        }
        let superblock = first_superblock(device.size(), now);
        Self::start(Self::new(device, superblock, Vec::new(), options)?, [true; 2], now)
    }

    /// Durably passes over every inode number that a crash may have lost, for the sake of anyone outside who
    /// still remembers one. Call it before creating anything. Blocks.
    pub fn skip_lost_numbers(&mut self) -> Result<(), Error> {
        // Far more than the journal and the records that wait for it could name.
        const MOST_LOST: u64 = 1 << 22;
        self.totals.next_ino += MOST_LOST;
        // The totals go out with an entry, and an entry needs a record.
        let root = self.blocking(|fs| fs.attempt(|fs| fs.inode(ROOT)))?;
        self.put_inode(ROOT, root);
        let ticket = self.sync(None)?;
        self.blocking(|fs| fs.require_durable(ticket))
    }

    /// Brings the `stale` superblocks up to date, and allows changes.
    fn start(mut fs: Self, stale: [bool; 2], now: Time) -> Result<Self, MountError> {
        let mut page = [0; BLOCK_SIZE];
        fs.superblock.encode(&mut page);
        for copy in (0..2).filter(|&copy| stale[copy as usize]) {
            blocking::write(&mut fs.disk.device, u64::from(SUPERBLOCKS + copy) * BLOCK, &page)?;
            blocking::flush(&mut fs.disk.device)?;
        }
        // Until the chores are known, nothing may change.
        let result = fs.find_chores();
        fs.failure = None;
        fs.note(result);
        if fs.totals.next_ino == ROOT {
            fs.add_inode(ROOT, Kind::Directory, &[], Access { mode: 0o755, uid: 0, gid: 0 }, now);
        }
        Ok(fs)
    }

    /// The result starts out failed, which keeps it from writing.
    pub(crate) fn new(
        device: D,
        superblock: Superblock,
        groups: Vec<Group>,
        options: Options,
    ) -> Result<Self, MountError> {
        let cache_pages = (options.cache_bytes / BLOCK_SIZE).clamp(MIN_CACHE_PAGES, 1 << 28);
        let disk = Disk::new(device, cache_pages);
        let space = Space::new(groups, disk.blocks, superblock.journal_blocks.get());
        let mut fs = Self {
            ring: Ring::new(&disk.device, superblock.journal(), JOURNAL_TAG)?,
            store: Store::new(superblock.tree()),
            totals: Totals::decode(superblock.totals).ok_or(MountError::Damaged("superblock"))?,
            limits: Limits::new(space.capacity(), superblock.journal().len, cache_pages),
            failure: Some(Error::ReadOnly),
            phase: Phase::Idle,
            disk,
            space,
            superblock,
            files: Default::default(),
            dirty: Default::default(),
            holds: Default::default(),
            commits: Default::default(),
            passes: Default::default(),
            write_all: false,
            chores: Default::default(),
            progress: 0,
            streams: Default::default(),
            reservations: Vec::new(),
            ascent: None,
            timers: Default::default(),
            counters: Default::default(),
        };
        fs.commits.epoch = fs.superblock.epoch.get();
        Ok(fs)
    }
}

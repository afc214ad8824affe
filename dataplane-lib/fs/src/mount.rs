//! Formatting, and recovery from the superblock and the journal.

use alloc::{vec, vec::Vec};

use caladan_log::blocking;
use caladan_log::device::Device;
use caladan_log::ring::{Position, Recovery, Ring};
use zerocopy::{FromBytes, FromZeros};

use crate::admission::Limits;
use crate::checkpoint::Phase;
use crate::dirty::{DirtyPage, File};
use crate::disk::{Disk, JOURNAL_TAG};
use crate::format::*;
use crate::journal::{Header, Record};
use crate::node::MAX_LEVEL;
use crate::space::{self, Space};
use crate::store::Store;
use crate::{
    Access, BLOCK_SIZE, Error, FileSystem, Ino, Kind, MAX_FILE_SIZE, MIN_DEVICE_SIZE, MountError,
    Options, ROOT, Time,
};

const MIN_CACHE_PAGES: usize = 128;
const BAD_JOURNAL: MountError = MountError::Damaged("journal");

/// The newer whole superblock, and which copies are the same, damaged or behind.
pub struct Found {
    pub superblock: Superblock,
    pub damaged: [bool; 2],
    stale: [bool; 2],
}

impl From<caladan_log::Error> for MountError {
    fn from(error: caladan_log::Error) -> Self {
        match error {
            caladan_log::Error::Device(error) => Self::Device(error),
            _ => BAD_JOURNAL,
        }
    }
}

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
    fn new(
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

    /// Rebuilds the state in memory, and writes nothing.
    pub(crate) fn recover(
        mut device: D,
        superblock: Superblock,
        options: Options,
    ) -> Result<(Self, Recovery), MountError> {
        let (size, journal) = (device.size(), superblock.journal());
        let covers = |needed| {
            if needed <= size { Ok(()) } else { Err(MountError::Truncated { needed, size }) }
        };
        covers(MIN_DEVICE_SIZE.max(journal.start + journal.len))?;
        let mut groups = Vec::new();
        for (table, pointer) in
            superblock.tables.iter().enumerate().filter(|(_, pointer)| pointer.is_stored())
        {
            let (offset, mut page) = (u64::from(pointer.block.get()) * BLOCK, [0; BLOCK_SIZE]);
            covers(offset + BLOCK)?;
            blocking::read(&mut device, offset, &mut page)?;
            if pointer.checksum != checksum(&page) {
                return Err(MountError::Damaged("table of free space"));
            }
            groups.resize(table * GROUPS_PER_TABLE, Group::new_zeroed());
            groups.extend::<[Group; GROUPS_PER_TABLE]>(zerocopy::transmute!(page));
        }
        covers(u64::from(space::top(&groups)) * BLOCK)?;

        let mut recovery = Recovery::new(&device, journal, superblock.head())?;
        let mut fs = Self::new(device, superblock, groups, options)?;
        let mut pages = Replayed::new();
        while let Some(entry) = recovery.next(&mut fs.disk.device)? {
            for record in fs.open_entry(entry.bytes).ok_or(BAD_JOURNAL)? {
                let record = record.ok_or(BAD_JOURNAL)?;
                if let Record::Take(run) = &record {
                    covers(u64::from(run.end) * BLOCK)?;
                }
                fs.replay(record, &mut pages).ok_or(BAD_JOURNAL)?;
            }
        }
        fs.adopt_pages(pages)?;
        covers(fs.min_size())?;
        Ok((fs, recovery))
    }

    /// Takes in an entry's header, and returns the records that the checkpoint lacks.
    fn open_entry<'a>(
        &mut self,
        entry: &'a [u8],
    ) -> Option<impl Iterator<Item = Option<Record<'a>>> + use<'a, D>> {
        let (header, mut records) = Header::read_from_prefix(entry).ok()?;
        if header.epoch == self.superblock.epoch {
            records = records.get(header.included.get() as usize..)?;
        }
        self.commits.epoch = Some(header.epoch.get())
            .filter(|epoch| (self.commits.epoch..1 << 63).contains(epoch))?;
        self.totals = Totals::decode(header.totals)?;
        Some(core::iter::from_fn(move || {
            (!records.is_empty()).then(|| Record::decode(&mut records))
        }))
    }

    fn replay(&mut self, record: Record<'_>, pages: &mut Replayed) -> Option<()> {
        let cache = &mut self.disk.cache;
        match record {
            Record::Set(key, value) if value.is_none_or(|value| value.len() <= MAX_VALUE) => {
                self.store.set(key, value)
            }
            Record::Write { ino, offset, bytes } if offset < MAX_FILE_SIZE => {
                let slot = *pages.entry((ino, offset / BLOCK)).or_insert_with(|| {
                    let slot = cache.allocate();
                    cache[slot].page.fill(0);
                    slot
                });
                cache[slot].page[(offset % BLOCK) as usize..]
                    .get_mut(..bytes.len())?
                    .copy_from_slice(bytes);
            }
            Record::Forget { ino, pages: range } if !range.is_empty() => {
                let forgotten = pages.extract_if((ino, range.start)..(ino, range.end), |_, _| true);
                forgotten.for_each(|(_, slot)| cache.release(slot));
            }
            Record::Take(run) if self.space.contains(&run) => self.space.recent.taken.add(run),
            Record::Free(run) if self.space.contains(&run) => self.space.recent.freed.add(run),
            _ => return None,
        }
        Some(())
    }

    /// Makes the replayed pages dirty, as they were before the crash.
    fn adopt_pages(&mut self, pages: Replayed) -> Result<(), MountError> {
        for ((ino, index), slot) in pages {
            // An entry that carries data also carries the inode, so this reads nothing.
            let inode = self.any_inode(ino).ok().flatten().ok_or(BAD_JOURNAL)?;
            let fresh = match self.blocking(|fs| fs.locate(ino, index, &mut None)) {
                Err(Error::Device(error)) => return Err(error.into()),
                found => found == Ok(Pointer::NULL),
            };
            let page = DirtyPage { slot, unlogged: 0..0, logged: true, fresh };
            self.files.entry(ino).or_insert_with(|| File::new(inode)).insert(
                index,
                page,
                &mut self.dirty,
            );
        }
        Ok(())
    }
}

/// Pages by inode and index.
type Replayed = alloc::collections::BTreeMap<(Ino, u64), crate::cache::SlotId>;

/// All but its first sector is zero, so a power cut leaves either it or a blank device.
fn first_superblock(size: u64, now: Time) -> Superblock {
    let mut superblock = Superblock::new_zeroed();
    superblock.magic = MAGIC;
    superblock.version.set(VERSION);
    let (least, most) = JOURNAL_BLOCKS.into_inner();
    superblock.journal_blocks.set((size / BLOCK / 16).clamp(least.into(), most.into()) as u32);
    superblock.seed.set((now.seconds as u64) << 30 ^ u64::from(now.nanos));
    superblock.set_head(Position::START);
    superblock.totals = Totals { next_ino: ROOT, ..Totals::default() }.encode();
    superblock
}

/// Whether the device holds a file system, going by its superblocks. Blocks, and writes nothing.
pub fn probe(device: &mut impl Device) -> Result<bool, MountError> {
    Ok(read_superblocks(device)?.is_some())
}

/// `None` is a device of nothing but zeros.
pub fn find_superblock(device: &mut impl Device) -> Result<Option<Found>, MountError> {
    match read_superblocks(device)? {
        None if !is_blank(device)? => Err(MountError::Foreign),
        found => Ok(found),
    }
}

fn read_superblocks(device: &mut impl Device) -> Result<Option<Found>, MountError> {
    let mut pages = vec![0; 2 * BLOCK_SIZE];
    let readable =
        (device.size() as usize).min(pages.len()) / device.sector_size() * device.sector_size();
    blocking::read(device, 0, &mut pages[..readable])?;
    let pages = [&pages[..BLOCK_SIZE], &pages[BLOCK_SIZE..]];
    let copies = pages.map(Superblock::decode);
    let rank = |(superblock, intact): &(Superblock, bool)| {
        (*intact, superblock.version.get(), superblock.epoch.get())
    };
    let Some(best) =
        (0..2).filter(|&i| copies[i].is_some()).max_by_key(|&i| copies[i].as_ref().map(rank))
    else {
        return Ok(None);
    };
    let damaged = copies.each_ref().map(|copy| !matches!(copy, Some((_, true))));
    match copies[best].clone() {
        Some((superblock, _)) if superblock.version > VERSION => {
            Err(MountError::Newer(superblock.version.get()))
        }
        Some((superblock, true))
            if superblock.version == VERSION
                && JOURNAL_BLOCKS.contains(&superblock.journal_blocks.get())
                && superblock.root_level <= MAX_LEVEL
                && superblock.epoch < 1 << 63 =>
        {
            Ok(Some(Found { superblock, damaged, stale: pages.map(|page| page != pages[best]) }))
        }
        _ => Err(MountError::Damaged("superblock")),
    }
}

fn is_blank(device: &mut impl Device) -> Result<bool, MountError> {
    let size = device.size() / device.sector_size() as u64 * device.sector_size() as u64;
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..size).step_by(buffer.len()) {
        let bytes = &mut buffer[..(size - offset).min(1 << 20) as usize];
        blocking::read(device, offset, bytes)?;
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

//! Rebuilding the state in memory from a checkpoint and the journal after it.

use alloc::vec::Vec;

use caladan_log::blocking;
use caladan_log::device::Device;
use caladan_log::ring::Recovery;
use zerocopy::{FromBytes, FromZeros};

use crate::dirty::{DirtyPage, File};
use crate::format::*;
use crate::journal::{Header, Record};
use crate::space;
use crate::{
    BLOCK_SIZE, Error, FileSystem, Ino, MAX_FILE_SIZE, MIN_DEVICE_SIZE, MountError, Options,
};

const BAD_JOURNAL: MountError = MountError::Damaged("journal");

impl From<caladan_log::Error> for MountError {
    fn from(error: caladan_log::Error) -> Self {
        match error {
            caladan_log::Error::Device(error) => Self::Device(error),
            _ => BAD_JOURNAL,
        }
    }
}

impl<D: Device> FileSystem<D> {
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

//! Another application's export, as a volume.

use super::link::{Data, Link};
use crate::edge::lock::Lock;
use crate::errno::*;
use crate::vfs::Volume;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::{vec, vec::Vec};
use arrakis_abi::root::Shared;
use arrakis_fs::remote::*;
use arrakis_fs::{
    Access, Allocate, Attributes, DirEntry, Ino, Kind, MAX_FILE_SIZE, MAX_NAME, MAX_SYMLINK, New,
    Rename, Stat, StatFs,
};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A path walk opens what it has found at once, and looks again if that seems to have gone.
const SIGHTINGS: usize = 256;
/// As many as fit in a message beside any call.
const RELEASES_AT_ONCE: usize = 256;

pub struct Import {
    pub writable: bool,
    link: Lock<Link>,
    /// Never held while waiting for the owner, which may itself be waiting for this application.
    known: Lock<Known>,
    /// The link's losses that a sync has reported, or would if it came now.
    reported: AtomicU32,
}

#[derive(Default)]
struct Known {
    /// Where files were last found, the newest first.
    sightings: VecDeque<(Ino, Place)>,
    open: BTreeMap<Ino, Open>,
    released: Vec<Ino>,
}

type Place = (Ino, Vec<u8>);

struct Open {
    count: usize,
    place: Place,
    /// The link's losses before the first change to it.
    changed_after: Option<u32>,
}

impl Known {
    fn place(&self, ino: Ino) -> Place {
        let sighted = self.sightings.iter().find(|(seen, _)| *seen == ino).map(|(_, place)| place);
        sighted.or(self.open.get(&ino).map(|open| &open.place)).cloned().unwrap_or_default()
    }

    fn request<'a>(&mut self, call: Option<Call<'a>>) -> Request<'a> {
        let kept = self.released.len().saturating_sub(RELEASES_AT_ONCE);
        Request { released: self.released.split_off(kept), call }
    }
}

fn named(directory: Ino, name: &[u8]) -> Result<Name<'_>> {
    require(name.len() <= MAX_NAME, ENAMETOOLONG).and(Ok((directory, name)))
}

fn stat_in(reply: Reply) -> Result<Stat> {
    match reply {
        Reply::Stat(stat) if stat.size.max(stat.blocks) <= MAX_FILE_SIZE => {
            Ok(Stat { mode: stat.mode & 0o7777, ..stat })
        }
        _ => Err(EIO),
    }
}

impl Import {
    pub fn new(shared: &Shared) -> Self {
        Self {
            writable: shared.writable,
            link: Lock::new(Link::new(&shared.name)),
            known: Lock::default(),
            reported: AtomicU32::new(0),
        }
    }

    /// The exported directory, or the file that now has the exported name.
    pub fn top(&self) -> Result<Stat> {
        self.sight((0, b""), self.call(Call::Top, Data::None)?)
    }

    /// Makes this application's changes durable, if it has made any.
    pub fn sync_changes(&self) -> Result<()> {
        let link = self.link.lock();
        let needed = link.unsynced || link.losses != self.reported.load(Relaxed);
        drop(link);
        if needed { self.sync(None) } else { Ok(()) }
    }

    fn call(&self, call: Call, data: Data) -> Result<Reply> {
        let mut link = self.link.lock();
        let request = self.known.lock().request(Some(call));
        let reply = link.call(&request, data);
        if let (Ok(_), Call::Change(change)) = (&reply, call)
            && let Some(open) = self.known.lock().open.get_mut(&change.file().unwrap_or(0))
        {
            open.changed_after.get_or_insert(link.losses);
        }
        if let (Ok(_), Call::Sync) = (&reply, call) {
            let mut known = self.known.lock();
            for open in known.open.values_mut() {
                open.changed_after.take_if(|losses| *losses == link.losses);
            }
        }
        self.post_releases(&mut link);
        reply
    }

    fn post_releases(&self, link: &mut Link) {
        if !self.known.lock().released.is_empty() {
            link.post(|| self.known.lock().request(None));
        }
    }

    fn change(&self, change: Change) -> Result<()> {
        self.call(Call::Change(change), Data::None).map(drop)
    }

    fn with_target<T>(&self, ino: Ino, work: impl FnOnce(Target) -> Result<T>) -> Result<T> {
        let known = self.known.lock();
        let ((directory, name), hold) = (known.place(ino), known.open.contains_key(&ino));
        drop(known);
        work(Target { ino, found: (directory, &name), hold })
    }

    fn sight(&self, (directory, name): Name, reply: Reply) -> Result<Stat> {
        let stat = stat_in(reply)?;
        if stat.kind != Kind::Directory {
            let (mut known, place) = (self.known.lock(), (directory, name.to_vec()));
            if let Some(open) = known.open.get_mut(&stat.ino) {
                open.place = place.clone();
            }
            known.sightings.truncate(SIGHTINGS - 1);
            known.sightings.push_front((stat.ino, place));
        }
        Ok(stat)
    }

    fn read_data(&self, call: Call, buffer: &mut [u8]) -> Result<usize> {
        match self.call(call, Data::In(buffer))? {
            Reply::Data(len) => Ok(len as usize),
            _ => Err(EIO),
        }
    }
}

impl Volume for Import {
    fn lookup(&self, directory: Ino, name: &[u8]) -> Result<Stat> {
        let name = named(directory, name)?;
        self.sight(name, self.call(Call::Lookup(name), Data::None)?)
    }

    fn stat(&self, ino: Ino) -> Result<Stat> {
        stat_in(self.with_target(ino, |target| self.call(Call::Stat(target), Data::None))?)
    }

    fn set_attributes(&self, ino: Ino, attributes: Attributes) -> Result<()> {
        self.with_target(ino, |target| self.change(Change::SetAttributes(target, attributes)))
    }

    fn create(&self, directory: Ino, name: &[u8], new: New, access: Access) -> Result<Stat> {
        // The owner would follow a link to wherever the importer pointed it.
        require(
            matches!(new, New::File | New::Directory),
            if self.writable { EPERM } else { EROFS },
        )?;
        let (name, is_directory) = (named(directory, name)?, matches!(new, New::Directory));
        let create = Call::Change(Change::Create { name, is_directory, access });
        self.sight(name, self.call(create, Data::None)?)
    }

    fn readlink(&self, ino: Ino) -> Result<Vec<u8>> {
        let mut path = vec![0; MAX_SYMLINK];
        let len = self.with_target(ino, |link| self.read_data(Call::Readlink(link), &mut path))?;
        path.truncate(len);
        Ok(path)
    }

    fn link(&self, ino: Ino, directory: Ino, name: &[u8]) -> Result<()> {
        self.with_target(ino, |target| self.change(Change::Link(target, named(directory, name)?)))
    }

    fn unlink(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.change(Change::Unlink(named(directory, name)?))
    }

    fn rmdir(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.change(Change::Rmdir(named(directory, name)?))
    }

    fn rename(&self, from: Name, to: Name, how: Rename) -> Result<()> {
        self.change(Change::Rename(named(from.0, from.1)?, named(to.0, to.1)?, how))?;
        // If the file is open, the owner's successor will want to know its new name.
        _ = self.lookup(to.0, to.1);
        Ok(())
    }

    fn readdir(&self, directory: Ino, cookie: u64) -> Result<Option<DirEntry>> {
        let is_sound = |entry: &DirEntry| {
            (1..=MAX_NAME).contains(&entry.name.len())
                && !entry.name.iter().any(|byte| matches!(byte, b'/' | 0))
                && (cookie.saturating_add(1)..1 << 63).contains(&entry.next)
        };
        match self.call(Call::Readdir(directory, cookie), Data::None)? {
            Reply::Entry(entry) if entry.as_ref().is_none_or(is_sound) => Ok(entry),
            _ => Err(EIO),
        }
    }

    /// The owner hears of it with the next call on the inode.
    fn retain(&self, ino: Ino) {
        let mut known = self.known.lock();
        let place = known.place(ino);
        known.released.retain(|&released| released != ino);
        known.open.entry(ino).or_insert(Open { count: 0, place, changed_after: None }).count += 1;
    }

    /// Never waits, since the keeper closes the files of a process that was killed.
    fn release(&self, ino: Ino) {
        let mut known = self.known.lock();
        let Some(open) = known.open.get_mut(&ino) else { return };
        open.count -= 1;
        if open.count == 0 {
            known.open.remove(&ino);
            known.released.push(ino);
        }
        drop(known);
        if let Some(mut link) = self.link.try_lock() {
            self.post_releases(&mut link);
        }
    }

    fn read(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let len = buffer.len().min(MAX_DATA) as u32;
        let buffer = &mut buffer[..len as usize];
        self.with_target(ino, |file| self.read_data(Call::Read { file, offset, len }, buffer))
    }

    fn write(&self, ino: Ino, offset: Option<u64>, data: &[u8]) -> Result<(usize, u64)> {
        let len = data.len().min(MAX_DATA) as u32;
        let reply = self.with_target(ino, |file| {
            let write = Call::Change(Change::Write { file, offset, len });
            self.call(write, Data::Out(&data[..len as usize]))
        });
        match reply? {
            Reply::Written(written, end)
                if (len.min(1)..=len).contains(&written)
                    && (written.into()..=MAX_FILE_SIZE).contains(&end) =>
            {
                Ok((written as usize, end))
            }
            _ => Err(EIO),
        }
    }

    fn truncate(&self, ino: Ino, size: u64) -> Result<()> {
        self.with_target(ino, |file| self.change(Change::Truncate(file, size)))
    }

    fn fallocate(&self, ino: Ino, offset: u64, len: u64, how: Allocate) -> Result<()> {
        self.with_target(ino, |file| self.change(Change::Fallocate { file, offset, len, how }))
    }

    /// Changes that an owner lost fail the next sync, and every sync of their file while it stays open.
    fn sync(&self, ino: Option<Ino>) -> Result<()> {
        self.call(Call::Sync, Data::None)?;
        let losses = self.link.lock().losses;
        let is_new = self.reported.swap(losses, Relaxed) != losses;
        let changed_after = ino.and_then(|ino| self.known.lock().open.get(&ino)?.changed_after);
        require(!is_new && changed_after.is_none_or(|before| before == losses), EIO)
    }

    fn statfs(&self) -> Result<StatFs> {
        match self.call(Call::Statfs, Data::None)? {
            Reply::Space(space) if space.free_blocks.max(space.inodes) < 1 << 62 => Ok(space),
            _ => Err(EIO),
        }
    }
}

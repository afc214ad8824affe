//! A file system in a VSA, opened on first use.
//!
//! The file system never blocks, so its lock is free while the device works. A thread that must wait polls
//! the completion queue, then sleeps on the doorbell; whoever takes a completion wakes the others.

use super::{Ino, Stat, Volume};
use crate::edge::arena::{application, has_room};
use crate::edge::devices::{Clock, Mapped, Mapper};
use crate::edge::host::{self, Signals};
use crate::edge::{lock::Lock, machine, start::log};
use crate::errno::*;
use crate::time::{MILLISECOND, SECOND, file_time};
use crate::wait;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use arrakis_abi::call::FOREVER;
use arrakis_abi::root::Mount;
use arrakis_fs::{Access, Allocate, Attributes, DirEntry, Error, New, Options, Rename, StatFs};
use arrakis_queue::disk::{self, Disk};
use arrakis_queue::host::Patience;
use caladan_log::device::{Device, DeviceError};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

type FileSystem = arrakis_fs::FileSystem<Disk<Clock>>;

pub struct Store {
    vsa: String,
    pub read_only: bool,
    /// `None` until first use, and then for good an error or the file system.
    state: Mapped<Option<Result<FileSystem>>>,
    /// Changes when a completion is taken.
    progress: AtomicU32,
    waiters: AtomicU32,
    sleepers: AtomicU32,
    patience: Patience,
    /// The keeper will come back unasked.
    tended: AtomicBool,
    next_tick: Lock<u64>,
    /// Log appends and the disk's work, when the keeper last looked.
    pub totals: Lock<(u64, disk::Counters)>,
}

impl Store {
    pub fn new(mount: &Mount) -> Self {
        Self {
            vsa: mount.vsa.clone(),
            read_only: mount.read_only,
            state: Mapped::new(None),
            progress: AtomicU32::new(0),
            waiters: AtomicU32::new(0),
            sleepers: AtomicU32::new(0),
            patience: Patience::default(),
            tended: AtomicBool::new(false),
            next_tick: Lock::default(),
            totals: Lock::default(),
        }
    }

    pub fn is_mounted(&self) -> bool {
        matches!(*self.state.lock(), Some(Ok(_)))
    }

    /// Empties the journal, so that the next start has nothing to recover.
    pub fn unmount(&self) -> Result<()> {
        let Some(Ok(files)) = self.state.lock().take() else { return Ok(()) };
        if self.read_only { Ok(()) } else { Ok(files.unmount().map(drop)?) }
    }

    #[cold]
    fn mount(&self) -> Result<FileSystem> {
        let refuse = |cause: String, errno| {
            log(format_args!("cannot open the storage area `{}`: {cause}", self.vsa));
            errno
        };
        let grant = &application().grant;
        let size = grant
            .vsas
            .iter()
            .find(|granted| granted.name == self.vsa)
            .map_or(0, |granted| granted.size);
        let open = || {
            let mut disk = Disk::open(&self.vsa, &mut Mapper, Clock)?;
            let is_new = disk.size() == 0;
            if disk.size() < size {
                disk.resize(size)?;
            }
            Ok((disk, is_new))
        };
        let (disk, is_new) =
            open().map_err(|error: arrakis_abi::Error| refuse(error.to_string(), error.into()))?;
        let options =
            Options { cache_bytes: (grant.memory as usize / 16).clamp(1 << 20, 64 << 20) };
        let mounted = match (self.read_only, is_new) {
            (true, _) => FileSystem::mount_read_only(disk, options),
            (false, true) => FileSystem::format(disk, options, file_time()),
            (false, false) => FileSystem::mount(disk, options, file_time()),
        };
        let mut files = mounted.map_err(|error| refuse(error.to_string(), EIO))?;
        if !self.read_only && !grant.exports.is_empty() {
            // An importer may hold a number from the last run.
            files.skip_lost_numbers().map_err(|error| refuse(error.to_string(), EIO))?;
        }
        Ok(files)
    }

    /// Repeats `operation` until it is no longer pending.
    #[inline]
    fn run<T>(
        &self,
        mut operation: impl FnMut(&mut FileSystem) -> arrakis_fs::Result<T>,
    ) -> Result<T> {
        loop {
            let mut state = self.state.lock();
            let files =
                state.get_or_insert_with(|| self.mount()).as_mut().map_err(|errno| *errno)?;
            match operation(files) {
                Err(Error::Pending) if self.poll(files) => {}
                Err(Error::Pending) => {
                    let seen = self.progress.load(SeqCst);
                    drop(state);
                    self.wait(seen);
                }
                outcome => {
                    if files.is_busy() {
                        self.poll(files);
                    }
                    let call_keeper = files.has_work() && !self.tended.swap(true, Relaxed);
                    drop(state);
                    if call_keeper {
                        application().keeper.wake();
                    }
                    return Ok(outcome?);
                }
            }
        }
    }

    #[inline(never)]
    fn poll(&self, files: &mut FileSystem) -> bool {
        let progressed = files.poll();
        if progressed {
            self.announce_progress();
        }
        progressed
    }

    fn announce_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            host::futex_wake(&self.progress, i32::MAX);
        }
    }

    /// Waits until some completion has been taken since `seen`. As on Linux, signals wait for the disk.
    #[inline(never)]
    fn wait(&self, seen: u32) {
        let network = &application().network;
        network.flush();
        self.waiters.fetch_add(1, Relaxed);
        let start = machine::now();
        let mut now = start;
        while self.progress.load(SeqCst) == seen {
            let spins = wait::spins(&self.patience, now - start);
            let mut state = self.state.lock();
            let Some(Ok(files)) = &mut *state else { break };
            if self.poll(files) || files.device_mut().in_flight() == 0 {
                break;
            }
            if spins {
                drop(state);
                // The next requests go through the stack while the disk works.
                network.overlap(now);
            } else if let Some(deadline) = files.device_mut().arm() {
                let doorbell = files.device_mut().doorbell();
                self.sleepers.fetch_add(1, SeqCst);
                drop(state);
                host::wait(
                    &[doorbell],
                    &self.progress,
                    seen,
                    (deadline.as_nanos() as u64).into(),
                    Signals::Wait,
                );
                self.sleepers.fetch_sub(1, SeqCst);
            }
            now = machine::now();
        }
        self.waiters.fetch_sub(1, Relaxed);
        self.patience.record(now - start);
    }

    /// The keeper's turn: background write-back, and its completions. Returns when it is next due.
    pub fn keep(&self, now: u64) -> u64 {
        // A waiting thread takes the completions itself.
        let soon =
            now + if self.waiters.load(Relaxed) > 0 { 200 * MILLISECOND } else { MILLISECOND };
        let Some(mut state) = self.state.try_lock() else {
            return soon.max(now + 10 * MILLISECOND);
        };
        let Some(Ok(files)) = &mut *state else { return FOREVER };
        let mut next_tick = self.next_tick.lock();
        if now >= *next_tick {
            files.tick(file_time());
            // It may have taken a completion.
            self.announce_progress();
            *next_tick = now + SECOND;
        }
        self.poll(files);

        *self.totals.lock() = (files.counters().log_appends, files.device_mut().counters());
        self.tended.store(files.has_work(), Relaxed);
        match files.device_mut().in_flight() {
            0 if files.has_work() => *next_tick,
            0 => FOREVER,
            _ => soon,
        }
    }
}

impl Volume for Store {
    fn lookup(&self, directory: Ino, name: &[u8]) -> Result<Stat> {
        self.run(|files| files.lookup(directory, name))
    }

    fn stat(&self, ino: Ino) -> Result<Stat> {
        self.run(|files| files.stat(ino))
    }

    fn set_attributes(&self, ino: Ino, attributes: Attributes) -> Result<()> {
        self.run(|files| files.set_attributes(ino, attributes, file_time()))
    }

    fn create(&self, directory: Ino, name: &[u8], new: New, access: Access) -> Result<Stat> {
        has_room()?;
        self.run(|files| files.create(directory, name, new, access, file_time()))
    }

    fn readlink(&self, ino: Ino) -> Result<Vec<u8>> {
        self.run(|files| files.readlink(ino))
    }

    fn link(&self, ino: Ino, directory: Ino, name: &[u8]) -> Result<()> {
        has_room()?;
        self.run(|files| files.link(ino, directory, name, file_time()))
    }

    fn unlink(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.run(|files| files.unlink(directory, name, file_time())).inspect(super::count_removal)
    }

    fn rmdir(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.run(|files| files.rmdir(directory, name, file_time())).inspect(super::count_removal)
    }

    fn rename(&self, from: (Ino, &[u8]), to: (Ino, &[u8]), how: Rename) -> Result<()> {
        self.run(|files| files.rename(from, to, how, file_time())).inspect(super::count_removal)
    }

    fn readdir(&self, directory: Ino, cookie: u64) -> Result<Option<DirEntry>> {
        self.run(|files| files.readdir(directory, cookie))
    }

    fn retain(&self, ino: Ino) {
        _ = self.run(|files| {
            files.retain(ino);
            Ok(())
        });
    }

    fn release(&self, ino: Ino) {
        _ = self.run(|files| {
            files.release(ino);
            Ok(())
        });
    }

    fn read(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        has_room()?;
        self.run(|files| files.read(ino, offset, buffer))
    }

    fn write(&self, ino: Ino, offset: Option<u64>, data: &[u8]) -> Result<(usize, u64)> {
        has_room()?;
        self.run(|files| match offset {
            Some(offset) => {
                files.write(ino, offset, data, file_time()).map(|len| (len, offset + len as u64))
            }
            None => files.append(ino, data, file_time()),
        })
    }

    fn truncate(&self, ino: Ino, size: u64) -> Result<()> {
        self.run(|files| files.truncate(ino, size, file_time()))
    }

    fn fallocate(&self, ino: Ino, offset: u64, len: u64, how: Allocate) -> Result<()> {
        self.run(|files| files.fallocate(ino, offset, len, how, file_time()))
    }

    fn sync(&self, ino: Option<Ino>) -> Result<()> {
        if self.read_only {
            return Ok(());
        }
        let ticket = self.run(|files| files.sync(ino))?;
        self.run(|files| files.require_durable(ticket))
    }

    fn statfs(&self) -> Result<StatFs> {
        self.run(|files| Ok(files.statfs()))
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => ENOENT,
            Error::Exists => EEXIST,
            Error::NotDirectory => ENOTDIR,
            Error::IsDirectory => EISDIR,
            Error::NotEmpty => ENOTEMPTY,
            Error::NameTooLong => ENAMETOOLONG,
            Error::Invalid => EINVAL,
            Error::NotPermitted => EPERM,
            Error::ReadOnly => EROFS,
            Error::TooManyLinks => EMLINK,
            Error::TooLarge => EFBIG,
            Error::NoSpace | Error::Device(DeviceError::NoSpace) => ENOSPC,
            _ => EIO,
        }
    }
}

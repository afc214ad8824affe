//! The file system's state, and the loop that moves its background work along.

use alloc::{collections::VecDeque, vec::Vec};

use caladan_log::device::Device;
use caladan_log::ring::Ring;

use crate::admission::Limits;
use crate::checkpoint::Phase;
use crate::commit::Commits;
use crate::dirty::{Files, Tally};
use crate::disk::{Disk, Event};
use crate::format::{Key, Superblock, Totals};
use crate::inode::Hold;
use crate::journal::Record;
use crate::names::Ascent;
use crate::read::Streams;
use crate::resize::Reservation;
use crate::space::Space;
use crate::store::Store;
use crate::{Counters, Error, Ino, Map, Result, Time};

/// Seconds from the tick that finds unsynced changes to the one that syncs them.
const SYNC_AFTER: u64 = 4;
/// Seconds without a journal entry before a checkpoint empties the journal.
const CHECKPOINT_AFTER: u64 = 5;

/// A mounted file system. Dropping it is like a power cut; see [`unmount`](Self::unmount).
pub struct FileSystem<D> {
    pub(crate) disk: Disk<D>,
    pub(crate) ring: Ring,
    pub(crate) store: Store,
    pub(crate) space: Space,
    pub(crate) totals: Totals,
    pub(crate) limits: Limits,
    /// As of the last finished checkpoint.
    pub(crate) superblock: Superblock,
    /// Once set, nothing more is written.
    pub(crate) failure: Option<Error>,

    pub(crate) files: Files,
    pub(crate) dirty: Tally,
    pub(crate) holds: Map<Ino, Hold>,

    pub(crate) commits: Commits,
    /// Files with a write-back pass, and whether all others are to get one.
    pub(crate) passes: VecDeque<Ino>,
    pub(crate) write_all: bool,
    pub(crate) chores: VecDeque<Ino>,
    pub(crate) phase: Phase,
    /// Counts the steps of background work.
    pub(crate) progress: u64,

    // Where long operations stand, so that a retry goes on from there.
    pub(crate) streams: Streams,
    pub(crate) reservations: Vec<Reservation>,
    pub(crate) ascent: Option<Ascent>,

    pub(crate) timers: Timers,
    pub(crate) counters: Counters,
}

#[derive(Default)]
pub struct Timers {
    unsynced_since: Option<i64>,
    /// The number of journal entries, and since when it has been that.
    quiet_since: Option<(u64, i64)>,
}

impl<D: Device> FileSystem<D> {
    /// For waiting on the device. Its requests and completions belong to the file system.
    pub fn device_mut(&mut self) -> &mut D {
        &mut self.disk.device
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Starts queued requests and handles completions. Returns whether there were any completions.
    pub fn poll(&mut self) -> bool {
        let mut any = false;
        loop {
            let mut more = false;
            while let Some(event) = self.disk.poll() {
                more = true;
                match (event, self.disk.failure) {
                    (Event::Journal(result), _) => {
                        self.ring.complete(&mut self.disk.device, result)
                    }
                    // A failed flush may have lost the journal's writes too.
                    (Event::Handled, Some(error)) => self.ring.fail(error),
                    (Event::Handled, None) => {}
                }
            }
            if !more {
                return any;
            }
            any = true;
            self.failure = self.failure.or(self.ring.failure().map(Error::Device));
            self.ring.resume(&mut self.disk.device);
            self.advance();
        }
    }

    /// Whether requests are queued or in flight. Any call can queue some, and [`poll`](Self::poll)
    /// starts them.
    pub fn is_busy(&self) -> bool {
        self.disk.is_busy() || !self.ring.is_idle()
    }

    /// Whether [`tick`](Self::tick) has anything left to do.
    pub fn has_work(&self) -> bool {
        self.is_busy() || self.failure.is_none() && !self.is_clean()
    }

    /// Syncs changes that are about five seconds old, and checkpoints when all is quiet. Call it
    /// about once a second while [`has_work`](Self::has_work).
    pub fn tick(&mut self, now: Time) {
        let age = |since: i64| now.seconds.abs_diff(since);
        if self.is_synced() {
            self.timers.unsynced_since = None;
        } else if age(*self.timers.unsynced_since.get_or_insert(now.seconds)) >= SYNC_AFTER {
            self.timers.unsynced_since = None;
            self.request_sync(None);
        }
        match self.timers.quiet_since {
            Some((entries, since)) if entries == self.counters.log_appends => {
                if age(since) >= CHECKPOINT_AFTER && self.is_synced() && !self.is_clean() {
                    self.request_checkpoint();
                }
            }
            _ => self.timers.quiet_since = Some((self.counters.log_appends, now.seconds)),
        }
        self.advance();
        self.poll();
    }

    /// Repeats `operation`, waiting for the device in between, until it is not pending.
    pub fn blocking<T>(&mut self, mut operation: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match operation(self) {
                Err(Error::Pending) => self.disk.submit(),
                result => return result,
            }
            while !self.poll() {
                assert!(self.is_busy(), "an operation is pending with no request in flight");
                self.disk.device.wait();
            }
        }
    }

    /// Makes everything durable, empties the journal, and gives the device back. Blocks.
    pub fn unmount(mut self) -> Result<D> {
        self.blocking(|fs| {
            fs.attempt(|fs| {
                fs.writable()?;
                if !fs.is_clean() {
                    fs.write_all = true;
                    fs.request_checkpoint();
                }
                if fs.has_work() { Err(Error::Pending) } else { Ok(()) }
            })
        })?;
        Ok(self.disk.device)
    }

    fn is_synced(&self) -> bool {
        self.dirty.unlogged == 0 && self.commits.records.is_empty()
    }

    /// Whether the last checkpoint has everything.
    fn is_clean(&self) -> bool {
        self.is_synced()
            && self.dirty.pages == 0
            && self.chores.is_empty()
            && matches!(self.phase, Phase::Idle)
            && self.ring.tail().sequence == self.superblock.head().sequence
    }

    pub(crate) fn writable(&self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Runs a public operation. It is pending only once background work waits for the device too.
    #[inline]
    pub(crate) fn attempt<T>(
        &mut self,
        mut operation: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let result = operation(self);
            if !self.advance() || !matches!(result, Err(Error::Pending)) {
                return result;
            }
        }
    }

    /// Does all background work that needs no waiting, and returns whether there was any.
    pub(crate) fn advance(&mut self) -> bool {
        let start = self.progress;
        while self.failure.is_none() {
            let before = self.progress;
            let result = self.commit();
            self.note(result);
            let result = self.checkpoint();
            self.note(result);
            let result = self.write_back();
            self.note(result);
            let result = self.do_chores();
            self.note(result);
            if self.progress == before {
                break;
            }
        }
        self.disk.submit();
        self.progress != start
    }

    /// Background work has no caller to tell, so its first error stops all changes.
    pub(crate) fn note(&mut self, result: Result<()>) {
        if let Err(error) = result
            && error != Error::Pending
        {
            self.failure.get_or_insert(error);
            self.progress += 1;
        }
    }

    pub(crate) fn record(&mut self, record: Record<'_>) {
        record.encode(&mut self.commits.records);
    }

    pub(crate) fn set(&mut self, key: Key, value: Option<&[u8]>) {
        self.store.set(key, value);
        self.record(Record::Set(key, value));
    }
}

/// Processes share a file system, and their threads take turns with it.
const fn _is_send<D: Send>() {
    const fn check<T: Send>() {}
    check::<FileSystem<D>>();
}

//! Turns the records gathered so far, and the data of the files being synced, into a journal entry.

use alloc::{collections::VecDeque, vec::Vec};

use caladan_log::device::Device;
use zerocopy::IntoBytes;

use crate::format::{BLOCK, StoredInode};
use crate::journal::{Header, RECORD_OVERHEAD, Record};
use crate::{BLOCK_SIZE, Error, FileSystem, Ino, Result, Ticket};

/// The most that one unlogged page adds to an entry: itself, and its file's inode.
const PAGE_COST: usize = BLOCK_SIZE + size_of::<StoredInode>() + 2 * RECORD_OVERHEAD;

/// Syncs gather in a round, which closes with one entry. A ticket is the number of a round.
#[derive(Default)]
pub struct Commits {
    pub records: Vec<u8>,
    /// The last checkpoint begun, and how many bytes of `records` it includes.
    pub epoch: u64,
    pub included: usize,
    /// The records point to pages put before this mark, which must be durable first.
    pub refers_to: u64,
    /// Only that is missing, so write-back must not move the mark.
    pub awaits_flush: bool,
    wanted: bool,
    syncing: Vec<Ino>,
    /// Rounds before this one are durable.
    durable: u64,
    /// For each later closed round, the number of entries that must be durable.
    closed: VecDeque<u64>,
}

impl<D: Device> FileSystem<D> {
    /// Starts to make durable the data of `ino`, or of all files, and every other kind of change
    /// made so far. Never pending.
    pub fn sync(&mut self, ino: Option<Ino>) -> Result<Ticket> {
        self.writable()?;
        let ticket = Ticket(self.commits.durable + self.commits.closed.len() as u64);
        self.request_sync(ino);
        self.advance();
        Ok(ticket)
    }

    /// While this is `Ok(false)`, a request is in flight.
    pub fn is_durable(&self, ticket: Ticket) -> Result<bool> {
        if ticket.0 < self.commits.durable { Ok(true) } else { self.writable().map(|()| false) }
    }

    /// [`is_durable`](Self::is_durable) as an operation that is pending until it is.
    pub fn require_durable(&self, ticket: Ticket) -> Result<()> {
        if self.is_durable(ticket)? { Ok(()) } else { Err(Error::Pending) }
    }

    pub(crate) fn request_sync(&mut self, ino: Option<Ino>) {
        self.commits.wanted = true;
        let mut join = |(&ino, file): (&Ino, &mut crate::dirty::File)| {
            if !file.syncing {
                file.syncing = true;
                self.commits.syncing.push(ino);
            }
        };
        match ino {
            Some(ino) => self.files.get_key_value_mut(&ino).into_iter().for_each(&mut join),
            None => self.files.iter_mut().for_each(join),
        }
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let wanted = self.commits.wanted || self.commits.records.len() > self.limits.record_bytes;
        self.commits.awaits_flush = false;
        let result = if wanted { self.close_round() } else { Ok(()) };
        while self.commits.closed.pop_front_if(|entries| *entries <= self.ring.durable()).is_some()
        {
            self.commits.durable += 1;
        }
        result
    }

    fn close_round(&mut self) -> Result<()> {
        let inline = self.plan_inline()?;
        if inline > 0 || !self.commits.records.is_empty() {
            if !self
                .ring
                .fits(size_of::<Header>() + self.commits.records.len() + inline * PAGE_COST)
            {
                self.request_checkpoint();
                return Err(Error::Pending);
            }
            self.disk
                .barrier(self.commits.refers_to)
                .inspect_err(|_| self.commits.awaits_flush = true)?;
        }
        while let Some(ino) = self.commits.syncing.pop() {
            self.log_data(ino);
        }
        if !self.commits.records.is_empty() {
            self.append_entry()?;
        }
        self.commits.wanted = false;
        self.commits.closed.push_back(self.ring.tail().sequence);
        self.progress += 1;
        Ok(())
    }

    /// Counts the pages that the entry will carry. Pending until all others have blocks.
    fn plan_inline(&mut self) -> Result<usize> {
        let (mut inline, mut ready) = (0, true);
        for ino in &self.commits.syncing {
            let Some(file) = self.files.get_mut(ino).filter(|file| file.tally.unlogged > 0) else {
                continue;
            };
            file.bulk |= inline + file.tally.unlogged > self.limits.inline_pages;
            if file.bulk {
                ready = false;
                if file.begin_pass() {
                    self.passes.push_back(*ino);
                }
            } else {
                inline += file.tally.unlogged;
            }
        }
        if ready { Ok(inline) } else { Err(Error::Pending) }
    }

    fn log_data(&mut self, ino: Ino) {
        let Some(file) = self.files.get_mut(&ino) else { return };
        (file.syncing, file.bulk) = (false, false);
        let changed = file.tally.unlogged > 0;
        while let Some(index) = file.unlogged.pop() {
            file.update(index, &mut self.dirty, |page| {
                let range = core::mem::take(&mut page.unlogged);
                if !range.is_empty() {
                    let bytes =
                        &self.disk.cache[page.slot].page[range.start.into()..range.end.into()];
                    let offset = index * BLOCK + u64::from(range.start);
                    Record::Write { ino, offset, bytes }.encode(&mut self.commits.records);
                    page.logged = true;
                }
            });
        }
        if changed {
            let inode = file.inode.clone();
            self.put_inode(ino, inode);
        } else {
            self.tidy(ino);
        }
    }

    fn append_entry(&mut self) -> Result<()> {
        let header = Header {
            epoch: self.commits.epoch.into(),
            included: (self.commits.included as u32).into(),
            totals: self.totals.encode(),
        };
        self.ring.append(&[header.as_bytes(), &self.commits.records]).map_err(
            |error| match error {
                caladan_log::Error::Device(error) => Error::Device(error),
                _ => Error::NoSpace,
            },
        )?;
        self.ring.commit(&mut self.disk.device);
        self.commits.records.clear();
        self.commits.included = 0;
        self.counters.log_appends += 1;
        Ok(())
    }
}

//! A log that owns its device: a header, then a ring.

mod entries;
mod header;
mod inspect;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::ops::Range;

pub use entries::{Entries, Entry};
use header::Header;
pub use header::MIN_SIZE;
pub use inspect::{Summary, check, required_size};

use crate::ring::{Position, Reader, Ring, Ticket};
use crate::{Device, Error};

const TAG: u64 = 0;

type Callback = Box<dyn FnOnce(Result<Ticket, Error>) + Send>;

/// A persistent sequence of entries, appended at one end and trimmed at the other.
///
/// [`append`](Log::append) only copies. The next [`poll`](Log::poll), [`wait`](Log::wait) or
/// [`sync`](Log::sync) commits all that is waiting together. Dropping a log without
/// [`close`](Log::close) is as safe as a crash: acknowledged entries stay, and the others may not.
///
/// ```
/// # use caladan_log::{Error, Log};
/// # let device = caladan_log::sim::SimDisk::new(64 << 10, 0);
/// let mut log = Log::open(device)?;
/// for _ in 0..1000 {
///     if log.append(&[7; 1000]) == Err(Error::Full) {
///         // A real program would first save what these entries say.
///         log.trim(log.sequences().end)?;
///         log.append(&[7; 1000])?;
///     }
/// }
/// log.sync()?;
/// assert_eq!(log.sequences().end, 1000);
/// # Ok::<(), Error>(())
/// ```
pub struct Log<D> {
    device: D,
    header: Header,
    ring: Ring,
    /// The first entry of each commit, so that finding an entry takes no I/O.
    commits: VecDeque<Position>,
    callbacks: VecDeque<(Ticket, Callback)>,
}

impl<D: Device> Log<D> {
    /// Recovers the log on `device`, or starts one if the whole device reads as zeros.
    ///
    /// Anything else is refused and left untouched. Opening reads the log's space once. A new log
    /// fills the device, and keeps that size if the device grows.
    pub fn open(mut device: D) -> Result<Log<D>, Error> {
        let mut commits = VecDeque::new();
        let (header, ring) = match Header::load(&mut device) {
            Ok(header) => {
                let note = |position, _| note_commit(&mut commits, position);
                (header, inspect::replay(&mut device, &header, note)?.finish(&mut device, TAG)?)
            }
            Err(error @ (Error::NotALog | Error::Damaged { .. })) => {
                let header = Header::create(&mut device)?.ok_or(error)?;
                (header, Ring::new(&device, header.region(), TAG)?)
            }
            Err(error) => return Err(error),
        };
        Ok(Log { device, header, ring, commits, callbacks: VecDeque::new() })
    }

    /// Makes every entry durable, and gives the device back.
    ///
    /// It also records the log's end, so that damage to the last commit cannot pass for a torn write.
    pub fn close(mut self) -> Result<D, Error> {
        self.sync()?;
        if self.header.flushed() != self.ring.durable() {
            self.store_header(self.ring.head())?;
        }
        Ok(self.device)
    }

    /// Adds an entry, which is not yet durable. It blocks only when 32 MiB are already waiting.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Ticket, Error> {
        self.append_vectored(&[bytes])
    }

    /// Like [`append`](Log::append), with one entry made of several `parts`.
    pub fn append_vectored(&mut self, parts: &[&[u8]]) -> Result<Ticket, Error> {
        let position = self.ring.tail();
        match self.ring.append(parts) {
            Err(Error::Backlog) => self.sync().and_then(|()| self.append_vectored(parts)),
            result => result.inspect(|_| note_commit(&mut self.commits, position)),
        }
    }

    /// Like [`append`](Log::append), and a later call on the log runs `callback` once the entry is
    /// durable or has failed. Callbacks run in order. If this returns an error, it never runs.
    ///
    /// ```
    /// # let mut log = caladan_log::Log::open(caladan_log::sim::SimDisk::new(64 << 10, 0))?;
    /// let (reply, replies) = std::sync::mpsc::channel();
    /// log.append_then(b"set a b", move |result| reply.send(result.is_ok()).unwrap())?;
    /// while log.poll()? == 0 { /* Serve other requests. */ }
    /// assert_eq!(replies.try_recv(), Ok(true));
    /// # Ok::<(), caladan_log::Error>(())
    /// ```
    pub fn append_then(
        &mut self,
        bytes: &[u8],
        callback: impl FnOnce(Result<Ticket, Error>) + Send + 'static,
    ) -> Result<Ticket, Error> {
        let ticket = self.append(bytes)?;
        self.callbacks.push_back((ticket, Box::new(callback)));
        Ok(ticket)
    }

    /// Commits what is waiting and takes what the device has finished, without blocking.
    ///
    /// Every entry with a sequence number below the result is durable.
    pub fn poll(&mut self) -> Result<u64, Error> {
        self.ring.commit(&mut self.device);
        while let Some(result) = self.device.poll().map(|done| done.result.map(drop)) {
            self.ring.complete(&mut self.device, result);
        }
        while let Some((ticket, callback)) =
            self.callbacks.pop_front_if(|(ticket, _)| self.ring.is_durable(*ticket) != Ok(false))
        {
            callback(self.ring.is_durable(ticket).map(|_| ticket));
        }
        self.ring.check().map(|()| self.ring.durable())
    }

    /// Whether the entry was durable at the last poll; an error if its commit has failed.
    pub fn is_durable(&self, ticket: Ticket) -> Result<bool, Error> {
        self.ring.is_durable(ticket)
    }

    /// Blocks until the entry, and so every earlier one, is durable.
    pub fn wait(&mut self, ticket: Ticket) -> Result<(), Error> {
        if ticket.sequence() >= self.sequences().end {
            return Err(Error::NoSuchEntry);
        }
        self.wait_below(ticket.sequence() + 1)
    }

    /// Blocks until every entry is durable. It fails if any write or flush ever has.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.wait_below(self.sequences().end)?;
        self.ring.check()
    }

    fn wait_below(&mut self, end: u64) -> Result<(), Error> {
        loop {
            let polled = self.poll();
            if self.ring.durable() >= end {
                return Ok(());
            }
            polled?;
            self.device.wait();
        }
    }

    /// Syncs, and iterates over the entries from the oldest.
    pub fn entries(&mut self) -> Result<Entries<'_, D>, Error> {
        self.entries_from(self.sequences().start)
    }

    /// Syncs, and iterates over the entries from `sequence` on.
    pub fn entries_from(&mut self, sequence: u64) -> Result<Entries<'_, D>, Error> {
        self.sync()?;
        Ok(Entries { reader: Some(self.reader(sequence)?), log: self })
    }

    /// Syncs, and durably removes the entries below `sequence`, with one more write and flush.
    ///
    /// A commit's space is reused once all its entries are gone.
    pub fn trim(&mut self, sequence: u64) -> Result<(), Error> {
        self.sync()?;
        if sequence > self.sequences().start {
            let head = self.locate(sequence)?;
            self.store_header(head)?;
            self.ring.trim(head);
            while self.commits.pop_front_if(|commit| commit.offset < head.offset).is_some() {}
        }
        Ok(())
    }

    /// The sequence numbers of the log's entries, durable or not.
    pub fn sequences(&self) -> Range<u64> {
        self.ring.head().sequence..self.ring.tail().sequence
    }

    /// The device bytes left. A commit takes 512 for each 480 of entries, rounded up to a sector.
    pub fn free(&self) -> u64 {
        self.ring.free()
    }

    /// The longest entry: [`MAX_ENTRY`](crate::MAX_ENTRY), or what the empty log holds if less.
    pub fn max_entry(&self) -> usize {
        self.ring.max_entry()
    }

    /// The device, for instance to wait on its doorbell between polls.
    pub fn device(&self) -> &D {
        &self.device
    }

    /// The log must be synced.
    fn store_header(&mut self, head: Position) -> Result<(), Error> {
        let header = self.header.updated(head, self.ring.durable());
        header.store(&mut self.device).inspect_err(|&error| self.ring.fail(error))?;
        self.header = header;
        Ok(())
    }

    fn locate(&self, sequence: u64) -> Result<Position, Error> {
        if sequence == self.sequences().end {
            return Ok(self.ring.tail());
        }
        if !self.sequences().contains(&sequence) {
            return Err(Error::NoSuchEntry);
        }
        let after = self.commits.partition_point(|commit| commit.sequence <= sequence);
        Ok(Position { offset: self.commits[after - 1].offset, sequence })
    }

    pub(crate) fn reader(&self, sequence: u64) -> Result<Reader, Error> {
        Ok(Reader::new(self.header.region(), self.locate(sequence)?))
    }

    /// Brings `reader` to its next entry, if there is one. The log must be synced.
    pub(crate) fn advance(&mut self, reader: &mut Reader) -> Result<(), Error> {
        let tail = self.ring.tail();
        if reader.advance(&mut self.device, tail.offset)? || reader.end() == tail {
            Ok(())
        } else {
            Err(self.header.region().damaged_at(reader.end().offset))
        }
    }
}

/// Records an entry's position if it is the first known in its commit.
fn note_commit(commits: &mut VecDeque<Position>, position: Position) {
    if commits.back().is_none_or(|last| last.offset != position.offset) {
        commits.push_back(position);
    }
}

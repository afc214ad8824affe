//! The device as a store of checksummed pages: queues reads and writes, and joins neighbours.

use alloc::collections::VecDeque;

use arrayvec::ArrayVec;
use caladan_log::device::{Device, DeviceError};

use crate::cache::{Cache, NONE, SlotId, State};
use crate::format::{BLOCK, MAX_BLOCKS, Page, Pointer, checksum};
use crate::{BLOCK_SIZE, Error, Result};

const MAX_REQUEST_PAGES: usize = 128;
/// Leaves room in the device's queue for reads and for the journal.
const MAX_WRITES: usize = 32;

pub const JOURNAL_TAG: u64 = 0;
const FLUSH_TAG: u64 = 1;
/// Plus the first slot.
const READ_TAG: u64 = 1 << 32;
/// Plus the number of pages written before.
const WRITE_TAG: u64 = 1 << 62;

pub enum Event {
    Journal(Result<(), DeviceError>),
    Handled,
}

struct Write {
    tag: u64,
    pages: usize,
    done: bool,
}

pub struct Disk<D> {
    pub device: D,
    pub cache: Cache,
    pub blocks: u32,
    /// Set by the first failed write or flush, after which none is started.
    pub failure: Option<DeviceError>,
    request_pages: usize,
    unsent_reads: VecDeque<SlotId>,
    loading: usize,
    /// Pages in the order they were put, of which the first `sent` are in `writes`.
    outbox: VecDeque<SlotId>,
    sent: usize,
    writes: VecDeque<Write>,
    /// Of all pages ever put, this many are written, and this many flushed.
    pub written: u64,
    flushed: u64,
    flush_wanted: u64,
    flushing: Option<u64>,
}

impl<D: Device> Disk<D> {
    pub fn new(device: D, cache_pages: usize) -> Self {
        Self {
            cache: Cache::new(cache_pages),
            blocks: (device.size() / BLOCK).min(MAX_BLOCKS.into()) as u32,
            failure: None,
            request_pages: (device.max_transfer() / BLOCK_SIZE).min(MAX_REQUEST_PAGES),
            unsent_reads: VecDeque::new(),
            loading: 0,
            outbox: VecDeque::new(),
            sent: 0,
            writes: VecDeque::new(),
            written: 0,
            flushed: 0,
            flush_wanted: 0,
            flushing: None,
            device,
        }
    }

    pub fn get(&mut self, pointer: Pointer) -> Result<&Page> {
        let id = self.slot(pointer)?;
        Ok(&self.cache[id].page)
    }

    pub fn slot(&mut self, pointer: Pointer) -> Result<SlotId> {
        let Some(id) = self.cache.find(pointer) else {
            self.load(pointer, self.cache.capacity / 4)?;
            return Err(Error::Pending);
        };
        match self.cache[id].state {
            State::Loading => Err(Error::Pending),
            State::Failed(error) => {
                self.cache.evict(id);
                Err(error)
            }
            _ => Ok(id),
        }
    }

    /// Fails when enough is being read already.
    pub fn prefetch(&mut self, pointer: Pointer) -> Result<()> {
        match self.cache.find(pointer) {
            Some(_) => Ok(()),
            None => self.load(pointer, self.cache.capacity / 8),
        }
    }

    fn load(&mut self, pointer: Pointer, limit: usize) -> Result<()> {
        if pointer.block.get() >= self.blocks {
            return Err(Error::Damaged);
        }
        if self.loading >= limit {
            return Err(Error::Pending);
        }
        let id = self.cache.allocate();
        self.cache.start(id, pointer, State::Loading);
        self.unsent_reads.push_back(id);
        self.loading += 1;
        Ok(())
    }

    /// Queues a private slot to be written to `block`. It can be read back at once.
    pub fn put(&mut self, block: u32, id: SlotId) -> Pointer {
        let pointer = Pointer::new(block, checksum(&self.cache[id].page[..]));
        self.cache.start(id, pointer, State::Writing);
        self.outbox.push_back(id);
        pointer
    }

    pub fn put_with(&mut self, block: u32, fill: impl FnOnce(&mut Page)) -> Pointer {
        let id = self.cache.allocate();
        fill(&mut self.cache[id].page);
        self.put(block, id)
    }

    pub fn unwritten(&self) -> usize {
        self.outbox.len()
    }

    /// The number of pages ever put.
    pub fn mark(&self) -> u64 {
        self.written + self.outbox.len() as u64
    }

    /// Pending until the pages put before `mark` are durable.
    pub fn barrier(&mut self, mark: u64) -> Result<()> {
        if self.flushed >= mark {
            return Ok(());
        }
        // The nearest barrier goes first; a later one is asked for again.
        if self.flush_wanted <= self.flushed || mark < self.flush_wanted {
            self.flush_wanted = mark;
        }
        Err(Error::Pending)
    }

    pub fn is_busy(&self) -> bool {
        self.loading > 0 || self.writes.iter().any(|write| !write.done) || self.flushing.is_some()
    }

    /// Hands the device as much as it takes.
    pub fn submit(&mut self) {
        while !self.unsent_reads.is_empty() && self.submit_read() {}
        if self.failure.is_some() {
            return;
        }
        let due = self.flushed < self.flush_wanted && self.flush_wanted <= self.written;
        if due && self.flushing.is_none() && self.device.flush(FLUSH_TAG).is_ok() {
            self.flushing = Some(self.written);
        }
        while self.sent < self.outbox.len() && self.writes.len() < MAX_WRITES && self.submit_write()
        {
        }
    }

    /// The offset and the length in pages of the request that starts at `queue[from]`.
    fn next_request(&self, queue: &VecDeque<SlotId>, from: usize) -> (u64, usize) {
        let first = self.cache[queue[from]].pointer.block.get();
        let pages = queue.range(from..).zip(first..).take(self.request_pages);
        let count = pages.take_while(|&(&id, block)| self.cache[id].pointer.block == block).count();
        (u64::from(first) * BLOCK, count)
    }

    fn submit_read(&mut self) -> bool {
        let (offset, pages) = self.next_request(&self.unsent_reads, 0);
        let tag = READ_TAG + u64::from(self.unsent_reads[0]);
        if self.device.read(tag, offset, pages * BLOCK_SIZE).is_err() {
            return false;
        }
        let mut next = NONE;
        for id in self.unsent_reads.drain(..pages).rev() {
            self.cache[id].next = next;
            next = id;
        }
        true
    }

    fn submit_write(&mut self) -> bool {
        let (offset, pages) = self.next_request(&self.outbox, self.sent);
        let ids = self.outbox.range(self.sent..self.sent + pages);
        let parts: ArrayVec<&[u8], MAX_REQUEST_PAGES> =
            ids.map(|&id| &self.cache[id].page[..]).collect();
        let tag = WRITE_TAG + self.written + self.sent as u64;
        if self.device.write(tag, offset, &parts).is_err() {
            return false;
        }
        self.writes.push_back(Write { tag, pages, done: false });
        self.sent += pages;
        true
    }

    /// Takes one completion from the device.
    pub fn poll(&mut self) -> Option<Event> {
        let completion = self.device.poll()?;
        let outcome = completion.result.map(drop);
        match completion.tag {
            JOURNAL_TAG => return Some(Event::Journal(outcome)),
            FLUSH_TAG => {
                self.failure = self.failure.or(outcome.err());
                if let (Some(mark), None) = (self.flushing.take(), self.failure) {
                    self.flushed = mark;
                }
            }
            tag @ WRITE_TAG.. => self.finish_write(tag, outcome),
            tag => self.loading -= finish_read(&mut self.cache, tag as SlotId, completion.result),
        }
        Some(Event::Handled)
    }

    fn finish_write(&mut self, tag: u64, outcome: Result<(), DeviceError>) {
        self.failure = self.failure.or(outcome.err());
        if let Some(write) = self.writes.iter_mut().find(|write| write.tag == tag) {
            write.done = true;
        }
        // After a failure the pages stay in memory, where reads still find them.
        while self.failure.is_none()
            && let Some(Write { pages, .. }) = self.writes.pop_front_if(|write| write.done)
        {
            self.outbox.drain(..pages).for_each(|id| self.cache.finish(id, State::Clean));
            self.sent -= pages;
            self.written += pages as u64;
        }
    }
}

/// Returns the number of pages.
fn finish_read(cache: &mut Cache, mut id: SlotId, result: Result<&[u8], DeviceError>) -> usize {
    let mut pages = 0;
    while id != NONE {
        let slot = &mut cache[id];
        let next = slot.next;
        let state = match result.map(|bytes| bytes.as_chunks().0.get(pages)) {
            Ok(Some(page)) => {
                *slot.page = *page;
                let intact = slot.pointer.checksum == checksum(&slot.page[..]);
                if intact { State::Clean } else { State::Failed(Error::Damaged) }
            }
            Ok(None) => State::Failed(DeviceError::Io.into()),
            Err(error) => State::Failed(error.into()),
        };
        cache.finish(id, state);
        id = next;
        pages += 1;
    }
    pages
}

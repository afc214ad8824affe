//! Appending and committing.

use core::mem;

use super::block::{self, BLOCK, Batch, MAX_STREAM, PREFIX, Stamp};
use super::{MAX_ENTRY, PAGE, Position, Region, Ticket};
use crate::Error;
use crate::device::{Device, DeviceError};

/// The writing end of a ring. See the [module](super) for an example.
///
/// One commit is in flight at a time, so a commit on the disk proves that all before it were flushed.
/// A commit survives a crash whole or not at all.
pub struct Ring {
    region: Region,
    sector: usize,
    tag: u64,
    epoch: u32,
    head: Position,
    /// The end of what is flushed, and the start of `flying`.
    durable: Position,
    /// The end of `flying`, and the start of `waiting`.
    sealed: Position,
    next_sequence: u64,
    flying: Batch,
    waiting: Batch,
    commit_wanted: bool,
    phase: Phase,
    /// Requests that the device has yet to answer.
    outstanding: usize,
    failure: Option<DeviceError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Writing { sent: usize },
    Flushing,
}

impl Ring {
    /// Starts an empty ring in a region that reads as zeros. It does no I/O.
    ///
    /// All its requests carry `tag`, and several may be in flight at once.
    pub fn new(device: &impl Device, region: Region, tag: u64) -> Result<Ring, Error> {
        Ring::at(device, region, tag, Position::START, Position::START, 1)
    }

    pub(super) fn at(
        device: &impl Device,
        region: Region,
        tag: u64,
        head: Position,
        tail: Position,
        epoch: u32,
    ) -> Result<Ring, Error> {
        region.check(device)?;
        let sector = device.sector_size();
        if !tail.offset.is_multiple_of(sector as u64) {
            return Err(Error::Misaligned);
        }
        Ok(Ring {
            region,
            sector,
            tag,
            epoch,
            head,
            durable: tail,
            sealed: tail,
            next_sequence: tail.sequence,
            flying: Batch::default(),
            waiting: Batch::default(),
            commit_wanted: false,
            phase: Phase::Idle,
            outstanding: 0,
            failure: None,
        })
    }

    /// Copies `parts` into one entry, which waits in memory for a [`commit`](Ring::commit).
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<Ticket, Error> {
        self.check()?;
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()));
        if len > self.max_entry() {
            return Err(Error::TooLarge);
        }
        if !self.fits(len) {
            return Err(Error::Full);
        }
        if self.waiting.stream_len() + PREFIX + len > MAX_STREAM {
            return Err(Error::Backlog);
        }
        self.waiting.push(parts, len, self.sector)?;
        self.next_sequence += 1;
        Ok(Ticket(self.next_sequence - 1))
    }

    /// Starts to make every appended entry durable: one write, then one flush.
    ///
    /// If a commit is in flight, the next starts when that ends, with every entry appended by then.
    /// The write is split where the ring wraps, and at the device's largest transfer.
    pub fn commit(&mut self, device: &mut impl Device) {
        self.commit_wanted = self.waiting.stream_len() > 0;
        self.resume(device);
    }

    /// Takes the result of a request that carried the ring's tag.
    pub fn complete(&mut self, device: &mut impl Device, result: Result<(), DeviceError>) {
        let Some(outstanding) = self.outstanding.checked_sub(1) else { return };
        self.outstanding = outstanding;
        if let Err(error) = result {
            self.fail(error);
        } else if self.phase == Phase::Flushing {
            self.durable = self.sealed;
            self.phase = Phase::Idle;
        }
        self.resume(device);
    }

    /// Submits whatever the device was too busy for. Call it after the owner's own completions.
    pub fn resume(&mut self, device: &mut impl Device) {
        if self.phase == Phase::Idle && self.commit_wanted && self.failure.is_none() {
            self.seal();
        }
        while let Phase::Writing { sent } = self.phase {
            let rest = &self.flying.bytes()[sent..];
            if rest.is_empty() {
                // A flush covers only the writes that have completed.
                if self.outstanding == 0 && device.flush(self.tag).is_ok() {
                    self.outstanding = 1;
                    self.phase = Phase::Flushing;
                }
                return;
            }
            let place = self.region.place(self.durable.offset + sent as u64);
            let len = rest.len().min(device.max_transfer()).min((self.region.len - place) as usize);
            if device.write(self.tag, self.region.start + place, &[&rest[..len]]).is_err() {
                return;
            }
            self.outstanding += 1;
            self.phase = Phase::Writing { sent: sent + len };
        }
    }

    fn seal(&mut self) {
        mem::swap(&mut self.flying, &mut self.waiting);
        self.waiting.clear();
        let blocks = self.flying.pad(self.sector);
        let stamp = Stamp {
            offset: self.sealed.offset.into(),
            sequence: self.sealed.sequence.into(),
            epoch: self.epoch.into(),
            blocks: (blocks.len() as u32).into(),
        };
        for block in blocks {
            stamp.seal(block, self.region.place(self.sealed.offset));
            self.sealed.offset += BLOCK as u64;
        }
        self.sealed.sequence = self.next_sequence;
        self.commit_wanted = false;
        self.phase = Phase::Writing { sent: 0 };
    }

    /// Stops the ring for good, as its own failed request would.
    ///
    /// Call it when a flush of the owner's fails: the device may have dropped the ring's writes too.
    pub fn fail(&mut self, error: DeviceError) {
        self.failure.get_or_insert(error);
        self.phase = Phase::Idle;
    }

    /// What stopped the ring, if anything has.
    pub fn failure(&self) -> Option<DeviceError> {
        self.failure
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Whether the entry is durable; an error if it never will be reported so.
    pub fn is_durable(&self, ticket: Ticket) -> Result<bool, Error> {
        if ticket.0 < self.durable() { Ok(true) } else { self.check().map(|()| false) }
    }

    /// Every entry with a lower sequence number is durable.
    pub fn durable(&self) -> u64 {
        self.durable.sequence
    }

    /// Whether no commit is in flight.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle && self.outstanding == 0
    }

    /// The ring's bytes that no entry takes, committed or not.
    pub fn free(&self) -> u64 {
        self.room() - block::span(self.waiting.stream_len(), self.sector)
    }

    /// Whether there is room now for an entry of `len` bytes.
    pub fn fits(&self, len: usize) -> bool {
        let stream = (self.waiting.stream_len() + PREFIX).saturating_add(len);
        block::span(stream, self.sector) <= self.room()
    }

    /// The most that an entry of `len` bytes can take from [`free`](Ring::free), on any device.
    pub fn cost(len: usize) -> u64 {
        block::span(len.saturating_add(PREFIX), PAGE)
    }

    /// The longest entry that the empty ring takes.
    pub fn max_entry(&self) -> usize {
        MAX_ENTRY.min(block::capacity(self.region.len) as usize - PREFIX)
    }

    /// The whole sectors between the last sealed commit and the head.
    fn room(&self) -> u64 {
        let room = self.head.offset + self.region.len - self.sealed.offset;
        room & !(self.sector as u64 - 1)
    }

    /// The position of the oldest entry.
    pub fn head(&self) -> Position {
        self.head
    }

    /// The position of the next append. It may be stored before earlier entries are committed.
    pub fn tail(&self) -> Position {
        Position { offset: self.sealed.offset, sequence: self.next_sequence }
    }

    /// Frees the commits before `to`, an earlier [`tail`](Ring::tail).
    ///
    /// The owner must have stored `to` durably. A position behind the head changes nothing.
    ///
    /// # Panics
    /// If `to` lies past the tail.
    pub fn trim(&mut self, to: Position) {
        assert!(to.offset <= self.sealed.offset && to.sequence <= self.next_sequence);
        if to.offset >= self.head.offset && to.sequence >= self.head.sequence {
            self.head = to;
        }
    }
}

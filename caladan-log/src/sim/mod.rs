//! A simulated disk that does the worst that [`Device`] allows, repeatably from a seed.
//!
//! ```
//! use caladan_log::{Log, sim::SimDisk};
//!
//! for seed in 0..100 {
//!     let disk = SimDisk::new(64 << 10, seed);
//!     let mut log = Log::open(disk.clone())?;
//!     disk.crash_after(seed % 10);
//!     let mut acknowledged = 0;
//!     while log.append(b"spice").and_then(|ticket| log.wait(ticket)).is_ok() {
//!         acknowledged += 1;
//!     }
//!     disk.power_cycle();
//!     assert!(Log::open(disk)?.entries()?.count() >= acknowledged, "seed {seed}");
//! }
//! # Ok::<(), caladan_log::Error>(())
//! ```

mod medium;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::mem;

use fastrand::Rng;
use medium::{Medium, Write};

use crate::device::{Busy, Completion, Device, DeviceError, check_range};

/// A handle to a simulated disk. A clone is another handle to the same disk.
#[derive(Clone)]
pub struct SimDisk {
    state: Rc<RefCell<State>>,
    last_read: Vec<u8>,
}

/// The requests that a disk has accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Counts {
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Reads that [`fail_after`](SimDisk::fail_after) hit.
    pub failed_reads: u64,
}

impl Counts {
    /// Of all kinds.
    pub fn requests(&self) -> u64 {
        self.reads + self.writes + self.flushes
    }
}

struct State {
    medium: Medium,
    rng: Rng,
    sector: usize,
    depth: usize,
    max_transfer: usize,
    in_flight: Vec<Request>,
    counts: Counts,
    crash_at: Option<u64>,
    fail_at: Option<(u64, DeviceError)>,
    ignore_flushes: bool,
    garble: bool,
}

struct Request {
    tag: u64,
    operation: Operation,
    error: Option<DeviceError>,
}

enum Operation {
    Read { offset: usize, len: usize },
    Write(Write),
    Flush { writes: usize },
    Nothing,
}

impl SimDisk {
    /// A disk of zeros, with 512-byte sectors, that takes 32 requests of up to 128 KiB.
    pub fn new(size: u64, seed: u64) -> SimDisk {
        let state = State {
            medium: Medium::new(size as usize),
            rng: Rng::with_seed(seed),
            sector: 512,
            depth: 32,
            max_transfer: 128 << 10,
            in_flight: Vec::new(),
            counts: Counts::default(),
            crash_at: None,
            fail_at: None,
            ignore_flushes: false,
            garble: true,
        };
        SimDisk { state: Rc::new(RefCell::new(state)), last_read: Vec::new() }
    }

    /// A disk that durably holds `image`.
    pub fn from_image(image: &[u8], seed: u64) -> SimDisk {
        let disk = SimDisk::new(image.len() as u64, seed);
        disk.state.borrow_mut().medium.cached.copy_from_slice(image);
        disk.state.borrow_mut().medium.durable.copy_from_slice(image);
        disk
    }

    /// Sets the sector size.
    pub fn with_sector_size(self, bytes: usize) -> SimDisk {
        self.state.borrow_mut().sector = bytes;
        self
    }

    /// Sets how many requests may be in flight, and how long each may be.
    pub fn with_limits(self, depth: usize, max_transfer: usize) -> SimDisk {
        self.state.borrow_mut().depth = depth;
        self.state.borrow_mut().max_transfer = max_transfer;
        self
    }

    /// Lets `requests` more through, and loses power during the next, which may take effect.
    /// From then on everything completes with [`DeviceError::Io`].
    pub fn crash_after(&self, requests: u64) {
        self.state.borrow_mut().crash_at = Some(self.counts().requests() + requests);
    }

    /// Whether the crash has come.
    pub fn has_crashed(&self) -> bool {
        self.state.borrow().has_crashed()
    }

    /// Lets `requests` more through, and fails the next. A failed write may take effect.
    pub fn fail_after(&self, requests: u64, error: DeviceError) {
        self.state.borrow_mut().fail_at = Some((self.counts().requests() + requests, error));
    }

    /// Makes flushes succeed without doing anything, to show that a test notices.
    pub fn ignore_flushes(&self, ignore: bool) {
        self.state.borrow_mut().ignore_flushes = ignore;
    }

    /// Whether a sector being written at a power cut may turn to noise, as it may by default.
    pub fn garble_torn_sectors(&self, garble: bool) {
        self.state.borrow_mut().garble = garble;
    }

    /// The disk's user dies, but the power stays on. Writes in flight may reach the cache, which
    /// stays unflushed. Crashes and failures that were planned are called off.
    pub fn restart(&self) {
        let state = &mut *self.state.borrow_mut();
        for request in mem::take(&mut state.in_flight) {
            state.abandon(request.operation);
        }
        (state.crash_at, state.fail_at) = (None, None);
    }

    /// Like [`restart`](SimDisk::restart), and unflushed writes are dropped, reordered and torn.
    pub fn power_cycle(&self) {
        self.restart();
        let state = &mut *self.state.borrow_mut();
        state.medium.cut_power(&mut state.rng, state.sector, state.garble);
    }

    /// The I/O so far.
    pub fn counts(&self) -> Counts {
        self.state.borrow().counts
    }

    /// The bytes that reads would see.
    pub fn image(&self) -> Vec<u8> {
        self.state.borrow().medium.cached.clone()
    }

    /// Inverts the bits of `mask` in one stored byte.
    pub fn flip(&self, offset: u64, mask: u8) {
        let medium = &mut self.state.borrow_mut().medium;
        medium.cached[offset as usize] ^= mask;
        medium.durable[offset as usize] ^= mask;
    }
}

impl State {
    fn has_crashed(&self) -> bool {
        self.crash_at.is_some_and(|at| self.counts.requests() > at)
    }

    fn submit(
        &mut self,
        tag: u64,
        mut operation: Operation,
        valid: Result<(), DeviceError>,
    ) -> Result<(), Busy> {
        if self.in_flight.len() >= self.depth {
            return Err(Busy);
        }
        let lost = valid.is_err() || self.has_crashed();
        let injected = self.fail_at.filter(|&(at, _)| at == self.counts.requests());
        match &operation {
            Operation::Read { len, .. } => {
                self.counts.reads += 1;
                self.counts.failed_reads += u64::from(injected.is_some());
                self.counts.bytes_read += *len as u64;
            }
            Operation::Write(write) => {
                self.counts.writes += 1;
                self.counts.bytes_written += write.bytes.len() as u64;
            }
            _ => self.counts.flushes += 1,
        }
        if lost {
            operation = Operation::Nothing;
        }
        let error = valid.err().or(injected.map(|(_, error)| error));
        self.in_flight.push(Request { tag, operation, error });
        Ok(())
    }

    /// A write that is not known to have succeeded may still have happened.
    fn abandon(&mut self, operation: Operation) {
        if let Operation::Write(write) = operation
            && self.rng.u8(..4) > 0
        {
            self.medium.write(write);
        }
    }
}

impl Device for SimDisk {
    fn sector_size(&self) -> usize {
        self.state.borrow().sector
    }

    fn size(&self) -> u64 {
        self.state.borrow().medium.cached.len() as u64
    }

    fn max_transfer(&self) -> usize {
        self.state.borrow().max_transfer
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        let write = Write { offset: offset as usize, bytes: parts.concat() };
        let valid = check_range(self, offset, write.bytes.len());
        self.state.borrow_mut().submit(tag, Operation::Write(write), valid)
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        let valid = check_range(self, offset, len);
        self.state.borrow_mut().submit(tag, Operation::Read { offset: offset as usize, len }, valid)
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        let state = &mut *self.state.borrow_mut();
        state.submit(tag, Operation::Flush { writes: state.medium.writes() }, Ok(()))
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        let state = &mut *self.state.borrow_mut();
        // Sometimes nothing is ready, so that callers get to work with requests in flight.
        if state.in_flight.is_empty() || state.rng.u8(..4) == 0 {
            return None;
        }
        let chosen = state.rng.usize(..state.in_flight.len());
        let Request { tag, operation, error } = state.in_flight.swap_remove(chosen);
        if let Some(error) = error.or(state.has_crashed().then_some(DeviceError::Io)) {
            state.abandon(operation);
            return Some(Completion { tag, result: Err(error) });
        }
        self.last_read.clear();
        match operation {
            Operation::Read { offset, len } => {
                self.last_read.extend_from_slice(&state.medium.cached[offset..offset + len]);
            }
            Operation::Write(write) => state.medium.write(write),
            Operation::Flush { writes } if !state.ignore_flushes => state.medium.flush(writes),
            Operation::Flush { .. } | Operation::Nothing => {}
        }
        Some(Completion { tag, result: Ok(&self.last_read) })
    }

    fn wait(&mut self) {}
}

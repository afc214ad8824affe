//! Reads, writes and flushes at any offset and length.

mod contents;
mod cursor;
mod request;
mod transfer;
pub mod volume;

pub use cursor::Cursor;
pub use request::{Completion, RequestId};

use crate::doorbell::{Source, Wake, create_doorbell};
use crate::rate::Limit;
use crate::{Enforcer, Refusal};
use arrakis_abi::Handle;
use arrakis_abi::grant::Rate;
use caladan_log::device::{Device, DeviceError};
use request::{Kind, Requests};
use std::time::Duration;
use transfer::{Plan, Step, Transfer};
use volume::Volume;

/// The most transfers in flight.
const TRANSFERS: usize = 64;

/// Asynchronous scatter-gather I/O on a VSA, or on any other Caladan [`Device`].
///
/// Requests start at the next [`poll`](Self::poll) or [`wait`](Self::wait). They may complete in any
/// order, but take effect as if carried out one by one. Consecutive reads, or writes, that each begin
/// where the last ended go to the device as one.
///
/// A request owns its buffers until it completes, and reusing them keeps the steady state from allocating.
///
/// ```
/// # use dataplane_lib::{Storage, caladan::sim::SimDisk};
/// # let volume = SimDisk::new(1 << 20, 0);
/// let mut storage = Storage::new(volume);
/// storage.write(1000, vec![b"walk without ".to_vec(), b"rhythm".to_vec()]);
/// storage.flush();
/// let read = storage.read(1005, vec![vec![0; 7]]);
///
/// while let Some(completion) = storage.wait() {
///     completion.result?;
///     if completion.id == read {
///         assert_eq!(completion.buffers[0], b"without");
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Storage<D = Volume> {
    device: D,
    requests: Requests,
    /// The first request that transfers do not cover whole.
    unplanned: u64,
    transfers: Vec<Transfer>,
    scratch: Vec<u8>,
    /// Whether there may be something new to give the device.
    due: bool,
    /// The first failed write or flush.
    failure: Option<DeviceError>,
}

impl<D: Device> Storage<D> {
    /// Takes over a device that has nothing in flight.
    pub fn new(device: D) -> Self {
        Self {
            device,
            requests: Requests::default(),
            unplanned: 0,
            transfers: Vec::new(),
            scratch: Vec::new(),
            due: false,
            failure: None,
        }
    }

    /// In bytes. A request that reaches past this fails with `OutOfRange`, and changes nothing.
    pub fn size(&self) -> u64 {
        self.device.size()
    }

    /// Fills `buffers`, one after another and each to its length, from `offset` on.
    pub fn read(&mut self, offset: u64, buffers: Vec<Vec<u8>>) -> RequestId {
        self.submit(Kind::Read, offset, buffers)
    }

    /// Writes `buffers`, one after another, from `offset` on. They are durable after a later flush.
    ///
    /// Writing part of a sector rewrites all of it, so a power cut before that flush can damage the
    /// sector's other bytes. A Caladan log has no such risk.
    pub fn write(&mut self, offset: u64, buffers: Vec<Vec<u8>>) -> RequestId {
        self.submit(Kind::Write, offset, buffers)
    }

    /// Makes every earlier write durable, whether or not it has completed yet.
    ///
    /// Once the device has failed a write or a flush, every later flush fails too.
    pub fn flush(&mut self) -> RequestId {
        self.due = true;
        self.requests.push(Kind::Flush, 0..0, Vec::new())
    }

    /// Moves the requests along, and returns a finished one if there is one. It never blocks.
    pub fn poll(&mut self) -> Option<Completion> {
        loop {
            if std::mem::take(&mut self.due) {
                self.plan();
                self.advance();
            }
            while self.collect() {}
            if !self.due {
                return self.requests.completions.pop_front();
            }
        }
    }

    /// Blocks until a request finishes. `None` means that none is left.
    pub fn wait(&mut self) -> Option<Completion> {
        loop {
            match self.poll() {
                None if !self.requests.numbers().is_empty() => self.device.wait(),
                completion => return completion,
            }
        }
    }

    /// Gives the device back, or `self` while a request's completion has not been collected.
    #[allow(clippy::result_large_err)]
    pub fn into_device(self) -> Result<D, Self> {
        let idle = self.requests.numbers().is_empty() && self.requests.completions.is_empty();
        if idle { Ok(self.device) } else { Err(self) }
    }

    fn submit(&mut self, kind: Kind, offset: u64, buffers: Vec<Vec<u8>>) -> RequestId {
        let len: u64 = buffers.iter().map(|buffer| buffer.len() as u64).sum();
        self.due = true;
        match offset.checked_add(len).filter(|&end| end <= self.size()) {
            None => self.requests.push_finished(Err(DeviceError::OutOfRange), buffers),
            Some(_) if len == 0 => self.requests.push_finished(Ok(()), buffers),
            Some(end) => self.requests.push(kind, offset..end, buffers),
        }
    }

    /// Turns requests into transfers in order, up to the first that must wait.
    fn plan(&mut self) {
        while self.unplanned < self.requests.numbers().end {
            let Some(plan) = Plan::new(&mut self.requests, self.unplanned, &self.device) else {
                self.unplanned += 1;
                continue;
            };
            let mut running = self.transfers.iter().filter_map(|transfer| transfer.plan.as_ref());
            if running.any(|earlier| plan.follows(earlier)) {
                return;
            }
            let Some(place) = self.vacancy() else { return };
            for request in self.requests.range(plan.requests.clone()) {
                request.transfers += 1;
                request.next = request.bytes.end.min(plan.bytes.end);
                self.unplanned += u64::from(request.next == request.bytes.end);
            }
            match self.failure {
                Some(error) if plan.kind == Kind::Flush => {
                    self.requests.settle(plan.requests, Err(error));
                }
                _ => self.transfers[place].begin(plan, self.device.sector_size()),
            }
        }
    }

    fn vacancy(&mut self) -> Option<usize> {
        let count = self.transfers.len();
        self.transfers.iter().position(|transfer| transfer.plan.is_none()).or_else(|| {
            (count < TRANSFERS).then(|| self.transfers.push(Transfer::default())).and(Some(count))
        })
    }

    fn advance(&mut self) {
        for (place, transfer) in self.transfers.iter_mut().enumerate() {
            let tag = |step| (place * Step::ALL.len() + step as usize) as u64;
            if transfer
                .advance(tag, &mut self.device, &mut self.requests, &mut self.scratch)
                .is_err()
            {
                // The device is busy, so a completion is coming, and this runs again after it.
                return;
            }
        }
    }

    /// Takes one completion from the device, if it has one.
    fn collect(&mut self) -> bool {
        let Some(completion) = self.device.poll() else { return false };
        let (place, step) =
            (completion.tag as usize / Step::ALL.len(), completion.tag as usize % Step::ALL.len());
        if let Some(transfer) = self.transfers.get_mut(place)
            && let Some((plan, result)) =
                transfer.complete(Step::ALL[step], completion.result, &mut self.requests)
        {
            if plan.kind != Kind::Read {
                self.failure = self.failure.or(result.err());
            }
            self.requests.settle(plan.requests, result);
        }
        self.due = true;
        true
    }
}

impl Limit for Storage<Volume> {
    fn limit(&self, rate: Rate) -> Result<Enforcer, Refusal> {
        self.device.limit(rate)
    }
}

impl Storage<Volume> {
    /// [`wait`](Self::wait), as a future. Dropping it loses no completion.
    pub async fn wait_async(&mut self) -> Option<Completion> {
        loop {
            match self.poll() {
                None if !self.requests.numbers().is_empty() => {}
                completion => return completion,
            }
            let ring = create_doorbell(self).wait_async();
            ring.await;
        }
    }
}

impl Source for Storage<Volume> {}

impl Wake for Storage<Volume> {
    fn has_work(&self) -> bool {
        self.due || !self.requests.completions.is_empty() || self.device.has_work()
    }

    fn arm(&self) -> (Handle, Option<Duration>) {
        self.device.arm()
    }
}

#[cfg(test)]
mod tests;

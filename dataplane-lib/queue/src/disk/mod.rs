//! A VSA reached through a VSIC, as a block device.

mod drive;
mod nvme;
mod ring;
pub mod uring;
mod virtio;
mod vsa;
mod vsic;

pub use crate::staging::Run;
pub use drive::{Command, Operation};
pub use vsa::Vsa;
pub use vsic::Vsic;

use crate::host;
use crate::memory::Mapper;
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use arrakis_abi::control::{Enforcer, Extent};
use arrakis_abi::grant::Rate;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Clock;
use caladan_log::device::{Busy, Completion, Device, DeviceError};
use core::borrow::BorrowMut;
use core::time::Duration;

/// Requests in flight at once.
const SLOTS: u8 = 128;
/// How long the device may take over one.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub bytes_written: u64,
}

/// A request, which is one command for each extent that it touches.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    tag: u64,
    operation: Operation,
    offset: u64,
    data: Run,
    /// Commands that the device has yet to answer.
    commands: u8,
    error: Option<DeviceError>,
    deadline: Duration,
}

/// A [`Device`] on a VSA. The clock must be the control plane's monotonic one.
///
/// A request that goes unanswered for a minute fails the disk for good: the device might still carry it
/// out, over the top of anything written later. That request and all others then give `TimedOut`.
#[derive(Debug)]
pub struct Disk<C, V = Vsa> {
    vsic: Vsic,
    vsa: V,
    enforcer: Enforcer,
    clock: C,
    slots: Box<[Slot]>,
    idle: Vec<u8>,
    /// The requests that wait for room in the queue, or for the rate.
    waiting: VecDeque<u8>,
    finished: VecDeque<u8>,
    /// No outstanding request's deadline is before this.
    next_deadline: Duration,
    failed: bool,
    counters: Counters,
}

impl<C: Clock> Disk<C> {
    /// Acquires a VSA, and a VSIC to reach it. A new VSA has size 0 until [`resize`](Self::resize).
    pub fn open(name: &str, mapper: &mut impl Mapper, clock: C) -> Result<Self, Error> {
        let vsa = Vsa::acquire(name)?;
        Self::assign(Vsic::create(mapper)?, vsa, clock)
    }
}

impl<C: Clock, V: BorrowMut<Vsa>> Disk<C, V> {
    /// A VSA that is only lent can be assigned again once the disk has gone.
    pub fn assign(mut vsic: Vsic, vsa: V, clock: C) -> Result<Self, Error> {
        let enforcer = vsic.assign(vsa.borrow())?;
        Ok(Self::new(vsic, vsa, enforcer, clock))
    }

    fn new(vsic: Vsic, vsa: V, enforcer: Enforcer, clock: C) -> Self {
        Self {
            vsic,
            vsa,
            enforcer,
            clock,
            slots: alloc::vec![Slot::default(); SLOTS.into()].into(),
            idle: (0..SLOTS).rev().collect(),
            waiting: VecDeque::with_capacity(SLOTS.into()),
            finished: VecDeque::with_capacity(SLOTS.into()),
            next_deadline: Duration::ZERO,
            failed: false,
            counters: Counters::default(),
        }
    }

    /// Durably sets the VSA's size. Gives `InUse` while requests are in flight.
    pub fn resize(&mut self, size: u64) -> Result<(), Error> {
        if self.in_flight() > 0 {
            return Err(Error::InUse);
        }
        let outcome = self.vsa.borrow_mut().resize(size);
        outcome.and(self.vsic.resume(self.vsa.borrow()))
    }

    /// Who keeps requests within the VSA's size.
    pub fn enforcer(&self) -> Enforcer {
        self.enforcer
    }

    /// Limits it to no more than the grant's rate.
    pub fn set_rate(&mut self, rate: Rate) -> Result<Enforcer, Error> {
        self.vsic.set_rate(rate)
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Rings when the device completes a command.
    pub fn doorbell(&self) -> Handle {
        self.vsic.doorbell()
    }

    /// Requests whose completions [`poll`](Device::poll) has yet to return.
    pub fn in_flight(&self) -> usize {
        usize::from(SLOTS) - self.idle.len()
    }

    /// Whether [`poll`](Device::poll) has something to look at. Reads one word of memory.
    #[inline]
    pub fn has_completion(&self) -> bool {
        !self.finished.is_empty() || !self.failed && self.vsic.has_completion()
    }

    /// Starts whatever is queued, as [`poll`](Device::poll) does.
    pub fn start(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let now = self.clock.now();
        while let Some(&index) = self.waiting.front()
            && self.submit(index, now)
        {
            self.waiting.pop_front();
        }
        self.vsic.start();
    }

    /// Readies the disk for a sleep on its doorbell, and returns when that must end for a request to be
    /// started, or an unanswered one to be noticed. `None` means that nothing is in flight.
    pub fn arm(&mut self) -> Option<Duration> {
        self.start();
        self.vsic.arm();
        let deadline = match self.vsic.limit() {
            _ if self.has_completion() => Duration::ZERO,
            _ if self.waiting.is_empty()
                || self.vsic.room() < self.vsa.borrow().most_commands() =>
            {
                self.next_deadline
            }
            limit => {
                let now = self.clock.now().as_nanos() as u64;
                Duration::from_nanos(limit.and_then(|limit| limit.held_until(now)).unwrap_or(0))
            }
        };
        (self.in_flight() > 0).then_some(deadline)
    }

    /// Takes a slot and `len` staging bytes, or nothing at all. Returns the bytes, unless the request is
    /// out of range or the disk has failed, in which case it is finished at once.
    fn admit(
        &mut self,
        tag: u64,
        operation: Operation,
        offset: u64,
        len: usize,
    ) -> Result<Option<Run>, Busy> {
        let (index, vsa) = (*self.idle.last().ok_or(Busy)?, self.vsa.borrow());
        let in_range = len <= self.vsic.max_transfer()
            && (offset | len as u64) & (vsa.sector_size() as u64 - 1) == 0
            && offset.checked_add(len as u64).is_some_and(|end| end <= vsa.size());
        let mut slot = Slot { tag, operation, offset, ..Slot::default() };
        if self.failed || !in_range {
            slot.error =
                Some(if self.failed { DeviceError::TimedOut } else { DeviceError::OutOfRange });
            self.finished.push_back(index);
        } else {
            slot.data = self.vsic.allocate(len).ok_or(Busy)?;
            self.waiting.push_back(index);
        }
        self.idle.pop();
        self.slots[usize::from(index)] = slot;
        Ok(slot.error.is_none().then_some(slot.data))
    }

    /// Queues a request's commands, if there is room for them and the rate allows.
    #[inline]
    fn submit(&mut self, index: u8, now: Duration) -> bool {
        let (slot, vsa) = (&mut self.slots[usize::from(index)], self.vsa.borrow());
        if self.vsic.room() < vsa.most_commands() {
            return false;
        }
        if let Some(limit) = self.vsic.limit() {
            if limit.held_until(now.as_nanos() as u64).is_some() {
                return false;
            }
            limit.charge(now.as_nanos() as u64, slot.data.len);
        }
        let (operation, offset, Run { offset: mut staged, len }) =
            (slot.operation, slot.offset, slot.data);
        let submit = |extent: Extent| {
            let id = u16::from_le_bytes([index, slot.commands]);
            self.vsic.submit(vsa.command(id, operation, extent, staged));
            staged += extent.len as usize;
            slot.commands += 1;
        };
        if operation == Operation::Flush {
            vsa.namespaces()
                .map(|namespace| Extent { namespace, offset: 0, len: 0 })
                .for_each(submit);
        } else {
            vsa.locate(offset, len as u64).for_each(submit);
        }
        slot.deadline = now + PATIENCE;
        if slot.commands == 0 {
            self.finished.push_back(index);
        }
        if self.in_flight() == self.waiting.len() {
            self.next_deadline = now + PATIENCE;
        }
        true
    }

    /// Reads completions until one finishes a request.
    fn collect(&mut self) {
        while self.finished.is_empty()
            && let Some((id, result)) = self.vsic.poll()
        {
            let index = id as u8;
            let Some(slot) =
                self.slots.get_mut(usize::from(index)).filter(|slot| slot.commands > 0)
            else {
                continue;
            };
            slot.error = slot.error.or(result.err());
            slot.commands -= 1;
            if slot.commands == 0 {
                self.finished.push_back(index);
            }
        }
    }

    /// Fails the disk if a request was still unanswered at `now`, past its deadline.
    #[cold]
    fn check_deadlines(&mut self, now: Duration) {
        let outstanding = self.slots.iter().filter(|slot| slot.commands > 0);
        let first = outstanding.map(|slot| slot.deadline).min().unwrap_or(now + PATIENCE);
        // The time for which a rate holds a request back does not count, but that rate may change.
        let excused = self.vsic.held_until().min(now) + PATIENCE;
        self.next_deadline = first.max(excused);
        if now < self.next_deadline {
            return;
        }
        self.failed = true;
        let outstanding = (0..SLOTS).filter(|&index| self.slots[usize::from(index)].commands > 0);
        self.waiting.extend(outstanding);
        for index in self.waiting.drain(..) {
            let slot = &mut self.slots[usize::from(index)];
            *slot = Slot { tag: slot.tag, error: Some(DeviceError::TimedOut), ..Slot::default() };
            self.finished.push_back(index);
        }
    }
}

impl<C: Clock, V: BorrowMut<Vsa>> Device for Disk<C, V> {
    fn sector_size(&self) -> usize {
        self.vsa.borrow().sector_size()
    }

    fn size(&self) -> u64 {
        self.vsa.borrow().size()
    }

    fn max_transfer(&self) -> usize {
        self.vsic.max_transfer()
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        let len = parts.iter().map(|part| part.len()).sum();
        if let Some(run) = self.admit(tag, Operation::Write, offset, len)? {
            let mut rest = self.vsic.bytes(run);
            for part in parts {
                let (here, after) = rest.split_at_mut(part.len());
                here.copy_from_slice(part);
                rest = after;
            }
            self.counters.writes += 1;
            self.counters.bytes_written += len as u64;
        }
        Ok(())
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        if self.admit(tag, Operation::Read, offset, len)?.is_some() {
            self.counters.reads += 1;
        }
        Ok(())
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        if self.admit(tag, Operation::Flush, 0, 0)?.is_some() {
            self.counters.flushes += 1;
        }
        Ok(())
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        if self.in_flight() == 0 {
            return None;
        }
        self.start();
        self.collect();
        if self.finished.is_empty() {
            let now = self.clock.now();
            // Look again after reading the time: being descheduled is not the device's fault.
            if now >= self.next_deadline && !self.vsic.has_completion() {
                self.check_deadlines(now);
            }
        }
        let index = self.finished.pop_front()?;
        let slot = self.slots[usize::from(index)];
        self.idle.push(index);
        // The completion borrows the disk, so nothing can take these pages while it is read.
        self.vsic.release(slot.data);
        let result = match slot.error {
            Some(error) => Err(error),
            None if slot.operation == Operation::Read => Ok(&*self.vsic.bytes(slot.data)),
            None => Ok(&[][..]),
        };
        Some(Completion { tag: slot.tag, result })
    }

    fn wait(&mut self) {
        if let Some(deadline) = self.arm().filter(|deadline| !deadline.is_zero()) {
            // However the sleep ends, the caller polls next.
            let _ = host::wait(&[self.doorbell()], None, Some(deadline));
        }
    }
}

#[cfg(test)]
mod tests;

//! A VSA reached through a VSIC, as a block device.

mod drive;
mod nvme;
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
    data: Run,
    is_read: bool,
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
    pub fn assign(vsic: Vsic, vsa: V, clock: C) -> Result<Self, Error> {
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
        self.vsa.borrow_mut().resize(size)
    }

    /// Who keeps requests within the VSA's size.
    pub fn enforcer(&self) -> Enforcer {
        self.enforcer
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
        self.vsic.start();
    }

    /// Readies the disk for a sleep on its doorbell, and returns when that must end for an unanswered
    /// request to be noticed. `None` means that nothing is in flight.
    pub fn arm(&mut self) -> Option<Duration> {
        self.vsic.arm();
        let deadline = if self.has_completion() { Duration::ZERO } else { self.next_deadline };
        (self.in_flight() > 0).then_some(deadline)
    }

    /// Queues a read or a write. Returns its staging bytes, unless it has already failed.
    fn transfer(
        &mut self,
        tag: u64,
        operation: Operation,
        offset: u64,
        len: usize,
    ) -> Result<Option<Run>, Busy> {
        let sector = u64::from(self.vsa.borrow().info.sector_size);
        let in_range = len <= self.vsic.max_transfer()
            && (offset | len as u64) & (sector - 1) == 0
            && offset.checked_add(len as u64).is_some_and(|end| end <= self.vsa.borrow().size());
        let commands = in_range.then(|| self.vsa.borrow().locate(offset, len as u64).count());
        let Some(index) = self.admit(tag, commands, len)? else { return Ok(None) };
        let slot = &mut self.slots[usize::from(index)];
        slot.is_read = operation == Operation::Read;

        let mut staged = slot.data.offset;
        for (part, extent) in self.vsa.borrow().locate(offset, len as u64).enumerate() {
            self.vsic.submit(self.vsa.borrow().command(
                command_id(index, part),
                operation,
                extent,
                staged,
            ));
            staged += extent.len as usize;
        }
        Ok(Some(slot.data))
    }

    /// Takes a slot, room in the queue and `len` staging bytes, or nothing at all. A request that is out
    /// of range has no `commands`; it is finished at once, as is any on a failed disk.
    fn admit(&mut self, tag: u64, commands: Option<usize>, len: usize) -> Result<Option<u8>, Busy> {
        let index = *self.idle.last().ok_or(Busy)?;
        let mut slot = Slot { tag, ..Slot::default() };
        match commands.map(u8::try_from) {
            _ if self.failed => slot.error = Some(DeviceError::TimedOut),
            None | Some(Err(_)) => slot.error = Some(DeviceError::OutOfRange),
            Some(Ok(commands)) => {
                if self.vsic.room() < commands.into() {
                    return Err(Busy);
                }
                slot.data = self.vsic.allocate(len).ok_or(Busy)?;
                slot.commands = commands;
                slot.deadline = self.clock.now() + PATIENCE;
                if self.in_flight() == 0 {
                    self.next_deadline = slot.deadline;
                }
            }
        }
        self.idle.pop();
        self.slots[usize::from(index)] = slot;
        if slot.commands == 0 {
            self.finished.push_back(index);
        }
        Ok(slot.error.is_none().then_some(index))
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
        self.next_deadline = outstanding.map(|slot| slot.deadline).min().unwrap_or(now);
        if now < self.next_deadline {
            return;
        }
        for (index, slot) in (0..).zip(&mut self.slots).filter(|(_, slot)| slot.commands > 0) {
            *slot = Slot { tag: slot.tag, error: Some(DeviceError::TimedOut), ..Slot::default() };
            self.finished.push_back(index);
            self.failed = true;
        }
    }
}

fn command_id(slot: u8, part: usize) -> u16 {
    u16::from_le_bytes([slot, part as u8])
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
        if let Some(run) = self.transfer(tag, Operation::Write, offset, len)? {
            // The device hears of the commands only later, in `start`.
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
        if self.transfer(tag, Operation::Read, offset, len)?.is_some() {
            self.counters.reads += 1;
        }
        Ok(())
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        if let Some(index) = self.admit(tag, Some(self.vsa.borrow().namespaces().count()), 0)? {
            for (part, namespace) in self.vsa.borrow().namespaces().enumerate() {
                let (id, nothing) =
                    (command_id(index, part), Extent { namespace, offset: 0, len: 0 });
                self.vsic.submit(self.vsa.borrow().command(id, Operation::Flush, nothing, 0));
            }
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
            None if slot.is_read => Ok(&*self.vsic.bytes(slot.data)),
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

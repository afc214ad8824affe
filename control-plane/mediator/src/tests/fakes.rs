//! A control plane, a wire and a drive, in memory.

use crate::edge::{Control, Drive, Wire};
use arrakis_abi::control::Extent;
use arrakis_abi::filter::{PortRange, Protocol};
use arrakis_abi::grant::Grant;
use arrakis_abi::mediator::{Chore, Slot, Vic};
use arrakis_abi::{Error, Handle};
use arrakis_queue::disk::{Operation, Run};
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};
use arrakis_queue::ring::Shared;
use caladan_log::device::DeviceError;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{vec, vec::Vec};

pub const MAC: [u8; 6] = [2, 0x41, 10, 0, 2, 15];
pub const PORT: u16 = 7;
pub const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub struct Plane {
    pub vics: BTreeMap<Slot, Vic>,
    /// By handle.
    pub memories: Vec<Shared>,
    pub lent: BTreeSet<u64>,
    pub rung: Vec<Handle>,
    pub chore: Option<Chore>,
    pub now: u64,
}

impl Control for Plane {
    fn now(&self) -> u64 {
        self.now
    }

    fn describe(&mut self, slot: Slot) -> Result<Option<Vic>, Error> {
        Ok(self.vics.get(&slot).map(|vic| Vic {
            memory: vic.memory.filter(|(memory, _)| self.lent.insert(memory.0)),
            ..vic.clone()
        }))
    }

    fn grant(&mut self, _: u16) -> Result<Grant, Error> {
        let ports = vec![(Protocol::Udp, PortRange { first: PORT, last: PORT })];
        Ok(Grant { ports, ..Grant::default() })
    }

    fn map(&mut self, memory: Handle, _: u64) -> Result<Shared, Error> {
        Ok(self.memories[memory.0 as usize].clone())
    }

    fn ring(&mut self, memory: Handle) {
        self.rung.push(memory);
    }

    fn next_chore(&mut self) -> Result<Option<Chore>, Error> {
        Ok(self.chore.clone())
    }

    fn finish_chore(&mut self, id: u64, succeeded: bool) -> Result<(), Error> {
        assert!(succeeded && self.chore.take().unwrap().id == id);
        Ok(())
    }
}

pub struct Cable {
    pub incoming: VecDeque<Vec<u8>>,
    pub sent: Vec<Vec<u8>>,
    /// How many more frames it takes.
    pub room: usize,
}

impl Default for Cable {
    fn default() -> Self {
        Self { incoming: VecDeque::new(), sent: Vec::new(), room: usize::MAX }
    }
}

impl Link for Cable {
    type Frame = Vec<u8>;

    fn mac(&self) -> [u8; 6] {
        MAC
    }

    fn receive(&mut self) -> Option<(Vec<u8>, Checksums)> {
        self.incoming.pop_front().map(|frame| (frame, Checksums::Unchecked))
    }

    fn recycle(&mut self, _: Vec<u8>) {}

    fn can_transmit(&mut self) -> bool {
        self.room > 0
    }

    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut frame = vec![0; len];
        let result = fill(&mut frame);
        self.send(frame, len);
        result
    }

    fn flush(&mut self) {}
}

impl Wire for Cable {
    fn blank(&mut self) -> Option<Vec<u8>> {
        self.can_transmit().then(|| vec![0; MAX_FRAME])
    }

    fn send(&mut self, mut frame: Vec<u8>, len: usize) {
        frame.truncate(len);
        self.sent.push(frame);
        self.room -= 1;
    }
}

/// Sectors by namespace and offset.
pub type Sectors = BTreeMap<(u32, u64), Vec<u8>>;

/// It does nothing until it is told to [`work`](Self::work).
#[derive(Default)]
pub struct Medium {
    pub cannot_zero: bool,
    pub cached: Sectors,
    pub durable: Sectors,
    pub queued: VecDeque<(u16, Operation, Extent, usize)>,
    /// Each command that it has carried out.
    pub history: Vec<(Operation, Extent)>,
    reached: BTreeSet<u32>,
    done: VecDeque<u16>,
    staging: BTreeMap<usize, Vec<u8>>,
}

impl Medium {
    const DEPTH: usize = 40;
    /// Runs are this far apart.
    const STRIDE: usize = 1 << 20;

    /// What a new function finds.
    pub fn reset(&mut self) -> Self {
        Self { cached: self.cached.clone(), durable: self.durable.clone(), ..Self::default() }
    }

    pub fn work(&mut self, commands: usize) {
        for _ in 0..commands {
            let Some((id, operation, extent, staged)) = self.queued.pop_front() else { return };
            for at in (0..extent.len as usize).step_by(SECTOR) {
                let key = (extent.namespace, extent.offset + at as u64);
                if operation == Operation::Zero {
                    self.cached.remove(&key);
                    continue;
                }
                let run = self.staging.get_mut(&(staged / Self::STRIDE)).unwrap();
                let bytes = &mut run[staged % Self::STRIDE + at..][..SECTOR];
                match operation {
                    Operation::Write => _ = self.cached.insert(key, bytes.into()),
                    _ => bytes.copy_from_slice(self.cached.get(&key).map_or(&[0; SECTOR], |s| s)),
                }
            }
            if operation == Operation::Flush {
                self.durable.retain(|key, _| key.0 != extent.namespace);
                let flushed = self.cached.iter().filter(|(key, _)| key.0 == extent.namespace);
                self.durable.extend(flushed.map(|(key, bytes)| (*key, bytes.clone())));
            }
            self.history.push((operation, extent));
            self.done.push_back(id);
        }
    }
}

impl Drive for Medium {
    fn reach(&mut self, namespace: u32) -> Result<(), Error> {
        assert!(self.reached.insert(namespace));
        Ok(())
    }

    fn max_transfer(&self) -> usize {
        32 << 10
    }

    fn max_zeroes(&self) -> usize {
        if self.cannot_zero { 0 } else { 32 << 20 }
    }

    fn allocate(&mut self, len: usize) -> Option<Run> {
        let index = (1..=Self::DEPTH).find(|index| !self.staging.contains_key(index))?;
        self.staging.insert(index, vec![0xee; len]);
        Some(Run { offset: index * Self::STRIDE, len })
    }

    fn release(&mut self, run: Run) {
        self.staging.remove(&(run.offset / Self::STRIDE));
    }

    fn bytes(&mut self, run: Run) -> &mut [u8] {
        self.staging.get_mut(&(run.offset / Self::STRIDE)).unwrap()
    }

    fn room(&self) -> usize {
        Self::DEPTH - self.queued.len() - self.done.len()
    }

    fn submit(&mut self, id: u16, operation: Operation, _: u32, extent: Extent, staged: usize) {
        assert!(self.room() > 0 && self.reached.contains(&extent.namespace));
        assert!(operation == Operation::Zero || extent.len <= self.max_transfer() as u64);
        assert!(self.queued.iter().all(|other| other.0 != id));
        self.queued.push_back((id, operation, extent, staged));
    }

    fn start(&mut self) {}

    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        self.done.pop_front().map(|id| (id, Ok(())))
    }
}

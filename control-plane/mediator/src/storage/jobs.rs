//! Work that the drive has been given. A job is one request, and may take several commands.

use crate::edge::Drive;
use alloc::vec::Vec;
use arrakis_abi::control::Extent;
use arrakis_abi::mediator::Slot;
use arrakis_queue::disk::{Operation, Run};
use caladan_log::device::DeviceError;

const JOBS: u8 = 192;
/// In a command's id, in place of a job.
const SHARED_FLUSH: u8 = JOBS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    /// `copy_to` is where a read's bytes go.
    Client {
        slot: Slot,
        place: usize,
        copy_to: Option<usize>,
    },
    Chore,
    /// Its VSIC has been closed.
    #[default]
    Nobody,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub owner: Owner,
    pub app: Option<u16>,
    pub data: Run,
    pub error: Option<DeviceError>,
    commands: usize,
}

impl Job {
    pub fn new(owner: Owner, app: Option<u16>, data: Run) -> Self {
        Self { owner, app, data, error: None, commands: 0 }
    }
}

/// Flushes that start together, and so share the drive's.
#[derive(Default)]
struct Flushes {
    jobs: Vec<u8>,
    /// Those that the drive has yet to be told to flush.
    namespaces: Vec<u32>,
    commands: usize,
    error: Option<DeviceError>,
}

pub struct Jobs<D> {
    pub drive: D,
    jobs: Vec<Job>,
    idle: Vec<u8>,
    finished: Vec<u8>,
    /// A flush covers only what had finished when it started, so later ones wait for the next.
    running: Flushes,
    waiting: Flushes,
}

impl<D: Drive> Jobs<D> {
    pub fn new(drive: D) -> Self {
        Self {
            drive,
            jobs: alloc::vec![Job::default(); JOBS.into()],
            idle: (0..JOBS).rev().collect(),
            finished: Vec::new(),
            running: Flushes::default(),
            waiting: Flushes::default(),
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.idle.len() == JOBS.into()
    }

    #[inline]
    pub fn has_room(&self, commands: usize) -> bool {
        !self.idle.is_empty() && self.drive.room() >= commands
    }

    /// Queues a command for each of some extents, for which there is room.
    #[inline]
    pub fn submit(
        &mut self,
        mut job: Job,
        operation: Operation,
        sector_size: u32,
        extents: impl Iterator<Item = Extent>,
    ) {
        let (index, mut staged) = (self.idle.pop().expect("there is room"), job.data.offset);
        for extent in extents {
            let id = u16::from_le_bytes([index, job.commands as u8]);
            self.drive.submit(id, operation, sector_size, extent, staged);
            staged += extent.len as usize;
            job.commands += 1;
        }
        self.jobs[usize::from(index)] = job;
        if job.commands == 0 {
            self.finished.push(index);
        }
    }

    pub fn flush(&mut self, job: Job, namespaces: impl Iterator<Item = u32>) {
        let index = self.idle.pop().expect("there is room");
        self.jobs[usize::from(index)] = job;
        self.waiting.jobs.push(index);
        for namespace in namespaces {
            if !self.waiting.namespaces.contains(&namespace) {
                self.waiting.namespaces.push(namespace);
            }
        }
    }

    pub fn disown(&mut self, closed: Slot) {
        for job in &mut self.jobs {
            if matches!(job.owner, Owner::Client { slot, .. } if slot == closed) {
                job.owner = Owner::Nobody;
            }
        }
    }

    /// Tells the drive of all that is queued.
    #[inline]
    pub fn start(&mut self) {
        self.advance_flushes();
        self.drive.start();
    }

    /// A finished job. Its data is the caller's to release.
    #[inline]
    pub fn poll(&mut self) -> Option<Job> {
        while self.finished.is_empty() {
            let (id, result) = self.drive.poll()?;
            let index = id as u8;
            if index == SHARED_FLUSH && self.running.commands > 0 {
                self.running.commands -= 1;
                self.running.error = self.running.error.or(result.err());
            } else if let Some(job) =
                self.jobs.get_mut(usize::from(index)).filter(|job| job.commands > 0)
            {
                job.error = job.error.or(result.err());
                job.commands -= 1;
                self.finished.extend((job.commands == 0).then_some(index));
            }
            // Flushes get the room first, so that transfers cannot starve them.
            self.advance_flushes();
        }
        let index = self.finished.pop()?;
        self.idle.push(index);
        Some(self.jobs[usize::from(index)])
    }

    #[inline]
    fn advance_flushes(&mut self) {
        let Self { running, waiting, drive, .. } = self;
        while !(running.jobs.is_empty() && waiting.jobs.is_empty()) {
            while drive.room() > 0
                && let Some(namespace) = running.namespaces.pop()
            {
                let id = u16::from_le_bytes([SHARED_FLUSH, running.namespaces.len() as u8]);
                drive.submit(id, Operation::Flush, 512, Extent { namespace, offset: 0, len: 0 }, 0);
                running.commands += 1;
            }
            if running.commands + running.namespaces.len() > 0 {
                return;
            }
            let error = running.error.take();
            running.jobs.iter().for_each(|&index| self.jobs[usize::from(index)].error = error);
            self.finished.append(&mut running.jobs);
            core::mem::swap(running, waiting);
        }
    }
}

//! The control plane's chores, a little at a time: zeroing space that it is about to hand out, and writing
//! its table.

use super::jobs::{Job, Jobs, Owner};
use crate::edge::Drive;
use alloc::vec::Vec;
use arrakis_abi::extents;
use arrakis_abi::mediator::Chore;
use arrakis_queue::disk::{Operation, Run};

pub struct Zeroing {
    pub chore: Chore,
    /// The applications whose older requests must finish first, once that is known.
    pub blockers: Option<Vec<u16>>,
    pub has_job: bool,
    pub has_failed: bool,
    /// In bytes.
    done: u64,
    is_flushed: bool,
}

impl Zeroing {
    pub fn new(chore: Chore) -> Self {
        Self {
            chore,
            blockers: None,
            has_job: false,
            has_failed: false,
            done: 0,
            is_flushed: false,
        }
    }

    pub fn is_over(&self) -> bool {
        !self.has_job && (self.is_flushed || self.has_failed)
    }

    /// Starts the next command, unless one is running.
    pub fn advance(&mut self, jobs: &mut Jobs<impl Drive>) {
        let is_blocked = self.blockers.as_ref().is_none_or(|blockers| !blockers.is_empty());
        if is_blocked || self.has_job || !jobs.has_room(1) {
            return;
        }
        let Chore { sector_size, ref extents, ref bytes, .. } = self.chore;
        let (operation, most) = match jobs.drive.max_zeroes() {
            most @ 1.. if bytes.is_empty() => (Operation::Zero, most),
            _ => (Operation::Write, jobs.drive.max_transfer()),
        };
        let mut job = Job::new(Owner::Chore, None, Run::default());
        match extents::locate(extents, self.done, most as u64).next() {
            Some(extent) => {
                if operation == Operation::Write {
                    let Some(data) = jobs.drive.allocate(extent.len as usize) else { return };
                    let staged = &mut jobs.drive.bytes(data)[..extent.len as usize];
                    match bytes.get(self.done as usize..self.done as usize + staged.len()) {
                        Some(bytes) => staged.copy_from_slice(bytes),
                        None => staged.fill(0),
                    }
                    job.data = data;
                }
                jobs.submit(job, operation, sector_size, [extent].into_iter());
                self.done += extent.len;
            }
            None => {
                jobs.flush(job, extents::namespaces(extents));
                self.is_flushed = true;
            }
        }
        self.has_job = true;
    }
}

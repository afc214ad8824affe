//! One NVMe queue pair.

use super::drive::{Command, Drive, Operation};
use crate::memory::{Mapping, Pinned, Region};
use crate::ring::Shared;
use crate::staging::Staging;
use arrakis_abi::control::VsicInfo;
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::io::{self, Blocks, Direction, PAGE, PrpList};
use arrakis_drivers::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE, Doorbells, QueuePair, Status};
use caladan_log::device::DeviceError;

pub(super) const DEPTH: u16 = 256;
pub(super) const SUBMISSIONS: usize = DEPTH as usize * COMMAND_SIZE;
pub(super) const COMPLETIONS: usize = DEPTH as usize * COMPLETION_SIZE;
/// The staging area, and a page for its PRP list.
pub(super) const STAGING_SIZE: usize = PrpList::AREA + PAGE;

#[derive(Debug)]
pub(super) struct Nvme {
    queue: QueuePair<Region, Window>,
    list: PrpList,
    // In the order of teardown: the function stops before its memory goes.
    _function: Mapping,
    _rings: Pinned,
}

impl Nvme {
    #[allow(unsafe_code)]
    pub fn start(
        info: &VsicInfo,
        function: Mapping,
        rings: Pinned,
        staging: Pinned,
    ) -> (Self, Staging) {
        // SAFETY: the windows go into the value that owns their mappings, and never leave it. The
        // list's page is outside the area that `Staging` hands out.
        let (registers, submissions, completions, list) = unsafe {
            (
                function.window(0, PAGE),
                rings.region(0, SUBMISSIONS),
                rings.region(SUBMISSIONS, COMPLETIONS),
                staging.region(PrpList::AREA, PAGE),
            )
        };
        let doorbells = Doorbells {
            registers,
            submission: info.submission_doorbell as usize,
            completion: info.completion_doorbell as usize,
        };
        let drive = Self {
            queue: QueuePair::new(submissions, completions, info.depth, doorbells),
            list: PrpList::new(&list, staging.device_address),
            _function: function,
            _rings: rings,
        };
        (drive, Staging::new(Shared::of(staging.mapping).part(0, PrpList::AREA)))
    }
}

impl Drive for Nvme {
    #[inline]
    fn room(&self) -> usize {
        self.queue.room()
    }

    #[inline]
    fn submit(&mut self, Command { id, operation, sector_size, extent, staged, .. }: Command) {
        let shift = sector_size.trailing_zeros();
        let (first, count) = (extent.offset >> shift, (extent.len >> shift) as u32);
        let blocks = Blocks { namespace: extent.namespace, first, count };
        let transfer = |direction| {
            io::transfer(id, direction, blocks, self.list.describe(staged, extent.len as usize))
        };
        let command = match operation {
            Operation::Flush => io::flush(id, extent.namespace),
            Operation::Write => transfer(Direction::Write),
            Operation::Read => transfer(Direction::Read),
            Operation::Zero => io::zero(id, blocks),
        };
        self.queue.submit(command).expect("the caller found room");
    }

    #[inline]
    fn start(&mut self) {
        self.queue.ring();
    }

    #[inline]
    fn has_completion(&self) -> bool {
        self.queue.has_completion()
    }

    #[inline]
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        let completion = self.queue.poll()?;
        let result = match completion.status {
            Status::SUCCESS => Ok(()),
            Status::LBA_OUT_OF_RANGE => Err(DeviceError::OutOfRange),
            Status::CAPACITY_EXCEEDED => Err(DeviceError::NoSpace),
            _ => Err(DeviceError::Io),
        };
        Some((completion.id, result))
    }

    fn arm(&mut self) {
        self.queue.acknowledge();
    }
}

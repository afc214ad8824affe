//! Starting and stopping a controller for a holder: a VF's, or this one once it has been shut down.

use super::Primary;
use crate::hal::{Clock, Dma, Mmio};
use crate::nvme::controller::{self, Controller, Rings};
use crate::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE};
use crate::platform::{Error, PAGE};
use arrakis_abi::control::VsicInfo;
use core::ops::Range;

impl<D: Dma + Clone, R: Mmio + Clone, C: Clock> Primary<D, R, C> {
    /// Gives the controller at `registers` one queue pair of up to `depth` entries. Its rings each start on a
    /// page of the holder's `memory`, submissions first. If they do not fit, it does nothing and gives `None`.
    pub fn start_lent(
        &self,
        registers: R,
        memory: Range<u64>,
        depth: u16,
    ) -> Result<Option<VsicInfo>, Error> {
        let bytes = |entry: usize| (usize::from(depth) * entry).next_multiple_of(PAGE) as u64;
        if depth < 2 || bytes(COMMAND_SIZE) + bytes(COMPLETION_SIZE) > memory.end - memory.start {
            return Ok(None);
        }
        let rings =
            Rings { submissions: memory.start, completions: memory.start + bytes(COMMAND_SIZE) };
        let mut controller =
            Controller::start(registers, self.lent_admin.clone(), &self.clock, self.quirks)?;
        let depth = depth.min(controller.max_depth());
        let doorbells = controller.create_io_queue(&self.clock, rings, depth)?;
        Ok(Some(VsicInfo {
            submission_doorbell: doorbells.submissions as u32,
            completion_doorbell: doorbells.completions as u32,
            depth,
            max_transfer: self.max_transfer,
            max_zeroes: self.max_zeroes,
            ..VsicInfo::default()
        }))
    }

    /// Ends all commands of such a controller, and leaves it ready to lose its power. It needs no memory.
    pub fn stop_lent(&self, registers: &R) -> Result<(), Error> {
        controller::stop(registers, &self.clock, self.quirks)
    }
}

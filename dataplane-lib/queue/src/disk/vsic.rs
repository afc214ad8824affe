//! A virtual storage interface card: one NVMe queue pair and the memory behind it.

use crate::host::{self, OwnedHandle};
use crate::memory::{Mapper, Mapping, Pinned, Region};
use crate::staging::Staging;
use arrakis_abi::Error;
use arrakis_abi::control::{Source, VsicInfo};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::io::PAGE;
use arrakis_drivers::nvme::queue::{COMMAND_SIZE, COMPLETION_SIZE, Doorbells, QueuePair};

pub(super) const DEPTH: u16 = 256;
pub(super) const SUBMISSIONS: usize = DEPTH as usize * COMMAND_SIZE;
pub(super) const COMPLETIONS: usize = DEPTH as usize * COMPLETION_SIZE;

/// An eighth of the staging area, so that large transfers overlap.
const MAX_TRANSFER: usize = 256 << 10;

/// A storage function that reaches no VSA yet. It pins 2 MiB.
#[derive(Debug)]
pub struct Vsic {
    pub(super) queue: QueuePair<Region, Window>,
    pub(super) max_transfer: usize,
    // In the order of teardown: the function stops before its memory goes.
    pub(super) doorbell: OwnedHandle,
    pub(super) function: Mapping,
    _rings: Pinned,
    pub(super) staging: Staging,
}

impl Vsic {
    pub fn create(mapper: &mut impl Mapper) -> Result<Self, Error> {
        let staging = Staging::new(Pinned::new(Staging::SIZE, mapper)?);
        let rings = Pinned::new(SUBMISSIONS + COMPLETIONS, mapper)?;
        let completions = rings.device_address + SUBMISSIONS as u64;
        let (vsic, info) = host::create_vsic(rings.device_address, completions, DEPTH)?;
        let doorbell = host::create_doorbell(Source::Queue { vic: info.handle, queue: 0 })?;
        let function = Mapping::new(vsic, PAGE, mapper)?;
        Ok(Self::start(&info, function, doorbell, rings, staging))
    }

    #[allow(unsafe_code)]
    pub(super) fn start(
        info: &VsicInfo,
        function: Mapping,
        doorbell: OwnedHandle,
        rings: Pinned,
        staging: Staging,
    ) -> Self {
        // SAFETY: the windows go into the value that owns their mappings, and never leave it.
        let (registers, submissions, completions) = unsafe {
            (
                function.window(0, PAGE),
                rings.region(0, SUBMISSIONS),
                rings.region(SUBMISSIONS, COMPLETIONS),
            )
        };
        let doorbells = Doorbells {
            registers,
            submission: info.submission_doorbell as usize,
            completion: info.completion_doorbell as usize,
        };
        Self {
            queue: QueuePair::new(submissions, completions, DEPTH, doorbells),
            max_transfer: (info.max_transfer as usize).min(MAX_TRANSFER) / PAGE * PAGE,
            doorbell,
            function,
            _rings: rings,
            staging,
        }
    }
}

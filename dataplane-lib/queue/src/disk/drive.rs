//! What a [`Vsic`](super::Vsic) needs of the thing behind it, and the list of those things.

use super::nvme::Nvme;
use super::ring::Ring;
use super::uring::Uring;
use super::virtio::Virtio;
use arrakis_abi::Handle;
use arrakis_abi::control::Extent;
use caladan_log::device::DeviceError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Flush,
    Write,
    Read,
    /// It moves no bytes, and only a direct VSIC offers it.
    Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// Comes back in the completion. No two outstanding commands may share one.
    pub id: u16,
    pub operation: Operation,
    pub vsa: Handle,
    pub sector_size: u32,
    /// Whole sectors, and no more than the VSIC's largest transfer. A flush uses only the namespace.
    pub extent: Extent,
    /// Where the bytes are in the staging area: a multiple of the sector size.
    pub staged: usize,
}

/// A queue of commands on one staging area. Nothing blocks or allocates.
pub(super) trait Drive {
    /// How many more commands it takes.
    fn room(&self) -> usize;

    /// Queues a command, for which there is room. A write's bytes are staged only by [`start`](Self::start).
    fn submit(&mut self, command: Command);

    /// Starts what is queued. It is called on every poll, so with nothing queued it must be cheap.
    fn start(&mut self);

    fn has_completion(&self) -> bool;

    /// A command's id, for which nothing vouches, and its outcome.
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)>;

    /// Makes at least the next completion ring the doorbell.
    fn arm(&mut self);

    /// Until when a rate that is enforced beyond it last held commands back, in monotonic nanoseconds.
    fn held_until(&self) -> u64 {
        0
    }
}

// There is one for each VSIC, and boxing would add a load to every command.
#[allow(clippy::large_enum_variant)]
#[derive(Debug)]
pub(super) enum Backend {
    Nvme(Nvme),
    Ring(Ring),
    Other(Other),
}

/// These stand apart because a match on four becomes an indirect jump, for every drive.
#[allow(clippy::large_enum_variant)]
#[derive(Debug)]
pub(super) enum Other {
    Uring(Uring),
    Virtio(Virtio),
}

macro_rules! on_drive {
    ($backend:expr, $drive:ident => $call:expr) => {
        match $backend {
            Backend::Nvme($drive) => $call,
            Backend::Ring($drive) => $call,
            Backend::Other(Other::Uring($drive)) => $call,
            Backend::Other(Other::Virtio($drive)) => $call,
        }
    };
}

impl Drive for Backend {
    #[inline]
    fn room(&self) -> usize {
        on_drive!(self, drive => drive.room())
    }

    #[inline]
    fn submit(&mut self, command: Command) {
        on_drive!(self, drive => drive.submit(command))
    }

    #[inline]
    fn start(&mut self) {
        on_drive!(self, drive => drive.start())
    }

    #[inline]
    fn has_completion(&self) -> bool {
        on_drive!(self, drive => drive.has_completion())
    }

    #[inline]
    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        on_drive!(self, drive => drive.poll())
    }

    fn arm(&mut self) {
        on_drive!(self, drive => drive.arm())
    }

    fn held_until(&self) -> u64 {
        on_drive!(self, drive => drive.held_until())
    }
}

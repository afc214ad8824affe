//! What a [`Nic`](super::Nic) needs of the thing behind it, and the list of those things.

use super::intel::{Function, Intel, Now};
use super::linked::Linked;
use super::ring::{self, Peer, Ring};
use super::virtio::Virtio;
use crate::buffers::{Frame, Pool};
use crate::host::{self, OwnedHandle};
use crate::link::Checksums;
use crate::memory::{Mapper, Mapping};
use crate::ring::Shared;
use arrakis_abi::Error;
use arrakis_abi::control::{NicModel, VnicInfo};
use arrakis_abi::mediator::TRANSMIT_RING;
use arrakis_drivers::intel::vf::Model;

pub(super) enum Arrival {
    Frame(Frame, Checksums),
    /// Something that is no whole, sound frame. Its buffer is back in the pool.
    Malformed,
}

/// One receive and one transmit queue, whose buffers come from the pool. Nothing blocks or allocates,
/// except to recover from a reset.
pub(super) trait Card {
    fn has_frames(&self) -> bool;

    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival>;

    /// Whether a frame of `parts` buffers fits, whatever its length.
    fn has_room(&mut self, parts: usize) -> bool;

    /// Queues a sendable frame of `len` bytes, for which there is room, and sees to its checksums as
    /// [`Link::transmit`](crate::link::Link::transmit) promises. The parts go back to the pool in the end.
    fn push(&mut self, pool: &mut Pool, len: usize, parts: impl ExactSizeIterator<Item = Frame>);

    /// The same for a frame that it received, whose checksums are as right as they came.
    #[inline]
    fn push_summed(&mut self, pool: &mut Pool, frame: Frame) {
        self.push(pool, frame.len(), [frame].into_iter());
    }

    /// Sends what is queued, and takes back the buffers of what has left.
    fn drain(&mut self, pool: &mut Pool);

    /// Makes room for frames to come, if that is worth a write. It is called on every flush.
    fn refill(&mut self, pool: &mut Pool);

    /// Makes at least the next frame ring the doorbell.
    fn arm(&mut self);

    fn disarm(&mut self);

    /// Until when a rate that is enforced beyond it last held frames back.
    fn held_until(&self) -> u64 {
        0
    }

    /// How many of the pool's buffers it has.
    fn held(&self) -> usize;
}

// There is one for each VNIC, and boxing would add a load to every packet.
#[allow(clippy::large_enum_variant)]
#[derive(Debug)]
#[repr(u8)]
pub(super) enum Backend {
    Intel(Intel),
    Ring(Ring),
    Other(Other),
}

/// These stand apart because a match on four becomes an indirect jump, for every card.
#[allow(clippy::large_enum_variant)]
#[derive(Debug)]
#[repr(u8)]
pub(super) enum Other {
    Linked(Linked),
    Virtio(Virtio),
}

macro_rules! on_card {
    ($backend:expr, $card:ident => $call:expr) => {
        match $backend {
            Backend::Intel($card) => $call,
            Backend::Ring($card) => $call,
            Backend::Other(Other::Linked($card)) => $call,
            Backend::Other(Other::Virtio($card)) => $call,
        }
    };
}

impl Backend {
    /// Starts a new VNIC's queues, and makes the buffers that suit them.
    pub fn open(
        vnic: OwnedHandle,
        info: &VnicInfo,
        mapper: &mut impl Mapper,
        now: fn() -> u64,
    ) -> Result<(Self, Pool), Error> {
        let len = info.registers_len as usize;
        let mut intel = |model, vnic| {
            let mut function =
                Function::new(model, Mapping::new(vnic, len, mapper)?, info.mac, Now(now))?;
            function.listen(core::iter::once_with(host::grant).flatten());
            Intel::open(function, 0, mapper).map(|(card, pool)| (Self::Intel(card), pool))
        };
        match info.model {
            NicModel::Intel82576 => intel(&Model::INTEL_82576, vnic),
            NicModel::Intel82599 => intel(&Model::INTEL_82599, vnic),
            NicModel::Intel82576UnderLinux => intel(&Model::INTEL_82576_UNDER_LINUX, vnic),
            NicModel::Intel82599UnderLinux => intel(&Model::INTEL_82599_UNDER_LINUX, vnic),
            NicModel::Virtio => Virtio::open(Mapping::new(vnic, len, mapper)?, mapper)
                .map(|(card, pool)| (Self::Other(Other::Virtio(card)), pool)),
            NicModel::Mediated => {
                let rings = Shared::map(vnic, len, mapper)?;
                let receive = rings.part(TRANSMIT_RING, len - TRANSMIT_RING);
                let card =
                    Ring::new(rings.part(0, TRANSMIT_RING), receive, Peer::Mediator(info.handle));
                Ok((Self::Ring(card), ring::pool(mapper)?))
            }
            NicModel::Linked => {
                let card = Linked::new(&Shared::map(vnic, len, mapper)?);
                Ok((Self::Other(Other::Linked(card)), ring::pool(mapper)?))
            }
        }
    }
}

impl Card for Backend {
    #[inline]
    fn has_frames(&self) -> bool {
        on_card!(self, card => card.has_frames())
    }

    #[inline(always)]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        on_card!(self, card => card.receive(pool))
    }

    #[inline]
    fn has_room(&mut self, parts: usize) -> bool {
        on_card!(self, card => card.has_room(parts))
    }

    #[inline(always)]
    fn push(&mut self, pool: &mut Pool, len: usize, parts: impl ExactSizeIterator<Item = Frame>) {
        on_card!(self, card => card.push(pool, len, parts))
    }

    #[inline]
    fn push_summed(&mut self, pool: &mut Pool, frame: Frame) {
        on_card!(self, card => card.push_summed(pool, frame))
    }

    #[inline]
    fn drain(&mut self, pool: &mut Pool) {
        on_card!(self, card => card.drain(pool))
    }

    #[inline]
    fn refill(&mut self, pool: &mut Pool) {
        on_card!(self, card => card.refill(pool))
    }

    fn arm(&mut self) {
        on_card!(self, card => card.arm())
    }

    fn disarm(&mut self) {
        on_card!(self, card => card.disarm())
    }

    fn held_until(&self) -> u64 {
        on_card!(self, card => card.held_until())
    }

    fn held(&self) -> usize {
        on_card!(self, card => card.held())
    }
}

//! The control calls: everything that sets I/O up. None is on the data path.
//!
//! One crossing carries a batch of up to [`MAX_BATCH`] requests, served in order. A request names the
//! handle that an earlier one made by [`earlier`]. If one is refused, all that the batch made is closed
//! again. So that this undoes it, only the last request may be one that closing would not undo: `Close`,
//! `Accept`, `ResizeVsa`, or a change that involves only objects older than the batch.

use crate::channel::ChannelInfo;
use crate::filter::Filter;
use crate::grant::{Grant, Rate};
use crate::mediator::{Answer, Ask};
use crate::{Error, Handle};
use alloc::{boxed::Box, string::String, vec::Vec};
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

pub const MAX_BATCH: usize = 16;

/// Stands for the handle in the reply to an earlier request of the same batch. No real handle is so small.
pub const fn earlier(index: usize) -> Handle {
    Handle(index as u64 + 1)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Gives an object back. Replies [`Reply::Done`].
    Close(Handle),
    /// Replies [`Reply::Grant`].
    Grant,
    /// Makes zeroed, demand-paged memory, charged as it is touched. Replies [`Reply::Handle`].
    CreateMemory { len: u64 },
    /// Commits a whole memory object and lets the application's devices reach it, until its handle
    /// is closed. Replies [`Reply::Pinned`].
    PinMemory(Handle),
    /// Takes a NIC function for one of the grant's addresses, which has one holder at a time. It
    /// receives nothing until a receive filter is assigned. Replies [`Reply::Vnic`].
    CreateVnic { address: IpAddr },
    /// Makes a capability for traffic that the grant covers. Replies [`Reply::Handle`].
    CreateFilter(Filter),
    /// Lets a queue carry a filter's traffic until the filter is closed. A receive filter is `InUse` if a
    /// packet could match both it and another of the VNIC's. Replies [`Reply::Enforcer`].
    AssignFilter { vnic: Handle, queue: u16, filter: Handle },
    /// Takes a storage function. Replies [`Reply::Vsic`].
    CreateVsic,
    /// Gives a direct VSIC its queue pair of `depth` entries, once; until then it cannot be mapped or
    /// assigned to. `rings` is pinned memory. For NVMe it starts with the submissions, and the completions
    /// follow on the next page. Replies [`Reply::Vsic`].
    StartVsic { vsic: Handle, rings: Handle, depth: u16 },
    /// Starts a virtio device afresh: a VNIC, or the disk that a VSIC reaches as `namespace`. `rings` is
    /// pinned memory, in which the device's rings are zeros; a VSIC's has those of each namespace in turn,
    /// from 1. A disk stops whenever its VSA is assigned or resized. Replies [`Reply::Doorbells`].
    StartVirtio { vic: Handle, namespace: u32, rings: Handle },
    /// Takes a VSA that the grant names, making it with size 0 if it is new. It has one holder at a
    /// time. Replies [`Reply::Vsa`].
    AcquireVsa { name: String },
    /// Durably sets a VSA's size, rounded up to whole sectors. New space reads as zeros. Replies
    /// [`Reply::Vsa`].
    ResizeVsa { vsa: Handle, size: u64 },
    /// Lets a VSIC reach a VSA until either is closed. Replies [`Reply::Enforcer`], for the size.
    AssignVsa { vsic: Handle, vsa: Handle },
    /// Makes a doorbell. It starts rung if its source rang while it had none. Replies [`Reply::Handle`].
    CreateDoorbell(Source),
    /// Lets one more source ring a doorbell, until either is closed. Replies [`Reply::Done`].
    AddSource { doorbell: Handle, source: Source },
    /// Limits a VIC, to no more than the grant's rate. Replies [`Reply::Enforcer`].
    SetRate { vic: Handle, rate: Rate },
    /// Takes one of the grant's exports, to which its importers can [`Connect`](Self::Connect). It has one
    /// holder at a time. Replies [`Reply::Handle`].
    Listen(String),
    /// Takes the oldest channel that waits at a listener, or gives `WouldBlock`. One that its client has
    /// closed waits no longer. Replies [`Reply::Channel`].
    Accept(Handle),
    /// Makes a [channel](crate::channel) of `len` bytes at the caller's cost, which is usable at once.
    /// `Closed` says that nobody listens just now, and `Denied` that asking again is of no use.
    /// Replies [`Reply::Channel`].
    Connect { name: String, len: u64 },
    /// Takes one of the grant's named doorbells, for [`RING`](crate::call::RING) and [`Source::Peer`].
    /// Replies [`Reply::Handle`].
    OpenDoorbell { name: String },
    /// Gives a page with the [meters](crate::meter) of the grant's rates, by which the library holds direct
    /// VICs to them. The control plane keeps their limits current. Replies [`Reply::Handle`].
    OpenMeters,
    /// Only the mediator, which is of the control plane's own build, may make these.
    Mediator(Ask),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Handle(Handle),
    Grant(Box<Grant>),
    /// The object's pages are consecutive from this device address, which is never 0.
    Pinned(u64),
    Vnic(VnicInfo),
    Vsic(VsicInfo),
    Vsa(VsaInfo),
    /// By queue: offsets into what [`MAP`](crate::call::MAP) can map of the VIC.
    Doorbells([u32; 2]),
    Enforcer(Enforcer),
    Channel(ChannelInfo),
    Mediator(Answer),
}

impl Reply {
    /// Adds it to a batch's replies, after its length in two bytes. The length lets a reader of an earlier
    /// release pass over fields that it does not know.
    pub fn append_to(&self, mut replies: Vec<u8>) -> Option<Vec<u8>> {
        let start = replies.len();
        replies.extend([0; 2]);
        let mut replies = postcard::to_extend(self, replies).ok()?;
        let len = u16::try_from(replies.len() - start - 2).ok()?;
        replies[start..][..2].copy_from_slice(&len.to_le_bytes());
        Some(replies)
    }

    /// Takes the first of a batch's replies.
    pub fn take(replies: &mut &[u8]) -> Result<Self, Error> {
        let (len, rest) = replies.split_first_chunk().ok_or(Error::Unknown)?;
        let reply = rest.get(..u16::from_le_bytes(*len).into()).ok_or(Error::Unknown)?;
        *replies = &rest[reply.len()..];
        postcard::from_bytes(reply).map_err(|_| Error::Unknown)
    }

    /// The handle that [`earlier`] stands for.
    pub fn handle(&self) -> Option<Handle> {
        match *self {
            Self::Handle(handle)
            | Self::Vnic(VnicInfo { handle, .. })
            | Self::Vsic(VsicInfo { handle, .. })
            | Self::Vsa(VsaInfo { handle, .. })
            | Self::Channel(ChannelInfo { handle, .. }) => Some(handle),
            _ => None,
        }
    }
}

/// What rings a doorbell, besides [`RING`](crate::call::RING).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Nothing,
    /// The MSI-X vector of a VNIC's or VSIC's queue, whose number is the queue's.
    Queue {
        vic: Handle,
        queue: u16,
    },
    /// Standard input has bytes or has ended, or the operator wants a [report](crate::report).
    Console,
    /// Another application, through a channel, a listener or a named doorbell. While a listener is open,
    /// the channels that came from it ring with it, so one doorbell serves them all.
    Peer(Handle),
}

/// Who makes a rule hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Enforcer {
    /// The card or the drive.
    Device,
    /// The trusted process that serves VICs in software.
    Mediator,
    /// The application's own library, which binds only a program that cooperates.
    Library,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NicModel {
    Intel82576,
    Intel82599,
    /// A function whose physical one is Linux's.
    Intel82576UnderLinux,
    Intel82599UnderLinux,
    /// The handle maps the card's doorbells, and its queues must be [started](Request::StartVirtio).
    Virtio,
    /// The handle maps a transmit ring and a receive ring, with the mediator at their other ends.
    Mediated,
    /// The handle maps a [`Switch`](crate::linux::Switch) and its rings.
    Linked,
}

impl NicModel {
    /// Who keeps others' frames from such a VNIC, and who checks the source MAC address of its own.
    pub fn enforcers(self) -> (Enforcer, Enforcer) {
        match self {
            // The card is told to check, but its emulator cannot.
            Self::Intel82576 => (Enforcer::Device, Enforcer::Library),
            Self::Intel82599 => (Enforcer::Device, Enforcer::Device),
            // Linux gives a function any MAC address that it asks for.
            Self::Intel82576UnderLinux | Self::Intel82599UnderLinux => {
                (Enforcer::Library, Enforcer::Library)
            }
            Self::Mediated => (Enforcer::Mediator, Enforcer::Mediator),
            Self::Virtio | Self::Linked => (Enforcer::Library, Enforcer::Library),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VnicInfo {
    pub handle: Handle,
    pub model: NicModel,
    pub mac: [u8; 6],
    pub queues: u16,
    /// How much [`MAP`](crate::call::MAP) can map of the handle.
    pub registers_len: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsicInfo {
    pub handle: Handle,
    /// Offsets into the one page that [`MAP`](crate::call::MAP) can map of the handle.
    pub submission_doorbell: u32,
    pub completion_doorbell: u32,
    /// The entries of each ring that are used: as many as were asked for, if the drive allows.
    pub depth: u16,
    /// The most bytes that one command may move.
    pub max_transfer: u32,
    /// The most that one may zero, or 0 if the drive has no such command.
    pub max_zeroes: u32,
    /// For a mediated VSIC, which needs no start, the length of the ring that its handle maps.
    pub ring_len: Option<u64>,
    /// For a VSIC that turns out, once started, to be an io_uring. It has nothing to map.
    pub uring: Option<crate::linux::Uring>,
    /// For one that turns out to be virtio disks, the last namespace. It maps a page for each, from 1, and
    /// each disk must be [started](Request::StartVirtio).
    pub virtio_namespaces: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsaInfo {
    pub handle: Handle,
    pub sector_size: u32,
    /// The VSA's bytes, in order. Through the mediator they are one extent, from 0.
    pub extents: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub namespace: u32,
    /// In bytes, as is `len`; both are whole sectors.
    pub offset: u64,
    pub len: u64,
}

impl VsaInfo {
    pub fn size(&self) -> u64 {
        crate::extents::size(&self.extents)
    }
}

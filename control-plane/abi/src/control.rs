//! The control calls: everything that sets I/O up. None is on the data path.

use crate::Handle;
use crate::filter::Filter;
use crate::grant::Grant;
use alloc::{string::String, vec::Vec};
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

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
    /// Lets a queue carry a filter's traffic until the filter is closed. Replies [`Reply::Enforcer`].
    AssignFilter { vnic: Handle, queue: u16, filter: Handle },
    /// Takes a storage function with one queue pair of `depth` entries. The rings are page-aligned
    /// device addresses in pinned memory. Replies [`Reply::Vsic`].
    CreateVsic { submissions: u64, completions: u64, depth: u16 },
    /// Takes a VSA that the grant names, making it with size 0 if it is new. It has one holder at a
    /// time. Replies [`Reply::Vsa`].
    AcquireVsa { name: String },
    /// Durably sets a VSA's size, rounded up to whole sectors. New space reads as zeros. Replies
    /// [`Reply::Vsa`].
    ResizeVsa { vsa: Handle, size: u64 },
    /// Lets a VSIC reach a VSA until either is closed. Replies [`Reply::Enforcer`], for the size.
    AssignVsa { vsic: Handle, vsa: Handle },
    /// Replies [`Reply::Handle`].
    CreateDoorbell(Source),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Handle(Handle),
    Grant(Grant),
    /// The object's pages are consecutive from this device address, which is never 0.
    Pinned(u64),
    Vnic(VnicInfo),
    Vsic(VsicInfo),
    Vsa(VsaInfo),
    Enforcer(Enforcer),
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
    /// Standard input has bytes, or has ended.
    Console,
}

/// Who makes a rule hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Enforcer {
    Device,
    Mediator,
    /// The application's own library, which binds only a program that cooperates.
    Library,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NicModel {
    Intel82576,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsicInfo {
    pub handle: Handle,
    /// Offsets into the one page that [`MAP`](crate::call::MAP) can map of the handle.
    pub submission_doorbell: u32,
    pub completion_doorbell: u32,
    /// The most bytes that one command may move.
    pub max_transfer: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VsaInfo {
    pub handle: Handle,
    pub sector_size: u32,
    /// The VSA's bytes, in order.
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
        self.extents.iter().map(|extent| extent.len).sum()
    }
}

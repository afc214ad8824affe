//! What a [`Plane`](super::Plane) needs of the machine under it.
//!
//! A host only does. Whether an application may, and in what order things are taken back, has been decided
//! before it is asked. A method that fails must leave nothing behind.

use super::App;
use crate::vsa::{self, Pool, Table};
use alloc::vec::Vec;
use arrakis_abi::control::{NicModel, VsicInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use core::{ops::Range, sync::atomic::AtomicU64};

pub trait Host: Memories + Doorbells + Network + Storage {
    /// Whether this crossing has gone on long enough, so that the rest of its batch should wait.
    fn should_pause(&mut self) -> bool;

    /// Says that an application's batches that [await the mediator](super::Plane::awaits_mediator) may get
    /// further. A host that looks again by itself need do nothing.
    fn resume(&mut self, _app: App) {}
}

/// Why a request is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    Refused(Error),
    /// Doing it now would hold others up. The host knows when to ask again.
    Later,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub trait Memories {
    /// Pays for one of the control plane's records until it is dropped.
    type Charge;
    /// Something that one application can map.
    type Memory;
    /// Keeps pages in place for several applications, until the last copy is dropped.
    type Shared: Clone;

    fn charge(&mut self, app: App, bytes: usize) -> Result<Self::Charge, Error>;

    /// Zeros, which cost `app` as they are touched. `len` is whole pages.
    fn create_memory(&mut self, app: App, len: u64) -> Result<Self::Memory, Error>;

    /// Commits memory, lets the application's devices reach it, and returns its address for them.
    fn pin(&mut self, app: App, memory: &Self::Memory) -> Result<u64, Setback>;

    /// Returns once no device can reach what was pinned at `address`.
    fn unpin(&mut self, app: App, address: u64);

    /// Commits memory, so that it can be lent.
    fn share(&mut self, memory: &Self::Memory) -> Result<Self::Shared, Error>;

    /// Another application's way to the same pages, which it can neither free nor keep.
    fn lend(&mut self, to: App, shared: &Self::Shared) -> Result<Self::Memory, Error>;

    /// The word at an aligned offset, which applications may be writing too.
    fn word(shared: &Self::Shared, offset: usize) -> &AtomicU64;

    /// Ends every mapping of lent pages, or of a function's registers.
    fn revoke(&mut self, app: App, memory: Self::Memory);
}

/// A queue's interrupt, by a number below 2^31 that no other queue has while its function is lent.
pub type Line = u32;

pub trait Doorbells {
    type Doorbell;

    fn create_doorbell(&mut self, app: App) -> Result<Self::Doorbell, Error>;

    /// Wakes one waiter, or else keeps the ring for the next.
    fn ring(&mut self, app: App, handle: Handle, doorbell: &mut Self::Doorbell);

    /// Wakes every waiter, to find that the handle is bad.
    fn close_doorbell(&mut self, app: App, handle: Handle, doorbell: Self::Doorbell);
}

/// Queues that an application drives itself: a virtual function, or whatever stands for one.
pub struct Function<Id, Memory> {
    pub id: Id,
    pub registers: Memory,
    /// One for each queue.
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
pub struct Card {
    pub model: NicModel,
    pub registers_len: u64,
}

/// How much of a filter a card checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
    /// It gives the VNIC whatever is on the wire, and sends anything.
    Nothing,
    /// It gives the VNIC whatever comes for its MAC address, and sends anything.
    ByMac,
    /// It gives the queue only what matches, and sends anything.
    Receive,
    /// It passes only what matches, each way.
    Both,
}

pub type NewVnic<H> = (Function<<H as Network>::Vnic, <H as Memories>::Memory>, Card);

pub trait Network: Memories {
    type Vnic;

    /// The MAC address of a card that has one function and may not change its address, as in a cloud.
    fn fixed_mac(&self) -> Option<[u8; 6]> {
        None
    }

    /// Lends a function that has this address, and receives nothing yet.
    fn create_vnic(&mut self, app: App, mac: [u8; 6]) -> Result<NewVnic<Self>, Setback>;

    /// Starts a virtio card on the rings at some device addresses, and says where its doorbells are.
    fn start_card(&mut self, _: &mut Self::Vnic, _rings: Range<u64>) -> Result<[u32; 2], Error> {
        Err(Error::Invalid)
    }

    /// Directs a filter's traffic to a queue. No other filter of the VNIC claims any of it.
    fn steer(
        &mut self,
        vnic: &mut Self::Vnic,
        queue: u16,
        name: Handle,
        filter: &Filter,
    ) -> Result<Steering, Error>;

    fn unsteer(&mut self, vnic: &mut Self::Vnic, name: Handle);

    /// Limits the bytes that a function sends each second, as far as the card can. Returns whether it can.
    fn limit(&mut self, _vnic: &mut Self::Vnic, _bytes: Option<u64>) -> bool {
        false
    }

    /// Stops and scrubs a function, with whatever is still steered to it.
    fn destroy_vnic(&mut self, vnic: Self::Vnic);
}

/// Where a VSIC's rings are: pinned memory of its application.
#[derive(Clone, Copy, Debug)]
pub struct Rings {
    pub address: u64,
    pub len: u64,
    pub depth: u16,
}

pub trait Storage: Memories {
    type Vsic;
    type Pool: Pool + ?Sized;

    /// `None` if the machine has no storage.
    fn store(&mut self) -> Option<(&mut Table, &mut Self::Pool)>;

    /// What to tell an application of a failure of the pool or its table. The operator is told more.
    fn explain(&mut self, error: vsa::Error<<Self::Pool as Pool>::Error>) -> Error;

    /// How many VSICs there can be at once.
    fn storage_functions(&self) -> usize;

    /// Lends a function that has no queue, and reaches nothing.
    fn create_vsic(&mut self, app: App) -> Result<Function<Self::Vsic, Self::Memory>, Setback>;

    /// Gives a function its queue pair. The host leaves the description's handle blank.
    fn start_vsic(&mut self, vsic: &mut Self::Vsic, rings: Rings) -> Result<VsicInfo, Error>;

    /// Lets a started function reach a namespace. `InUse` says that another does, and the drive allows one.
    fn attach(&mut self, vsic: &mut Self::Vsic, namespace: u32) -> Result<(), Error>;

    /// As [`start_card`](Network::start_card), for a virtio disk. `Invalid` unless it is attached to the VSIC.
    fn start_disk(
        &mut self,
        _: &mut Self::Vsic,
        _namespace: u32,
        _rings: Range<u64>,
    ) -> Result<[u32; 2], Error> {
        Err(Error::Invalid)
    }

    /// Says that the host may be asked to zero some of an attached namespace. A virtio disk has only one
    /// queue, and so stops until it is started again.
    fn pause(&mut self, _: &mut Self::Vsic, _namespace: u32) {}

    fn detach(&mut self, vsic: &mut Self::Vsic, namespace: u32);

    /// Lets a function finish its commands, and then stops it and detaches its namespaces.
    fn destroy_vsic(&mut self, vsic: Self::Vsic);
}

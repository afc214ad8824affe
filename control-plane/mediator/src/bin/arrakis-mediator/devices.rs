//! The mediator's edge, on the real control plane and real VICs.

use arrakis_abi::control::{Extent, Reply, Request};
use arrakis_abi::grant::Grant;
use arrakis_abi::mediator::{Answer, Ask, Chore, Slot, Vic};
use arrakis_abi::{Error, Handle};
use arrakis_mediator::edge::{Control, Drive};
use arrakis_queue::disk::{Command, Operation, Run, Vsic};
use arrakis_queue::host::{self, OwnedHandle};
use arrakis_queue::memory::PlainMapper;
use arrakis_queue::ring::Shared;
use caladan_log::device::DeviceError;

pub fn ask(ask: Ask) -> Result<Reply, Error> {
    host::control(&Request::Mediator(ask))
}

pub struct Plane;

impl Control for Plane {
    fn now(&self) -> u64 {
        crate::runtime::now()
    }

    fn describe(&mut self, slot: Slot) -> Result<Option<Vic>, Error> {
        match ask(Ask::Describe(slot))? {
            Reply::Mediator(Answer::Vic(vic)) => Ok(vic),
            _ => Err(Error::Unsupported),
        }
    }

    fn grant(&mut self, app: u16) -> Result<Grant, Error> {
        match ask(Ask::Grant(app))? {
            Reply::Grant(grant) => Ok(*grant),
            _ => Err(Error::Unsupported),
        }
    }

    fn map(&mut self, memory: Handle, len: u64) -> Result<Shared, Error> {
        Shared::map(OwnedHandle::new(memory), len as usize, &mut PlainMapper)
    }

    fn ring(&mut self, memory: Handle) {
        host::nudge(memory);
    }

    fn next_chore(&mut self) -> Result<Option<Chore>, Error> {
        match ask(Ask::NextChore)? {
            Reply::Mediator(Answer::Chore(chore)) => Ok(chore),
            _ => Err(Error::Unsupported),
        }
    }

    fn finish_chore(&mut self, id: u64, succeeded: bool) -> Result<(), Error> {
        ask(Ask::FinishChore { id, succeeded }).map(drop)
    }
}

/// A direct VSIC, which reaches whole namespaces.
pub struct Direct {
    pub vsic: Vsic,
    /// See [`Duties`](arrakis_abi::mediator::Duties).
    pub window: Option<Extent>,
}

impl Drive for Direct {
    fn reach(&mut self, namespace: u32) -> Result<(), Error> {
        ask(Ask::Reach { vsic: self.vsic.handle(), namespace })?;
        self.vsic.open(namespace)
    }

    fn max_transfer(&self) -> usize {
        self.vsic.max_transfer()
    }

    fn max_zeroes(&self) -> usize {
        self.vsic.max_zeroes()
    }

    fn allocate(&mut self, len: usize) -> Option<Run> {
        self.vsic.allocate(len)
    }

    fn release(&mut self, run: Run) {
        self.vsic.release(run);
    }

    fn bytes(&mut self, run: Run) -> &mut [u8] {
        self.vsic.bytes(run)
    }

    fn room(&self) -> usize {
        self.vsic.room()
    }

    fn submit(
        &mut self,
        id: u16,
        operation: Operation,
        sector_size: u32,
        extent: Extent,
        staged: usize,
    ) {
        let extent = self.window.map_or(extent, |Extent { namespace, offset, .. }| Extent {
            namespace,
            offset: offset + extent.offset,
            len: extent.len,
        });
        self.vsic.submit(Command { id, operation, vsa: Handle(0), sector_size, extent, staged });
    }

    fn start(&mut self) {
        self.vsic.start();
    }

    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        self.vsic.poll()
    }
}

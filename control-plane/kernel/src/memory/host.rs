//! Memory, as the control calls use it.

use super::{Charge, MemoryObject, Pinned};
use crate::kernel::Kernel;
use alloc::rc::Rc;
use arrakis_abi::Error;
use arrakis_policy::plane::{App, Memories, Setback};
use core::sync::atomic::AtomicU64;

impl Memories for Kernel {
    type Charge = Charge;
    type Memory = Rc<MemoryObject>;
    type Shared = Pinned;

    fn charge(&mut self, app: App, bytes: usize) -> Result<Charge, Error> {
        Ok(self.account(app).charge(bytes as u64)?)
    }

    fn create_memory(&mut self, app: App, len: u64) -> Result<Self::Memory, Error> {
        Ok(MemoryObject::sparse(len, self.account(app))?)
    }

    fn pin(&mut self, app: App, memory: &Self::Memory) -> Result<u64, Setback> {
        if let Some(arena) = self.io.arena(app) {
            return Ok(arena.pin(memory)?);
        }
        if !memory.commit_all(|| self.has_held_long()).map_err(Error::from)? {
            return Err(Setback::Later);
        }
        let (account, pages) = (self.account(app).clone(), self.share(memory)?);
        Ok(self.io.pin(app, &account, pages)?)
    }

    fn unpin(&mut self, app: App, address: u64) {
        self.io.unpin(app, address);
    }

    fn share(&mut self, memory: &Self::Memory) -> Result<Pinned, Error> {
        Ok(memory.pin()?)
    }

    fn lend(&mut self, to: App, shared: &Pinned) -> Result<Self::Memory, Error> {
        Ok(Rc::new(MemoryObject::lent(shared.clone(), self.account(to))?))
    }

    fn word(shared: &Pinned, offset: usize) -> &AtomicU64 {
        shared.word(offset as u64)
    }

    fn revoke(&mut self, app: App, memory: Self::Memory) {
        self.unmap_everywhere(app, &memory, 0..memory.len());
        memory.revoke();
    }
}

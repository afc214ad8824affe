//! Memory objects, and the quota of pinned pages.

use super::objects::{Object, of_kind};
use super::{App, Host, Plane, Setback, Tenant};
use arrakis_abi::{Error, Handle, PAGE_SIZE};

pub struct Memory<H: Host> {
    pub pages: H::Memory,
    /// `None` for what the host gave, which cannot be pinned.
    pub len: Option<u64>,
    pub device_address: Option<u64>,
}

pub fn whole_pages(len: u64) -> Result<u64, Error> {
    len.checked_next_multiple_of(PAGE_SIZE as u64).filter(|&len| len > 0).ok_or(Error::Invalid)
}

impl<H: Host> Plane<H> {
    /// Gives an application a handle for memory of the host's choosing, such as its root image.
    pub fn give(&mut self, host: &mut H, app: App, pages: H::Memory) -> Result<Handle, Error> {
        let objects = &mut self.tenant(app).objects;
        let room = objects.reserve(host, 0)?;
        Ok(objects.insert(room, Object::Memory(Memory { pages, len: None, device_address: None })))
    }
}

impl<H: Host> Tenant<H> {
    pub(super) fn create_memory(&mut self, host: &mut H, len: u64) -> Result<Handle, Error> {
        let (len, room) = (whole_pages(len)?, self.objects.reserve(host, 0)?);
        let pages = host.create_memory(self.objects.app, len)?;
        let memory = Memory { pages, len: Some(len), device_address: None };
        Ok(self.objects.insert(room, Object::Memory(memory)))
    }

    pub(super) fn pin(&mut self, host: &mut H, handle: Handle) -> Result<u64, Setback> {
        let (app, allowed) = (self.objects.app, self.pinnable());
        let memory = of_kind!(Memory, self.objects.get_mut(handle))?;
        if let Some(address) = memory.device_address {
            return Ok(address);
        }
        let has_devices = self.kept_functions > 0 || !self.grant.addresses.is_empty();
        let len = memory.len.filter(|_| has_devices).ok_or(Error::Denied)?;
        if len > allowed {
            return Err(Error::Exhausted.into());
        }
        let address = host.pin(app, &memory.pages)?;
        memory.device_address = Some(address);
        self.pinned += len;
        Ok(address)
    }

    /// The bytes that are left of the quota.
    pub(super) fn pinnable(&self) -> u64 {
        self.grant.quotas.pinned - self.pinned
    }

    pub(super) fn close_memory(&mut self, host: &mut H, memory: Memory<H>) {
        if let Some((address, len)) = memory.device_address.zip(memory.len) {
            host.unpin(self.objects.app, address);
            self.pinned -= len;
        }
    }
}

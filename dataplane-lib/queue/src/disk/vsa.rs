//! A virtual storage area, and where its bytes are.

use super::{Command, Operation};
use crate::host::{self, OwnedHandle};
use arrakis_abi::control::{Extent, VsaInfo};
use arrakis_abi::{Error, Handle, extents};

/// A VSA that this application holds.
#[derive(Debug)]
pub struct Vsa {
    pub(super) handle: OwnedHandle,
    pub(super) info: VsaInfo,
}

impl Vsa {
    /// Takes a VSA that the grant names. A new one has size 0.
    pub fn acquire(name: &str) -> Result<Self, Error> {
        let (handle, info) = host::acquire_vsa(name)?;
        Ok(Self { handle, info })
    }

    /// Durably sets the size, rounded up to whole sectors.
    pub fn resize(&mut self, size: u64) -> Result<(), Error> {
        self.info = host::resize_vsa(self.handle(), size)?;
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.info.size()
    }

    pub fn sector_size(&self) -> usize {
        self.info.sector_size as usize
    }

    pub(super) fn handle(&self) -> Handle {
        self.handle.handle()
    }

    /// A command on a part of this VSA.
    #[inline]
    pub fn command(&self, id: u16, operation: Operation, extent: Extent, staged: usize) -> Command {
        let (vsa, sector_size) = (self.handle(), self.info.sector_size);
        Command { id, operation, vsa, sector_size, extent, staged }
    }

    /// Where `len` bytes at `offset` are, in order.
    pub(super) fn locate(&self, offset: u64, len: u64) -> impl Iterator<Item = Extent> {
        extents::locate(&self.info.extents, offset, len)
    }

    /// How many commands one request can take.
    pub(super) fn most_commands(&self) -> usize {
        self.info.extents.len()
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = u32> {
        extents::namespaces(&self.info.extents)
    }
}

//! A drive that cannot be divided, as a pool of one namespace: all of it, or our partition on it.
//!
//! The control plane uses the drive only at boot. Then the mediator has it, and writes the table too.

use super::{BLOCK, Error, Namespace, Pool, TABLE_NAMESPACE, TABLE_SIZE, looks_blank, partition};
use alloc::vec;
use arrakis_abi::control::Extent;

/// Every call blocks until it is done, and moves whole [blocks](BLOCK) at an offset of whole sectors.
pub trait Disk {
    type Error;

    /// With the id that the drive has for it.
    fn namespace(&self) -> Namespace;
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Self::Error>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    fn flush(&mut self) -> Result<(), Self::Error>;
}

#[derive(Debug)]
pub struct Plain<D> {
    pub disk: D,
    window: Extent,
    namespace: [Namespace; 1],
}

impl<D: Disk> Plain<D> {
    /// Finds where the pool lies, and writes nothing.
    pub fn new(mut disk: D) -> Result<Self, Error<D::Error>> {
        let whole @ Namespace { id, size, sector_size } = disk.namespace();
        if size < TABLE_SIZE {
            return Err(Error::Truncated);
        }
        let bytes =
            partition::find(whole, |offset, buffer| disk.read(offset, buffer))?.unwrap_or(0..size);
        let (offset, len) = (bytes.start, bytes.end - bytes.start);
        let namespace = [Namespace { id: TABLE_NAMESPACE, size: len, sector_size }];
        Ok(Self { disk, window: Extent { namespace: id, offset, len }, namespace })
    }
}

impl<D: Disk> Pool for Plain<D> {
    type Error = D::Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespace
    }

    fn window(&self) -> Option<Extent> {
        Some(self.window)
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), D::Error> {
        self.disk.read(self.window.offset + offset, buffer)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), D::Error> {
        self.disk.write(self.window.offset + offset, bytes)
    }

    fn flush_table(&mut self) -> Result<(), D::Error> {
        self.disk.flush()
    }

    /// The extent is whole blocks.
    fn zero_some(&mut self, Extent { offset, len, .. }: Extent) -> Result<u64, D::Error> {
        let zeros = vec![0; BLOCK];
        (offset..offset + len).step_by(BLOCK).try_for_each(|at| self.write_table(at, &zeros))?;
        self.disk.flush().map(|()| len)
    }

    fn looks_unused(&mut self) -> Result<bool, D::Error> {
        looks_blank(self.window.len, |offset, block| self.read_table(offset, block))
    }

    /// Firmware would restore a partition table from its second copy, over ours.
    fn erase_labels(&mut self) -> Result<(), D::Error> {
        let offset = self.window.len - TABLE_SIZE;
        self.zero(Extent { namespace: TABLE_NAMESPACE, offset, len: TABLE_SIZE })
    }
}

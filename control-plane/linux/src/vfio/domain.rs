//! An application's IOMMU domain, which holds the memory that it has pinned and nothing else.

use crate::memory::{Mapped, Piece};
use anyhow::Result;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use vfio_ioctls::{VfioContainer, VfioError};

/// Above all that x86 reserves, and within the 39 bits that the smallest IOMMU translates.
const ADDRESSES: Range<u64> = 1 << 32..1 << 39;

/// It must have a [`Device`](super::Device) before anything is pinned.
pub struct Domain {
    container: Arc<VfioContainer>,
    /// By device address.
    pinned: BTreeMap<u64, Mapped>,
}

impl Domain {
    pub fn new() -> Result<Self> {
        let container = VfioContainer::new(None).map_err(super::explain)?.into();
        Ok(Self { container, pinned: BTreeMap::new() })
    }

    pub(super) fn container(&self) -> Arc<VfioContainer> {
        self.container.clone()
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.pinned.values().map(|memory| memory.piece.len).sum()
    }

    /// Returns the piece's address for devices.
    #[allow(unsafe_code)]
    pub fn pin(&mut self, piece: Piece) -> io::Result<u64> {
        let taken = self.pinned.iter().map(|(&start, memory)| start..start + memory.piece.len);
        let address = first_gap(taken, piece.len).ok_or(io::ErrorKind::QuotaExceeded)?;
        let memory = Mapped::new(piece)?;
        let (len, ours) = (memory.piece.len as usize, memory.address() as *mut u8);
        // SAFETY: the range is shared memory, to which no reference is ever made but an atomic one.
        match unsafe { self.container.vfio_dma_map(address, len, ours) } {
            Ok(()) => self.pinned.insert(address, memory),
            Err(VfioError::IommuDmaMap(errno)) => return Err(errno.into()),
            Err(error) => return Err(io::Error::other(error)),
        };
        Ok(address)
    }

    /// Returns once the IOMMU has forgotten it. If Linux refuses, the memory stays pinned, and counted.
    pub fn unpin(&mut self, address: u64) {
        if let Some(memory) = self.pinned.get(&address)
            && self.container.vfio_dma_unmap(address, memory.piece.len as usize).is_ok()
        {
            self.pinned.remove(&address);
        }
    }
}

/// `taken` is in order.
fn first_gap(taken: impl Iterator<Item = Range<u64>>, len: u64) -> Option<u64> {
    let mut start = ADDRESSES.start;
    for next in taken.chain(std::iter::once(ADDRESSES.end..ADDRESSES.end)) {
        if next.start - start >= len {
            return Some(start);
        }
        start = next.end;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_used_again_and_never_overlap() {
        let Range { start, end } = ADDRESSES;
        let taken = || [start..start + 4, start + 8..start + 12].into_iter();
        assert_eq!(first_gap(taken(), 4), Some(start + 4));
        assert_eq!(first_gap(taken(), 5), Some(start + 12));
        assert_eq!(first_gap(taken(), end - start - 12), Some(start + 12));
        assert_eq!(first_gap(taken(), end - start - 11), None);
    }
}

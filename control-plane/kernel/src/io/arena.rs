//! What the mediator pins when no IOMMU translates for its devices: memory that is physically consecutive.

use super::iommu::first_gap;
use crate::memory::{MemoryObject, Pinned, frames};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::Error;
use core::ops::Range;

/// Holds the rings and buffers of one VNIC and one VSIC of any kind.
pub const LEN: u64 = (8 << 20) + (512 << 10);

pub struct Arena {
    addresses: Range<u64>,
    /// In order of address.
    pins: Vec<(Range<u64>, Pinned)>,
}

impl Arena {
    /// Takes its memory for good, during boot.
    pub fn new() -> Self {
        let start = frames::carve(LEN);
        Self { addresses: start..start + LEN, pins: Vec::new() }
    }

    /// Gives untouched memory its pages, and returns their physical address.
    pub fn pin(&mut self, memory: &Rc<MemoryObject>) -> Result<u64, Error> {
        let taken = self.pins.iter().map(|(addresses, _)| addresses);
        let (index, addresses) = first_gap(self.addresses.clone(), taken, memory.len())?;
        let start = addresses.start;
        self.pins.insert(index, (addresses, memory.pin_at(start)?));
        Ok(start)
    }

    /// Nothing but the mediator's own care keeps its devices and its mappings from the pages afterwards.
    pub fn unpin(&mut self, address: u64) {
        self.pins.retain(|(addresses, _)| addresses.start != address);
    }
}

//! The guest's memory, as far as the IOMMU lets one function reach it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

/// Each file that holds guest memory, mapped once. QEMU sends a new descriptor for it with every page.
#[derive(Default)]
pub struct Files(BTreeMap<(u64, u64), Arc<MmapRegion>>);

impl Files {
    pub fn map(&mut self, file: File) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let key = (metadata.dev(), metadata.ino());
        if let Entry::Vacant(place) = self.0.entry(key) {
            let region = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
            place.insert(Arc::new(region.map_err(io::Error::other)?));
        }
        Ok(self.0[&key].clone())
    }
}

pub struct Mapping {
    pub file: Arc<MmapRegion>,
    pub offset: u64,
    pub len: u64,
    pub is_readable: bool,
    pub is_writable: bool,
}

/// By device address.
#[derive(Default)]
pub struct Space(BTreeMap<u64, Mapping>);

impl Space {
    pub fn map(&mut self, address: u64, mapping: Mapping) {
        self.0.insert(address, mapping);
    }

    /// QEMU never unmaps a part of a mapping.
    pub fn unmap(&mut self, address: u64, len: u64) {
        self.0.extract_if(address..address.saturating_add(len), |_, _| true).for_each(drop);
    }

    /// Up to `len` bytes at `address`, as far as one mapping goes.
    fn piece(&self, address: u64, len: usize, is_write: bool) -> Option<VolatileSlice<'_>> {
        let (start, mapping) = self.0.range(..=address).next_back()?;
        let left = mapping.len.checked_sub(address - start).filter(|&left| left > 0)?;
        let is_allowed = if is_write { mapping.is_writable } else { mapping.is_readable };
        let offset = (mapping.offset + (address - start)) as usize;
        mapping.file.get_slice(offset, len.min(left as usize)).ok().filter(|_| is_allowed)
    }

    pub fn read(&self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let len = self.piece(address, bytes.len(), false)?.copy_to(bytes);
            (address, bytes) = (address + len as u64, &mut bytes[len..]);
        }
        Some(())
    }

    pub fn write(&self, mut address: u64, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let piece = self.piece(address, bytes.len(), true)?;
            let stored = match *bytes {
                [a, b, c, d] => piece.store(u32::from_ne_bytes([a, b, c, d]), 0, Release).ok(),
                _ => bytes
                    .try_into()
                    .ok()
                    .and_then(|word| piece.store(u64::from_ne_bytes(word), 0, Release).ok()),
            };
            stored.unwrap_or_else(|| piece.copy_from(bytes));
            (address, bytes) = (address + piece.len() as u64, &bytes[piece.len()..]);
        }
        Some(())
    }
}

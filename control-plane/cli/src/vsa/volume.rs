//! A VSA's bytes as a device.

use super::pieces::Pieces;
use caladan_log::device::{Busy, Completion, Device, DeviceError};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};

/// The smallest that a drive has.
const SECTOR: usize = 512;

const MAX_TRANSFER: usize = 1 << 20;

/// Each request is carried out as it is made.
pub struct Volume {
    pieces: Pieces,
    sector_size: u32,
    /// In a view, the sectors written, by offset: recovery may write, and the image must not change.
    overlay: Option<BTreeMap<u64, [u8; SECTOR]>>,
    done: VecDeque<(u64, Result<Vec<u8>, DeviceError>)>,
    last_read: Vec<u8>,
}

impl Volume {
    pub fn writable(pieces: Pieces, sector_size: u32) -> Self {
        Self { pieces, sector_size, overlay: None, done: VecDeque::new(), last_read: Vec::new() }
    }

    pub fn view(pieces: Pieces, sector_size: u32) -> Self {
        Self { overlay: Some(BTreeMap::new()), ..Self::writable(pieces, sector_size) }
    }

    /// Whether the images hold only zeros from `offset` to the volume's end.
    pub fn is_blank_from(&self, offset: u64) -> io::Result<bool> {
        self.pieces.is_blank_from(offset)
    }

    fn check_range(&self, offset: u64, len: usize) -> Result<(), DeviceError> {
        let inside = offset.checked_add(len as u64).is_some_and(|end| end <= self.size());
        let aligned = (offset | len as u64).is_multiple_of(self.sector_size.into());
        if inside && aligned { Ok(()) } else { Err(DeviceError::OutOfRange) }
    }

    fn write_now(&mut self, offset: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        self.check_range(offset, bytes.len())?;
        let Some(overlay) = &mut self.overlay else {
            return self.pieces.write(offset, bytes).map_err(device_error);
        };
        overlay.extend((offset..).step_by(SECTOR).zip(bytes.as_chunks().0.iter().copied()));
        Ok(())
    }

    fn read_now(&self, offset: u64, len: usize) -> Result<Vec<u8>, DeviceError> {
        self.check_range(offset, len)?;
        let mut bytes = vec![0; len];
        self.pieces.read(offset, &mut bytes).map_err(device_error)?;
        for (at, sector) in
            self.overlay.iter().flat_map(|map| map.range(offset..offset + len as u64))
        {
            bytes[(at - offset) as usize..][..SECTOR].copy_from_slice(sector);
        }
        Ok(bytes)
    }

    fn finish(&mut self, tag: u64, result: Result<Vec<u8>, DeviceError>) -> Result<(), Busy> {
        self.done.push_back((tag, result));
        Ok(())
    }
}

impl Device for Volume {
    fn sector_size(&self) -> usize {
        self.sector_size as usize
    }

    fn size(&self) -> u64 {
        self.pieces.size()
    }

    fn max_transfer(&self) -> usize {
        MAX_TRANSFER
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        let result = self.write_now(offset, &parts.concat());
        self.finish(tag, result.map(|()| Vec::new()))
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        self.finish(tag, self.read_now(offset, len))
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        let result = if self.overlay.is_some() { Ok(()) } else { self.pieces.sync() };
        self.finish(tag, result.map(|()| Vec::new()).map_err(device_error))
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        let (tag, result) = self.done.pop_front()?;
        let result = result.map(|bytes| self.last_read = bytes).map(|()| &self.last_read[..]);
        Some(Completion { tag, result })
    }

    fn wait(&mut self) {}
}

fn device_error(error: io::Error) -> DeviceError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => DeviceError::NoSpace,
        _ => DeviceError::Io,
    }
}

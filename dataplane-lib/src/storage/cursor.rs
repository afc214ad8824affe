//! A device as a file.

use super::{Completion, Storage, Volume};
use caladan_log::device::{Device, DeviceError};
use std::io::{self, Read, Seek, SeekFrom, Write};

/// The most bytes that one call moves, which bounds the copy that it makes.
const MOST_LEN: usize = 1 << 20;

/// A VSA as a file of a fixed size, for code that is written to [`std::io`].
///
/// Each call waits for the device, so small ones want a [`BufReader`](io::BufReader) or a
/// [`BufWriter`](io::BufWriter). [`flush`](Write::flush) makes what was written durable; what
/// [`Storage::write`] says of parts of sectors holds here too.
///
/// ```
/// # use dataplane_lib::{Cursor, caladan::sim::SimDisk};
/// # use std::io::{Read, Seek, SeekFrom, Write};
/// # let volume = SimDisk::new(1 << 20, 0);
/// let mut file = Cursor::new(volume);
/// file.seek(SeekFrom::End(-5))?;
/// assert_eq!(file.write(b"melange")?, 5);
/// assert!(file.write_all(b"ge").is_err());
/// file.flush()?;
///
/// let mut text = String::new();
/// file.seek(SeekFrom::Current(-4))?;
/// file.read_to_string(&mut text)?;
/// assert_eq!(text, "elan");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Cursor<D = Volume> {
    storage: Storage<D>,
    position: u64,
    /// Kept for their capacity.
    buffers: Vec<Vec<u8>>,
}

impl<D: Device> Cursor<D> {
    /// Takes over a device that has nothing in flight, at its start.
    pub fn new(device: D) -> Self {
        Self { storage: Storage::new(device), position: 0, buffers: Vec::new() }
    }

    /// Gives the device back, without a flush.
    pub fn into_device(self) -> D {
        self.storage.device
    }

    /// One buffer, for as much of `wanted` as there is room for.
    fn buffers(&mut self, wanted: usize) -> Vec<Vec<u8>> {
        let left = self.storage.size().saturating_sub(self.position);
        let mut buffers = std::mem::take(&mut self.buffers);
        buffers.resize_with(1, Vec::new);
        buffers[0].resize(left.min(wanted.min(MOST_LEN) as u64) as usize, 0);
        buffers
    }

    fn complete(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let Completion { result, buffers, .. } = self.storage.wait().expect("a request was made");
        result.map(|()| buffers).map_err(|error| match error {
            DeviceError::TimedOut => io::Error::new(io::ErrorKind::TimedOut, error),
            _ => io::Error::other(error),
        })
    }

    /// Waits for a read or a write, and returns its bytes.
    fn advance(&mut self) -> io::Result<&[u8]> {
        self.buffers = self.complete()?;
        self.position += self.buffers[0].len() as u64;
        Ok(&self.buffers[0])
    }
}

impl<D: Device> Read for Cursor<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let buffers = self.buffers(into.len());
        self.storage.read(self.position.min(self.storage.size()), buffers);
        self.advance()?.read(into)
    }
}

impl<D: Device> Write for Cursor<D> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let mut buffers = self.buffers(bytes.len());
        if buffers[0].is_empty() && !bytes.is_empty() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        bytes.read_exact(&mut buffers[0])?;
        self.storage.write(self.position.min(self.storage.size()), buffers);
        self.advance().map(<[u8]>::len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.storage.flush();
        self.complete().map(drop)
    }
}

impl<D: Device> Seek for Cursor<D> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.storage.size().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

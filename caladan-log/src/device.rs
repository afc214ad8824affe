//! The block device under a log.

/// An asynchronous disk with a volatile write cache.
///
/// Offsets and lengths are whole sectors. Requests complete in any order, and a power cut may drop,
/// reorder or tear any write that no completed flush covers. A device has one user, which owns its tags.
pub trait Device {
    /// A power of two from 512 to 4096.
    fn sector_size(&self) -> usize;

    /// In bytes.
    fn size(&self) -> u64;

    /// The most bytes in one request: a multiple of 4096.
    fn max_transfer(&self) -> usize;

    /// Queues a write of `parts`, one after another. The device has copied them when this returns.
    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy>;

    /// Queues a read, whose bytes come with its completion.
    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy>;

    /// Queues a flush. It covers only the writes whose completions were already polled.
    fn flush(&mut self, tag: u64) -> Result<(), Busy>;

    /// Starts whatever is queued, and returns a finished request if there is one. Never blocks.
    fn poll(&mut self) -> Option<Completion<'_>>;

    /// Blocks until [`poll`](Device::poll) may have something, and returns at once if nothing is in
    /// flight. A request that the hardware never answers completes with [`DeviceError::TimedOut`].
    fn wait(&mut self);
}

/// A finished request.
#[derive(Debug)]
pub struct Completion<'a> {
    /// What the request was made with.
    pub tag: u64,
    /// The bytes of a read; empty for a write or a flush.
    pub result: Result<&'a [u8], DeviceError>,
}

/// The device takes no more requests until one completes. An idle device is never busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The request was not carried out.
    #[error("the request is misaligned, too long or outside the device")]
    OutOfRange,
    /// A write may have taken effect in part.
    #[error("the device reported an I/O error")]
    Io,
    /// The device is sparse, and what holds it has no room.
    #[error("the disk under the device is full")]
    NoSpace,
    /// The request may still take effect.
    #[error("the device did not answer in time")]
    TimedOut,
    /// Nothing was written.
    #[error("the device is read-only")]
    ReadOnly,
}

impl<D: Device + ?Sized> Device for &mut D {
    fn sector_size(&self) -> usize {
        (**self).sector_size()
    }

    fn size(&self) -> u64 {
        (**self).size()
    }

    fn max_transfer(&self) -> usize {
        (**self).max_transfer()
    }

    fn write(&mut self, tag: u64, offset: u64, parts: &[&[u8]]) -> Result<(), Busy> {
        (**self).write(tag, offset, parts)
    }

    fn read(&mut self, tag: u64, offset: u64, len: usize) -> Result<(), Busy> {
        (**self).read(tag, offset, len)
    }

    fn flush(&mut self, tag: u64) -> Result<(), Busy> {
        (**self).flush(tag)
    }

    fn poll(&mut self) -> Option<Completion<'_>> {
        (**self).poll()
    }

    fn wait(&mut self) {
        (**self).wait()
    }
}

/// Refuses a request that breaks the rules of [`Device`].
#[cfg(any(feature = "std", feature = "sim"))]
pub(crate) fn check_range(
    device: &impl Device,
    offset: u64,
    len: usize,
) -> Result<(), DeviceError> {
    let aligned = (offset | len as u64).is_multiple_of(device.sector_size() as u64);
    let inside = offset.checked_add(len as u64).is_some_and(|end| end <= device.size());
    if aligned && inside && len <= device.max_transfer() {
        Ok(())
    } else {
        Err(DeviceError::OutOfRange)
    }
}

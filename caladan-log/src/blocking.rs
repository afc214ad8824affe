//! Blocking I/O of any number of whole sectors, on a device that has nothing else in flight.

use crate::device::{Busy, Device, DeviceError};

/// Fills `buffer` from `offset`.
pub fn read(device: &mut impl Device, offset: u64, buffer: &mut [u8]) -> Result<(), DeviceError> {
    let step = device.max_transfer();
    for (chunk, offset) in buffer.chunks_mut(step).zip((offset..=u64::MAX).step_by(step)) {
        let queued = device.read(0, offset, chunk.len());
        finish(device, queued, chunk)?;
    }
    Ok(())
}

/// Writes `bytes` at `offset`. They are durable only after a [`flush`].
pub fn write(device: &mut impl Device, offset: u64, bytes: &[u8]) -> Result<(), DeviceError> {
    let step = device.max_transfer();
    for (chunk, offset) in bytes.chunks(step).zip((offset..=u64::MAX).step_by(step)) {
        let queued = device.write(0, offset, &[chunk]);
        finish(device, queued, &mut [])?;
    }
    Ok(())
}

/// Makes every completed write durable.
pub fn flush(device: &mut impl Device) -> Result<(), DeviceError> {
    let queued = device.flush(0);
    finish(device, queued, &mut [])
}

fn finish(
    device: &mut impl Device,
    queued: Result<(), Busy>,
    into: &mut [u8],
) -> Result<(), DeviceError> {
    // An idle device is never busy, so this one is broken.
    queued.map_err(|Busy| DeviceError::Io)?;
    loop {
        match device.poll().map(|completion| completion.result).transpose()? {
            Some(bytes) if bytes.len() == into.len() => {
                into.copy_from_slice(bytes);
                return Ok(());
            }
            Some(_) => return Err(DeviceError::Io),
            None => device.wait(),
        }
    }
}

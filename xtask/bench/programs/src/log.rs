//! Work for a raw device, and for a Caladan log on that same device.

use crate::{each, repeated};
use anyhow::{Result, ensure};
use caladan_log::{Device, Log, blocking};
use std::collections::VecDeque;
use std::time::Duration;

/// Makes room for a new log, and makes every sector one that has been written before.
fn erase(device: &mut impl Device) -> Result<()> {
    let zeros = vec![0; device.size() as usize];
    blocking::write(device, 0, &zeros)?;
    Ok(blocking::flush(device)?)
}

/// The floor for a durable append: its sectors written after the last ones, and a flush.
pub fn overwrite(device: &mut impl Device, len: usize, time: Duration) -> Result<Vec<f64>> {
    erase(device)?;
    let bytes = vec![1; len.next_multiple_of(device.sector_size())];
    let (mut offset, len) = (0, bytes.len() as u64);
    let micros = repeated(time, || {
        blocking::write(device, offset, &bytes)?;
        offset = (offset + len) % (device.size() - device.size() % len);
        Ok(blocking::flush(device)?)
    })?;
    Ok(vec![micros])
}

/// Keeps `depth` appends in flight.
pub fn append(
    device: &mut impl Device,
    len: usize,
    depth: usize,
    time: Duration,
) -> Result<Vec<f64>> {
    erase(device)?;
    let (mut log, bytes, mut tickets) = (Log::open(device)?, vec![1; len], VecDeque::new());
    let micros = repeated(time, || {
        if log.free() < 1 << 20 {
            log.trim(log.sequences().end)?;
        }
        tickets.push_back(log.append(&bytes)?);
        if tickets.len() == depth
            && let Some(oldest) = tickets.pop_front()
            && !log.is_durable(oldest)?
        {
            log.wait(oldest)?;
        }
        Ok(())
    })?;
    log.close()?;
    Ok(vec![micros])
}

/// The time for each entry to fill a log, in commits of 100, and to read it.
pub fn entries(device: &mut impl Device, count: usize) -> Result<Vec<f64>> {
    const ENTRY: [u8; 64] = [1; 64];
    erase(device)?;
    let mut log = Log::open(device)?;
    let append = each(count, || {
        for index in 1..=count {
            log.append(&ENTRY)?;
            if index % 100 == 0 {
                log.sync()?;
            }
        }
        Ok(log.sync()?)
    })?;
    let iterate = each(count, || {
        let mut found = 0;
        for entry in log.entries()? {
            found += usize::from(entry?.bytes == ENTRY);
        }
        ensure!(found == count, "the log gave back {found} of {count} entries");
        Ok(())
    })?;
    Ok(vec![append, iterate])
}

//! How far a VSA can shrink and lose nothing.

use crate::Error;
use arrakis_fs::MountError;
use caladan_log::{Device, blocking};

/// Refuses a `size` that would cut into what an idle `device` holds. It writes nothing.
pub fn check_fits(device: &mut impl Device, size: u64) -> Result<(), Error> {
    let size = size.next_multiple_of(device.sector_size() as u64);
    let needed = least_size(device, size).ok_or(Error::Unreadable)?;
    if needed > size { Err(Error::Occupied { needed }) } else { Ok(()) }
}

fn least_size(device: &mut impl Device, wanted: u64) -> Option<u64> {
    match caladan_log::required_size(device) {
        // Whatever was written beyond a log is not the log's to give up.
        Ok(log) => end_of_data(device, wanted.max(log)),
        Err(caladan_log::Error::NotALog) => match arrakis_fs::check(&mut *device) {
            Ok(report) => report.damage.is_empty().then_some(report.min_size),
            Err(MountError::Foreign) => end_of_data(device, wanted),
            Err(_) => None,
        },
        Err(_) => None,
    }
}

/// The end of the last sector that is not zeros, or `floor` if that is later.
fn end_of_data(device: &mut impl Device, floor: u64) -> Option<u64> {
    const STEP: u64 = 256 << 10;
    let (mut end, sector, mut buffer) = (device.size(), device.sector_size(), Vec::new());
    while end > floor {
        let start = end.saturating_sub(STEP).max(floor);
        buffer.resize((end - start) as usize, 0);
        blocking::read(device, start, &mut buffer).ok()?;
        if let Some(last) = buffer.iter().rposition(|&byte| byte != 0) {
            return Some(start + (last + 1).next_multiple_of(sector) as u64);
        }
        end = start;
    }
    Some(floor)
}

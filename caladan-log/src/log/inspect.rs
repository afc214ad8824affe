//! Looking at a log without changing it.

use super::header::Header;
use crate::ring::{Position, Recovery};
use crate::{Device, Error};

/// What [`check`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many entries the log holds.
    pub entries: u64,
    /// Their total length.
    pub bytes: u64,
}

/// Verifies every entry of the log on `device`. It neither writes nor flushes.
pub fn check(device: &mut impl Device) -> Result<Summary, Error> {
    let header = Header::load(device)?;
    let mut summary = Summary { entries: 0, bytes: 0 };
    replay(device, &header, |_, len| {
        summary.entries += 1;
        summary.bytes += len as u64;
    })?;
    Ok(summary)
}

/// The least size to which `device` can shrink and still hold its log. It reads only the header.
pub fn required_size(device: &mut impl Device) -> Result<u64, Error> {
    let region = Header::load(device)?.region();
    Ok(region.start.saturating_add(region.len))
}

/// Reads the ring to its end, and shows `visit` each entry's position and length.
pub(super) fn replay(
    device: &mut impl Device,
    header: &Header,
    mut visit: impl FnMut(Position, usize),
) -> Result<Recovery, Error> {
    let mut recovery = Recovery::new(device, header.region(), header.head())?;
    while let Some(position) = recovery.advance(device)?
        && let Some(entry) = recovery.next(device)?
    {
        visit(position, entry.bytes.len());
    }
    if recovery.end().sequence < header.flushed() {
        return Err(header.region().damaged_at(recovery.end().offset));
    }
    Ok(recovery)
}

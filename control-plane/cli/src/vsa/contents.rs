//! Telling what a VSA holds.

use super::files::Files;
use super::store::Store;
use anyhow::Result;
use arrakis_policy::vsa::Area;

pub enum Contents {
    /// Only zeros.
    Empty,
    Log {
        needed: u64,
    },
    FileSystem(Box<Files>),
    /// An application's own format, or one of ours damaged past recognition.
    Unknown,
}

impl Contents {
    /// Changes nothing. A log or file system that is recognised but cannot be opened is an error.
    pub fn of(store: &Store, area: &Area) -> Result<Self> {
        let mut view = store.view(area)?;
        if view.is_blank_from(0)? {
            return Ok(Self::Empty);
        }
        match caladan_log::required_size(&mut view) {
            Err(caladan_log::Error::NotALog) => {}
            needed => return Ok(Self::Log { needed: needed? }),
        }
        if !arrakis_fs::probe(&mut view)? {
            return Ok(Self::Unknown);
        }
        Ok(Self::FileSystem(Box::new(Files::mount(view)?)))
    }
}

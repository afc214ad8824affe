//! The character devices in `/dev`.

use super::buffers::Buffers;
use crate::edge::{host, user};
use crate::errno::{ENOSPC, Result};
use linux_raw_sys::general::__NR_getrandom;

/// Each has Linux's minor number, under major 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 9,
}

impl Device {
    pub fn read(self, to: &mut Buffers) -> Result<usize> {
        to.each(usize::MAX, |address, _, len| match self {
            Self::Null => Ok(0),
            Self::Zero | Self::Full => user::fill(address, len, |bytes| {
                bytes.fill(0);
                Ok(len)
            }),
            Self::Random => {
                Ok(host::forward_now(__NR_getrandom, [address, len as u64, 0, 0, 0, 0])? as usize)
            }
        })
    }

    pub fn write(self, from: &Buffers) -> Result<usize> {
        if self == Self::Full { Err(ENOSPC) } else { Ok(from.remaining()) }
    }
}

//! What a unit records of the requests that it blocks.

use crate::pci::Address;
use crate::platform::PAGE;
use core::fmt;

const ON_READ: u64 = 1 << 62;

/// A request that the unit blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub source: Address,
    pub access: Access,
    /// The specification's code.
    pub reason: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read { page: u64 },
    Write { page: u64 },
    Interrupt,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { page } => write!(f, "a DMA read at {page:#x}"),
            Self::Write { page } => write!(f, "a DMA write at {page:#x}"),
            Self::Interrupt => f.write_str("an interrupt"),
        }
    }
}

impl Fault {
    pub(super) fn of_record(low: u64, high: u64) -> Self {
        let (page, reason) = (low & !(PAGE as u64 - 1), (high >> 32) as u8);
        let access = match reason {
            0x20..0x30 => Access::Interrupt,
            _ if high & ON_READ != 0 => Access::Read { page },
            _ => Access::Write { page },
        };
        Self { source: Address(high as u16), access, reason }
    }
}

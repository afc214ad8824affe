//! What the control plane's drivers need beyond [`hal`](crate::hal), and how they fail.

use crate::hal::{Clock, Dma, Mmio};
use core::ops::Range;

pub const PAGE: usize = 4096;

/// A machine whose physical address space the caller owns.
pub trait Platform: Clock {
    type Registers: Mmio + Clone;
    /// A page of RAM whose device address is its physical address. Dropping it frees it.
    type Page: Dma;

    fn registers(&self, physical: Range<u64>) -> Self::Registers;
    /// A zeroed page.
    fn page(&self) -> Result<Self::Page, Error>;
    /// Writes bytes of a page back from the CPU's caches, for a reader that does not snoop them.
    fn write_back(&self, page: &Self::Page, bytes: Range<usize>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it lacks {0}")]
    Lacks(&'static str),
    #[error("it did not {0} in time")]
    Timeout(&'static str),
    #[error("it refused command {opcode:#04x} with status {status:#05x}")]
    Refused { opcode: u8, status: u16 },
    #[error("it has gone: its registers read as all ones")]
    Vanished,
    #[error("it reports a fatal error of its own")]
    Failed,
    #[error("there is no memory for it")]
    NoMemory,
}

//! The library's lower edge: the calls of [`arrakis_abi::call`], typed.

mod calls;
mod control;

pub use calls::{console_read, console_write, map, ring, syscall, unmap, wait};
pub use control::*;

//! The library's lower edge: the calls of [`arrakis_abi::call`], typed.

mod calls;
mod control;
pub mod linux;
mod spinning;

pub use calls::{console_read, console_write, knock, map, nudge, ring, syscall, unmap, wait};
pub use control::*;
pub use spinning::{Patience, cpu_is_wanted};

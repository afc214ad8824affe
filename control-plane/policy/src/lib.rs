//! Grants, capabilities, filters and the VSA table: every decision of a control plane that needs no
//! hardware.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod filter;
pub mod grant;
mod handles;
mod holders;
pub mod vsa;

pub use handles::HandleTable;
pub use holders::{Holders, mac_address};

/// The most bytes in the name of an application or a VSA.
pub const MAX_NAME: usize = 64;

/// Names are kept plain so that they are safe in a log line and on a command line.
pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
}

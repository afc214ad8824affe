//! Grants, capabilities, filters and the VSA table.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod handles;

pub use handles::HandleTable;

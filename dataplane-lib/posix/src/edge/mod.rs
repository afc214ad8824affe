//! The library's edges: to the control plane below, and to the program's registers, memory and code.
//!
//! All of the POSIX layer's `unsafe` is here, behind interfaces that the rest uses safely.

#![allow(unsafe_code)]

pub mod arena;
pub mod channel;
pub mod devices;
pub mod entry;
pub mod frame;
pub mod host;
pub mod layout;
pub mod linux;
pub mod loan;
pub mod lock;
pub mod machine;
pub mod pages;
pub mod stacks;
pub mod start;
pub mod user;
pub mod vdso;

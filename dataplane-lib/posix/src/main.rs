//! The POSIX layer: the first code in each process, which loads a Linux program and serves its calls.
//!
//! [`edge`] holds everything unsafe. [`table`] lists the calls. All state is in the shared arena, under
//! [`app::Application`], and [`keeper`] is the process that outlives the program's.

#![no_std]
#![no_main]

extern crate alloc;

use freestanding as _;

mod app;
mod dispatch;
mod edge;
mod errno;
mod file;
mod keeper;
mod memory;
mod network;
mod process;
mod reporter;
mod signal;
mod socket;
mod table;
mod time;
mod trace;
mod vfs;
mod wait;

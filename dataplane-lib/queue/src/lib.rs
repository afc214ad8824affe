//! Virtual interface cards, as an application sees them.
//!
//! A [`Nic`] or a [`Disk`] is set up through the control calls in [`host`], and from then on talks to its
//! device alone. Neither cares which process runs it, so both can live in shared memory.

#![no_std]

extern crate alloc;

mod buffers;
pub mod disk;
pub mod host;
pub mod link;
pub mod memory;
pub mod nic;
pub mod ring;
mod staging;
#[cfg(test)]
mod testing;
mod throttle;

pub use disk::Disk;
pub use nic::Nic;

//! A persistent log and queue.
//!
//! An entry is durable after one device write and one flush, and entries that wait share both. After
//! a crash the log holds every entry that it acknowledged, in order; damage is reported, never
//! guessed round.
//!
//! ```
//! use caladan_log::{FileDevice, Log};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("orders.log");
//! let mut log = Log::open(FileDevice::create(&path, 1 << 20)?)?;
//! log.append(b"one stillsuit")?;
//! let ticket = log.append(b"two thumpers")?;
//! log.wait(ticket)?; // Both are durable now.
//! log.close()?;
//!
//! let mut log = Log::open(FileDevice::open(&path)?)?;
//! let entries = log.entries()?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(entries[1].bytes, b"two thumpers");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Log`] and [`Queue`] own a whole [`Device`]. The [`ring`] under them can share one with its
//! owner, as a file system's journal does.

#![no_std]
#![warn(missing_docs)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod blocking;
#[allow(missing_docs)]
pub mod device;
mod error;
#[cfg(feature = "std")]
mod file;
mod log;
mod queue;
pub mod ring;
#[cfg(feature = "sim")]
pub mod sim;

pub use device::Device;
pub use error::Error;
#[cfg(feature = "std")]
pub use file::FileDevice;
pub use log::{Entries, Entry, Log, MIN_SIZE, Summary, check, required_size};
pub use queue::Queue;
pub use ring::{MAX_ENTRY, Ticket};

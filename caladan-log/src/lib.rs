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
//! A [`Log`] or a [`Queue`] owns a whole [`Device`].

#![no_std]
#![warn(missing_docs)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod device;
mod error;
#[cfg(feature = "std")]
mod file;
mod log;
mod queue;

pub use device::Device;
pub use error::Error;
#[cfg(feature = "std")]
pub use file::FileDevice;
pub use log::{Entries, Entry, Log, MIN_SIZE, Summary, check};
pub use queue::Queue;
#[doc(inline)]
pub use ring::{MAX_ENTRY, Ticket};

// The rest is for Arrakis's own file system, command and tests, and may change in any release.
#[doc(hidden)]
pub mod blocking;
#[doc(hidden)]
pub mod ring;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub use log::required_size;

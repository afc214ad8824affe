//! A POSIX file system that journals through Caladan.
//!
//! Only [`mount`](FileSystem::mount), [`unmount`](FileSystem::unmount),
//! [`blocking`](FileSystem::blocking) and [`check`] wait for the device. Any other call that needs
//! it queues the I/O and returns [`Error::Pending`]. The caller then calls
//! [`poll`](FileSystem::poll), sleeps if nothing had completed, and tries again.
//!
//! ```
//! use arrakis_fs::{Access, FileSystem, New, Options, ROOT, Time};
//! # let device = caladan_log::sim::SimDisk::new(4 << 20, 0);
//!
//! let now = Time::default();
//! let mut fs = FileSystem::mount(device, Options::default(), now)?;
//! let file = fs.blocking(|fs| fs.create(ROOT, b"log", New::File, Access::default(), now))?.ino;
//! fs.blocking(|fs| fs.append(file, b"kept", now))?;
//! let ticket = fs.sync(Some(file))?;
//! fs.blocking(|fs| fs.require_durable(ticket))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every operation first reads what it needs, which may be pending, and then makes changes that
//! cannot fail: they go to memory and to the next journal entry, never straight to the tree.

#![no_std]

extern crate alloc;

// From the device upwards.
mod cache;
mod disk;
mod format;
mod journal;
mod merge;
mod node;
mod space;
mod store;

// Operations.
mod admission;
mod directory;
mod dirty;
mod fs;
mod inode;
mod names;
mod read;
mod resize;
mod write;

// Background work.
mod checkpoint;
mod chores;
mod commit;
mod writeback;

// Opening a device.
mod check;
mod mount;
mod recovery;
mod superblock;

mod error;
pub mod remote;
mod types;

pub use check::{Report, check};
pub use error::{Error, MountError, Result};
pub use fs::FileSystem;
pub use superblock::probe;
pub use types::*;

/// The hasher has no per-process seed, so that processes can share a file system.
type Map<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;

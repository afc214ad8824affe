//! The root image: an application's read-only root directory, and what to run in it.
//!
//! It starts with a [`Launch`], as postcard. File contents follow, each page-aligned and padded with
//! zeros, so that they can be mapped in place.

use crate::boot::Span;
use alloc::{string::String, vec::Vec};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// An absolute path in the root directory.
    pub program: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// Each is `NAME=value`.
    pub environment: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
    pub mounts: Vec<Mount>,
    /// Each path is a file or directory in one of the `mounts`.
    pub exports: Vec<Shared>,
    /// Each path is where the export appears.
    pub imports: Vec<Shared>,
    pub waiting: Waiting,
    /// Whether to log each system call.
    pub trace: bool,
    /// Which of standard input, output and error are terminals.
    pub terminals: [bool; 3],
    /// Parents come before their children. The loader adds `/dev`, `/proc`, `/tmp`, `/run`, `/var` and
    /// the mount points.
    pub entries: Vec<Entry>,
}

/// A file system in one of the grant's VSAs, grown to the granted size unless it is read-only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub vsa: String,
    pub path: Vec<u8>,
    pub read_only: bool,
}

/// Where one of the grant's [shares](crate::grant::Share) is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    pub name: String,
    pub path: Vec<u8>,
    pub writable: bool,
}

/// How a thread waits for a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Waiting {
    /// Spin, and never arm the doorbell.
    Poll,
    /// Spin briefly, then sleep.
    #[default]
    Adaptive,
    /// Sleep at once.
    Interrupt,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Absolute, with no `.`, `..` or symbolic link in it.
    pub path: Vec<u8>,
    /// The permission bits.
    pub mode: u16,
    /// In Unix seconds.
    pub modified: i64,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Directory,
    File(Span),
    Symlink(Vec<u8>),
}

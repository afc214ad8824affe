//! The messages by which one application uses the files that another exports.
//!
//! They travel through a channel, one request at a time. The client writes a [`Request`] at [`MESSAGE`], any
//! bytes at [`DATA`], and then a new number at [`ASKED`]. The server overwrites them with an [`Answer`],
//! and then copies the number to [`ANSWERED`]. Each rings the other. Messages are in postcard's encoding.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Access, Allocate, Attributes, DirEntry, Ino, Rename, Stat, StatFs};

// Offsets in the channel. The first five are of 32-bit words.
pub const ASKED: usize = 64;
pub const ANSWERED: usize = 128;
/// Not 0 once the server has stopped in good order: all that it answered is durable, and it has not begun
/// any other request.
pub const FAREWELL: usize = 132;
/// Not 0 once a server has looked at the channel.
pub const ACCEPTED: usize = 136;
pub const MESSAGE_LEN: usize = 192;
pub const MESSAGE: usize = 256;
pub const DATA: usize = 8192;

pub const MAX_MESSAGE: usize = DATA - MESSAGE;
pub const MAX_DATA: usize = 256 << 10;
pub const CHANNEL_LEN: usize = DATA + MAX_DATA;

/// The most files that a server keeps open for one client.
pub const MAX_HELD: usize = 1024;
/// How far below an exported directory a client can reach.
pub const MAX_DEPTH: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request<'a> {
    /// Files that the client has closed.
    pub released: Vec<Ino>,
    #[serde(borrow)]
    pub call: Option<Call<'a>>,
}

/// An inode, with the proof that it is in the export. An exported directory has the number
/// [`ROOT`](crate::ROOT), and one below it needs no proof, since the server can walk up from it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target<'a> {
    pub ino: Ino,
    /// Where the client found it. An exported file has an empty name.
    #[serde(borrow)]
    pub found: Name<'a>,
    /// Asks the server to keep it, whatever becomes of its names, until it is released.
    pub hold: bool,
}

/// A directory, and a name in it.
pub type Name<'a> = (Ino, &'a [u8]);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call<'a> {
    /// What is exported, just now.
    Top,
    Lookup(#[serde(borrow)] Name<'a>),
    Readdir(Ino, u64),
    Stat(Target<'a>),
    Readlink(Target<'a>),
    Read {
        file: Target<'a>,
        offset: u64,
        len: u32,
    },
    /// Of every file.
    Sync,
    Statfs,
    Change(Change<'a>),
}

/// What needs a writable grant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change<'a> {
    SetAttributes(#[serde(borrow)] Target<'a>, Attributes),
    Create {
        name: Name<'a>,
        is_directory: bool,
        access: Access,
    },
    Link(Target<'a>, Name<'a>),
    Unlink(Name<'a>),
    Rmdir(Name<'a>),
    Rename(Name<'a>, Name<'a>, Rename),
    /// With no offset, it appends.
    Write {
        file: Target<'a>,
        offset: Option<u64>,
        len: u32,
    },
    Truncate(Target<'a>, u64),
    Fallocate {
        file: Target<'a>,
        offset: u64,
        len: u64,
        how: Allocate,
    },
}

impl Change<'_> {
    /// The inode whose contents or attributes it changes.
    pub fn file(&self) -> Option<Ino> {
        match *self {
            Self::SetAttributes(file, _)
            | Self::Write { file, .. }
            | Self::Truncate(file, _)
            | Self::Fallocate { file, .. } => Some(file.ino),
            _ => None,
        }
    }
}

/// The error is one of Linux's numbers.
pub type Answer = Result<Reply, u16>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Stat(Stat),
    Entry(Option<DirEntry>),
    /// How many bytes are at [`DATA`].
    Data(u32),
    /// How many bytes, and where in the file they end.
    Written(u32, u64),
    Space(StatFs),
}

//! The records of a journal entry. Replaying them reads nothing else from the device.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Ino;
use crate::format::{Key, StoredTotals};

/// Starts every entry.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The last checkpoint that had begun, and how many bytes of these records it includes.
    pub epoch: U64,
    pub included: U32,
    pub totals: StoredTotals,
}

pub enum Record<'a> {
    /// Sets or deletes an item.
    Set(Key, Option<&'a [u8]>),
    /// Bytes within one page of a file. A page's first such record has all its contents.
    Write {
        ino: Ino,
        offset: u64,
        bytes: &'a [u8],
    },
    /// Earlier writes to these pages no longer count: the block map has the truth.
    Forget {
        ino: Ino,
        pages: Range<u64>,
    },
    Take(Range<u32>),
    Free(Range<u32>),
}

/// Followed by `len` bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    tag: u8,
    len: U16,
    words: [U64; 3],
}

pub const RECORD_OVERHEAD: usize = size_of::<Stored>();

impl<'a> Record<'a> {
    #[inline]
    pub fn encode(self, into: &mut Vec<u8>) {
        let (tag, words, bytes): (u8, [u64; 3], &[u8]) = match self {
            Self::Set(key, Some(value)) => (1, [key.ino(), key.0 as u64, 0], value),
            Self::Set(key, None) => (2, [key.ino(), key.0 as u64, 0], &[]),
            Self::Write { ino, offset, bytes } => (3, [ino, offset, 0], bytes),
            Self::Forget { ino, pages } => (4, [ino, pages.start, pages.end], &[]),
            Self::Take(run) => (5, [0, run.start.into(), run.end.into()], &[]),
            Self::Free(run) => (6, [0, run.start.into(), run.end.into()], &[]),
        };
        let stored = Stored { tag, len: (bytes.len() as u16).into(), words: words.map(U64::new) };
        into.extend_from_slice(stored.as_bytes());
        into.extend_from_slice(bytes);
    }

    /// Takes one record off the front of `from`.
    pub fn decode(from: &mut &'a [u8]) -> Option<Self> {
        let (stored, rest) = Stored::read_from_prefix(from).ok()?;
        let bytes;
        (bytes, *from) = rest.split_at_checked(stored.len.get().into())?;
        let [ino, start, end] = stored.words.map(U64::get);
        let key = Key(u128::from(ino) << 64 | u128::from(start));
        let run = || Some(start.try_into().ok()?..end.try_into().ok()?);
        Some(match stored.tag {
            1 => Self::Set(key, Some(bytes)),
            2 => Self::Set(key, None),
            3 => Self::Write { ino, offset: start, bytes },
            4 => Self::Forget { ino, pages: start..end },
            5 => Self::Take(run()?),
            6 => Self::Free(run()?),
            _ => return None,
        })
    }
}

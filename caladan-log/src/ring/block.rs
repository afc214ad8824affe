//! The stored form of a commit: a stream of entries, cut into stamped blocks.
//!
//! Every block starts with a stamp that the ring wrote, so no payload can pass for one.

use alloc::vec::Vec;

use xxhash_rust::xxh64::xxh64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

pub const BLOCK: usize = 512;
const CHECKSUM: usize = size_of::<u64>();
const HEADER: usize = CHECKSUM + size_of::<Stamp>();
const PAYLOAD: usize = BLOCK - HEADER;

/// An entry starts with its length plus one, so that zero padding ends the stream.
pub const PREFIX: usize = size_of::<u32>();

/// The most stream bytes in a commit, which bounds the memory that reading one takes.
pub const MAX_STREAM: usize = 32 << 20;

pub type Block = [u8; BLOCK];

/// Names a block's commit. All the blocks of a commit have the same stamp.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stamp {
    /// Where the commit starts, counted over all laps. Everything earlier had been flushed.
    pub offset: U64,
    /// Of the commit's first entry.
    pub sequence: U64,
    /// Higher after each recovery, so that two torn attempts at one offset never add up to a commit.
    pub epoch: U32,
    pub blocks: U32,
}

impl Stamp {
    /// What `block` says of itself, which means nothing unless it [`is_intact`].
    pub fn claimed_by(block: &Block) -> Stamp {
        Stamp::read_from_bytes(&block[CHECKSUM..HEADER]).expect("the range has a stamp's size")
    }

    /// Stamps a block that will lie `place` bytes into the region.
    pub fn seal(&self, block: &mut Block, place: u64) {
        block[CHECKSUM..HEADER].copy_from_slice(self.as_bytes());
        let checksum = xxh64(&block[CHECKSUM..], place);
        block[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    }

    pub fn span(&self) -> u64 {
        u64::from(self.blocks.get()) * BLOCK as u64
    }
}

pub fn is_intact(block: &Block, place: u64) -> bool {
    block[..CHECKSUM] == xxh64(&block[CHECKSUM..], place).to_le_bytes()
}

pub fn payload(block: &Block) -> &[u8] {
    &block[HEADER..]
}

/// The device bytes that a commit of `stream` bytes takes.
pub fn span(stream: usize, sector: usize) -> u64 {
    let bytes = (stream.div_ceil(PAYLOAD) as u64).saturating_mul(BLOCK as u64);
    bytes.checked_next_multiple_of(sector as u64).unwrap_or(u64::MAX)
}

/// The longest stream that `span` device bytes hold.
pub fn capacity(span: u64) -> u64 {
    span / BLOCK as u64 * PAYLOAD as u64
}

/// The length of the entry that `stream` starts with, or `None` at the end.
pub fn entry_len(stream: &[u8]) -> Option<usize> {
    (u32::from_le_bytes(*stream.first_chunk()?) as usize).checked_sub(1)
}

/// A commit being gathered, already laid out in blocks so that sealing it copies nothing.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    stream: usize,
}

impl Batch {
    pub fn stream_len(&self) -> usize {
        self.stream
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.stream = 0;
    }

    /// Adds an entry whose `parts` total `len` bytes.
    pub fn push(&mut self, parts: &[&[u8]], len: usize, sector: usize) -> Result<(), Error> {
        let padded = span(self.stream + PREFIX + len, sector) as usize;
        self.bytes.try_reserve(padded - self.bytes.len())?;
        self.extend(&(len as u32 + 1).to_le_bytes());
        parts.iter().for_each(|part| self.extend(part));
        Ok(())
    }

    fn extend(&mut self, mut bytes: &[u8]) {
        self.stream += bytes.len();
        while !bytes.is_empty() {
            if self.bytes.len().is_multiple_of(BLOCK) {
                self.bytes.extend_from_slice(&[0; HEADER]);
            }
            let room = BLOCK - self.bytes.len() % BLOCK;
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.bytes.extend_from_slice(now);
            bytes = later;
        }
    }

    /// Pads the batch to a whole sector, and gives its blocks for sealing.
    pub fn pad(&mut self, sector: usize) -> &mut [Block] {
        self.bytes.resize(span(self.stream, sector) as usize, 0);
        self.bytes.as_chunks_mut().0
    }
}

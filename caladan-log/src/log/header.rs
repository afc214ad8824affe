//! The log's header: two slots, written in turn, each with two copies of one record.
//!
//! The slots let a torn update fall back on the one before. The copies keep damage to the newest
//! record from passing for a torn update, which would bring trimmed entries back.

use alloc::vec;

use xxhash_rust::xxh64::xxh64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::{Device, DeviceError};
use crate::ring::{PAGE, Position, Region};
use crate::{Error, blocking};

const MAGIC: [u8; 8] = *b"CALADAN\0";
const VERSION: u32 = 1;
const SLOT: usize = PAGE;
const COPY: usize = SLOT / 2;
const RING_START: u64 = 2 * SLOT as u64;

/// The smallest device that takes a log: 12 KiB.
pub const MIN_SIZE: u64 = RING_START + PAGE as u64;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    version: U32,
    reserved: U32,
    ring_len: U64,
    /// Counts updates; the even ones go to the first slot.
    generation: U64,
    head_offset: U64,
    head_sequence: U64,
    /// Every entry below this was flushed before the header was written.
    flushed: U64,
    checksum: U64,
}

impl Header {
    /// The header of an empty log that fills `device`.
    fn first(device: &impl Device) -> Header {
        let mut header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            reserved: U32::ZERO,
            ring_len: ((device.size() - RING_START) / PAGE as u64 * PAGE as u64).into(),
            generation: U64::ZERO,
            head_offset: U64::ZERO,
            head_sequence: U64::ZERO,
            flushed: U64::ZERO,
            checksum: U64::ZERO,
        };
        header.checksum = header.expected_checksum();
        header
    }

    /// The header that follows this one.
    pub fn updated(mut self, head: Position, flushed: u64) -> Header {
        self.generation = self.generation.get().wrapping_add(1).into();
        self.head_offset = head.offset.into();
        self.head_sequence = head.sequence.into();
        self.flushed = flushed.into();
        self.checksum = self.expected_checksum();
        self
    }

    pub fn region(&self) -> Region {
        Region { start: RING_START, len: self.ring_len.get() }
    }

    pub fn head(&self) -> Position {
        Position { offset: self.head_offset.get(), sequence: self.head_sequence.get() }
    }

    pub fn flushed(&self) -> u64 {
        self.flushed.get()
    }

    fn expected_checksum(&self) -> U64 {
        xxh64(&self.as_bytes()[..size_of::<Header>() - size_of::<U64>()], 0).into()
    }

    fn slot(&self) -> [u8; SLOT] {
        let mut slot = [0; SLOT];
        for copy in slot.chunks_mut(COPY) {
            copy[..size_of::<Header>()].copy_from_slice(self.as_bytes());
        }
        slot
    }

    /// Writes and flushes the header.
    pub fn store(&self, device: &mut impl Device) -> Result<(), DeviceError> {
        blocking::write(device, self.generation.get() % 2 * SLOT as u64, &self.slot())?;
        blocking::flush(device)
    }

    /// The newest header on `device`.
    pub fn load(device: &mut impl Device) -> Result<Header, Error> {
        let mut slots = vec![0; RING_START as usize];
        let readable = device.size().min(RING_START) as usize;
        blocking::read(device, 0, &mut slots[..readable])?;

        let copies = slots.chunks(COPY).filter_map(|copy| Header::read_from_prefix(copy).ok());
        let copies = copies.map(|(header, _)| header).filter(|header| header.magic == MAGIC);
        let intact = copies.clone().filter(|header| header.checksum == header.expected_checksum());
        // A later format may lay its record out differently, and so seem to have no intact copy.
        let newest = intact.max_by_key(|header| (header.version, header.generation));
        match (newest, copies.map(|header| header.version.get()).min()) {
            (Some(header), _) if header.version == VERSION => Ok(header),
            (Some(header), _) => Err(Error::UnsupportedVersion(header.version.get())),
            (None, Some(version)) if version > VERSION => Err(Error::UnsupportedVersion(version)),
            (None, Some(_)) => Err(Error::Damaged { offset: 0 }),
            (None, None) => Err(Error::NotALog),
        }
    }

    /// Starts a log on `device` if it is blank: all zeros, but for parts of this very header that an
    /// interrupted attempt left.
    pub fn create(device: &mut impl Device) -> Result<Option<Header>, Error> {
        const STEP: u64 = 256 << 10;
        if device.size() < MIN_SIZE {
            return Err(Error::TooSmall { needed: MIN_SIZE });
        }
        let header = Header::first(device);
        let slot = header.slot();
        let mut buffer = vec![0; SLOT];
        blocking::read(device, 0, &mut buffer)?;
        if buffer.iter().zip(slot).any(|(&found, ours)| found != 0 && found != ours) {
            return Ok(None);
        }
        for offset in (SLOT as u64..device.size()).step_by(STEP as usize) {
            buffer.resize(STEP.min(device.size() - offset) as usize, 0);
            blocking::read(device, offset, &mut buffer)?;
            if buffer.chunks(PAGE).any(|page| *page != [0; PAGE][..page.len()]) {
                return Ok(None);
            }
        }
        header.store(device)?;
        Ok(Some(header))
    }
}

//! One copy of the VSA table, as bytes: a header, then a record for each area.

use super::{Area, BLOCK, Error, Kind, MAX_AREAS, MAX_EXTENTS, Pool, TABLE_SIZE, VERSION, space};
use crate::is_valid_name;
use alloc::{vec, vec::Vec};
use arrakis_abi::control::Extent;
use xxhash_rust::xxh64::xxh64;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 8] = *b"ARRKVSAT";
const OWNER: u8 = 1;
const SHARER: u8 = 2;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    /// Of the header and the records.
    len: U32,
    sequence: U64,
    /// Of those `len` bytes, with this field zero.
    checksum: U64,
}

const CHECKSUM: core::ops::Range<usize> =
    core::mem::offset_of!(Header, checksum)..size_of::<Header>();

/// Followed by the name, a sharer's sector size, and the extents.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    kind: u8,
    name_len: u8,
    extents: U16,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredExtent {
    namespace: U32,
    offset: U64,
    len: U64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Counts changes.
    pub sequence: u64,
    pub areas: Vec<Area>,
}

#[derive(PartialEq, Eq)]
pub enum Found {
    Blank,
    /// Torn by a crash, or damaged since.
    Damaged,
    Sound(Contents),
}

impl Found {
    pub fn sound(&self) -> Option<&Contents> {
        if let Self::Sound(contents) = self { Some(contents) } else { None }
    }
}

/// Padded to whole blocks.
pub fn encode(contents: &Contents) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<Header>()];
    for Area { name, kind, extents } in &contents.areas {
        let (name_len, count) = (name.len() as u8, extents.len() as u16);
        let code = if *kind == Kind::Owner { OWNER } else { SHARER };
        bytes.extend(Record { kind: code, name_len, extents: count.into() }.as_bytes());
        bytes.extend(name.as_bytes());
        if let Kind::Sharer { sector_size } = kind {
            bytes.extend(sector_size.to_le_bytes());
        }
        for &Extent { namespace, offset, len } in extents {
            let (namespace, offset, len) = (namespace.into(), offset.into(), len.into());
            bytes.extend(StoredExtent { namespace, offset, len }.as_bytes());
        }
    }
    let header = Header {
        magic: MAGIC,
        version: VERSION.into(),
        len: (bytes.len() as u32).into(),
        sequence: contents.sequence.into(),
        checksum: U64::ZERO,
    };
    bytes[..size_of::<Header>()].copy_from_slice(header.as_bytes());
    let checksum = xxh64(&bytes, 0);
    bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

/// Reads the copy at `offset`. One that is foreign or newer is an error, so that it is never mended.
pub fn read<P: Pool + ?Sized>(pool: &mut P, offset: u64) -> Result<Found, Error<P::Error>> {
    let mut bytes = vec![0; BLOCK];
    pool.read_table(offset, &mut bytes).map_err(Error::Pool)?;
    if bytes == [0; BLOCK] {
        return Ok(Found::Blank);
    }
    let (header, _) = Header::read_from_prefix(&bytes).expect("a block holds a header");
    if !has_magic(&bytes) {
        return Err(Error::Foreign);
    }
    if header.version.get() > VERSION {
        return Err(Error::Newer(header.version.get()));
    }
    let len = header.len.get() as usize;
    if !(size_of::<Header>()..=TABLE_SIZE as usize / 2).contains(&len) {
        return Ok(Found::Damaged);
    }
    bytes.resize(len.next_multiple_of(BLOCK), 0);
    if len > BLOCK {
        pool.read_table(offset + BLOCK as u64, &mut bytes[BLOCK..]).map_err(Error::Pool)?;
    }
    bytes[CHECKSUM].fill(0);
    if xxh64(&bytes[..len], 0) != header.checksum.get() {
        return Ok(Found::Damaged);
    }
    Ok(decode(&bytes[size_of::<Header>()..len]).map_or(Found::Damaged, |areas| {
        Found::Sound(Contents { sequence: header.sequence.get(), areas })
    }))
}

/// One wrong byte is damage, which the checksum will confirm.
pub fn has_magic(copy: &[u8]) -> bool {
    copy.iter().zip(MAGIC).filter(|&(&found, magic)| found != magic).count() <= 1
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Area>> {
    let mut areas = Vec::<Area>::new();
    while !bytes.is_empty() {
        let (record, rest) = Record::read_from_prefix(bytes).ok()?;
        let (name, rest) = rest.split_at_checked(record.name_len.into())?;
        let name = str::from_utf8(name).ok().filter(|name| is_valid_name(name))?;
        let (kind, rest) = match record.kind {
            OWNER => (Kind::Owner, rest),
            SHARER => {
                let (sector_size, rest) = U32::read_from_prefix(rest).ok()?;
                (Kind::Sharer { sector_size: sector_size.get() }, rest)
            }
            _ => return None,
        };
        let count = record.extents.get().into();
        let (stored, rest) = <[StoredExtent]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let extent = |stored: &StoredExtent| Extent {
            namespace: stored.namespace.get(),
            offset: stored.offset.get(),
            len: stored.len.get(),
        };
        let area = Area { name: name.into(), kind, extents: stored.iter().map(extent).collect() };
        if !is_well_formed(&area)
            || areas.len() == MAX_AREAS
            || areas.iter().any(|other| other.name == name)
        {
            return None;
        }
        areas.push(area);
        bytes = rest;
    }
    space::is_disjoint(&areas).then_some(areas)
}

fn is_well_formed(Area { kind, extents, .. }: &Area) -> bool {
    let Kind::Sharer { sector_size } = *kind else {
        return matches!(extents[..], [Extent { offset: 0, .. }]);
    };
    let is_sectors = |extent: &Extent| {
        extent.len > 0 && (extent.offset | extent.len).is_multiple_of(sector_size.into())
    };
    [512, 1024, 2048, 4096].contains(&sector_size)
        && extents.len() <= MAX_EXTENTS
        && extents.iter().all(is_sectors)
        && extents.iter().try_fold(0, |size, extent| extent.len.checked_add(size)).is_some()
}

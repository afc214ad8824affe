//! Finding our partition in a GPT. A wrong answer would have VSAs written over someone else's.

use super::{BLOCK, Error, Namespace, TABLE_SIZE, format, table::COPIES};
use alloc::{vec, vec::Vec};
use core::ops::Range;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

/// The GPT partition type 7a0c5e1d-41b7-4c3a-9d52-a44a15c0de01, as it is stored.
pub const PARTITION_TYPE: [u8; 16] =
    *b"\x1d\x5e\x0c\x7a\xb7\x41\x3a\x4c\x9d\x52\xa4\x4a\x15\xc0\xde\x01";

/// The name of an image's system partition.
pub const BOOT_PARTITION: &str = "Arrakis";

const ENTRY_LEN: usize = 128;
const MOST_ENTRIES: usize = 1024;
/// How far from an end of the disk the usual entries reach.
const USUAL_REACH: usize = 6 * BLOCK;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    _revision: U32,
    len: U32,
    checksum: U32,
    _places: [u8; 20],
    first_usable: U64,
    last_usable: U64,
    _id: [u8; 16],
    entries: U64,
    count: U32,
    entry_len: U32,
    entries_checksum: U32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Entry {
    kind: [u8; 16],
    _id: [u8; 16],
    first: U64,
    last: U64,
    _flags: U64,
    name: [U16; 8],
}

impl Entry {
    fn all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let entries =
            bytes.chunks(ENTRY_LEN).filter_map(|entry| Self::read_from_prefix(entry).ok());
        entries.map(|(entry, _)| entry).filter(|entry| entry.kind != [0; 16])
    }

    fn is_boot(&self) -> bool {
        self.name.into_iter().eq(BOOT_PARTITION.encode_utf16().chain([0]).map(U16::new))
    }
}

/// The bytes of our partition, if the namespace has one. One that has only an image's system partition is
/// refused, since an image that may overwrite must not take the disk that it boots from.
pub fn find<E>(
    namespace: Namespace,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<Option<Range<u64>>, Error<E>> {
    let Namespace { size, sector_size, .. } = namespace;
    if size < TABLE_SIZE {
        return Ok(None);
    }
    let mut read = |offset, len: usize| {
        let mut bytes = vec![0; len.next_multiple_of(BLOCK)];
        read(offset, &mut bytes).map_err(Error::Pool).map(|()| bytes[..len].to_vec())
    };
    let Some((usable, entries)) = first_copy(namespace, &mut read)? else {
        // The end of a whole pool may be a VSA's, and so say anything.
        for offset in COPIES {
            if format::has_magic(&read(offset, BLOCK)?) {
                return Ok(None);
            }
        }
        let ends = [read(0, USUAL_REACH)?, read(size - USUAL_REACH as u64, USUAL_REACH)?].concat();
        let was_ours =
            Entry::all(&ends).any(|entry| entry.kind == PARTITION_TYPE || entry.is_boot());
        return if was_ours { Err(Error::Partition) } else { Ok(None) };
    };
    let Some(ours) = entries.iter().find(|entry| entry.kind == PARTITION_TYPE) else {
        return if entries.iter().any(Entry::is_boot) { Err(Error::BootDisk) } else { Ok(None) };
    };
    let (first, last) = (ours.first.get(), ours.last.get());
    let overlaps = |other: &&Entry| other.first.get() <= last && first <= other.last.get();
    let is_inside = first <= last && usable.contains(&first) && usable.contains(&last);
    if !is_inside || entries.iter().filter(overlaps).count() > 1 {
        return Err(Error::Partition);
    }
    Ok(Some(first * u64::from(sector_size)..(last + 1) * u64::from(sector_size)))
}

type Partitions = (Range<u64>, Vec<Entry>);

/// The sectors that partitions may have, and the partitions, if the GPT's first copy is sound.
fn first_copy<E>(
    Namespace { size, sector_size, .. }: Namespace,
    read: &mut impl FnMut(u64, usize) -> Result<Vec<u8>, E>,
) -> Result<Option<Partitions>, E> {
    let (sector, sectors) = (u64::from(sector_size), size / u64::from(sector_size));
    let mut bytes = read(sector, sector_size as usize)?;
    let (header, _) = Header::read_from_prefix(&bytes).expect("a sector holds it");
    bytes[core::mem::offset_of!(Header, checksum)..][..4].fill(0);
    let checksum = bytes.get(..header.len.get() as usize).map(crc32fast::hash);
    let (start, count) = (header.entries.get(), header.count.get() as usize);
    let end = start.saturating_add((count * ENTRY_LEN).next_multiple_of(BLOCK) as u64 / sector);
    if header.signature != *b"EFI PART"
        || checksum != Some(header.checksum.get())
        || header.entry_len != ENTRY_LEN as u32
        || count > MOST_ENTRIES
        || end > sectors
    {
        return Ok(None);
    }
    let entries = read(start * sector, count * ENTRY_LEN)?;
    let usable = header.first_usable.get().max(end)..header.last_usable.get().min(sectors - 1) + 1;
    let is_sound = crc32fast::hash(&entries) == header.entries_checksum.get();
    Ok(is_sound.then(|| (usable, Entry::all(&entries).collect())))
}

//! A drive that cannot be divided, as a pool of one namespace: all of it, or our partition on it.
//!
//! The control plane uses the drive only at boot. Then the mediator has it, and writes the table too.

use super::{BLOCK, Error, Namespace, Pool, TABLE_NAMESPACE, TABLE_SIZE, Table, looks_blank};
use alloc::vec;
use arrakis_abi::{boot::Claim, control::Extent};
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

/// The GPT partition type 7a0c5e1d-41b7-4c3a-9d52-a44a15c0de01, as it is stored.
pub const PARTITION_TYPE: [u8; 16] =
    *b"\x1d\x5e\x0c\x7a\xb7\x41\x3a\x4c\x9d\x52\xa4\x4a\x15\xc0\xde\x01";

/// The name of an image's system partition.
pub const BOOT_PARTITION: &str = "Arrakis";

const ENTRY_LEN: usize = 128;
const MOST_ENTRIES: u32 = 1024;

/// Every call blocks until it is done, and moves whole [blocks](BLOCK) at an offset of whole sectors.
pub trait Disk {
    type Error;

    /// With the id that the drive has for it.
    fn namespace(&self) -> Namespace;
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Self::Error>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    fn flush(&mut self) -> Result<(), Self::Error>;
}

#[derive(Debug)]
pub struct Plain<D> {
    pub disk: D,
    window: Extent,
    namespace: [Namespace; 1],
}

#[derive(FromBytes)]
#[repr(C)]
struct PartitionHeader {
    signature: [u8; 8],
    _before: [u8; 64],
    entries: U64,
    count: U32,
    entry_len: U32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Partition {
    kind: [u8; 16],
    _id: [u8; 16],
    first: U64,
    last: U64,
    _flags: U64,
    name: [U16; 8],
}

impl<D: Disk> Plain<D> {
    /// Finds where the pool lies, and writes nothing.
    pub fn new(mut disk: D) -> Result<Self, Error<D::Error>> {
        let Namespace { id, size, sector_size } = disk.namespace();
        if size < TABLE_SIZE {
            return Err(Error::Truncated);
        }
        let (offset, len) = partition(&mut disk)?.unwrap_or((0, size));
        let namespace = [Namespace { id: TABLE_NAMESPACE, size: len, sector_size }];
        Ok(Self { disk, window: Extent { namespace: id, offset, len }, namespace })
    }

    pub fn open(disk: D, claim: Claim) -> Result<(Table, Self), Error<D::Error>> {
        let mut pool = Self::new(disk)?;
        Ok((Table::claim(&mut pool, claim)?, pool))
    }
}

/// The offset and length of our partition, if the disk has one.
pub fn partition<D: Disk>(disk: &mut D) -> Result<Option<(u64, u64)>, Error<D::Error>> {
    let Namespace { size, sector_size, .. } = disk.namespace();
    let bytes_of = |sector: u64| sector.checked_mul(sector_size.into()).filter(|&at| at <= size);
    let mut block = vec![0; BLOCK];
    disk.read(sector_size.into(), &mut block).map_err(Error::Pool)?;
    let (header, _) = PartitionHeader::read_from_prefix(&block).expect("a block holds it");
    let len = (header.count.get().min(MOST_ENTRIES) as usize * ENTRY_LEN).next_multiple_of(BLOCK);
    let is_gpt = header.signature == *b"EFI PART" && header.entry_len == ENTRY_LEN as u32;
    let start = bytes_of(header.entries.get()).filter(|&at| is_gpt && len as u64 <= size - at);
    let Some(start) = start else { return Ok(None) };
    let mut entries = vec![0; len];
    disk.read(start, &mut entries).map_err(Error::Pool)?;
    let entries = entries.chunks(ENTRY_LEN).take(header.count.get() as usize);
    let mut partitions =
        entries.filter_map(|entry| Some(Partition::read_from_prefix(entry).ok()?.0));
    let Some(ours) = partitions.clone().find(|partition| partition.kind == PARTITION_TYPE) else {
        // An image that may overwrite must not take the disk that it boots from.
        let name = || BOOT_PARTITION.encode_utf16().chain([0]).map(U16::new);
        let is_boot_disk = partitions.any(|partition| partition.name.into_iter().eq(name()));
        return if is_boot_disk { Err(Error::BootDisk) } else { Ok(None) };
    };
    match (bytes_of(ours.first.get()), bytes_of(ours.last.get().saturating_add(1))) {
        (Some(first), Some(end)) if start + len as u64 <= first && first < end => {
            Ok(Some((first, end - first)))
        }
        _ => Err(Error::Partition),
    }
}

impl<D: Disk> Pool for Plain<D> {
    type Error = D::Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespace
    }

    fn window(&self) -> Option<Extent> {
        Some(self.window)
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), D::Error> {
        self.disk.read(self.window.offset + offset, buffer)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), D::Error> {
        self.disk.write(self.window.offset + offset, bytes)
    }

    fn flush_table(&mut self) -> Result<(), D::Error> {
        self.disk.flush()
    }

    /// The extent is whole blocks.
    fn zero(&mut self, Extent { offset, len, .. }: Extent) -> Result<(), D::Error> {
        let zeros = vec![0; BLOCK];
        (offset..offset + len).step_by(BLOCK).try_for_each(|at| self.write_table(at, &zeros))?;
        self.disk.flush()
    }

    fn looks_unused(&mut self) -> Result<bool, D::Error> {
        looks_blank(self.window.len, |offset, block| self.read_table(offset, block))
    }

    /// Firmware would restore a partition table from its second copy, over ours.
    fn erase_labels(&mut self) -> Result<(), D::Error> {
        let offset = self.window.len - TABLE_SIZE;
        self.zero(Extent { namespace: TABLE_NAMESPACE, offset, len: TABLE_SIZE })
    }
}

//! The VSA table: which named area owns which blocks of the storage pool.
//!
//! The table lives in namespace [`TABLE_NAMESPACE`], twice. A change rewrites one copy, flushes, and then
//! does the same to the other. A crash therefore tears at most one, and once a change is acknowledged no
//! older table is left for damage to bring back. `docs/vsa.md` has the format.

mod claim;
mod format;
mod partition;
mod plain;
mod relay;
mod space;
mod table;

pub use claim::{Holds, choose, divide, looks_blank, survey};
pub use partition::{BOOT_PARTITION, PARTITION_TYPE};
pub use plain::{Disk, Plain};
pub use table::Table;

use crate::MAX_NAME;
use alloc::{string::String, vec::Vec};
use arrakis_abi::{control::Extent, extents};

pub const TABLE_NAMESPACE: u32 = 1;
/// The bytes of its namespace that the table uses.
pub const TABLE_SIZE: u64 = 1 << 20;
/// Reads and writes of the table are whole, aligned blocks of this size.
pub const BLOCK: usize = 4096;
/// The version of the format that this code reads and writes.
pub const VERSION: u32 = 1;
pub const MAX_AREAS: usize = 512;
/// In one VSA. All of a grant's VSAs then fit in a control message.
pub const MAX_EXTENTS: usize = 24;

/// The namespaces that hold the table and the areas. Every call blocks until it is done.
pub trait Pool {
    type Error;

    /// Every namespace, the table's included, in the order of their ids.
    fn namespaces(&self) -> &[Namespace];
    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Self::Error>;
    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    /// Makes all earlier writes to the table durable.
    fn flush_table(&mut self) -> Result<(), Self::Error>;
    /// Makes as much of an extent's start read as zeros as takes little time, at best by giving its space
    /// back, and says how much. The call that finishes the extent makes all of it durable.
    fn zero_some(&mut self, extent: Extent) -> Result<u64, Self::Error>;

    /// Durably zeroes all of an extent.
    fn zero(&mut self, mut extent: Extent) -> Result<(), Self::Error> {
        loop {
            let done = self.zero_some(extent)?;
            (extent.offset, extent.len) = (extent.offset + done, extent.len - done);
            if extent.len == 0 {
                return Ok(());
            }
        }
    }

    /// Where the pool's one namespace lies on a drive that goes whole to the mediator. Once applications
    /// run, such a pool is asked for nothing but this and its namespaces.
    fn window(&self) -> Option<Extent> {
        None
    }

    /// Whether every namespace [looks blank](looks_blank). Files that we made need not look.
    fn looks_unused(&mut self) -> Result<bool, Self::Error> {
        Ok(true)
    }

    /// Erases what, outside the table's place, would make a drive seem to be its former owner's still.
    fn erase_labels(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub id: u32,
    /// In bytes.
    pub size: u64,
    pub sector_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has one extent, at the start of a namespace that it owns whole, so a drive can confine a VSIC to it.
    Owner,
    /// It shares namespaces with others, and only the mediator may reach it.
    Sharer { sector_size: u32 },
}

/// A VSA.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Area {
    pub name: String,
    pub kind: Kind,
    /// Its bytes, in order.
    pub extents: Vec<Extent>,
}

impl Area {
    pub fn size(&self) -> u64 {
        extents::size(&self.extents)
    }

    pub fn owned_namespace(&self) -> Option<u32> {
        (self.kind == Kind::Owner).then(|| self.extents[0].namespace)
    }

    /// `namespaces` are those of the table's pool.
    pub fn sector_size(&self, namespaces: &[Namespace]) -> u32 {
        match self.kind {
            Kind::Owner => {
                find(namespaces, self.extents[0].namespace).expect("checked").sector_size
            }
            Kind::Sharer { sector_size } => sector_size,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    #[error("{0}")]
    Pool(E),
    #[error("the VSA table's place holds something that is not an Arrakis VSA table")]
    Foreign,
    #[error("it holds data that is not Arrakis's, and was left untouched; --overwrite erases it")]
    Occupied,
    #[error(
        "its partition table is damaged, or puts the VSAs outside the drive or over another partition"
    )]
    Partition,
    #[error("it is an Arrakis boot disk that has no partition for VSAs")]
    BootDisk,
    #[error("several drives could hold the VSAs; name one with `arrakis image --device`")]
    Ambiguous,
    #[error("the VSA table is truncated: it needs {TABLE_SIZE} bytes")]
    Truncated,
    #[error("namespace {0} is missing or truncated: the VSA table puts data past its end")]
    AreaTruncated(u32),
    #[error("the VSA table has the newer format {0}, and this build reads format {VERSION}")]
    Newer(u32),
    #[error("both copies of the VSA table are damaged")]
    Damaged,
    #[error("an earlier write of the VSA table failed, so it must be opened again")]
    Stale,
    #[error("a VSA's name is 1 to {MAX_NAME} letters, digits or any of . _ - +")]
    Name,
    #[error("no VSA has that name")]
    NotFound,
    #[error("the storage pool has no namespace left for a VSA to own")]
    PoolFull,
    #[error("the storage pool holds at most {MAX_AREAS} VSAs")]
    TooMany,
    #[error("the storage pool has too little free space, or none in {MAX_EXTENTS} pieces or fewer")]
    NoRoom,
    #[error("namespace {0} has another sector size than when its VSAs were made")]
    SectorSize(u32),
    #[error("a VSA cannot outgrow its namespace of {0} bytes")]
    TooLarge(u64),
}

fn find(namespaces: &[Namespace], id: u32) -> Option<Namespace> {
    namespaces.iter().copied().find(|namespace| namespace.id == id)
}

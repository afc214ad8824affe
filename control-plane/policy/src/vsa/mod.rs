//! The VSA table: which named area owns which blocks of the storage pool.
//!
//! The table lives in namespace [`TABLE_NAMESPACE`], twice. A change rewrites one copy, flushes, and then
//! does the same to the other. A crash therefore tears at most one, and once a change is acknowledged no
//! older table is left for damage to bring back. `docs/vsa.md` has the format.

mod format;

use crate::{MAX_NAME, is_valid_name};
use alloc::{string::String, vec, vec::Vec};
use arrakis_abi::control::Extent;
use format::{Contents, Found};

pub const TABLE_NAMESPACE: u32 = 1;
/// The bytes of its namespace that the table uses.
pub const TABLE_SIZE: u64 = 1 << 20;
/// Reads and writes of the table are whole, aligned blocks of this size.
pub const BLOCK: usize = 4096;
/// The version of the format that this code reads and writes.
pub const VERSION: u32 = 1;
pub const MAX_AREAS: usize = 255;

const COPIES: [u64; 2] = [0, TABLE_SIZE / 2];

/// The namespaces that hold the table and the areas. Every call blocks until it is done.
pub trait Pool {
    type Error;

    /// Every namespace, the table's included.
    fn namespaces(&self) -> &[Namespace];
    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Self::Error>;
    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    /// Makes all earlier writes to the table durable.
    fn flush_table(&mut self) -> Result<(), Self::Error>;
    /// Durably makes an extent read as zeros, at best by giving its space back.
    fn zero(&mut self, extent: Extent) -> Result<(), Self::Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub id: u32,
    /// In bytes.
    pub size: u64,
    pub sector_size: u32,
}

/// A VSA. Today each is direct: it has one extent, at the start of a namespace that it owns whole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Area {
    pub name: String,
    /// Its bytes, in order.
    pub extents: Vec<Extent>,
}

impl Area {
    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.len).sum()
    }

    /// The namespace that it owns.
    pub fn namespace(&self) -> u32 {
        self.extents[0].namespace
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    #[error("{0}")]
    Pool(E),
    #[error("the VSA table's place holds something that is not an Arrakis VSA table")]
    Foreign,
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
    #[error("every namespace of the storage pool already holds a VSA")]
    PoolFull,
    #[error("a VSA cannot outgrow its namespace of {0} bytes")]
    TooLarge(u64),
}

/// The table of one pool, which every call must be given.
#[derive(Debug)]
pub struct Table {
    contents: Contents,
    /// Which copies hold exactly `contents`.
    current: [bool; 2],
    /// Both copies are known to be durable.
    mended: bool,
    /// A write failed, so what the copies hold is unknown.
    stale: bool,
}

impl Table {
    /// Reads the table and writes nothing. A namespace of zeros is an empty table.
    pub fn read<P: Pool>(pool: &mut P) -> Result<Self, Error<P::Error>> {
        if namespace(pool, TABLE_NAMESPACE).is_none_or(|table| table.size < TABLE_SIZE) {
            return Err(Error::Truncated);
        }
        let found = [format::read(pool, COPIES[0])?, format::read(pool, COPIES[1])?];
        let sound = found.iter().filter_map(Found::sound);
        let contents = match sound.max_by_key(|contents| contents.sequence) {
            Some(newest) => newest.clone(),
            None if found.contains(&Found::Damaged) => return Err(Error::Damaged),
            None if is_blank(pool)? => Contents::default(),
            None => return Err(Error::Foreign),
        };
        for extent in contents.areas.iter().flat_map(|area| &area.extents) {
            if namespace(pool, extent.namespace).is_none_or(|space| space.size < extent.len) {
                return Err(Error::AreaTruncated(extent.namespace));
            }
        }
        let current = found.map(|copy| copy.sound() == Some(&contents));
        Ok(Self { contents, current, mended: false, stale: false })
    }

    /// Reads the table, and rewrites any copy that is blank, damaged or behind. Whoever will act on
    /// the table opens it so.
    pub fn open<P: Pool>(pool: &mut P) -> Result<Self, Error<P::Error>> {
        let mut table = Self::read(pool)?;
        table.mend(pool)?;
        Ok(table)
    }

    /// How many of the two copies are sound and up to date: 0 for a table never written.
    pub fn sound_copies(&self) -> usize {
        self.current.iter().filter(|&&current| current).count()
    }

    /// Oldest first.
    pub fn list(&self) -> &[Area] {
        &self.contents.areas
    }

    pub fn get(&self, name: &str) -> Option<&Area> {
        self.list().iter().find(|area| area.name == name)
    }

    /// Finds a VSA, or durably makes it with size 0.
    pub fn acquire<P: Pool>(&mut self, pool: &mut P, name: &str) -> Result<&Area, Error<P::Error>> {
        self.mend(pool)?;
        if let Ok(index) = self.position::<P::Error>(name) {
            return Ok(&self.list()[index]);
        }
        if !is_valid_name(name) {
            return Err(Error::Name);
        }
        let owned = |id| id == TABLE_NAMESPACE || self.list().iter().any(|a| a.namespace() == id);
        let free = pool.namespaces().iter().copied().find(|space| !owned(space.id));
        let free = free.filter(|_| self.list().len() < MAX_AREAS).ok_or(Error::PoolFull)?;
        // The device lets the owner read the whole namespace, whatever the VSA's size.
        let whole = Extent { namespace: free.id, offset: 0, len: free.size };
        let area = Area { name: name.into(), extents: vec![Extent { len: 0, ..whole }] };
        self.change(pool, Some(whole), |areas| areas.push(area))?;
        Ok(&self.list()[self.list().len() - 1])
    }

    /// Durably sets a VSA's size, rounded up to whole sectors. New space reads as zeros.
    pub fn resize<P: Pool>(
        &mut self,
        pool: &mut P,
        name: &str,
        size: u64,
    ) -> Result<&Area, Error<P::Error>> {
        self.mend(pool)?;
        let index = self.position(name)?;
        let old = self.list()[index].extents[0];
        let space = namespace(pool, old.namespace).ok_or(Error::AreaTruncated(old.namespace))?;
        let len = size.checked_next_multiple_of(space.sector_size.into());
        let len = len.filter(|&len| len <= space.size).ok_or(Error::TooLarge(space.size))?;
        if len != old.len {
            let added =
                (len > old.len).then(|| Extent { offset: old.len, len: len - old.len, ..old });
            self.change(pool, added, |areas| areas[index].extents[0].len = len)?;
        }
        Ok(&self.list()[index])
    }

    /// Durably forgets a VSA, and then erases what it held.
    pub fn delete<P: Pool>(&mut self, pool: &mut P, name: &str) -> Result<(), Error<P::Error>> {
        self.mend(pool)?;
        let index = self.position(name)?;
        let id = self.list()[index].namespace();
        let space = namespace(pool, id).ok_or(Error::AreaTruncated(id))?;
        self.change(pool, None, |areas| drop(areas.remove(index)))?;
        pool.zero(Extent { namespace: id, offset: 0, len: space.size }).map_err(Error::Pool)
    }

    fn position<E>(&self, name: &str) -> Result<usize, Error<E>> {
        self.list().iter().position(|area| area.name == name).ok_or(Error::NotFound)
    }

    /// Zeroes the space that a change hands out, and only then records the change.
    fn change<P: Pool>(
        &mut self,
        pool: &mut P,
        handed_out: Option<Extent>,
        edit: impl FnOnce(&mut Vec<Area>),
    ) -> Result<(), Error<P::Error>> {
        if let Some(extent) = handed_out {
            pool.zero(extent).map_err(Error::Pool)?;
        }
        let mut next = self.contents.clone();
        next.sequence = next.sequence.checked_add(1).ok_or(Error::Damaged)?;
        edit(&mut next.areas);
        self.write(pool, &format::encode(&next), [false; 2])?;
        self.contents = next;
        Ok(())
    }

    fn mend<P: Pool>(&mut self, pool: &mut P) -> Result<(), Error<P::Error>> {
        if self.stale {
            return Err(Error::Stale);
        }
        if !self.mended {
            // What was read may be in a cache only, and is about to be relied on.
            pool.flush_table().map_err(Error::Pool)?;
            self.write(pool, &format::encode(&self.contents), self.current)?;
            self.mended = true;
        }
        Ok(())
    }

    fn write<P: Pool>(
        &mut self,
        pool: &mut P,
        copy: &[u8],
        skip: [bool; 2],
    ) -> Result<(), Error<P::Error>> {
        self.stale = true;
        for (offset, _) in COPIES.into_iter().zip(skip).filter(|&(_, skip)| !skip) {
            pool.write_table(offset, copy)
                .and_then(|()| pool.flush_table())
                .map_err(Error::Pool)?;
        }
        (self.stale, self.current) = (false, [true; 2]);
        Ok(())
    }
}

fn namespace(pool: &impl Pool, id: u32) -> Option<Namespace> {
    pool.namespaces().iter().copied().find(|space| space.id == id)
}

fn is_blank<P: Pool>(pool: &mut P) -> Result<bool, Error<P::Error>> {
    let mut blocks = vec![0; 16 * BLOCK];
    for offset in (0..TABLE_SIZE).step_by(blocks.len()) {
        pool.read_table(offset, &mut blocks).map_err(Error::Pool)?;
        if !blocks.chunks(BLOCK).all(|block| block == [0; BLOCK]) {
            return Ok(false);
        }
    }
    Ok(true)
}

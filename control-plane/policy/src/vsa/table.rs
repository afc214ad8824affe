//! Reading the table, and changing it.
//!
//! A change that hands space out has three steps: the space is reserved, it is zeroed, and the change
//! is committed. A control plane takes them apart, so that nobody waits while it zeroes.

use super::format::{self, Contents, Found};
use super::relay::Relay;
use super::space::{self, Space};
use super::{
    Area, BLOCK, Error, Kind, MAX_AREAS, Namespace, Pool, TABLE_NAMESPACE, TABLE_SIZE, find,
};
use crate::is_valid_name;
use alloc::{collections::BTreeSet, vec, vec::Vec};
use arrakis_abi::{control::Extent, extents};

pub(super) const COPIES: [u64; 2] = [0, TABLE_SIZE / 2];

/// The table of one pool, which every call must be given. The default is an empty one.
#[derive(Debug, Default)]
pub struct Table {
    pub(super) contents: Contents,
    pub(super) relay: Option<Relay>,
    /// Areas as they will be once committed.
    reserved: Vec<Area>,
    /// Namespaces that have been shared since the table was read. The mediator may still reach them.
    shared: BTreeSet<u32>,
    /// Which copies hold exactly `contents`.
    current: [bool; 2],
    /// Both copies are known to be durable.
    mended: bool,
    /// A write failed, so what the copies hold is unknown.
    pub(super) stale: bool,
}

impl Table {
    /// Reads the table and writes nothing. A namespace of zeros is an empty table.
    pub fn read<P: Pool + ?Sized>(pool: &mut P) -> Result<Self, Error<P::Error>> {
        if find(pool.namespaces(), TABLE_NAMESPACE).is_none_or(|table| table.size < TABLE_SIZE) {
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
        let mut shared = BTreeSet::new();
        for area in &contents.areas {
            for extent in &area.extents {
                let namespace = find(pool.namespaces(), extent.namespace)
                    .filter(|namespace| namespace.size >= space::end(extent))
                    .ok_or(Error::AreaTruncated(extent.namespace))?;
                if area.sector_size(pool.namespaces()) != namespace.sector_size
                    || !extent.len.is_multiple_of(namespace.sector_size.into())
                {
                    return Err(Error::SectorSize(namespace.id));
                }
                shared.extend((area.kind != Kind::Owner).then_some(namespace.id));
            }
        }
        let current = found.map(|copy| copy.sound() == Some(&contents));
        Ok(Self { contents, shared, current, ..Self::default() })
    }

    /// Reads the table, and rewrites any copy that is blank, damaged or behind. Whoever will act on
    /// the table opens it so.
    pub fn open<P: Pool + ?Sized>(pool: &mut P) -> Result<Self, Error<P::Error>> {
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

    /// The namespaces that new VSAs could own, in the order in which they would.
    pub fn ownable(&self, namespaces: &[Namespace]) -> Vec<Namespace> {
        self.space(namespaces).ownable().filter(|one| !self.shared.contains(&one.id)).collect()
    }

    /// Finds a VSA, or durably makes it with size 0, as the owner of a namespace.
    pub fn acquire<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
    ) -> Result<&Area, Error<P::Error>> {
        self.mend(pool)?;
        if let Ok(index) = self.position::<P::Error>(name) {
            return Ok(&self.list()[index]);
        }
        self.create(pool, name, false)
    }

    /// Durably makes a VSA of size 0, which must be new.
    pub fn create<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
        shares: bool,
    ) -> Result<&Area, Error<P::Error>> {
        let dirty = self.reserve_new(pool, name, shares)?;
        self.zero_and_commit(pool, name, dirty)
    }

    /// Durably sets a VSA's size, rounded up to whole sectors. New space reads as zeros.
    pub fn resize<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
        size: u64,
    ) -> Result<&Area, Error<P::Error>> {
        let dirty = self.reserve_size(pool, name, size)?;
        self.zero_and_commit(pool, name, dirty)
    }

    /// Begins a [`create`](Self::create), and returns what must be zeroed before the commit.
    pub fn reserve_new<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
        shares: bool,
    ) -> Result<Vec<Extent>, Error<P::Error>> {
        self.mend(pool)?;
        self.cancel(name);
        assert!(self.get(name).is_none());
        if !is_valid_name(name) {
            return Err(Error::Name);
        }
        let coming = self.reserved.iter().filter(|area| self.get(&area.name).is_none());
        if self.list().len() + coming.count() >= MAX_AREAS {
            return Err(Error::TooMany);
        }
        let (kind, dirty) = if shares {
            let last = pool.namespaces().last().ok_or(Error::Truncated)?;
            (Kind::Sharer { sector_size: last.sector_size }, vec![])
        } else {
            let free = *self.ownable(pool.namespaces()).first().ok_or(Error::PoolFull)?;
            // The device lets the owner read the whole namespace, whatever the VSA's size.
            (Kind::Owner, vec![Extent { namespace: free.id, offset: 0, len: free.size }])
        };
        let extents = dirty.iter().map(|&whole| Extent { len: 0, ..whole }).collect();
        self.reserved.push(Area { name: name.into(), kind, extents });
        Ok(dirty)
    }

    /// Begins a [`resize`](Self::resize), and returns what must be zeroed before the commit.
    pub fn reserve_size<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
        size: u64,
    ) -> Result<Vec<Extent>, Error<P::Error>> {
        self.mend(pool)?;
        self.cancel(name);
        let (old, namespaces) = (&self.list()[self.position(name)?], pool.namespaces());
        let sector_size = old.sector_size(namespaces);
        let size = size.checked_next_multiple_of(sector_size.into()).unwrap_or(u64::MAX);
        let extents = match old.owned_namespace().and_then(|id| find(namespaces, id)) {
            Some(owned) if size > owned.size => return Err(Error::TooLarge(owned.size)),
            Some(_) => vec![Extent { len: size, ..old.extents[0] }],
            None if size <= old.size() => extents::locate(&old.extents, 0, size).collect(),
            None => (self.space(namespaces).grow(old, sector_size, size - old.size()))
                .ok_or(Error::NoRoom)?,
        };
        let dirty = extents::locate(&extents, old.size(), u64::MAX).collect();
        let area = Area { name: name.into(), kind: old.kind, extents };
        if area.kind != Kind::Owner {
            self.shared.extend(extents::namespaces(&area.extents));
        }
        self.reserved.push(area);
        Ok(dirty)
    }

    /// Durably records what was reserved for a VSA, which the caller has durably zeroed.
    pub fn commit<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
    ) -> Result<&Area, Error<P::Error>> {
        if let Some(next) = self.with_reserved(pool, name)? {
            self.adopt(pool, next)?;
        }
        self.get(name).ok_or(Error::NotFound)
    }

    /// Takes what was reserved for a VSA, and returns the table that records it, unless this one does.
    pub(super) fn with_reserved<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
    ) -> Result<Option<Contents>, Error<P::Error>> {
        let area = self.cancel(name).ok_or(Error::NotFound)?;
        self.mend(pool)?;
        match self.position::<P::Error>(name) {
            Ok(index) if self.list()[index] == area => Ok(None),
            Ok(index) => self.edited(|areas| areas[index] = area).map(Some),
            Err(_) => self.edited(|areas| areas.push(area)).map(Some),
        }
    }

    /// Gives up what was reserved for a VSA.
    pub fn cancel(&mut self, name: &str) -> Option<Area> {
        let index = self.reserved.iter().position(|area| area.name == name)?;
        Some(self.reserved.swap_remove(index))
    }

    /// Durably forgets a VSA, and then erases what it held.
    pub fn delete<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
    ) -> Result<(), Error<P::Error>> {
        self.mend(pool)?;
        let index = self.position(name)?;
        let area = &self.list()[index];
        let held = match area.owned_namespace().and_then(|id| find(pool.namespaces(), id)) {
            Some(owned) => vec![Extent { len: owned.size, ..area.extents[0] }],
            None => area.extents.clone(),
        };
        self.adopt(pool, self.edited(|areas| drop(areas.remove(index)))?)?;
        zero(pool, held)
    }

    fn space<'a>(&'a self, namespaces: &'a [Namespace]) -> Space<'a> {
        Space { namespaces, areas: self.list().iter().chain(&self.reserved).collect() }
    }

    fn position<E>(&self, name: &str) -> Result<usize, Error<E>> {
        self.list().iter().position(|area| area.name == name).ok_or(Error::NotFound)
    }

    fn zero_and_commit<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
        dirty: Vec<Extent>,
    ) -> Result<&Area, Error<P::Error>> {
        zero(pool, dirty).inspect_err(|_| drop(self.cancel(name)))?;
        self.commit(pool, name)
    }

    fn edited<E>(&self, edit: impl FnOnce(&mut Vec<Area>)) -> Result<Contents, Error<E>> {
        let mut next = self.contents.clone();
        next.sequence = next.sequence.checked_add(1).ok_or(Error::Damaged)?;
        edit(&mut next.areas);
        Ok(next)
    }

    fn adopt<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        next: Contents,
    ) -> Result<(), Error<P::Error>> {
        self.write(pool, &format::encode(&next), [false; 2])?;
        self.contents = next;
        Ok(())
    }

    fn mend<P: Pool + ?Sized>(&mut self, pool: &mut P) -> Result<(), Error<P::Error>> {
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

    fn write<P: Pool + ?Sized>(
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

fn zero<P: Pool + ?Sized>(pool: &mut P, extents: Vec<Extent>) -> Result<(), Error<P::Error>> {
    extents.into_iter().try_for_each(|extent| pool.zero(extent)).map_err(Error::Pool)
}

fn is_blank<P: Pool + ?Sized>(pool: &mut P) -> Result<bool, Error<P::Error>> {
    let mut blocks = vec![0; 16 * BLOCK];
    for offset in (0..TABLE_SIZE).step_by(blocks.len()) {
        pool.read_table(offset, &mut blocks).map_err(Error::Pool)?;
        if !blocks.chunks(BLOCK).all(|block| block == [0; BLOCK]) {
            return Ok(false);
        }
    }
    Ok(true)
}

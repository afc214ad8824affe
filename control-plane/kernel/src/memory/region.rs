//! What is mapped where in an address space.

use super::table::{DIRTY, NO_EXECUTE, PRESENT, UNCACHED, USER, WRITABLE};
use super::{Account, Charge, MemoryObject, OutOfMemory};
use alloc::{collections::BTreeMap, rc::Rc};
use core::ops::Range;
use linux_raw_sys::general::{PROT_EXEC, PROT_READ, PROT_WRITE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Protection(u32);

impl Protection {
    pub const READ_WRITE: Self = Self(PROT_READ | PROT_WRITE);

    /// Keeps the `PROT_` bits that mean anything.
    pub fn new(bits: u32) -> Self {
        Self(bits & (PROT_READ | PROT_WRITE | PROT_EXEC))
    }

    pub fn can_read(self) -> bool {
        self.0 != 0
    }

    pub fn can_write(self) -> bool {
        self.0 & PROT_WRITE != 0
    }

    pub fn can_execute(self) -> bool {
        self.0 & PROT_EXEC != 0
    }
}

#[derive(Clone)]
pub enum Backing {
    Zeros,
    /// A page's offset is its address plus `bias`, wrapping, so that regions split and join freely.
    Object {
        object: Rc<MemoryObject>,
        bias: u64,
        shared: bool,
    },
}

impl Backing {
    /// An object with `offset` at `address`.
    pub fn object(object: Rc<MemoryObject>, offset: u64, address: u64, shared: bool) -> Self {
        Self::Object { object, bias: offset.wrapping_sub(address), shared }
    }

    /// The object and offset that writes at `address` go to.
    pub fn shared_at(&self, address: u64) -> Option<(&Rc<MemoryObject>, u64)> {
        match self {
            Self::Object { object, bias, shared: true } => {
                Some((object, bias.wrapping_add(address)))
            }
            _ => None,
        }
    }

    pub fn allows(&self, protection: Protection) -> bool {
        !protection.can_write() || self.shared_at(0).is_none_or(|(object, _)| object.is_writable())
    }

    /// The same pages, when what was at `from` is at `to`.
    pub fn moved(&self, from: u64, to: u64) -> Self {
        let mut moved = self.clone();
        if let Self::Object { bias, .. } = &mut moved {
            *bias = bias.wrapping_add(from).wrapping_sub(to);
        }
        moved
    }

    fn identity(&self) -> Option<(*const MemoryObject, u64, bool)> {
        match self {
            Self::Zeros => None,
            Self::Object { object, bias, shared } => Some((Rc::as_ptr(object), *bias, *shared)),
        }
    }
}

pub struct Region {
    pub start: u64,
    pub end: u64,
    pub protection: Protection,
    pub backing: Backing,
    _charge: Charge,
}

impl Region {
    const COST: u64 = size_of::<Self>() as u64;

    pub fn new(
        Range { start, end }: Range<u64>,
        protection: Protection,
        backing: Backing,
        account: &Account,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self { start, end, protection, backing, _charge: account.charge(Self::COST)? })
    }

    /// The part of `range` that lies in it.
    pub fn clip(&self, range: &Range<u64>) -> Range<u64> {
        self.start.max(range.start)..self.end.min(range.end)
    }

    /// The flags of a page's entry. A private page is writable only while it is `exclusive`.
    pub(super) fn flags(&self, exclusive: bool) -> u64 {
        let shared = self.backing.shared_at(0).map(|(object, _)| object);
        let when = |condition, flag| if condition { flag } else { 0 };
        PRESENT
            | DIRTY
            | when(self.protection.can_read(), USER)
            | when(self.protection.can_write() && (exclusive || shared.is_some()), WRITABLE)
            | when(!self.protection.can_execute(), NO_EXECUTE)
            | when(shared.is_some_and(|object| object.is_device()), UNCACHED)
    }
}

/// Regions that do not overlap, by their end.
#[derive(Default)]
pub struct Regions(BTreeMap<u64, Region>);

impl Regions {
    pub fn at(&self, address: u64) -> Option<&Region> {
        self.within(address..address.checked_add(1)?).next()
    }

    /// Those that overlap a range.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = &Region> {
        let from_start = self.0.range(range.start + 1..).map(|(_, region)| region);
        from_start.take_while(move |region| region.start < range.end)
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.within(range).next().is_none()
    }

    pub fn cover(&self, range: Range<u64>) -> bool {
        let reach = |reached, region: &Region| (region.start <= reached).then_some(region.end);
        self.within(range.clone()).try_fold(range.start, reach) >= Some(range.end)
    }

    /// The highest place in `bounds` with room for `len` bytes.
    pub fn find_room(&self, len: u64, bounds: Range<u64>) -> Option<u64> {
        let mut top = self.at(bounds.end).map_or(bounds.end, |region| region.start);
        for region in self.0.range(..=top).rev().map(|(_, region)| region) {
            if top - region.end >= len {
                break;
            }
            top = region.start;
        }
        top.checked_sub(len).filter(|&start| start >= bounds.start)
    }

    /// Adds a region in a free place.
    pub(super) fn insert(&mut self, region: Region) {
        let (start, end) = (region.start, region.end);
        self.0.insert(end, region);
        self.join(start);
        self.join(end);
    }

    /// Makes both ends of a range fall between regions.
    pub(super) fn split(
        &mut self,
        range: &Range<u64>,
        account: &Account,
    ) -> Result<(), OutOfMemory> {
        for at in [range.start, range.end] {
            if let Some((_, upper)) = self.0.range_mut(at + 1..).next()
                && upper.start < at
            {
                let lower = Region {
                    _charge: account.overdraw(Region::COST)?,
                    start: core::mem::replace(&mut upper.start, at),
                    end: at,
                    protection: upper.protection,
                    backing: upper.backing.clone(),
                };
                self.0.insert(at, lower);
            }
        }
        Ok(())
    }

    /// Frees a range. Only a hole in the middle of a region needs a new record, so a program that
    /// has run out of those can still unmap.
    pub(super) fn remove(
        &mut self,
        range: &Range<u64>,
        account: &Account,
    ) -> Result<(), OutOfMemory> {
        if self.at(range.start).is_some_and(|r| r.start < range.start && r.end > range.end) {
            self.split(&(range.start..range.start), account)?;
        }
        while let Some(end) = { self.within(range.clone()).next().map(|region| region.end) }
            && let Some(mut region) = self.0.remove(&end)
        {
            if region.start < range.start {
                region.end = range.start;
            } else if region.end > range.end {
                region.start = range.end;
            } else {
                continue;
            }
            self.0.insert(region.end, region);
        }
        Ok(())
    }

    /// Changes the protection of a range that has been split.
    pub(super) fn protect(&mut self, range: Range<u64>, protection: Protection) {
        for (_, region) in self.0.range_mut(range.start + 1..=range.end) {
            region.protection = protection;
        }
        let mut at = Some(range.start);
        while let Some(boundary) = at.filter(|&boundary| boundary <= range.end) {
            self.join(boundary);
            at = self.0.range(boundary + 1..).next().map(|(&end, _)| end);
        }
    }

    /// Makes one region of the two that meet at an address, if they are alike.
    fn join(&mut self, at: u64) {
        let mut from_here = self.0.range_mut(at..).map(|(_, region)| region);
        if let (Some(lower), Some(upper)) = (from_here.next(), from_here.next())
            && (lower.end, upper.start) == (at, at)
            && lower.protection == upper.protection
            && lower.backing.identity() == upper.backing.identity()
        {
            upper.start = lower.start;
            self.0.remove(&at);
        }
    }
}

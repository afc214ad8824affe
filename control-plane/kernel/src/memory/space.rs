//! An address space: its regions, and the page table that caches them.

use super::region::{Region, Regions};
use super::table::{ACCESSED, Entry, OWNED, Table, WRITABLE};
use super::{Account, Backing, Charge, MemoryObject, OutOfMemory, Protection, USER_END, frames};
use crate::arch::tlb::{self, Shootdown};
use crate::errno::{EACCES, ENOMEM, Errno};
use alloc::rc::Rc;
use core::ops::Range;

/// Where system calls from outside the library are sent.
#[derive(Clone)]
pub struct Dispatch {
    pub library: Range<u64>,
    pub entry: u64,
}

/// Its methods take ranges of whole pages below [`USER_END`] that are not empty.
pub struct AddressSpace {
    pub regions: Regions,
    pub dispatch: Option<Dispatch>,
    pub(super) table: Table,
    /// Whether any page may have been mapped on a guess.
    pub(super) has_guessed: core::cell::Cell<bool>,
    _charge: Charge,
}

impl AddressSpace {
    pub fn new(account: &Account) -> Result<Self, OutOfMemory> {
        Ok(Self {
            regions: Regions::default(),
            dispatch: None,
            table: Table::with_kernel(account)?,
            has_guessed: false.into(),
            // A map's first node has room for many regions.
            _charge: account.charge(1024)?,
        })
    }

    pub fn root(&self) -> u64 {
        self.table.root()
    }

    /// A copy whose private pages are shared until either side writes to them.
    pub fn fork(&self) -> Result<Self, OutOfMemory> {
        let account = &self.table.account;
        let mut child = Self::new(account)?;
        (child.dispatch, child.has_guessed) = (self.dispatch.clone(), self.has_guessed.clone());
        for Region { start, end, protection, backing, .. } in self.regions.within(0..USER_END) {
            child.regions.insert(Region::new(*start..*end, *protection, backing.clone(), account)?);
        }
        let _shootdown = Shootdown::begin(self.root(), 0..USER_END);
        for (start, run) in self.table.runs(0..USER_END) {
            let pairs = run.iter().zip(child.table.make_slots(start)?);
            frames::share(pairs.filter_map(|(ours, theirs)| {
                let owned = ours.get().has(OWNED);
                if owned {
                    ours.set(Entry(ours.get().0 & !WRITABLE));
                }
                theirs.set(ours.get());
                owned.then(|| ours.get().address())
            }));
        }
        Ok(child)
    }

    /// Maps a range, in place of whatever was there.
    pub fn map(
        &mut self,
        range: Range<u64>,
        protection: Protection,
        backing: Backing,
    ) -> Result<(), Errno> {
        if !backing.allows(protection) {
            return Err(EACCES);
        }
        let region = Region::new(range.clone(), protection, backing, &self.table.account)?;
        self.unmap(range)?;
        self.regions.insert(region);
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), OutOfMemory> {
        self.regions.remove(&range, &self.table.account)?;
        // That may have freed an object's frames, but nothing takes one before its entry has gone.
        self.forget(range);
        Ok(())
    }

    pub fn protect(&mut self, range: Range<u64>, protection: Protection) -> Result<(), Errno> {
        if !self.regions.cover(range.clone()) {
            return Err(ENOMEM);
        }
        if !self.regions.within(range.clone()).all(|region| region.backing.allows(protection)) {
            return Err(EACCES);
        }
        self.regions.split(&range, &self.table.account)?;
        self.regions.protect(range.clone(), protection);
        let mut shootdown = None;
        for region in self.regions.within(range.clone()) {
            for (_, slot) in self.table.mapped(region.clip(&range)) {
                shootdown.get_or_insert_with(|| Shootdown::begin(self.root(), range.clone()));
                let entry = slot.get();
                let kept = entry.address() | entry.0 & (OWNED | ACCESSED);
                slot.set(Entry(kept | region.flags(entry.is_exclusive())));
            }
        }
        Ok(())
    }

    /// Moves the first `len` bytes of a range to a fresh mapping at `to`, and unmaps the range.
    pub fn relocate(&mut self, old: Range<u64>, len: u64, to: u64) -> Result<(), OutOfMemory> {
        // Whatever can fail comes first.
        self.regions.split(&old, &self.table.account)?;
        let from = old.start..old.start + len;
        let target = |page: u64| self.table.make_slots(page - from.start + to);
        self.table.mapped(from.clone()).try_for_each(|(page, _)| target(page).map(drop))?;
        let _shootdown = Shootdown::begin(self.root(), from.clone());
        for (page, slot) in self.table.mapped(from.clone()) {
            target(page)?[0].set(slot.take());
        }
        self.unmap(old)
    }

    /// Drops the pages of a range, so that the next touch finds its backing again.
    pub fn forget(&mut self, range: Range<u64>) {
        let (root, mut shootdown) = (self.root(), None);
        self.table.clear(range.clone(), &mut || {
            shootdown.get_or_insert_with(|| Shootdown::begin(root, range.clone()));
        });
    }

    /// Drops every mapping of part of an object. Private copies of its pages stay.
    pub fn forget_object(&self, target: &Rc<MemoryObject>, offsets: Range<u64>) {
        for region in self.regions.within(0..USER_END) {
            if let Backing::Object { object, bias, .. } = &region.backing
                && Rc::ptr_eq(object, target)
            {
                let first = bias.wrapping_add(region.start);
                let address =
                    |offset: u64| region.start.saturating_add(offset.saturating_sub(first));
                let range = region.clip(&(address(offsets.start)..address(offsets.end)));
                let mut shootdown = None;
                for (_, slot) in self.table.mapped(range.clone()) {
                    if !slot.get().has(OWNED) {
                        shootdown
                            .get_or_insert_with(|| Shootdown::begin(self.root(), range.clone()));
                        slot.take();
                    }
                }
            }
        }
    }

    /// Frees the pages that were mapped on a guess and never used.
    pub fn reclaim(&self) {
        if self.has_guessed.take() {
            let _shootdown = Shootdown::begin(self.root(), 0..USER_END);
            let unused =
                self.table.mapped(0..USER_END).filter(|(_, slot)| !slot.get().has(ACCESSED));
            unused.for_each(|(_, slot)| self.table.release(slot.take()));
        }
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        tlb::retire(self.root());
    }
}

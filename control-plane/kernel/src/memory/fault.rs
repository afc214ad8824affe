//! Filling the page table on demand, several pages to a fault where that is likely to pay.

use super::region::Region;
use super::table::{ACCESSED, Entry, LEAF_SPAN, OWNED, PRESENT, Slot, WRITABLE};
use super::{AddressSpace, Backing, Frame, OutOfMemory, PAGE, page_of, physical};
use crate::arch::tlb::Shootdown;
use core::ops::Range;

/// The aligned span around a fault in which an object's resident pages are mapped too.
const OBJECT_SPAN: u64 = 128 * PAGE;
/// How many fresh pages to map ahead, when at least half of as many behind the fault are in use.
const GUESSES: [u64; 4] = [4, 16, 64, 192];
/// No guesses are made with less of the grant left.
const GUESSING_RESERVE: u64 = 4 << 20;

#[repr(align(4096))]
struct Zeros(#[expect(dead_code, reason = "only programs read it")] [u8; PAGE as usize]);

/// Stands in for anonymous pages that have only been read.
static ZEROS: Zeros = Zeros([0; _]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unmapped,
    Forbidden,
    /// The page lies beyond its object, or the object was revoked.
    PastEnd,
    NoMemory,
}

impl From<OutOfMemory> for Fault {
    fn from(_: OutOfMemory) -> Self {
        Self::NoMemory
    }
}

impl AddressSpace {
    /// Serves a program's page fault.
    pub fn fault(&self, address: u64, access: Access) -> Result<(), Fault> {
        let page = page_of(address);
        let region = self.region_for(page, access)?;
        let before = self.table.entry(page);
        self.fill(region, page, access)?;
        match &region.backing {
            _ if before.has(OWNED) => self.unprotect_around(region, page),
            Backing::Zeros => self.guess_ahead(region, page),
            Backing::Object { .. } if before.has(PRESENT) => {}
            Backing::Object { object, bias, .. } => {
                let flags = region.flags(false) | ACCESSED;
                for (page, slot) in self.around(region, page, OBJECT_SPAN) {
                    if !slot.get().has(PRESENT)
                        && let Some(frame) = object.resident(bias.wrapping_add(page))
                    {
                        slot.set(Entry(frame | flags));
                    }
                }
            }
        }
        Ok(())
    }

    /// Maps every page of a range as if it had been touched.
    pub fn populate(&self, range: Range<u64>, access: Access) -> Result<(), Fault> {
        range.step_by(PAGE as usize).try_for_each(|page| self.touch(page, access).map(drop))
    }

    pub(super) fn touch(&self, page: u64, access: Access) -> Result<Entry, Fault> {
        self.fill(self.region_for(page, access)?, page, access)
    }

    fn region_for(&self, page: u64, access: Access) -> Result<&Region, Fault> {
        let region = self.regions.at(page).ok_or(Fault::Unmapped)?;
        let allowed = match access {
            Access::Read => region.protection.can_read(),
            Access::Write => region.protection.can_write(),
            Access::Execute => region.protection.can_execute(),
        };
        allowed.then_some(region).ok_or(Fault::Forbidden)
    }

    /// Makes one page's entry allow an access that its region does.
    fn fill(&self, region: &Region, page: u64, access: Access) -> Result<Entry, Fault> {
        let slot = &self.table.make_slots(page)?[0];
        let (old, zeros) = (slot.get(), physical::address_of(&ZEROS));
        let source = match &region.backing {
            _ if old.has(PRESENT) => old.address(),
            Backing::Zeros => zeros,
            Backing::Object { object, bias, .. } => object.commit(bias.wrapping_add(page))?,
        };
        let flags = region.flags(old.is_exclusive()) | ACCESSED;
        if access != Access::Write || flags & WRITABLE != 0 {
            slot.add(source | flags);
            return Ok(slot.get());
        }
        let account = &self.table.account;
        let copy =
            if source == zeros { Frame::new(account) } else { Frame::copy_of(source, account) }?;
        let _shootdown = old.has(PRESENT).then(|| Shootdown::begin(self.root(), page..page + PAGE));
        slot.set(Entry::owning(copy, flags | WRITABLE));
        self.table.release(old);
        Ok(slot.get())
    }

    /// The region's slots in the aligned span that holds a page.
    fn around(&self, region: &Region, page: u64, span: u64) -> impl Iterator<Item = (u64, &Slot)> {
        let start = page - page % span;
        let runs = self.table.runs(region.clip(&(start..start + span)));
        runs.flat_map(|(start, run)| (start..).step_by(PAGE as usize).zip(run))
    }

    /// When the other side of a fork has gone, one fault makes a whole table writable again.
    fn unprotect_around(&self, region: &Region, page: u64) {
        let is_due = |entry: Entry| !entry.has(WRITABLE) && entry.is_exclusive();
        if region.protection.can_write() && is_due(self.table.entry(page ^ PAGE)) {
            let due = self.around(region, page, LEAF_SPAN).filter(|(_, slot)| is_due(slot.get()));
            due.for_each(|(_, slot)| slot.add(WRITABLE));
        }
    }

    /// Maps zeros ahead of a growing heap or stack. They stay unmarked until used, so that
    /// [`AddressSpace::reclaim`] can take back a wrong guess.
    fn guess_ahead(&self, region: &Region, page: u64) {
        let account = &self.table.account;
        if !region.protection.can_write() || account.available() < GUESSING_RESERVE {
            return;
        }
        let pages = |start: u64, count: u64| region.clip(&(start..start + count * PAGE));
        let above = |count| pages(page + PAGE, count);
        let below = |count: u64| region.clip(&(page.saturating_sub(count * PAGE)..page));
        let streak = |behind: &dyn Fn(u64) -> Range<u64>| {
            let is_used = |(_, slot): &(u64, &Slot)| slot.get().has(OWNED | ACCESSED);
            let used = |count| self.table.mapped(behind(count)).filter(is_used).count() as u64;
            GUESSES.into_iter().take_while(|&count| 2 * used(count) >= count).last()
        };
        let ahead = streak(&below).map(above).or_else(|| streak(&above).map(below));
        let _ = ahead.unwrap_or_default().step_by(PAGE as usize).try_for_each(|page| {
            let slot = &self.table.make_slots(page)?[0];
            if !slot.get().has(PRESENT) {
                slot.set(Entry::owning(Frame::new(account)?, region.flags(true)));
                self.has_guessed.set(true);
            }
            Ok::<_, OutOfMemory>(())
        });
    }
}

//! Memory that exists apart from any address space, and can be mapped into several.

use super::table::{Entry, PRESENT, Table};
use super::{
    Account, Charge, Fault, Frame, OutOfMemory, PAGE, USER_END, frames, page_of, physical,
};
use crate::errno::{EACCES, EBUSY, EINVAL, Errno};
use alloc::{boxed::Box, rc::Rc, vec};
use arrakis_drivers::hal::Mmio;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use zerocopy::{Immutable, IntoBytes};

pub struct MemoryObject {
    /// In whole pages. Revoking the object makes it 0.
    len: Cell<u64>,
    pages: Pages,
}

enum Pages {
    /// Zeros until touched.
    Sparse {
        table: RefCell<Table>,
        pins: Cell<u32>,
        /// Every page below this offset has a frame.
        committed: Cell<u64>,
        _charge: Charge,
    },
    /// Another application's, until they are revoked.
    Lent { pages: RefCell<Option<Pinned>>, _charge: Charge },
    /// Read-only RAM from this address, which outlives every application.
    Image(u64),
    /// A device's registers from this address.
    Registers(u64),
    /// A page of each of several devices' registers, or none.
    Doorbells(Box<[Cell<Option<u64>>]>),
}

impl MemoryObject {
    pub fn sparse(len: u64, account: &Account) -> Result<Rc<Self>, Errno> {
        if len == 0 || len > USER_END {
            return Err(EINVAL);
        }
        let len = len.next_multiple_of(PAGE);
        let pages = Pages::Sparse {
            table: RefCell::new(Table::new(len, account)?),
            pins: Cell::new(0),
            committed: Cell::new(0),
            _charge: account.charge(size_of::<Self>() as u64)?,
        };
        Ok(Rc::new(Self { len: Cell::new(len), pages }))
    }

    /// Shows applications the pages that hold a value, which must start on a page and have the
    /// rest of its last page to itself.
    pub fn image<T: ?Sized>(value: &'static T) -> Self {
        let len = (size_of_val(value) as u64).next_multiple_of(PAGE);
        Self { len: Cell::new(len), pages: Pages::Image(physical::address_of(value)) }
    }

    pub fn registers(range: Range<u64>) -> Self {
        Self { len: Cell::new(range.end - range.start), pages: Pages::Registers(range.start) }
    }

    /// With no page there yet.
    pub fn doorbells(pages: usize) -> Self {
        let len = Cell::new(pages as u64 * PAGE);
        Self { len, pages: Pages::Doorbells(vec![Cell::new(None); pages].into()) }
    }

    /// Sets one page of [`doorbells`](Self::doorbells). Mappings of what was there must then be removed.
    pub fn show(&self, page: usize, registers: Option<u64>) {
        if let Pages::Doorbells(pages) = &self.pages {
            pages[page].set(registers);
        }
    }

    pub fn lent(pages: Pinned, account: &Account) -> Result<Self, OutOfMemory> {
        let charge = account.charge(size_of::<Self>() as u64)?;
        let len = Cell::new(pages.0.len());
        Ok(Self { len, pages: Pages::Lent { pages: RefCell::new(Some(pages)), _charge: charge } })
    }

    pub fn len(&self) -> u64 {
        self.len.get()
    }

    pub fn is_writable(&self) -> bool {
        !matches!(self.pages, Pages::Image(_))
    }

    pub fn is_device(&self) -> bool {
        matches!(self.pages, Pages::Registers(_) | Pages::Doorbells(_))
    }

    /// Makes every later fault on it fail. Present mappings must have been removed.
    pub fn revoke(&self) {
        self.len.set(0);
        if let Pages::Lent { pages, .. } = &self.pages {
            pages.take();
        }
    }

    /// The frame behind a page, if it has one yet.
    pub fn resident(&self, offset: u64) -> Option<u64> {
        match &self.pages {
            _ if offset >= self.len() => None,
            Pages::Image(start) | Pages::Registers(start) => Some(start + offset),
            Pages::Doorbells(pages) => pages[(offset / PAGE) as usize].get(),
            Pages::Lent { pages, .. } => pages.borrow().as_ref()?.0.resident(offset),
            Pages::Sparse { table, .. } => {
                Some(table.borrow().entry(offset)).filter(|e| e.has(PRESENT)).map(Entry::address)
            }
        }
    }

    /// One byte, without touching its page.
    pub fn peek(&self, offset: u64) -> u8 {
        let within = offset % PAGE;
        self.resident(offset - within).map_or(0, |page| frames::window(page).read(within as usize))
    }

    /// Writes a value at its start, if that page has been touched.
    pub fn poke(&self, value: impl IntoBytes + Immutable) {
        if let Some(page) = self.resident(0) {
            frames::window(page).write(0, value);
        }
    }

    /// The frame behind a page.
    pub fn commit(&self, offset: u64) -> Result<u64, Fault> {
        match (self.resident(offset), &self.pages) {
            (Some(address), _) => Ok(address),
            (None, Pages::Sparse { table, .. }) if offset < self.len() => {
                let table = table.borrow();
                let slot = &table.make_slots(offset)?[0];
                slot.set(Entry::owning(Frame::new(&table.account)?, 0));
                Ok(slot.get().address())
            }
            (None, _) => Err(Fault::PastEnd),
        }
    }

    /// Frees the frames in a range, after `unmap` has removed every mapping of them.
    pub fn discard(&self, range: Range<u64>, unmap: impl FnOnce()) -> Result<(), Errno> {
        match &self.pages {
            Pages::Sparse { pins, .. } if pins.get() > 0 => Err(EBUSY),
            Pages::Sparse { table, committed, .. } => {
                unmap();
                committed.set(0);
                table.borrow_mut().clear(range, &mut || {});
                Ok(())
            }
            _ => Err(EACCES),
        }
    }

    /// Commits pages until `should_stop`, and returns whether all are. It starts only if all will fit.
    pub fn commit_all(&self, should_stop: impl Fn() -> bool) -> Result<bool, Errno> {
        let Pages::Sparse { table, committed, .. } = &self.pages else { return Err(EACCES) };
        if committed.get() == 0 {
            let missing = self.len() - table.borrow().mapped(0..self.len()).count() as u64 * PAGE;
            let tables = self.len() / 256 + 3 * PAGE;
            table.borrow().account.afford(missing + tables.min(3 * missing))?;
        }
        while committed.get() < self.len() {
            self.commit(committed.get()).map_err(|_| OutOfMemory)?;
            committed.set(committed.get() + PAGE);
            if committed.get().is_multiple_of(32 * PAGE) && should_stop() {
                break;
            }
        }
        Ok(committed.get() == self.len())
    }

    pub fn pin(self: &Rc<Self>) -> Result<Pinned, Errno> {
        let Pages::Sparse { pins, .. } = &self.pages else { return Err(EACCES) };
        self.commit_all(|| false)?;
        pins.set(pins.get() + 1);
        Ok(Pinned(self.clone()))
    }

    /// Pins an untouched object on the RAM from `start`, which is carved and no other object's, and zeroes that.
    pub fn pin_at(self: &Rc<Self>, start: u64) -> Result<Pinned, Errno> {
        let Pages::Sparse { table, .. } = &self.pages else { return Err(EACCES) };
        let (table, offsets) = (table.borrow(), (0..self.len()).step_by(PAGE as usize));
        if table.mapped(0..self.len()).next().is_some() {
            return Err(EBUSY);
        }
        offsets.clone().try_for_each(|offset| table.make_slots(offset).map(drop))?;
        for offset in offsets {
            frames::zero(start + offset);
            table.make_slots(offset)?[0].set(Entry((start + offset) | PRESENT));
        }
        self.pin()
    }
}

/// Keeps a memory object's frames where they are, for a device or another application.
pub struct Pinned(Rc<MemoryObject>);

impl Pinned {
    pub fn pages(&self) -> u64 {
        self.0.len() / PAGE
    }

    /// The physical address of each page.
    pub fn frames(&self) -> impl Iterator<Item = u64> {
        (0..self.pages()).map(|page| self.0.resident(page * PAGE).expect("pinned pages stay"))
    }

    #[allow(unsafe_code)]
    pub fn word(&self, offset: u64) -> &AtomicU64 {
        let frame = self.0.resident(page_of(offset)).filter(|_| offset.is_multiple_of(8));
        let address = frame.expect("an aligned offset within the object") + offset % PAGE;
        // SAFETY: the word is aligned, and its frame stays for as long as this pin.
        unsafe { &*physical::pointer(address) }
    }
}

impl Clone for Pinned {
    fn clone(&self) -> Self {
        if let Pages::Sparse { pins, .. } = &self.0.pages {
            pins.set(pins.get() + 1);
        }
        Self(self.0.clone())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Pages::Sparse { pins, .. } = &self.0.pages {
            pins.set(pins.get() - 1);
        }
    }
}

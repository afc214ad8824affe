//! A sparse map from pages to frames, in the CPU's format. Memory objects use it too.

#![allow(unsafe_code)]

use super::{Account, Frame, OutOfMemory, PAGE, frames, physical};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const PRESENT: u64 = 1;
pub const WRITABLE: u64 = 1 << 1;
pub const USER: u64 = 1 << 2;
pub const UNCACHED: u64 = 3 << 3;
/// Clear only on a page of zeros that was mapped on a guess and has not been used.
pub const ACCESSED: u64 = 1 << 5;
/// Always set, which spares the CPU a write.
pub const DIRTY: u64 = 1 << 6;
/// The entry holds a reference to its frame.
pub const OWNED: u64 = 1 << 9;
pub const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// No memory object is so long.
const ADDRESS_SPACE: u64 = 1 << 47;
const SLOTS: usize = 512;
const LEAF_SHIFT: u32 = 12;
/// The addresses that one lowest-level table covers.
pub const LEAF_SPAN: u64 = SLOTS as u64 * PAGE;

#[derive(Clone, Copy, Default)]
pub struct Entry(pub u64);

impl Entry {
    pub fn owning(frame: Frame, flags: u64) -> Self {
        Self(frame.into_address() | flags | PRESENT | OWNED)
    }

    pub fn has(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    pub fn address(self) -> u64 {
        self.0 & ADDRESS
    }

    /// Whether a write through it could be seen by nobody else.
    pub fn is_exclusive(self) -> bool {
        self.has(OWNED) && !frames::is_shared(self.address())
    }
}

#[repr(transparent)]
pub struct Slot(AtomicU64);

impl Slot {
    pub fn get(&self) -> Entry {
        Entry(self.0.load(Relaxed))
    }

    pub fn set(&self, entry: Entry) {
        self.0.store(entry.0, Relaxed);
    }

    /// Safe while other CPUs use the entry, and may be marking it accessed.
    pub fn add(&self, flags: u64) {
        self.0.fetch_or(flags, Relaxed);
    }

    pub fn take(&self) -> Entry {
        let entry = self.get();
        self.set(Entry(0));
        entry
    }
}

pub struct Table {
    root: Frame,
    /// How far to shift an address for its place in the root.
    root_shift: u32,
    len: u64,
    pub account: Account,
}

impl Table {
    /// Covers `0..len` with as few levels as will do.
    pub fn new(len: u64, account: &Account) -> Result<Self, OutOfMemory> {
        let root_shift = [12, 21, 30].into_iter().find(|shift| len <= 512 << shift).unwrap_or(39);
        Ok(Self { root: Frame::new(account)?, root_shift, len, account: account.clone() })
    }

    /// A table that a CPU can run on, with the kernel in its top half.
    pub fn with_kernel(account: &Account) -> Result<Self, OutOfMemory> {
        let table = Self::new(ADDRESS_SPACE, account)?;
        let pairs = table.slots(table.root()).iter().zip(table.slots(physical::kernel_root()));
        pairs.skip(SLOTS / 2).for_each(|(ours, kernel)| ours.set(kernel.get()));
        Ok(table)
    }

    fn is_address_space(&self) -> bool {
        self.len == ADDRESS_SPACE
    }

    pub fn root(&self) -> u64 {
        self.root.address()
    }

    fn slots(&self, node: u64) -> &[Slot; SLOTS] {
        // SAFETY: `node` is one of this table's, and those are freed only through `&mut self`.
        unsafe { &*physical::pointer(node) }
    }

    fn place(address: u64, shift: u32) -> usize {
        (address >> shift) as usize % SLOTS
    }

    pub fn slot(&self, address: u64) -> Option<&Slot> {
        let (mut node, mut shift) = ((address < self.len).then(|| self.root())?, self.root_shift);
        while shift > LEAF_SHIFT {
            let entry = self.slots(node)[Self::place(address, shift)].get();
            (node, shift) = (entry.has(PRESENT).then(|| entry.address())?, shift - 9);
        }
        Some(&self.slots(node)[Self::place(address, shift)])
    }

    pub fn entry(&self, address: u64) -> Entry {
        self.slot(address).map(Slot::get).unwrap_or_default()
    }

    /// The slots from `address` to the end of its lowest-level table, which is made if need be.
    pub fn make_slots(&self, address: u64) -> Result<&[Slot], OutOfMemory> {
        assert!(address < self.len);
        let (mut node, mut shift) = (self.root(), self.root_shift);
        while shift > LEAF_SHIFT {
            let slot = &self.slots(node)[Self::place(address, shift)];
            if !slot.get().has(PRESENT) {
                let frame = Frame::new(&self.account)?;
                if self.is_address_space() {
                    self.account.take_table()?;
                }
                slot.set(Entry::owning(frame, WRITABLE | USER | ACCESSED));
            }
            (node, shift) = (slot.get().address(), shift - 9);
        }
        Ok(&self.slots(node)[Self::place(address, shift)..])
    }

    /// The runs of slots that exist in a range of whole pages, each with its first address.
    pub fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[Slot])> {
        let (mut next, end) = (range.start, range.end.min(self.len));
        core::iter::from_fn(move || {
            let (mut node, mut shift) = (self.root(), self.root_shift);
            while next < end {
                let slots = &self.slots(node)[Self::place(next, shift)..];
                if shift == LEAF_SHIFT {
                    let run = &slots[..slots.len().min(((end - next) / PAGE) as usize)];
                    let after = next + run.len() as u64 * PAGE;
                    return Some((core::mem::replace(&mut next, after), run));
                } else if slots[0].get().has(PRESENT) {
                    (node, shift) = (slots[0].get().address(), shift - 9);
                } else {
                    next = ((next >> shift) + 1) << shift;
                    (node, shift) = (self.root(), self.root_shift);
                }
            }
            None
        })
    }

    /// The slots in a range that map something, each with its address.
    pub fn mapped(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Slot)> {
        self.runs(range)
            .flat_map(|(start, run)| (start..).step_by(PAGE as usize).zip(run))
            .filter(|(_, slot)| slot.get().has(PRESENT))
    }

    pub fn release(&self, entry: Entry) {
        if entry.has(OWNED) {
            frames::release(entry.address(), &self.account);
        }
    }

    /// Empties a range of whole pages, and frees the tables that are then empty. It calls `notice`
    /// before any change.
    pub fn clear(&mut self, range: Range<u64>, notice: &mut impl FnMut()) {
        let range = range.start..range.end.min(self.len);
        self.clear_below(self.root(), self.root_shift, range, notice);
    }

    fn clear_below(&self, node: u64, shift: u32, range: Range<u64>, notice: &mut impl FnMut()) {
        if shift == LEAF_SHIFT {
            let count = (range.end.saturating_sub(range.start) / PAGE) as usize;
            let run = &self.slots(node)[Self::place(range.start, shift)..][..count];
            if let Some(first) = run.iter().position(|slot| slot.get().has(PRESENT)) {
                notice();
                run[first..].iter().for_each(|slot| self.release(slot.take()));
            }
            return;
        }
        let mut start = range.start;
        while start < range.end {
            let end = range.end.min(((start >> shift) + 1) << shift);
            let slot = &self.slots(node)[Self::place(start, shift)];
            let mut emptied = |child| {
                self.clear_below(child, shift - 9, start..end, notice);
                end - start == 1 << shift
                    || self.slots(child).iter().all(|slot| !slot.get().has(PRESENT))
            };
            if slot.get().has(PRESENT) && emptied(slot.get().address()) {
                notice();
                self.release(slot.take());
                if self.is_address_space() {
                    self.account.return_table();
                }
            }
            start = end;
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.clear(0..self.len, &mut || {});
    }
}

//! The kernel's heap, of a fixed size.
//!
//! Applications cannot exhaust it: each may fill only its [`allowance`], and the heap is twice the
//! size that those can add up to.

#![allow(unsafe_code)]

use super::{Ram, physical};
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};
use spin::mutex::SpinMutex;
use talc::base::{Talc, binning::DefaultBinning};
use talc::source::Manual;

/// For the drivers, the console and the boot image's index.
const FOR_THE_KERNEL: u64 = 3 << 20;

struct Heap(SpinMutex<Talc<Manual, DefaultBinning>>);

#[global_allocator]
static HEAP: Heap = Heap(SpinMutex::new(Talc::new(Manual)));

/// How much of a memory grant may be records on the heap.
pub fn allowance(grant: u64) -> u64 {
    grant / 64
}

pub fn init(ram: &mut Ram) {
    const PIECE: u64 = 1 << 20;
    // The first piece is all that the boot page tables reach, and pays for mapping the rest.
    let first = ram.take(FOR_THE_KERNEL, physical::MAPPED_AT_BOOT);
    claim(first.unwrap_or_else(|| crate::arch::power::off(false)), FOR_THE_KERNEL);
    ram.ranges().for_each(physical::map_ram);

    let mut wanted = 2 * allowance(ram.bytes());
    let mut piece = wanted;
    while wanted > 0 && piece >= PIECE.min(wanted) {
        match ram.take(piece, u64::MAX) {
            Some(start) => {
                claim(start, piece);
                wanted = wanted.saturating_sub(piece);
            }
            None => piece /= 2,
        }
    }
}

fn claim(start: u64, len: u64) {
    // SAFETY: the range is mapped, and was taken from free memory for good.
    unsafe { HEAP.0.lock().claim(physical::pointer(start), len as usize) };
}

// SAFETY: it hands every call to `Talc`, under a lock.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a size that is not zero.
        unsafe { self.0.lock().allocate(layout) }.map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc` returned it for this layout.
        unsafe { self.0.lock().deallocate(pointer, layout) }
    }
}

//! The kernel's heap, whose size is fixed at boot.
//!
//! Applications cannot exhaust it: each may fill only its [`allowance`], and the heap is twice the
//! size that those can add up to.

#![allow(unsafe_code)]

use super::{Ram, frames, physical};
use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use spin::mutex::SpinMutex;
use talc::base::{Talc, binning::DefaultBinning};
use talc::source::Manual;

/// For the drivers, the console and the boot image's index.
const FOR_THE_KERNEL: u64 = 3 << 20;
/// It grows in pieces, since free memory need not be consecutive.
const PIECE: u64 = 2 << 20;

struct Heap(SpinMutex<Talc<Manual, DefaultBinning>>);

#[global_allocator]
static HEAP: Heap = Heap(SpinMutex::new(Talc::new(Manual)));
static USED: AtomicU64 = AtomicU64::new(0);

/// The bytes that are allocated.
pub fn used() -> u64 {
    USED.load(Relaxed)
}

/// How much of a memory grant may be records on the heap.
pub(super) fn allowance(grant: u64) -> u64 {
    (512 << 10) + grant / 64
}

/// What the heap must grow by for an application with this grant.
pub fn share_of(grant: u64) -> u64 {
    (2 * allowance(grant)).next_multiple_of(PIECE)
}

pub(super) fn init(ram: &mut Ram) {
    let start = ram.take(FOR_THE_KERNEL, physical::MAPPED_AT_BOOT);
    claim(start.unwrap_or_else(|| crate::arch::power::off(false)), FOR_THE_KERNEL);
}

/// Adds the applications' shares, during boot. Consecutive pieces are claimed as one, since a claim touches
/// memory at both ends, which a hypervisor must then find.
pub fn grow(len: u64) {
    let pieces: Vec<_> = (0..len / PIECE).map(|_| frames::carve(PIECE)).collect();
    for run in pieces.chunk_by(|&first, &second| first + PIECE == second) {
        claim(run[0], run.len() as u64 * PIECE);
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
        let Some(block) = (unsafe { self.0.lock().allocate(layout) }) else { return null_mut() };
        USED.fetch_add(layout.size() as u64, Relaxed);
        block.as_ptr()
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USED.fetch_sub(layout.size() as u64, Relaxed);
        // SAFETY: the caller promises that `alloc` returned it for this layout.
        unsafe { self.0.lock().deallocate(pointer, layout) }
    }
}

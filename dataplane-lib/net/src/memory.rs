//! Where socket buffers come from.

#![allow(unsafe_code)]

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use core::ptr::NonNull;

pub(crate) const PAGE: usize = 4096;

/// Demand-paged memory. Every length, and every offset into an allocation, is a multiple of 4 KiB.
///
/// # Safety
/// An allocation must belong to the stack alone, and stay at its address, until it is freed. Pages
/// that have been reserved must be readable and writable, from any thread, until they are discarded.
pub unsafe trait Memory {
    /// Address space, which need have no pages behind it yet.
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>>;

    /// Gives back an allocation, with any pages that are still reserved in it.
    ///
    /// # Safety
    /// The range is a whole allocation of this source, and is not used again.
    unsafe fn free(&mut self, start: NonNull<u8>, len: usize);

    /// Puts pages behind a part of an allocation that has none, or says that there are none to be had.
    fn reserve(&mut self, start: NonNull<u8>, len: usize) -> bool;

    /// Takes away whatever pages are behind a part of an allocation.
    ///
    /// # Safety
    /// The range lies in an allocation of this source, and is reserved again before it is used.
    unsafe fn discard(&mut self, start: NonNull<u8>, len: usize);
}

/// The global allocator. An open socket keeps the pages that it has touched.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

// SAFETY: the global allocator's blocks are exclusive, fixed and usable throughout.
unsafe impl Memory for Heap {
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        // With no alignment asked, allocators hand over fresh pages without writing to them.
        let layout = Layout::array::<u8>(len).ok().filter(|layout| layout.size() > 0)?;
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { alloc_zeroed(layout) })
    }

    unsafe fn free(&mut self, start: NonNull<u8>, len: usize) {
        // SAFETY: `allocate` made the block, with this layout.
        unsafe { dealloc(start.as_ptr(), Layout::from_size_align_unchecked(len, 1)) }
    }

    fn reserve(&mut self, _: NonNull<u8>, _: usize) -> bool {
        true
    }

    unsafe fn discard(&mut self, _: NonNull<u8>, _: usize) {}
}

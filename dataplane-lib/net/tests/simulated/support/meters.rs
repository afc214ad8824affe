//! Memory that faults where a stack has not reserved it, and counts of what the stack asks for.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::rc::Rc;

use arrakis_net::Memory;

const PAGE: usize = 4096;

#[derive(Default)]
struct Usage {
    pages: BTreeSet<usize>,
    limit: Option<usize>,
    calls: usize,
}

#[derive(Clone, Default)]
pub struct Paged(Rc<RefCell<Usage>>);

impl Paged {
    pub fn resident(&self) -> usize {
        self.0.borrow().pages.len() * PAGE
    }

    pub fn calls(&self) -> usize {
        self.0.borrow().calls
    }

    pub fn set_limit(&self, bytes: Option<usize>) {
        self.0.borrow_mut().limit = bytes;
    }
}

fn pages(start: NonNull<u8>, len: usize) -> impl Iterator<Item = usize> {
    (start.addr().get()..start.addr().get() + len).step_by(PAGE)
}

/// Replaces whatever is mapped at `start`, or maps anywhere if that is null.
unsafe fn map(start: *mut u8, len: usize, protection: i32) -> *mut u8 {
    let fixed = if start.is_null() { 0 } else { libc::MAP_FIXED };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | fixed;
    // SAFETY: the caller owns the range, if it names one.
    let address = unsafe { libc::mmap(start.cast(), len, protection, flags, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address.cast()
}

// SAFETY: each allocation is a private mapping of its own, accessible where it is reserved.
unsafe impl Memory for Paged {
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: no range is named.
        NonNull::new(unsafe { map(std::ptr::null_mut(), len, libc::PROT_NONE) })
    }

    unsafe fn free(&mut self, start: NonNull<u8>, len: usize) {
        // SAFETY: the caller gives the mapping up.
        unsafe {
            self.discard(start, len);
            libc::munmap(start.as_ptr().cast(), len);
        }
    }

    fn reserve(&mut self, start: NonNull<u8>, len: usize) -> bool {
        let wanted = self.resident() + len;
        let mut usage = self.0.borrow_mut();
        usage.calls += 1;
        if usage.limit.is_some_and(|limit| wanted > limit) {
            return false;
        }
        assert!(pages(start, len).all(|page| usage.pages.insert(page)), "reserved twice");
        // SAFETY: the stack passes a part of one of our mappings, which held nothing.
        unsafe { map(start.as_ptr(), len, libc::PROT_READ | libc::PROT_WRITE) };
        true
    }

    unsafe fn discard(&mut self, start: NonNull<u8>, len: usize) {
        let mut usage = self.0.borrow_mut();
        usage.calls += 1;
        for page in pages(start, len) {
            usage.pages.remove(&page);
        }
        // SAFETY: the caller gives the pages up.
        unsafe { map(start.as_ptr(), len, libc::PROT_NONE) };
    }
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// How often this thread has called the heap.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

//! Appending, committing and trimming allocate nothing once the buffers have grown.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use caladan_log::{FileDevice, Log};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_steady_state_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let device = FileDevice::create(folder.path().join("log"), 64 << 10).unwrap();
    let mut log = Log::open(device).unwrap();
    let mut round = || {
        let before = ALLOCATIONS.get();
        for _ in 0..20 {
            for _ in 0..8 {
                log.append(&[1; 1000]).unwrap();
            }
            log.trim(log.sequences().end).unwrap();
        }
        ALLOCATIONS.get() - before
    };
    assert_ne!(round(), 0);
    assert_eq!(round(), 0);
}

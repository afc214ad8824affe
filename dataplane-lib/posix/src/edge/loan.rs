//! Using a descriptor's file without counting a reference, where no other thread could close it.

use crate::errno::Result;
use crate::file::File;
use crate::process;
use alloc::sync::Arc;
use core::ptr;

/// The file stays open for as long as `work` lasts, which must not close it.
#[inline(always)]
pub fn with_file<T>(descriptor: i32, work: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    let (process, lent) = (process::current(), &process::thread().lent);
    let mut table = process.files.lock();
    let held = &table.get(descriptor)?.file;
    let file = Arc::as_ptr(held);
    let counted = (process.thread_count() > 1 || !lent.get().is_null()).then(|| held.clone());
    drop(table);
    if counted.is_none() {
        lent.set(file);
    }
    // SAFETY: either it is counted, or this is the process's only thread. Nobody else takes files from a living
    // process, and should this thread do so or start another, `check_idle` stops it.
    let outcome = work(unsafe { &*file });
    if counted.is_none() {
        lent.set(ptr::null());
    }
    outcome
}

/// Comes before a descriptor's reference is dropped, or a thread starts that could drop one.
pub fn check_idle() {
    assert!(process::thread().lent.get().is_null(), "a descriptor is in use");
}

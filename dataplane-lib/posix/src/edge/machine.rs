//! The pages that the control plane maps for the library: the clock, the report and the root image.

use super::layout::{MACHINE_PAGE, PAGE, REPORT, ROOT_IMAGE};
use super::{host, pages};
use crate::errno::Result;
use arrakis_abi::report::Report;
use arrakis_abi::start::{MachinePage, StartInfo};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use linux_raw_sys::general::{__NR_madvise, MADV_POPULATE_WRITE, PROT_READ};

/// Maps the pages, before anything else in this module is used, and returns the root image.
pub(super) fn attach(start: &StartInfo) -> Result<&'static [u8]> {
    pages::map_for_library(MACHINE_PAGE, PAGE, PROT_READ, start.machine)?;
    pages::map_for_library(REPORT, size_of::<Report>() as u64, pages::READ_WRITE, start.report)?;
    pages::map_for_library(ROOT_IMAGE, start.root_len, PROT_READ, start.root)?;
    // SAFETY: just mapped for good, and the object is read-only.
    Ok(unsafe { core::slice::from_raw_parts(ROOT_IMAGE as *const u8, start.root_len as usize) })
}

#[inline]
fn page() -> &'static MachinePage {
    // SAFETY: mapped by `attach`; the fields that change are atomic.
    unsafe { &*(MACHINE_PAGE as *const MachinePage) }
}

/// Monotonic nanoseconds.
#[inline]
pub fn now() -> u64 {
    // SAFETY: the host lets applications read the time-stamp counter.
    page().time_at(unsafe { core::arch::x86_64::_rdtsc() })
}

/// Unix time in nanoseconds.
#[inline]
pub fn wall_time() -> u64 {
    now().wrapping_add(page().realtime_offset.load(Relaxed))
}

pub fn cpus() -> u32 {
    page().cpus
}

/// Whether some thread is waiting for this CPU.
#[inline]
pub fn cpu_is_wanted(waited: u64) -> bool {
    arrakis_queue::host::cpu_is_wanted(page(), waited)
}

pub fn report() -> &'static Report {
    // SAFETY: mapped by `attach`; it is all atomic, and any bytes are valid.
    unsafe { &*(REPORT as *const Report) }
}

/// Puts memory behind a part of the report, if the grant has that much left.
pub fn reserve(part: &[AtomicU8]) -> bool {
    let start = part.as_ptr().addr() as u64;
    let arguments =
        [start - start % PAGE, part.len() as u64 + start % PAGE, MADV_POPULATE_WRITE.into()];
    // SAFETY: changes no contents.
    unsafe { host::linux(__NR_madvise, arguments) }.is_ok()
}

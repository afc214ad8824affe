//! A vDSO, so that reading the clock costs a function call and does not enter the library.
//!
//! It is copied out of the library's image: a signal that arrives in it has interrupted the program.

use super::layout::{MACHINE_PAGE, PAGE, VDSO_PAGE};
use super::pages::{Backing, READ_WRITE, map_unchecked};
use crate::errno::Result;
use arrakis_abi::start::MachinePage;
use core::mem::offset_of;
use linux_raw_sys::general::*;

core::arch::global_asm!(
    include_str!("vdso.s"),
    machine = const MACHINE_PAGE as i64 - VDSO_PAGE as i64,
    tsc_base = const offset_of!(MachinePage, tsc_base),
    tsc_scale = const offset_of!(MachinePage, tsc_scale),
    realtime_offset = const offset_of!(MachinePage, realtime_offset),
    local_clocks = const crate::time::WALL_CLOCKS | crate::time::MONOTONIC_CLOCKS,
    wall_clocks = const crate::time::WALL_CLOCKS,
    clock_gettime = const __NR_clock_gettime,
    entry = const super::entry::ENTRY_OFFSET,
);

unsafe extern "C" {
    static arrakis_vdso: [u8; PAGE as usize];
}

pub(super) fn install() -> Result<()> {
    let flags = MAP_PRIVATE | MAP_FIXED_NOREPLACE;
    // SAFETY: replaces nothing, and fills the new page from a page of the library's image.
    unsafe {
        map_unchecked(VDSO_PAGE, PAGE, READ_WRITE, flags, Backing::Zeros)?;
        (VDSO_PAGE as *mut [u8; PAGE as usize]).copy_from(&raw const arrakis_vdso, 1);
        super::host::linux(__NR_mprotect, [VDSO_PAGE, PAGE, (PROT_READ | PROT_EXEC).into()])?;
    }
    Ok(())
}

//! This instance's part in what `arrakis status` shows.

#![allow(unsafe_code)]

use arrakis_abi::report::{Counters, Report};
use arrakis_abi::{Error, Handle, PAGE_SIZE, call};
use arrakis_queue::host;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;

/// The application's report. There is none outside Arrakis.
pub static REPORT: LazyLock<Option<&Report>> = LazyLock::new(|| {
    let (protection, flags) =
        ((libc::PROT_READ | libc::PROT_WRITE) as u32, libc::MAP_SHARED as u32);
    // SAFETY: the first call touches no memory, and the second replaces none. The mapping stays for good,
    // a report is all atomic, and any bytes are valid for it.
    unsafe {
        let handle = Handle(Error::decode(host::syscall(call::REPORT, [0; 6])).ok()?);
        Some(host::map(0, size_of::<Report>(), protection, flags, handle, 0).ok()?.cast().as_ref())
    }
});

/// The counts of one queue, volume or stack, as the report last had them.
#[derive(Debug, Default)]
pub struct Published(Counters);

impl Published {
    #[inline]
    pub fn update(&mut self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.0;
        change(&mut counters);
        if counters != self.0
            && let Some(report) = *REPORT
        {
            report.publish(counters, &mut self.0);
        }
    }
}

/// Puts memory behind a part of the report, if the grant has that much left.
pub fn reserve(part: &[AtomicU8]) -> bool {
    let within = part.as_ptr().addr() % PAGE_SIZE;
    let start = part.as_ptr().wrapping_sub(within).cast_mut().cast();
    // SAFETY: changes no contents.
    unsafe { libc::madvise(start, within + part.len(), libc::MADV_POPULATE_WRITE) == 0 }
}

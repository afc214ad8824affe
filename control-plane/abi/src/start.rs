//! What the loader finds when it starts.
//!
//! The control plane maps the loader's segments, gives it a stack, and enters it as the C function
//! `extern "C" fn(&StartInfo) -> !`. An application's first process has id 1. It adopts orphans and gets
//! the operator's signals; when it exits the application ends, with its status.

use crate::Handle;
use core::sync::atomic::{AtomicU32, AtomicU64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StartInfo {
    /// 0 at first, and afterwards the argument of [`REEXEC`](crate::call::REEXEC).
    pub resume: u64,
    /// A read-only memory object that holds the [root image](crate::root).
    pub root: Handle,
    pub root_len: u64,
    /// A memory object that holds a [`Report`](crate::report::Report).
    pub report: Handle,
    /// A read-only memory object of one page, which starts with [`MachinePage`].
    pub machine: Handle,
    /// 1 asks the loader to serve the application's exports and run no program, until SIGTERM.
    pub standby: u64,
}

/// What the library may learn of the machine without a call.
#[derive(Debug)]
#[repr(C)]
pub struct MachinePage {
    /// Monotonic nanoseconds are `(rdtsc - tsc_base) * tsc_scale >> 32`, in 128 bits.
    pub tsc_base: u64,
    pub tsc_scale: u64,
    /// Unix time in nanoseconds, less monotonic time.
    pub realtime_offset: AtomicU64,
    /// The CPUs that threads are waiting for, as [`cpu_bits`](Self::cpu_bits). Spinning on one only delays them.
    pub wanted_cpus: AtomicU32,
    pub cpus: u32,
}

impl MachinePage {
    /// For `wanted_cpus`, on a host that cannot tell.
    pub const UNKNOWN: u32 = u32::MAX;

    /// Folds a set of CPUs into 16 bits.
    #[inline]
    pub fn cpu_bits(cpus: u64) -> u32 {
        u32::from((cpus | cpus >> 16 | cpus >> 32 | cpus >> 48) as u16)
    }

    /// The monotonic nanoseconds for a reading of the time-stamp counter.
    #[inline]
    pub fn time_at(&self, tsc: u64) -> u64 {
        ((u128::from(tsc.wrapping_sub(self.tsc_base)) * u128::from(self.tsc_scale)) >> 32) as u64
    }
}

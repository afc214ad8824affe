//! Charging memory to an application's grant.

use super::{PAGE, heap};
use crate::errno::{ENOMEM, Errno};
use alloc::boxed::Box;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Covers the allocator's overhead, and a record's place in the half-full nodes of the maps that list it.
const RECORD_OVERHEAD: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl From<OutOfMemory> for Errno {
    fn from(_: OutOfMemory) -> Self {
        ENOMEM
    }
}

impl From<OutOfMemory> for arrakis_abi::Error {
    fn from(_: OutOfMemory) -> Self {
        Self::NoMemory
    }
}

#[derive(Debug, Default)]
struct Ledger {
    limit: u64,
    used: AtomicU64,
    peak: AtomicU64,
    /// The part of `used` that is on the heap.
    records: AtomicU64,
    /// How many more pages its address spaces' tables may take.
    tables_left: AtomicU64,
    refusals: AtomicU64,
}

static KERNEL_LEDGER: Ledger = Ledger {
    limit: u64::MAX,
    used: AtomicU64::new(0),
    peak: AtomicU64::new(0),
    records: AtomicU64::new(0),
    tables_left: AtomicU64::new(u64::MAX),
    refusals: AtomicU64::new(0),
};

/// Who pays for a piece of memory.
#[derive(Clone, Debug)]
pub struct Account(&'static Ledger);

impl Account {
    pub const KERNEL: Self = Self(&KERNEL_LEDGER);

    pub fn new(limit: u64) -> Self {
        Self(Box::leak(Box::new(Ledger {
            limit,
            tables_left: u64::MAX.into(),
            ..Ledger::default()
        })))
    }

    /// Bounds the time that forking, unmapping and exiting can take. Shared pages cost only their entries,
    /// so a grant that was all page tables could map 512 times its size.
    pub fn ration_tables(&self) {
        self.0.tables_left.store((self.0.limit / 16 + (4 << 20)) / PAGE, Relaxed);
    }

    pub(super) fn take_table(&self) -> Result<(), OutOfMemory> {
        self.0
            .tables_left
            .store(self.0.tables_left.load(Relaxed).checked_sub(1).ok_or(OutOfMemory)?, Relaxed);
        Ok(())
    }

    pub(super) fn return_table(&self) {
        self.0.tables_left.fetch_add(1, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.0.used.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.0.peak.load(Relaxed)
    }

    pub fn available(&self) -> u64 {
        self.0.limit.saturating_sub(self.used())
    }

    /// How often the limit has been met.
    pub fn refusals(&self) -> u64 {
        self.0.refusals.load(Relaxed)
    }

    /// Pays for a record of `bytes` on the kernel's heap.
    pub fn charge(&self, bytes: u64) -> Result<Charge, OutOfMemory> {
        self.afford(bytes + RECORD_OVERHEAD)?;
        self.overdraw(bytes)
    }

    /// Pays for a record even when the grant is used up, so that it can still unmap and wait.
    pub fn overdraw(&self, bytes: u64) -> Result<Charge, OutOfMemory> {
        let bytes = bytes + RECORD_OVERHEAD;
        if self.0.records.load(Relaxed) + bytes > heap::allowance(self.0.limit) {
            return Err(OutOfMemory);
        }
        self.0.records.fetch_add(bytes, Relaxed);
        self.debit(bytes);
        Ok(Charge { account: self.clone(), bytes })
    }

    pub(super) fn afford(&self, bytes: u64) -> Result<(), OutOfMemory> {
        if bytes > self.available() {
            self.0.refusals.fetch_add(1, Relaxed);
            return Err(OutOfMemory);
        }
        Ok(())
    }

    pub fn debit(&self, bytes: u64) {
        let used = self.0.used.fetch_add(bytes, Relaxed) + bytes;
        self.0.peak.store(self.peak().max(used), Relaxed);
    }

    pub(super) fn credit(&self, bytes: u64) {
        self.0.used.fetch_sub(bytes, Relaxed);
    }
}

/// Heap memory that an account pays for until this is dropped.
#[derive(Debug)]
pub struct Charge {
    account: Account,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.0.records.fetch_sub(self.bytes, Relaxed);
        self.account.credit(self.bytes);
    }
}

//! Memory that another party may write at any moment.

#![allow(unsafe_code)]

use crate::host::OwnedHandle;
use crate::memory::{Mapper, Mapping};
use alloc::sync::Arc;
use arrakis_abi::{Error, Handle};
use core::arch::asm;
use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering, compiler_fence};

/// A range that is reached only by atomics and by copies, never through a reference to its bytes.
///
/// An offset that is outside it or misaligned panics, so one that came from the memory is checked first.
#[derive(Clone, Debug)]
pub struct Shared {
    base: NonNull<u8>,
    len: usize,
    mapping: Option<Arc<Mapping>>,
}

// SAFETY: every access allows for a concurrent writer.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    /// Maps an object, which stays open until the last clone or part is dropped.
    pub fn map(object: OwnedHandle, len: usize, mapper: &mut impl Mapper) -> Result<Self, Error> {
        Mapping::new(object, len, mapper).map(Self::of)
    }

    pub(crate) fn of(mapping: Mapping) -> Self {
        Self { base: mapping.base(), len: mapping.len(), mapping: Some(Arc::new(mapping)) }
    }

    /// # Safety
    /// `base..base + len` must stay mapped, and free of Rust references, while any clone is in use.
    pub unsafe fn new(base: NonNull<u8>, len: usize) -> Self {
        assert!(base.cast::<u64>().is_aligned());
        Self { base, len, mapping: None }
    }

    /// Zeroed memory that is never freed, for a test that plays both ends.
    pub fn leak(len: usize) -> Self {
        let words = alloc::vec![0u64; len.div_ceil(8)].leak();
        Self { base: NonNull::from(words).cast(), len, mapping: None }
    }

    /// The object that was [mapped](Self::map).
    pub fn handle(&self) -> Option<Handle> {
        self.mapping.as_ref().map(|mapping| mapping.handle())
    }

    pub fn size(&self) -> usize {
        self.len
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset.is_multiple_of(8));
        Self { base: self.at(offset, len), len, mapping: self.mapping.clone() }
    }

    #[inline]
    pub(crate) fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(len <= self.len && offset <= self.len - len);
        // SAFETY: the offset is within the range.
        unsafe { self.base.add(offset) }
    }

    #[inline]
    pub fn u32(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: the word is aligned and within the range, and any bits are valid.
        unsafe { self.at(offset, 4).cast().as_ref() }
    }

    #[inline]
    pub fn u64(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: as for `u32`.
        unsafe { self.at(offset, 8).cast().as_ref() }
    }

    /// The words at its start.
    #[inline]
    pub fn words<const N: usize>(&self) -> &[AtomicU64; N] {
        // SAFETY: as for `u32`; the base is aligned.
        unsafe { self.at(0, 8 * N).cast().as_ref() }
    }

    /// Starts to fetch a cache line. The offset may be anywhere.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        // SAFETY: a prefetch changes nothing, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.base.as_ptr().wrapping_add(offset).cast()) };
    }

    /// Likewise, and takes the line out of other CPUs' caches, so that a store will not wait for that.
    #[inline]
    pub fn prefetch_to_write(&self, offset: usize) {
        let line = self.base.as_ptr().wrapping_add(offset);
        // SAFETY: as for `prefetch`.
        unsafe {
            asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        };
    }

    /// Fills `private`. If the other party writes meanwhile, it gets a mixture of old and new bytes.
    #[inline]
    pub fn read(&self, offset: usize, private: &mut [u8]) {
        let from = self.at(offset, private.len());
        // SAFETY: both ranges are valid, and no reference covers the shared one.
        unsafe { from.as_ptr().copy_to_nonoverlapping(private.as_mut_ptr(), private.len()) };
        // Keeps the compiler from reading the shared bytes again in place of the copy.
        compiler_fence(Ordering::SeqCst);
    }

    #[inline]
    pub fn write(&self, offset: usize, private: &[u8]) {
        let to = self.at(offset, private.len());
        // SAFETY: as for `read`.
        unsafe { to.as_ptr().copy_from_nonoverlapping(private.as_ptr(), private.len()) };
    }
}

//! All that a driver needs of its surroundings: registers, DMA memory and a clock.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Memory that a device also reads or writes: its registers, or rings in RAM.
///
/// `T` is an integer or an array of integers, and `offset` is aligned for it. Accesses reach the device
/// in program order. Offsets come from the driver and never unchecked from a device, so a bad one panics.
pub trait Mmio {
    fn read<T: FromBytes>(&self, offset: usize) -> T;
    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T);
}

/// Memory that a device reaches at consecutive addresses.
pub trait Dma: Mmio {
    fn device_address(&self) -> u64;
}

/// Fills whole words of `bytes` from the start of a buffer.
pub(crate) fn copy_out(buffer: &impl Mmio, bytes: &mut [u8]) {
    for (word, at) in bytes.as_chunks_mut().0.iter_mut().zip((0..).step_by(size_of::<u64>())) {
        *word = buffer.read::<u64>(at).to_ne_bytes();
    }
}

/// Puts whole words of `bytes` at the start of a buffer.
pub(crate) fn copy_in(buffer: &impl Mmio, bytes: &[u8]) {
    for (&word, at) in bytes.as_chunks().0.iter().zip((0..).step_by(size_of::<u64>())) {
        buffer.write(at, u64::from_ne_bytes(word));
    }
}

pub trait Clock {
    /// Monotonic time since any fixed moment.
    fn now(&self) -> Duration;

    /// Polls `ready` until it gives a value, or `None` once `limit` has passed.
    fn wait_for<T>(&self, limit: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = self.now() + limit;
        loop {
            // Read the time first, so that being descheduled is never mistaken for a silent device.
            let late = self.now() > deadline;
            match ready() {
                None if !late => core::hint::spin_loop(),
                outcome => return outcome,
            }
        }
    }
}

/// [`Mmio`] on a range of this address space.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a window only makes volatile accesses, to memory that no Rust reference covers.
unsafe impl Send for Window {}

impl Window {
    /// # Safety
    /// `base..base + len` must stay mapped, and free of Rust references, while any copy is in use.
    pub const unsafe fn new(base: NonNull<u8>, len: usize) -> Self {
        Self { base, len }
    }

    /// Its start, for one who needs `len` bytes there and takes over the promise of [`new`](Self::new).
    pub(crate) fn pointer(&self, len: usize) -> NonNull<u8> {
        assert!(len <= self.len);
        self.base
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        let pointer = self.base.as_ptr().wrapping_add(offset).cast::<T>();
        assert!(offset.checked_add(size_of::<T>()).is_some_and(|end| end <= self.len));
        assert!(pointer.is_aligned());
        pointer
    }
}

impl Mmio for Window {
    #[inline]
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: `at` checked bounds and alignment, and any bytes are a valid `T`.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    #[inline]
    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        // SAFETY: `at` checked bounds and alignment.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }
}

/// [`Dma`] on a window.
#[derive(Clone, Copy, Debug)]
pub struct DmaWindow {
    pub window: Window,
    /// The device's, for the window's first byte.
    pub address: u64,
}

impl Mmio for DmaWindow {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.window.read(offset)
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.window.write(offset, value);
    }
}

impl Dma for DmaWindow {
    fn device_address(&self) -> u64 {
        self.address
    }
}

//! Registers and DMA memory, at one address in every process.
//!
//! A VIC is made on first use, perhaps after a fork, so each address space catches up with the list of
//! mappings before it touches one. [`Mapped`] makes that impossible to forget.

use super::arena::application;
use super::layout::{DEVICES, PAGE};
use super::lock::{Guard, Lock};
use super::pages::{self, READ_WRITE};
use alloc::vec::Vec;
use arrakis_abi::{Error, Handle};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::*};
use core::time::Duration;

/// How far this address space has mapped. As a static it is copied by `fork` and cleared by `execve`.
static MAPPED_TO: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Devices {
    /// Each object with its length, in the order of their addresses.
    objects: Lock<Vec<(Handle, u64)>>,
    len: AtomicU64,
}

/// Objects start on large-page boundaries.
fn span(len: u64) -> u64 {
    len.next_multiple_of(512 * PAGE)
}

impl Devices {
    #[cold]
    fn catch_up(&self) {
        let (objects, mut offset) = (self.objects.lock(), 0);
        for &(handle, len) in objects.iter() {
            if offset >= MAPPED_TO.load(Relaxed) {
                // It fails for the closed objects of a VIC that could not be finished, which nothing uses.
                _ = pages::map_for_library(DEVICES.start + offset, len, READ_WRITE, handle);
            }
            offset += span(len);
        }
        MAPPED_TO.store(offset, Release);
    }
}

pub struct Mapper;

// SAFETY: each object gets a range of its own for good, which `Mapped` maps wherever it is used.
unsafe impl arrakis_queue::memory::Mapper for Mapper {
    fn map(&mut self, handle: Handle, len: usize) -> Result<NonNull<u8>, Error> {
        let devices = &application().devices;
        let mut objects = devices.objects.lock();
        let address = DEVICES.start + devices.len.load(Relaxed);
        pages::map_for_library(address, len as u64, READ_WRITE, handle)
            .map_err(|_| Error::NoMemory)?;
        objects.push((handle, len as u64));
        devices.len.fetch_add(span(len as u64), Release);
        NonNull::new(address as *mut u8).ok_or(Error::Invalid)
    }
}

/// A lock around something that holds a VIC.
pub struct Mapped<T>(Lock<T>);

impl<T> Mapped<T> {
    pub fn new(value: T) -> Self {
        Self(Lock::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        Self::ready(self.0.lock())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock().map(Self::ready)
    }

    #[inline]
    fn ready(guard: Guard<'_, T>) -> Guard<'_, T> {
        let devices = &application().devices;
        if MAPPED_TO.load(Acquire) != devices.len.load(Relaxed) {
            devices.catch_up();
        }
        guard
    }
}

#[derive(Default)]
pub struct Clock;

impl arrakis_drivers::hal::Clock for Clock {
    fn now(&self) -> Duration {
        Duration::from_nanos(super::machine::now())
    }
}

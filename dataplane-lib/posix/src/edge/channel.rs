//! A channel to another application, mapped wherever it is used.
//!
//! Channels come and go with their peers, so each takes a slot of the address range for a while, and an
//! address space maps it there on first use, over whatever it had.

use super::arena::application;
use super::host::linux;
use super::layout::CHANNELS;
use super::lock::Lock;
use super::pages::{self, Backing, READ_WRITE};
use crate::errno::{EINVAL, ENOMEM, Result, require};
use alloc::collections::BTreeSet;
use arrakis_abi::Handle;
use arrakis_queue::host::OwnedHandle;
use arrakis_queue::ring::Shared;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use linux_raw_sys::general::*;

const SLOT_LEN: u64 = 512 << 10;
const SLOTS: usize = ((CHANNELS.end - CHANNELS.start) / SLOT_LEN) as usize;

/// The handle that this address space has mapped in each slot. No handle is ever used twice.
static MAPPED: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The slots that are taken.
#[derive(Default)]
pub struct Slots(Lock<BTreeSet<usize>>);

pub struct Channel {
    object: OwnedHandle,
    len: u64,
    slot: usize,
}

/// A channel's memory, which the peer may change at any moment.
pub struct View<'a>(Shared, &'a Channel);

impl Channel {
    /// `len` must be the channel's.
    pub fn new(object: OwnedHandle, len: u64) -> Result<Self> {
        require(len <= SLOT_LEN, EINVAL)?;
        let mut taken = application().channels.0.lock();
        let slot = (0..SLOTS).find(|&slot| taken.insert(slot)).ok_or(ENOMEM)?;
        Ok(Self { object, len, slot })
    }

    pub fn handle(&self) -> Handle {
        self.object.handle()
    }

    fn address(&self) -> u64 {
        CHANNELS.start + self.slot as u64 * SLOT_LEN
    }

    pub fn view(&mut self) -> Result<View<'_>> {
        if MAPPED[self.slot].load(Acquire) != self.handle().0 {
            let (flags, backing) = (MAP_SHARED | MAP_FIXED, Backing::Object(self.handle(), 0));
            // SAFETY: the slot is this channel's, and has no view.
            unsafe { pages::map_unchecked(self.address(), self.len, READ_WRITE, flags, backing) }?;
            MAPPED[self.slot].store(self.handle().0, Release);
        }
        let base = NonNull::new(self.address() as *mut u8).ok_or(EINVAL)?;
        // SAFETY: the range stays mapped while the channel is borrowed, and the view keeps the only copy.
        Ok(View(unsafe { Shared::new(base, self.len as usize) }, self))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the slot is still this channel's, and has no view.
        _ = unsafe { linux(__NR_munmap, [self.address(), SLOT_LEN]) };
        application().channels.0.lock().remove(&self.slot);
    }
}

impl View<'_> {
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        self.0.u32(offset)
    }

    pub fn read(&self, offset: usize, private: &mut [u8]) {
        self.0.read(offset, private);
    }

    pub fn write(&self, offset: usize, private: &[u8]) {
        self.0.write(offset, private);
    }

    pub fn is_closed(&self) -> bool {
        self.word(core::mem::offset_of!(arrakis_abi::channel::Header, closed)).load(Acquire) != 0
    }

    /// A peer that has gone needs no ring, and shows in [`is_closed`](Self::is_closed).
    pub fn ring(&self) {
        _ = arrakis_queue::host::ring(self.1.handle());
    }
}

//! Packet buffers. Each has exactly one [`Frame`], so whoever holds that holds the bytes.

#![allow(unsafe_code)]

use crate::link::MAX_FRAME;
use crate::memory::Pinned;
use alloc::vec::Vec;
use arrakis_drivers::intel::receive::BUFFER_SIZE;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// A packet buffer and the length of its contents. Give it back to its NIC: dropping it loses the buffer.
#[derive(Debug)]
#[must_use]
pub struct Frame {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a frame owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Frame {}
// SAFETY: as above.
unsafe impl Sync for Frame {}

impl Frame {
    /// Sets the length, to at most 2,048. Bytes past the old one are whatever the buffer last held.
    #[inline]
    pub fn set_len(&mut self, len: usize) {
        const { assert!(MAX_FRAME <= BUFFER_SIZE) };
        assert!(len <= BUFFER_SIZE);
        self.len = len;
    }
}

impl Deref for Frame {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the pool stays mapped while a frame is out, and the card touches a buffer only
        // while a ring holds its frame.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Frame {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and no other frame has this buffer.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// The idle buffers, as a stack: the one used last is the likeliest to be in the cache and the TLB.
#[derive(Debug)]
pub(crate) struct Pool {
    idle: Vec<Frame>,
    count: usize,
    headroom: usize,
    memory: Pinned,
}

impl Pool {
    /// Cuts up `memory`, which has room for `count` buffers. None crosses a page.
    pub fn new(memory: Pinned, count: usize) -> Self {
        Self::with_headroom(memory, count, 0)
    }

    /// Likewise, with some bytes before each buffer that are no frame's. These buffers do cross pages.
    pub fn with_headroom(memory: Pinned, count: usize, headroom: usize) -> Self {
        let stride = headroom + BUFFER_SIZE;
        assert!(count * stride <= memory.mapping.len());
        // SAFETY: every buffer is within the mapping.
        let start = |index: usize| unsafe { memory.mapping.base().add(index * stride + headroom) };
        let idle = (0..count).rev().map(|index| Frame { start: start(index), len: 0 }).collect();
        Self { idle, count, headroom, memory }
    }

    #[inline]
    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    #[inline]
    pub fn take(&mut self) -> Option<Frame> {
        self.idle.pop()
    }

    #[inline]
    pub fn give(&mut self, frame: Frame) {
        self.device_address(&frame);
        self.idle.push(frame);
    }

    /// Panics on another pool's frame.
    #[inline]
    pub fn device_address(&self, frame: &Frame) -> u64 {
        let offset = frame.start.addr().get().wrapping_sub(self.memory.mapping.base().addr().get());
        assert!(offset < self.memory.mapping.len(), "the buffer belongs to another VNIC");
        self.memory.device_address + offset as u64
    }

    /// Zeroes the bytes just before a frame.
    #[inline]
    pub fn clear_headroom(&self, frame: &mut Frame, len: usize) {
        self.device_address(frame);
        assert!(len <= self.headroom);
        // SAFETY: the frame is this pool's, and its headroom goes with it.
        unsafe { frame.start.sub(len).write_bytes(0, len) };
    }

    pub fn memory_len(&self) -> usize {
        self.memory.mapping.len()
    }

    /// Changes where the card is told that the buffers are.
    pub fn replace_device_address(&mut self, address: u64) -> u64 {
        core::mem::replace(&mut self.memory.device_address, address)
    }

    /// Accounts for frames that are dropped along with the pool.
    pub fn write_off(&mut self, frames: usize) {
        self.count -= frames;
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.idle.len() < self.count {
            self.memory.mapping.keep();
        }
    }
}

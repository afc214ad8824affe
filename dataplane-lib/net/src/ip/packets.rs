//! Packets that cannot go straight into the link's ring.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

const SPARE_BUFFERS: usize = 8;

/// A queue that reuses its buffers.
#[derive(Default)]
pub struct Packets {
    queue: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Packets {
    /// Appends a packet of `len` bytes, all of which the caller writes.
    pub fn push(&mut self, len: usize) -> &mut [u8] {
        let mut packet = self.spare.pop().unwrap_or_default();
        packet.resize(len, 0);
        self.queue.push_back_mut(packet)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.queue.pop_front()
    }

    pub fn recycle(&mut self, packet: Vec<u8>) {
        if self.spare.len() < SPARE_BUFFERS {
            self.spare.push(packet);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }
}

//! An application's standard input, which the operator sends a chunk at a time, and only when asked.

use alloc::vec::Vec;

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    is_requested: bool,
    has_ended: bool,
}

impl Input {
    /// Up to `most` of the bytes that wait, which are none at the end of the input. If more must come first,
    /// it gives `None`, and sees to it that the operator has been asked.
    pub fn peek(&mut self, most: usize, ask: impl FnOnce()) -> Option<&[u8]> {
        if self.bytes.is_empty() && !self.has_ended {
            if !core::mem::replace(&mut self.is_requested, true) {
                ask();
            }
            return None;
        }
        Some(&self.bytes[..self.bytes.len().min(most)])
    }

    /// Drops bytes that [`peek`](Self::peek) gave.
    pub fn consume(&mut self, len: usize) {
        self.bytes.drain(..len);
    }

    /// Takes the operator's answer, in which no bytes are the end. Returns whether this run had asked for it.
    pub fn supply(&mut self, bytes: Vec<u8>) -> bool {
        let was_requested = core::mem::take(&mut self.is_requested);
        if was_requested {
            (self.has_ended, self.bytes) = (bytes.is_empty(), bytes);
        }
        was_requested
    }
}

//! What a simulated disk stores, and what a power cut does to it.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use fastrand::Rng;

pub struct Write {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

impl Write {
    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes.len()
    }
}

pub struct Medium {
    /// What reads see.
    pub cached: Vec<u8>,
    /// What is sure to survive.
    pub durable: Vec<u8>,
    /// Oldest first.
    unflushed: Vec<Write>,
    /// How many writes came before those.
    settled: usize,
}

impl Medium {
    pub fn new(size: usize) -> Medium {
        Medium { cached: vec![0; size], durable: vec![0; size], unflushed: Vec::new(), settled: 0 }
    }

    pub fn write(&mut self, write: Write) {
        self.cached[write.range()].copy_from_slice(&write.bytes);
        self.unflushed.push(write);
    }

    /// How many writes there have been.
    pub fn writes(&self) -> usize {
        self.settled + self.unflushed.len()
    }

    /// Makes the first `writes` writes durable.
    pub fn flush(&mut self, writes: usize) {
        for write in self.unflushed.drain(..writes.saturating_sub(self.settled)) {
            self.durable[write.range()].copy_from_slice(&write.bytes);
            self.settled += 1;
        }
    }

    /// Lets some of the unflushed writes reach the disk, in any order and in part.
    pub fn cut_power(&mut self, rng: &mut Rng, sector: usize, garble: bool) {
        // Nearly whole and nearly lost writes are the ones that fool a recovery.
        let survival = [0, 10, 50, 50, 90, 100][rng.usize(..6)];
        rng.shuffle(&mut self.unflushed);
        for write in &self.unflushed {
            let (whole, kept) = (rng.bool(), rng.u8(..100) < survival);
            let sectors = self.durable[write.range()].chunks_mut(sector);
            for (old, new) in sectors.zip(write.bytes.chunks(sector)) {
                if if whole { kept } else { rng.u8(..100) < survival } {
                    old.copy_from_slice(new);
                } else if !whole {
                    tear(rng, old, new, garble);
                }
            }
        }
        self.settled = self.writes();
        for write in self.unflushed.drain(..) {
            self.cached[write.range()].copy_from_slice(&self.durable[write.range()]);
        }
    }
}

/// Sometimes leaves a sector that is neither the old one nor the new.
fn tear(rng: &mut Rng, old: &mut [u8], new: &[u8], garble: bool) {
    let at = rng.usize(..old.len());
    match rng.u8(..10) {
        0 => old[..at].copy_from_slice(&new[..at]),
        1 => old[at..].copy_from_slice(&new[at..]),
        2 if garble => rng.fill(old),
        _ => {}
    }
}

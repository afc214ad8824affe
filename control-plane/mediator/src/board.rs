//! The mediator's side of the board that it shares with the control plane.

use arrakis_abi::mediator::board::{NOTICES, REFUSED, SUMMARY};
use arrakis_abi::mediator::{Notice, Slot};
use arrakis_queue::ring::Shared;
use core::sync::atomic::Ordering::*;

pub struct Board(pub Shared);

impl Board {
    /// Takes every notice down, changes first. With none, it reads one word.
    #[inline]
    pub fn take(&self) -> impl Iterator<Item = Notice> {
        let summary = self.0.u64(SUMMARY);
        let words = if summary.load(Acquire) == 0 { 0 } else { summary.swap(0, SeqCst) };
        ones(words).map(|word| word as usize).flat_map(|word| {
            ones(self.0.u64(NOTICES + 8 * word).swap(0, SeqCst))
                .map(move |bit| Notice::at(word, bit))
        })
    }

    /// Whether what the mediator knows of a VIC is out of date.
    #[inline]
    pub fn has_changed(&self, slot: Slot) -> bool {
        let (word, bit) = Notice::Change(slot).place();
        self.0.u64(NOTICES + 8 * word).load(Acquire) & bit != 0
    }

    /// Counts a refusal. It is not logged, since a stalled reader of the log would then stall every client.
    pub fn refuse(&self, slot: Slot) {
        self.0.u64(REFUSED + 8 * usize::from(slot)).fetch_add(1, Relaxed);
    }
}

#[inline]
fn ones(mut bits: u64) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lowest)
    })
}

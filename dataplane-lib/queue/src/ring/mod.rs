//! Queues in memory that two applications share: a mediated VIC, or a link between neighbours.
//!
//! Neither end trusts the other. Whatever is read from the memory is read once, into private memory,
//! and no value found there can panic the reader or lead it outside the ring. All of a ring's state is
//! in the memory, so either end can be restarted. The first bytes are left for a channel's header.
//!
//! One end may be a program that linked an earlier release, so the layouts cannot change.

pub mod blocks;
pub mod packets;
mod shared;

pub use shared::Shared;

use core::sync::atomic::{AtomicU32, Ordering::*, fence};

/// Words that different ends write are this far apart, since a CPU fetches cache lines in pairs.
const APART: usize = 128;

/// Says whether the reader of a ring wants a doorbell for new work. If so, it must look once more.
#[inline]
fn ask(word: &AtomicU32, wants_doorbell: bool) {
    if word.load(Relaxed) != u32::from(wants_doorbell) {
        word.store(wants_doorbell.into(), Relaxed);
    }
    if wants_doorbell {
        fence(SeqCst);
    }
}

/// Takes the reader's wish for a doorbell, if it has one. The writer calls this after publishing work.
#[inline]
fn take_wish(word: &AtomicU32) -> bool {
    fence(SeqCst);
    word.load(Relaxed) != 0 && word.swap(0, Relaxed) != 0
}

#[cfg(test)]
mod tests;

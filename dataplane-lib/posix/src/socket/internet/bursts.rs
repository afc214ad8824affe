//! When the card is told of what has been sent.

use super::network;
use crate::process;

/// Replies leave together in bursts of up to this many, so that the peer works while the rest are made.
const BURST: u32 = 16;

/// The clock is read once in this many transfers.
const UNTIMED: u8 = 32;

#[inline]
pub fn count_transfer() {
    let transfers = &process::thread().transfers;
    transfers.set(transfers.get().wrapping_add(1));
    if transfers.get().is_multiple_of(UNTIMED) {
        network().forestall_keeper();
    }
}

/// A program may spin on a call that gives EAGAIN, and never wait. What this takes in, the next call finds.
pub fn keep_moving() {
    if process::thread().replies_due.get() <= 1 {
        network().poll();
    }
}

/// Has the `count` sends that `work` makes leave together.
pub fn in_one_burst<T>(count: u32, work: impl FnOnce() -> T) -> T {
    let replies_due = &process::thread().replies_due;
    let after = replies_due.replace(count).saturating_sub(1);
    let outcome = work();
    replies_due.set(after);
    network().flush();
    outcome
}

/// Returns whether the reply ends a burst. A server answers the events of one `epoll_wait` one after
/// another, so the last answer, or any wait, sends them all with one write to the card.
#[inline]
pub fn count_reply() -> bool {
    let replies_due = &process::thread().replies_due;
    replies_due.set(replies_due.get().saturating_sub(1));
    replies_due.get().is_multiple_of(BURST)
}

/// Notes that the replies to `more` datagrams will join the next one.
#[inline]
pub fn expect_replies(more: usize) {
    process::thread().replies_due.update(|due| due.max(more as u32 + 1));
}

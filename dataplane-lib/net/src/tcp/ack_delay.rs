//! How long an ACK waits for a reply to ride on.
//!
//! A server with many clients answers late, and an ACK apart from each reply would double its packets. But a peer
//! that follows Nagle's algorithm may be waiting for that ACK. What follows a late one tells which it is.

use crate::types::{MILLISECOND, Nanos};

/// How often a connection that owes an ACK is looked at.
pub const ACK_TICK: Nanos = 40 * MILLISECOND;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum AckDelay {
    #[default]
    Short,
    /// The timer has sent an ACK, and nothing has followed yet.
    Expired,
    Long,
}

impl AckDelay {
    /// The least wait. With a tick more, it is still short of a peer's retransmission timeout.
    pub fn least(self) -> Nanos {
        if self == Self::Long { 3 * ACK_TICK } else { ACK_TICK / 2 }
    }

    #[inline]
    pub fn on_reply(&mut self) {
        if *self == Self::Expired {
            *self = Self::Long;
        }
    }

    #[inline]
    pub fn on_data(&mut self) {
        if *self == Self::Expired {
            *self = Self::Short;
        }
    }
}

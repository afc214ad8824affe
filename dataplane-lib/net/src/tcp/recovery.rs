//! Retransmitting sooner than smoltcp would.
//!
//! It waits for three duplicate ACKs for each lost segment, and otherwise for a timeout. We also act
//! on a partial ACK (RFC 6582), and on fewer duplicates when no more can come (RFC 5827).

use smoltcp::wire::TcpSeqNumber as Seq;

use super::FULL_SEGMENT;

/// The duplicate ACKs that make smoltcp retransmit.
pub const DUPLICATES: usize = 3;

#[derive(Default)]
pub struct Recovery {
    duplicates: usize,
    /// What had been sent when a loss was found, until all of that is acknowledged.
    until: Option<Seq>,
    /// The next retransmission is one that was asked for here.
    is_pending: bool,
}

impl Recovery {
    /// Notes an ACK of new data. True if the segment at `ack` should be sent again.
    #[inline]
    pub fn on_progress(&mut self, ack: Seq) -> bool {
        self.duplicates = 0;
        self.until = self.until.filter(|&until| ack < until);
        self.is_pending = self.until.is_some();
        self.is_pending
    }

    /// Notes a duplicate ACK. True if the segment at `ack` should be sent again.
    pub fn on_duplicate(&mut self, ack: Seq, sent: Seq) -> bool {
        self.duplicates += 1;
        let followers = (sent - ack).div_ceil(FULL_SEGMENT).saturating_sub(1);
        let is_lost = self.until.is_none() && self.duplicates == followers.min(DUPLICATES);
        if is_lost {
            (self.until, self.is_pending) = (Some(sent), true);
        }
        is_lost
    }

    /// After a timeout smoltcp sends everything again, and needs no help.
    pub fn on_retransmission(&mut self) {
        if !core::mem::take(&mut self.is_pending) {
            (self.until, self.duplicates) = (None, DUPLICATES);
        }
    }
}

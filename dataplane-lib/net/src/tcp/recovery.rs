//! Retransmitting sooner than smoltcp would.
//!
//! It waits for three duplicate ACKs for each lost segment, and otherwise for a timeout. We also act
//! on a partial ACK (RFC 6582), on fewer duplicates when no more can come (RFC 5827), and on two round
//! trips of silence (after RFC 8985, 7).

use core::ops::Range;

use smoltcp::wire::TcpSeqNumber as Seq;

use super::engine::LEAST_TIMEOUT;
use crate::types::{MILLISECOND, NEVER, Nanos};

/// The duplicate ACKs that make smoltcp retransmit.
pub const DUPLICATES: usize = 3;
const LEAST_SILENCE: Nanos = 10 * MILLISECOND;
/// After this many probes without progress, the timeout takes over.
const MAX_PROBES: u8 = 2;

#[derive(Default)]
pub struct Recovery {
    /// Smoothed; zero until it has been measured.
    pub round_trip: Nanos,
    pub retransmissions: u32,
    /// The end of the segment that is being timed, and when it left.
    timed: Option<(Seq, Nanos)>,
    /// When data was last sent or acknowledged.
    active_at: Nanos,
    probes: u8,
    /// What was in flight behind the segment that the last probe repeated.
    behind_probe: Option<Range<Seq>>,
    duplicates: usize,
    /// What had been sent when a loss was found, until all of that is acknowledged.
    until: Option<Seq>,
    /// The next retransmission is one that was asked for here.
    is_pending: bool,
}

impl Recovery {
    #[inline]
    pub fn on_new_data(&mut self, end: Seq, now: Nanos) {
        self.active_at = now;
        self.timed.get_or_insert((end, now));
    }

    /// Notes an ACK of new data. True if the segment at `ack` should be sent again.
    #[inline]
    pub fn on_progress(&mut self, ack: Seq, now: Nanos) -> bool {
        if let Some((_, sent_at)) = self.timed.take_if(|(end, _)| *end <= ack) {
            let sample = now - sent_at + 1;
            let before = if self.round_trip == 0 { sample } else { self.round_trip };
            self.round_trip = (7 * before + sample) / 8;
        }
        (self.duplicates, self.probes, self.active_at) = (0, 0, now);
        // An ACK of the probe alone shows that the rest is lost too.
        if let Some(behind) = self.behind_probe.take().filter(|behind| behind.start == ack) {
            self.until.get_or_insert(behind.end);
        }
        self.until = self.until.filter(|&until| ack < until);
        self.is_pending = self.until.is_some();
        self.is_pending
    }

    /// Notes a duplicate ACK, with `segments` in flight. True if the first should be sent again.
    pub fn on_duplicate(&mut self, segments: usize, sent: Seq) -> bool {
        self.duplicates += 1;
        let followers = segments.saturating_sub(1);
        let is_lost = self.until.is_none() && self.duplicates == followers.min(DUPLICATES);
        if is_lost {
            (self.until, self.is_pending) = (Some(sent), true);
        }
        is_lost
    }

    /// When to repeat the first of several segments in flight, if nothing is heard of them.
    pub fn probe_at(&self) -> Nanos {
        let silence = (2 * self.round_trip).max(LEAST_SILENCE) << self.probes;
        let is_useful = self.round_trip != 0 && self.probes < MAX_PROBES && silence < LEAST_TIMEOUT;
        if is_useful { self.active_at + silence } else { NEVER }
    }

    pub fn on_probe(&mut self, behind: Range<Seq>, now: Nanos) {
        self.behind_probe = Some(behind);
        (self.probes, self.active_at, self.is_pending) = (self.probes + 1, now, true);
    }

    /// All that was sent is known to be lost.
    pub fn on_total_loss(&mut self, sent: Seq) {
        (self.until, self.is_pending) = (Some(sent), true);
    }

    /// After a timeout smoltcp sends everything again, and needs no help.
    pub fn on_retransmission(&mut self, now: Nanos) {
        (self.timed, self.active_at) = (None, now);
        self.retransmissions = self.retransmissions.wrapping_add(1);
        if !core::mem::take(&mut self.is_pending) {
            (self.until, self.duplicates) = (None, DUPLICATES);
        }
    }
}

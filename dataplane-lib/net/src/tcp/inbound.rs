//! A segment arrives.
//!
//! smoltcp's receive ring never rewinds, so a stream of small requests would walk over all of its
//! pages. Data that arrives in order at an empty ring therefore goes to the inbox, and smoltcp is
//! told only of the acknowledgement that came with it.

use arrakis_queue::link::Link;
use smoltcp::socket::tcp::State;

use super::recovery::DUPLICATES;
use super::sequence::Sequence;
use super::{Connection, FULL_SEGMENT, Host, Owner};
use crate::buffers::{INBOX_LEN, SEND_BUFFER};
use crate::types::{NEVER, Nanos, SECOND};
use crate::wire::{ACK, FIN, PSH, RST, SYN, Segment};
use crate::{Error, Memory, Readiness};

/// How long to do without the receive ring after failing to get pages for it.
const CRAMPED: Nanos = SECOND;
/// How far behind a segment's acknowledgement may be (RFC 5961, 5.2).
const MAX_ACK_AGE: usize = SEND_BUFFER;

impl Connection {
    /// Returns what the program should hear of it.
    #[inline]
    pub fn receive(
        &mut self,
        segment: Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Readiness {
        if self.shortcut.is_open
            && let Some(happened) = self.receive_directly(&segment, host)
        {
            return happened;
        }
        self.receive_through_smoltcp(segment, host)
    }

    #[inline(never)]
    fn receive_through_smoltcp(
        &mut self,
        segment: Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Readiness {
        let (had_room, unacknowledged) = (self.has_send_room(), self.sequence.unacknowledged);
        let mut happened = if self.fits_inbox(&segment) {
            self.receive_in_inbox(segment, host)
        } else if self.is_plain_ack(&segment) {
            self.feed(segment, host);
            self.accept(&segment, host)
        } else {
            self.receive_in_ring(segment, host)
        };
        let is_lost = if self.sequence.unacknowledged != unacknowledged {
            self.sequence.recovery.on_progress(self.sequence.unacknowledged, host.output.now)
        } else {
            segment.flags == ACK
                && segment.payload.is_empty()
                && segment.ack == unacknowledged
                && self.in_flight() > 0
                && {
                    let segments = self.in_flight().div_ceil(self.segment_size());
                    self.sequence.recovery.on_duplicate(segments, self.sequence.sent)
                }
        };
        if is_lost && !self.is_finished && self.stream.socket().send_queue() > 0 {
            self.force_retransmission(host);
        }
        if !had_room {
            self.is_starved &= self.stream.socket().send_queue() > 0;
            if self.has_send_room() {
                happened |= Readiness::WRITABLE;
            }
        }
        if self.sequence.unacknowledged != unacknowledged {
            self.consider_shortcut();
        }
        happened
    }

    /// Whether a flush could find anything to do.
    #[inline]
    pub fn wants_service(&self) -> bool {
        let is_busy =
            || self.stream.socket().send_queue() > 0 || self.state() != State::Established;
        self.must_ack || !self.shortcut.is_open && is_busy() || self.stream.can_shrink(false)
    }

    #[inline]
    fn is_expected(&self, segment: &Segment) -> bool {
        segment.flags & !PSH == ACK
            && segment.seq == self.sequence.expected
            && (self.sequence.unacknowledged..=self.sequence.sent).contains(&segment.ack)
            && self.state() == State::Established
    }

    #[inline]
    fn is_plain_ack(&self, segment: &Segment) -> bool {
        segment.payload.is_empty() && self.is_expected(segment)
    }

    #[inline]
    fn fits_inbox(&self, segment: &Segment) -> bool {
        (1..=INBOX_LEN - self.inbox.end).contains(&segment.payload.len())
            && self.is_expected(segment)
            && !self.has_data_in_ring()
            && !self.sequence.has_holes()
    }

    #[inline]
    fn receive_in_inbox(
        &mut self,
        segment: Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Readiness {
        // Without its data, a segment that brings no other news would pass for a duplicate ACK.
        let sequence = &self.sequence;
        let is_news =
            segment.ack != sequence.unacknowledged || segment.window != sequence.peer_window;
        if is_news || sequence.unacknowledged == sequence.sent {
            self.feed(Segment::bare(ACK, segment.seq, segment.ack, segment.window), host);
        }
        self.accept(&segment, host)
    }

    /// Takes the window of a segment that is in order, and puts its data in the inbox.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        segment: &Segment,
        host: &Host<impl Link, impl Memory>,
    ) -> Readiness {
        self.sequence.peer_window = segment.window;
        self.note_answer(host);
        let (start, len) = (self.inbox.end, segment.payload.len());
        if len == 0 {
            return Readiness::empty();
        }
        self.stream.inbox()[start..start + len].copy_from_slice(segment.payload);
        self.inbox.end += len;
        self.sequence.bypass(len);
        self.note_data(segment);
        Readiness::READABLE
    }

    #[inline(never)]
    fn receive_in_ring(
        &mut self,
        mut segment: Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Readiness {
        let before = self.state();
        if self.is_finished || !self.sequence.has_spoken && before != State::Listen {
            return Readiness::empty();
        }
        let Sequence { is_established, expected, window_end, .. } = self.sequence;
        if segment.has(RST) && is_established && segment.seq != expected {
            // A blind attacker could hit the window. The true peer answers an ACK exactly (RFC 5961, 3).
            self.must_ack |= (expected - 1..=window_end).contains(&segment.seq);
            return Readiness::empty();
        }
        if segment.has(SYN | RST) || matches!(before, State::Listen | State::SynSent) {
            segment.payload = &[];
        } else if !self.admit(&mut segment) {
            return Readiness::empty();
        } else if self.owner == Owner::Nobody && self.brings_data(&segment) {
            // Nobody will read it, and the peer must not think otherwise.
            self.reset(Error::ConnectionAborted, host);
            return Readiness::empty();
        } else if !self.make_room(&segment, host) {
            // The inbox needs no new memory, so the stream still moves, if slowly.
            host.output.counters.no_room += 1;
            (self.cramped_until, self.must_ack) = (host.output.now + CRAMPED, true);
            segment.flags &= !FIN;
            segment.payload =
                &segment.payload[..segment.payload.len().min(INBOX_LEN - self.inbox.end)];
            let fits = self.fits_inbox(&segment);
            return if fits { self.receive_in_inbox(segment, host) } else { Readiness::empty() };
        }

        let unread = self.stream.socket().recv_queue();
        let is_current = segment.seq + segment.payload.len() >= self.sequence.expected;
        self.feed(segment, host);
        let arrived = self.stream.socket().recv_queue() - unread;
        self.ring_position = self.ring_position.wrapping_add(arrived);
        self.sequence.advance(arrived);
        if !segment.has(SYN | RST) && self.sequence.is_established {
            self.note_answer(host);
            if is_current {
                self.sequence.peer_window = segment.window;
            }
        }
        if arrived > 0 {
            self.note_data(&segment);
        }
        if self.state() != before {
            self.enter_state(before, &segment, host);
            self.readiness()
        } else if arrived > 0 {
            Readiness::READABLE
        } else {
            Readiness::empty()
        }
    }

    /// Cuts a segment down to what smoltcp handles well. False if nothing is left of it.
    fn admit(&mut self, segment: &mut Segment) -> bool {
        let sequence = &self.sequence;
        if !segment.has(ACK) {
            return false;
        }
        let is_bare = segment.payload.is_empty() && !segment.has(FIN);
        if sequence.is_established {
            let in_flight = sequence.unacknowledged..=sequence.sent;
            if !in_flight.contains(&segment.ack) {
                // smoltcp would drop the data of a segment that another has overtaken.
                let recent = sequence.unacknowledged - MAX_ACK_AGE..sequence.unacknowledged;
                if is_bare || !recent.contains(&segment.ack) {
                    return false;
                }
                (segment.ack, segment.window) = (sequence.unacknowledged, sequence.peer_window);
            }
            // Three duplicate ACKs make it stop the timer of a FIN that it then fails to repeat.
            let only_fin_is_out =
                self.stream.socket().send_queue() == 0 && self.unacknowledged() == 1;
            if only_fin_is_out && is_bare && segment.ack == sequence.unacknowledged {
                self.must_ack |= segment.seq != sequence.expected;
                return false;
            }
        }
        // It would take a FIN from beyond the window, and at first overrates the window itself.
        let room = sequence.window_end.0.wrapping_sub(segment.seq.0);
        if !is_bare && room < segment.payload.len() as i32 {
            self.must_ack = true;
            segment.flags &= !FIN;
            segment.payload = &segment.payload[..room.max(0) as usize];
            return room > 0;
        }
        true
    }

    fn brings_data(&self, segment: &Segment) -> bool {
        let end = segment.seq + segment.payload.len();
        !segment.payload.is_empty()
            && self.sequence.expected < end
            && end <= self.sequence.window_end
    }

    /// Reserves the part of the ring that the segment's new bytes go to.
    fn make_room(&mut self, segment: &Segment, host: &mut Host<impl Link, impl Memory>) -> bool {
        if !self.brings_data(segment) {
            return true;
        }
        let sequence = &mut self.sequence;
        let (start, end) =
            (segment.seq.max(sequence.expected), segment.seq + segment.payload.len());
        let position = self.ring_position.wrapping_add(start - sequence.expected);
        let has_room = self.stream.reserve_incoming(position, end - start, &mut host.pool);
        if has_room {
            sequence.kept = sequence.kept.max(end);
        }
        has_room
    }

    #[inline]
    pub(super) fn feed(&mut self, segment: Segment, host: &mut Host<impl Link, impl Memory>) {
        let queued = self.stream.socket().send_queue();
        host.feed(self, segment);
        self.sequence.unacknowledged += queued - self.stream.socket().send_queue();
    }

    /// Has smoltcp repeat its oldest segment, by showing it duplicate ACKs.
    #[cold]
    pub(super) fn force_retransmission(&mut self, host: &mut Host<impl Link, impl Memory>) {
        let sequence = &self.sequence;
        let ack =
            Segment::bare(ACK, sequence.expected, sequence.unacknowledged, sequence.peer_window);
        for _ in 0..DUPLICATES {
            self.feed(ack, host);
        }
    }

    #[inline]
    fn note_answer(&mut self, host: &Host<impl Link, impl Memory>) {
        self.heard_at = host.output.now;
        self.silent_since = NEVER;
        self.probes = 0;
    }

    /// The ACK waits for a reply to ride on, unless the peer plainly has more to send.
    #[inline]
    fn note_data(&mut self, segment: &Segment) {
        self.ack_delay.on_data();
        let sequence = &self.sequence;
        let is_bulk = !segment.has(PSH) || sequence.acknowledged + FULL_SEGMENT < sequence.expected;
        self.must_ack |=
            sequence.owes_ack() && (is_bulk || self.is_loopback || sequence.window_cap.is_some());
    }

    fn enter_state(
        &mut self,
        before: State,
        segment: &Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) {
        let state = self.state();
        if segment.has(RST) {
            return self.fail(match before {
                State::SynSent | State::SynReceived => Error::ConnectionRefused,
                State::CloseWait => Error::BrokenPipe,
                _ => Error::ConnectionReset,
            });
        }
        self.note_answer(host);
        self.sequence.peer_window = segment.window;
        self.sequence.is_established = !self.is_handshaking();
        if segment.has(SYN) {
            self.sequence.synchronize(segment);
            self.must_ack = self.sequence.is_established;
        }
        let has_peer_fin = matches!(state, State::CloseWait | State::Closing | State::TimeWait);
        if has_peer_fin && !self.peer_closed {
            self.peer_closed = true;
            self.sequence.advance(1);
            self.must_ack = true;
        }
        if matches!(state, State::FinWait2 | State::TimeWait | State::Closed) {
            self.sequence.unacknowledged = self.sequence.sent;
        }
        if state == State::TimeWait && self.must_ack {
            self.send_ack(host);
        }
        // At the end of its own TIME-WAIT smoltcp would throw away unread data, so it stops here.
        self.is_finished = matches!(state, State::TimeWait | State::Closed);
    }
}

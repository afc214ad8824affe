//! Requests and replies that go past smoltcp.
//!
//! While it has nothing to send, repeat or deliver, a reply that fits a segment is written where its send ring
//! begins, but is not queued there. We send it, and the peer's ACK forgets it. On anything else, smoltcp catches
//! up: it is given the reply, and sends it to nowhere at the time when it really left. So loss, flow control
//! and closing are all still its own.

use core::mem::{replace, take};

use arrakis_queue::link::Link;
use smoltcp::socket::tcp::State;

use super::engine::LEAST_TIMEOUT;
use super::{Connection, Host};
use crate::buffers::INBOX_LEN;
use crate::types::{NEVER, Nanos};
use crate::wire::{ACK, PSH, Segment};
use crate::{Memory, Readiness, Result};

/// smoltcp sees this many ACKs first, which time the path and open its congestion window.
const WARM_UP: u8 = 8;
/// With a narrower window on offer, smoltcp is needed to widen it.
const LEAST_WINDOW: usize = 32 << 10;

#[derive(Default)]
pub struct Shortcut {
    pub is_open: bool,
    /// The length of the reply that smoltcp does not know of.
    pub held: usize,
    sent_at: Option<Nanos>,
    /// The peer's window as smoltcp knows it.
    known_window: u16,
    acks: u8,
}

impl Shortcut {
    /// A repeat doubles smoltcp's timeout and narrows its window, and only ACKs that it sees undo that.
    pub fn warm_up_again(&mut self) {
        self.acks = 0;
    }
}

impl Connection {
    /// Follows an ACK of new data that smoltcp has seen.
    #[inline]
    pub(super) fn consider_shortcut(&mut self) {
        let (shortcut, sequence, socket) =
            (&mut self.shortcut, &self.sequence, self.stream.socket());
        shortcut.acks = shortcut.acks.saturating_add(1);
        shortcut.known_window = sequence.peer_window;
        shortcut.is_open = shortcut.acks >= WARM_UP
            && socket.send_queue() == 0
            && socket.recv_queue() == 0
            && socket.state() == State::Established
            && !sequence.has_holes()
            && sequence.expected + LEAST_WINDOW <= sequence.window_end
            && self.cramped_until == 0
            && !(self.is_loopback || self.is_starved);
    }

    /// Takes a segment that is in order, acknowledges everything and fits the inbox. Any other closes the shortcut.
    #[inline]
    pub(super) fn receive_directly(
        &mut self,
        segment: &Segment,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Readiness> {
        let sequence = &mut self.sequence;
        if segment.flags & !PSH != ACK
            || (segment.seq, segment.ack) != (sequence.expected, sequence.sent)
            || segment.payload.len() > INBOX_LEN - self.inbox.end
        {
            self.close_shortcut(host);
            return None;
        }
        if self.shortcut.sent_at.take().is_some() {
            sequence.skip(take(&mut self.shortcut.held));
            sequence.recovery.on_progress(sequence.sent, host.output.now);
        }
        Some(self.accept(segment, host))
    }

    /// Adds to a reply that has not left yet, if it still fits a segment. Anything else closes the shortcut.
    #[inline]
    pub(super) fn write_directly(
        &mut self,
        len: usize,
        host: &mut Host<impl Link, impl Memory>,
        fill: &mut impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Option<Result<usize>> {
        let held = self.shortcut.held;
        if self.shortcut.sent_at.is_some() || len == 0 || len > self.segment_size() - held {
            self.close_shortcut(host);
            return None;
        }
        let written = fill(&mut self.stream.outbox(held + len)[held..]);
        Some(written.map(|written| written.min(len)).inspect(|len| self.shortcut.held += len))
    }

    /// Whether the reply is overdue for its ACK, or too long for the peer's window.
    #[inline]
    pub(super) fn outgrows_shortcut(&self, now: Nanos) -> bool {
        match self.shortcut.sent_at {
            Some(time) => time + LEAST_TIMEOUT <= now,
            None => self.shortcut.held > self.sequence.peer_room(),
        }
    }

    /// Sends the reply or an ACK, if one is due. Returns as [`service`](Self::service) does.
    #[inline]
    pub(super) fn transmit_directly(
        &mut self,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Nanos> {
        let (shortcut, sequence, now) = (&mut self.shortcut, &mut self.sequence, host.output.now);
        let len = if shortcut.sent_at.is_none() { shortcut.held } else { 0 };
        if len > 0 || self.must_ack {
            if !host.output.has_room() {
                return None;
            }
            let flags = if len > 0 { PSH | ACK } else { ACK };
            let bare = Segment::bare(flags, sequence.sent, sequence.expected, sequence.room());
            let segment = Segment { payload: self.stream.outbox(len), ..bare };
            super::send_marked(&mut host.output, self.flow, self.marks, segment);
            (sequence.acknowledged, self.must_ack, self.owing_since) = (segment.ack, false, NEVER);
            if len > 0 {
                sequence.sent += len;
                sequence.recovery.on_new_data(sequence.sent, now);
                shortcut.sent_at = Some(now);
            }
        }
        Some(shortcut.sent_at.map_or(NEVER, |time| time + LEAST_TIMEOUT))
    }

    /// Brings smoltcp up to date. Whatever involves it comes after this.
    #[inline(never)]
    pub(super) fn close_shortcut(&mut self, host: &mut Host<impl Link, impl Memory>) {
        if !take(&mut self.shortcut.is_open) {
            return;
        }
        let sequence = &self.sequence;
        if self.shortcut.known_window != sequence.peer_window {
            let (seq, ack) = (sequence.expected, sequence.unacknowledged);
            self.feed(Segment::bare(ACK, seq, ack, sequence.peer_window), host);
        }
        self.stream.enqueue_outbox(take(&mut self.shortcut.held));
        if let Some(sent_at) = self.shortcut.sent_at.take() {
            let sent = replace(&mut self.sequence.sent, self.sequence.unacknowledged);
            let now = replace(&mut host.output.now, sent_at);
            host.dispatch_to_nowhere(self);
            (self.sequence.sent, host.output.now) = (sent, now);
        }
    }
}

//! Sending segments, and everything that a connection does by the clock.

use arrakis_queue::link::Link;
use smoltcp::socket::tcp::State;
use smoltcp::wire::TcpSeqNumber;

use super::engine::{Gauge, LEAST_TIMEOUT};
use super::{Connection, Host, Owner};
use crate::buffers::{IDLE, INBOX_LEN};
use crate::types::{MILLISECOND, NEVER, Nanos, SECOND};
use crate::wire::{ACK, Segment};
use crate::{Error, Memory, Options};

/// How long we go on repeating ourselves to a silent peer. These are about what Linux's retries add up to.
const CONNECT_TIMEOUT: Nanos = 127 * SECOND;
const DATA_TIMEOUT: Nanos = 924 * SECOND;
/// The same, and the wait for the peer's FIN, when no program holds the connection.
const ORPHAN_TIMEOUT: Nanos = 60 * SECOND;
/// How long such a connection outlasts a peer that answers, but takes nothing more.
const STUCK_TIMEOUT: Nanos = 220 * SECOND;

impl Connection {
    /// Sends what is due. Returns when to call again, or `None` if the link had no room for it all.
    #[inline]
    pub fn service(
        &mut self,
        options: &Options,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Nanos> {
        let mut next = NEVER;
        if !self.is_finished {
            if self.shortcut.is_open && self.outgrows_shortcut(host.output.now) {
                self.close_shortcut(host);
            }
            next = if self.shortcut.is_open {
                self.transmit_directly(host)?
            } else {
                self.transmit(host)?
            };
            let is_watched = options.keep_alive || self.owner == Owner::Nobody;
            if is_watched || self.silent_since != NEVER {
                next = next.min(self.watch_peer(options, host));
            }
        }
        let has_holes = self.sequence.has_holes();
        if self.stream.can_shrink(has_holes) {
            if self.heard_at + IDLE <= host.output.now {
                self.stream.shrink(has_holes, &mut host.pool);
            } else {
                next = next.min(self.heard_at + IDLE);
            }
        }
        Some(next)
    }

    #[inline(never)]
    fn transmit(&mut self, host: &mut Host<impl Link, impl Memory>) -> Option<Nanos> {
        let now = host.output.now;
        let before = (self.sequence.sent, self.sequence.acknowledged);
        if self.cramped_until != 0 {
            self.cap_window(now);
        }
        if self.tail_probe_at() <= now {
            let behind = self.sequence.unacknowledged + self.segment_size()..self.sequence.sent;
            self.sequence.recovery.on_probe(behind, now);
            self.restart_timer(host);
        }
        let was_quiet = self.sequence.sent == self.sequence.unacknowledged;
        let mut has_restarted = false;
        let next = loop {
            if !self.is_loopback && !host.output.has_room() {
                return None;
            }
            let has_sent = host.dispatch(self);
            if was_quiet && self.has_sent_all_data() {
                // The common case, a reply, has just started the one timer that runs.
                break now + LEAST_TIMEOUT;
            }
            match host.dispatch_at(self) {
                NEVER if self.stream.socket().send_queue() > 0 => {
                    if core::mem::replace(&mut has_restarted, true) {
                        break now + LEAST_TIMEOUT;
                    }
                    self.restart_timer(host);
                }
                next if next > now => break next,
                _ if !has_sent => break now + MILLISECOND,
                _ => {}
            }
        };
        let has_acked = before != (self.sequence.sent, self.sequence.acknowledged);
        if core::mem::take(&mut self.must_ack) && !has_acked && self.sequence.is_established {
            self.send_ack(host);
        }
        if !self.sequence.owes_ack() {
            self.owing_since = NEVER;
        }
        if core::mem::take(&mut self.sequence.has_repeated) {
            self.silent_since = self.silent_since.min(now);
            self.shortcut.warm_up_again();
        }
        let next = next.min(self.tail_probe_at());
        Some(if self.cramped_until == 0 { next } else { next.min(self.cramped_until) })
    }

    /// The ACK of a lone segment may be delayed, so silence says nothing of that.
    #[inline]
    fn tail_probe_at(&self) -> Nanos {
        let is_owed_an_ack = self.in_flight() > self.segment_size() + 1;
        if is_owed_an_ack && self.sequence.peer_window != 0 && !self.is_loopback {
            self.sequence.recovery.probe_at()
        } else {
            NEVER
        }
    }

    /// A router says that the segment at `seq` does not fit a link of `mtu` (RFC 1191 and RFC 8201).
    pub fn narrow(&mut self, seq: i32, mtu: usize, host: &mut Host<impl Link, impl Memory>) {
        let gauge = Gauge::of_path(self.flow.remote.ip, mtu);
        let in_flight = self.sequence.unacknowledged..self.sequence.sent;
        if gauge > self.gauge && in_flight.contains(&TcpSeqNumber(seq)) {
            self.close_shortcut(host);
            self.gauge = gauge;
            if self.stream.socket().send_queue() > 0 {
                self.sequence.recovery.on_total_loss(in_flight.end);
                self.restart_timer(host);
            }
        }
    }

    #[inline]
    fn has_sent_all_data(&self) -> bool {
        let queued = self.stream.socket().send_queue();
        queued > 0
            && self.sequence.unacknowledged + queued == self.sequence.sent
            && self.state() == State::Established
            && self.sequence.peer_window != 0
    }

    #[cold]
    fn cap_window(&mut self, now: Nanos) {
        if self.cramped_until <= now {
            self.cramped_until = 0;
        }
        let room = if self.has_data_in_ring() { 0 } else { INBOX_LEN - self.inbox.end };
        let cap = (self.cramped_until != 0).then_some(room);
        self.must_ack |= core::mem::replace(&mut self.sequence.window_cap, cap) != cap;
    }

    /// smoltcp has no call for sending an ACK, but answers a byte that it has had before with one.
    pub(super) fn send_ack(&mut self, host: &mut Host<impl Link, impl Memory>) {
        let (seq, ack) = (self.sequence.expected - 2, self.sequence.unacknowledged);
        self.feed(Segment { payload: &[0], ..Segment::bare(ACK, seq, ack, 0) }, host);
    }

    /// A peer that shrinks its window can leave smoltcp with data and no timer. A window update and
    /// duplicate ACKs make it probe, or retransmit, as the case needs.
    #[cold]
    fn restart_timer(&mut self, host: &mut Host<impl Link, impl Memory>) {
        let (seq, ack) = (self.sequence.expected, self.sequence.unacknowledged);
        let window = self.sequence.peer_window;
        for window in [window ^ 1, window] {
            self.feed(Segment::bare(ACK, seq, ack, window), host);
        }
        self.force_retransmission(host);
    }

    /// Probes a quiet peer, and gives up on a silent one. Returns when to look again.
    fn watch_peer(&mut self, options: &Options, host: &mut Host<impl Link, impl Memory>) -> Nanos {
        let now = host.output.now;
        let give_up_at = self.give_up_at(options).min(self.stuck_until(now));
        let mut probe_at = self.probe_at(options);
        if give_up_at <= now || probe_at <= now && self.probes >= options.keep_count {
            self.reset(Error::TimedOut, host);
            return NEVER;
        }
        if probe_at <= now {
            let sequence = &self.sequence;
            let probe =
                Segment::bare(ACK, sequence.sent - 1, sequence.acknowledged, sequence.window);
            super::send(&mut host.output, self.flow, probe);
            (self.probes, self.probed_at) = (self.probes + 1, now);
            probe_at = self.probe_at(options);
        }
        give_up_at.min(probe_at)
    }

    fn stuck_until(&mut self, now: Nanos) -> Nanos {
        if self.owner != Owner::Nobody {
            return NEVER;
        }
        let reached = self.sequence.unacknowledged;
        self.stuck.take_if(|(earlier, _)| *earlier != reached);
        self.stuck.get_or_insert((reached, now)).1 + STUCK_TIMEOUT
    }

    fn give_up_at(&self, options: &Options) -> Nanos {
        let patience = match (self.owner, options.user_timeout) {
            (Owner::Nobody, _) if self.state() == State::FinWait2 => {
                return self.heard_at + ORPHAN_TIMEOUT;
            }
            (Owner::Nobody | Owner::Handshake(_), _) => ORPHAN_TIMEOUT,
            (_, Some(timeout)) => timeout.as_nanos().try_into().unwrap_or(NEVER),
            _ if self.is_handshaking() => CONNECT_TIMEOUT,
            _ => DATA_TIMEOUT,
        };
        self.silent_since.saturating_add(patience)
    }

    fn probe_at(&self, options: &Options) -> Nanos {
        let is_busy = || self.unacknowledged() > 0 || self.is_handshaking();
        if !options.keep_alive || self.shortcut.held > 0 || is_busy() {
            NEVER
        } else if self.probes == 0 {
            self.heard_at + Nanos::from(options.keep_idle) * SECOND
        } else {
            self.probed_at + Nanos::from(options.keep_interval) * SECOND
        }
    }
}

//! A connection's state, and how it begins and ends.

use core::ops::Range;
use core::time::Duration;

use arrakis_queue::link::Link;
use smoltcp::socket::tcp::{CongestionControl, State};
use smoltcp::wire::TcpSeqNumber;

use super::AckDelay;
use super::engine::{FOREVER, Gauge, Host, INNER_LOCAL, INNER_REMOTE};
use super::sequence::Sequence;
use super::shortcut::Shortcut;
use crate::buffers::{Region, SEND_BUFFER, Stream};
use crate::socket::Index;
use crate::types::NEVER;
use crate::wire::{ACK, Flow, MTU, Marks, RST, Segment};
use crate::{Error, Memory, Nanos, Options, Path, Readiness};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The listener at this index, until the handshake is over.
    Handshake(Index),
    /// A listener's queue of connections to accept.
    Backlog,
    /// The program, which has not yet been told how its `connect` went.
    Connector,
    Program,
    /// It has been closed, and lives on to deliver its data.
    Nobody,
}

pub struct Connection {
    pub flow: Flow,
    pub owner: Owner,
    pub is_loopback: bool,
    pub error: Option<Error>,
    /// It has a place in the table of flows.
    pub is_listed: bool,
    /// No segment will come or go any more. Received data can still be read.
    pub is_finished: bool,
    /// An ACK goes out at the next flush, with or without data.
    pub must_ack: bool,
    /// Since when we have owed an ACK, if we do.
    pub owing_since: Nanos,
    pub ack_delay: AckDelay,
    /// The program lets data go unanswered, so there is no reply worth waiting for.
    pub acks_on_read: bool,

    pub(super) stream: Stream,
    pub(super) sequence: Sequence,
    pub(super) shortcut: Shortcut,
    pub(super) gauge: Gauge,
    pub(super) marks: Marks,
    pub(super) no_delay: bool,
    /// What smoltcp sends is noted, and goes nowhere.
    pub(super) is_muted: bool,
    /// The unread part of the inbox. It comes before whatever is in the receive ring.
    pub(super) inbox: Range<usize>,
    /// How many bytes have gone into the receive ring.
    pub(super) ring_position: usize,
    pub(super) peer_closed: bool,
    pub(super) read_closed: bool,
    pub(super) write_closed: bool,
    /// The send ring could not get pages, and waits until it is empty.
    pub(super) is_starved: bool,
    /// The receive ring could not get pages, so until this time we offer only the inbox.
    pub(super) cramped_until: Nanos,

    pub(super) heard_at: Nanos,
    /// When we first repeated something that is still unanswered.
    pub(super) silent_since: Nanos,
    /// Once it has no owner: how far the peer has acknowledged, and since when.
    pub(super) stuck: Option<(TcpSeqNumber, Nanos)>,
    /// Unanswered keep-alive probes, and the time of the last.
    pub(super) probes: u8,
    pub(super) probed_at: Nanos,
}

impl Connection {
    /// A connection whose SYN is yet to be sent, or, if a listener owns it, to be received at
    /// once. Ours will have the number `first`.
    pub fn new(
        flow: Flow,
        owner: Owner,
        options: &Options,
        first: TcpSeqNumber,
        host: &mut Host<impl Link, impl Memory>,
    ) -> Option<Self> {
        let is_loopback = host.output.routes.is_local(flow.remote.ip);
        let widest = Gauge::of_path(flow.remote.ip, if is_loopback { usize::MAX } else { MTU });
        let gauge =
            options.max_segment.map_or(widest, |size| widest.max(Gauge::within(size.into())));
        let mut stream = Stream::new(host.pool.take()?);
        let socket = stream.socket_mut();
        socket.set_ack_delay(Some(FOREVER));
        let control = if is_loopback { CongestionControl::None } else { CongestionControl::Reno };
        socket.set_congestion_control(control);
        let opened = match owner {
            Owner::Handshake(_) => socket.listen(INNER_LOCAL).is_ok(),
            _ => socket.connect(host.context(gauge), INNER_REMOTE, INNER_LOCAL).is_ok(),
        };
        debug_assert!(opened);
        let mut connection = Self {
            flow,
            owner,
            is_loopback,
            error: None,
            is_listed: true,
            is_finished: false,
            must_ack: false,
            owing_since: NEVER,
            ack_delay: AckDelay::default(),
            acks_on_read: false,
            stream,
            sequence: Sequence::starting_at(first),
            shortcut: Shortcut::default(),
            gauge,
            marks: Marks::USUAL,
            no_delay: false,
            is_muted: false,
            inbox: 0..0,
            ring_position: 0,
            peer_closed: false,
            read_closed: false,
            write_closed: false,
            is_starved: false,
            cramped_until: 0,
            heard_at: host.output.now,
            silent_since: NEVER,
            stuck: None,
            probes: 0,
            probed_at: 0,
        };
        connection.configure(options);
        Some(connection)
    }

    pub fn configure(&mut self, options: &Options) {
        (self.marks, self.no_delay) = (options.marks(), options.no_delay);
        if self.no_delay {
            self.push();
        }
    }

    /// Exempts what has been written so far from Nagle's algorithm.
    pub fn push(&mut self) {
        self.stream.socket_mut().set_nagle_enabled(false);
    }

    pub fn path(&self) -> Path {
        let recovery = &self.sequence.recovery;
        Path {
            segment_size: self.segment_size(),
            round_trip: Duration::from_nanos(recovery.round_trip),
            retransmissions: recovery.retransmissions,
        }
    }

    #[inline]
    pub(super) fn segment_size(&self) -> usize {
        match self.sequence.peer_segment_size {
            0 => self.gauge.segment_size(),
            size => self.gauge.segment_size().min(size.into()),
        }
    }

    #[inline]
    pub(super) fn in_flight(&self) -> usize {
        (self.sequence.sent.0.wrapping_sub(self.sequence.unacknowledged.0)).max(0) as usize
    }

    pub fn into_region(self) -> Region {
        self.stream.into_region()
    }

    #[inline]
    pub fn state(&self) -> State {
        self.stream.socket().state()
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        matches!(self.state(), State::Listen | State::SynSent | State::SynReceived)
    }

    /// Whether the peer acknowledged our SYN, whatever has happened since.
    pub fn was_established(&self) -> bool {
        self.sequence.is_established
    }

    /// Whether `seq` is that of a SYN that we still hope to have answered.
    pub fn awaits_answer_to(&self, seq: i32) -> bool {
        self.state() == State::SynSent && TcpSeqNumber(seq) + 1 == self.sequence.sent
    }

    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.sequence.owes_ack() && !self.is_finished
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.inbox.len() + if self.shortcut.is_open { 0 } else { self.stream.socket().recv_queue() }
    }

    /// The bytes that the peer has yet to acknowledge. Our FIN counts as one.
    pub fn unacknowledged(&self) -> usize {
        let has_fin = matches!(self.state(), State::FinWait1 | State::Closing | State::LastAck);
        let queued = self.shortcut.held + self.stream.socket().send_queue();
        if self.is_finished { 0 } else { queued + usize::from(has_fin) }
    }

    /// The numbers for a last ACK, if the connection ended in TIME-WAIT.
    pub fn time_wait(&self) -> Option<(TcpSeqNumber, TcpSeqNumber)> {
        (self.state() == State::TimeWait).then_some((self.sequence.sent, self.sequence.expected))
    }

    #[inline]
    pub(super) fn has_send_room(&self) -> bool {
        // Waking a writer for every few bytes would cost more than it sends.
        !self.is_starved && self.stream.socket().send_queue() <= SEND_BUFFER / 3 * 2
    }

    #[inline]
    pub fn readiness(&self) -> Readiness {
        if self.shortcut.is_open && !self.read_closed {
            let readable =
                if self.inbox.is_empty() { Readiness::empty() } else { Readiness::READABLE };
            return readable | Readiness::WRITABLE;
        } else if self.is_handshaking() {
            return Readiness::empty();
        }
        let read_closed = self.read_closed || self.peer_closed || self.is_finished;
        let write_closed = self.write_closed || self.is_finished;
        let mut ready = Readiness::empty();
        ready.set(Readiness::READABLE, read_closed || self.unread() > 0);
        ready.set(Readiness::WRITABLE, write_closed || self.has_send_room());
        ready.set(Readiness::READ_CLOSED, read_closed);
        ready.set(Readiness::HUNG_UP, read_closed && write_closed);
        ready.set(Readiness::ERROR, self.error.is_some());
        ready
    }

    pub fn close_read(&mut self) {
        self.read_closed = true;
    }

    pub fn close_write(&mut self, host: &mut Host<impl Link, impl Memory>) {
        self.close_shortcut(host);
        self.write_closed = true;
        self.stream.socket_mut().close();
    }

    /// Ends the connection without a word to the peer.
    pub fn fail(&mut self, error: Error) {
        self.shortcut = Shortcut::default();
        self.stream.socket_mut().abort();
        self.error = Some(error);
        self.is_finished = true;
    }

    /// Ends the connection, and tells the peer.
    pub fn reset(&mut self, error: Error, host: &mut Host<impl Link, impl Memory>) {
        if self.is_finished {
            return;
        }
        if self.sequence.has_spoken && self.state() != State::SynSent {
            let (seq, ack) = (self.sequence.bare_seq(), self.sequence.expected);
            super::send(&mut host.output, self.flow, Segment::bare(RST | ACK, seq, ack, 0));
        }
        self.fail(error);
    }
}

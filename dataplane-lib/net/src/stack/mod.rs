//! The stack as its owner drives it.

mod addresses;
mod connections;
mod datagrams;
mod input;
mod lifecycle;
mod listing;
mod transfer;

use arrakis_queue::link::Link;

use crate::ip::icmp::{Obstacle, Undelivered};
use crate::ip::{Reassembly, Routes};
use crate::ports::Ports;
use crate::random::Map;
use crate::schedule::{Alarms, WorkList};
use crate::socket::{Index, Kind, Sockets};
use crate::tcp::{Host, Owner, TimeWait};
use crate::types::{MILLISECOND, NEVER};
use crate::wire::{Flow, Ip};
use crate::{Config, Counters, Error, Heap, Memory, Nanos, Readiness, Result, SocketId};

/// The most frames that one `poll` takes.
const BURST: usize = 64;
/// A card does not say when it has room again, so a full link is tried after this long.
const LINK_RETRY: Nanos = MILLISECOND / 10;

/// One host's sockets, on at most one link.
///
/// Its owner calls [`poll`](Self::poll) when frames may have come and by
/// [`next_deadline`](Self::next_deadline), and [`flush`](Self::flush) soon after anything that
/// leaves [`has_unsent`](Self::has_unsent) true. Traffic between two of its own sockets needs
/// neither: it is delivered within the call that causes it.
pub struct Stack<L: Link, M: Memory = Heap> {
    host: Host<L, M>,
    sockets: Sockets,
    ports: Ports,
    flows: Map<Flow, Index>,
    time_wait: TimeWait,
    reassembly: Reassembly,
    alarms: Alarms,
    events: WorkList,
    /// Connections that may have something to send: on the link, and on loopback.
    dirty: WorkList,
    dirty_local: WorkList,
    /// Connections that owe an ACK, each with the time at which to look at it.
    delayed_acks: WorkList<Nanos>,
    /// Those of them whose data the program has read.
    unanswered: WorkList,
    /// UDP sockets that wait for the link to catch up.
    held_back: WorkList,
    link_retry_at: Nanos,
}

impl<L: Link, M: Memory> Stack<L, M> {
    /// A stack with no link yet.
    pub fn new(config: Config, memory: M) -> Self {
        let mut host = Host::new(&config.seed, Routes::new(&config), memory);
        Self {
            sockets: Sockets::default(),
            ports: Ports::new(config.ephemeral_ports, &mut host.random),
            flows: host.random.map(),
            time_wait: TimeWait::new(&mut host.random),
            reassembly: Reassembly::default(),
            alarms: Alarms::default(),
            events: WorkList::default(),
            dirty: WorkList::default(),
            dirty_local: WorkList::default(),
            delayed_acks: WorkList::default(),
            unanswered: WorkList::default(),
            held_back: WorkList::default(),
            link_retry_at: NEVER,
            host,
        }
    }

    /// Connects the stack to a link. Until then, other hosts are [`Error::NetworkUnreachable`].
    pub fn attach(&mut self, link: L) {
        self.host.output.attach(link);
    }

    pub fn link_mut(&mut self) -> Option<&mut L> {
        self.host.output.link.as_mut()
    }

    /// The address from which a socket that is bound to none talks to `peer`, or `::` if none can.
    pub fn source_for(&self, peer: Ip) -> Ip {
        self.host.output.routes.source(Ip::ANY, peer).unwrap_or(Ip::ANY)
    }

    pub fn counters(&self) -> Counters {
        self.host.output.counters
    }

    /// Receives a burst of frames, and runs the timers that are due. False if there was nothing to do.
    #[inline]
    pub fn poll(&mut self, now: Nanos) -> bool {
        self.set_time(now);
        let mut received = 0;
        while received < BURST
            && let Some((frame, checksums)) = self.link_mut().and_then(L::receive)
        {
            self.receive_frame(&frame, checksums);
            self.host.output.recycle(frame);
            received += 1;
        }
        self.host.output.restock();
        let is_due = self.deadline() <= self.host.output.now;
        if is_due {
            self.run_timers();
        }
        received > 0 || is_due
    }

    /// Transmits what the sockets hold, as far as the link has room, and tells the card once.
    pub fn flush(&mut self, now: Nanos) {
        self.set_time(now);
        self.host.output.drain_overflow();
        while !self.dirty.is_empty()
            && self.host.output.has_room()
            && let Some(index) = self.dirty.pop()
        {
            self.service(index);
        }
        self.host.output.flush();
        self.link_retry_at = NEVER;
        if self.has_unsent() {
            let held_until = self.host.output.link.as_ref().and_then(L::held_until);
            self.link_retry_at = held_until.unwrap_or(self.host.output.now + LINK_RETRY);
        }
        if !self.held_back.is_empty() && !self.host.output.is_congested() {
            self.release_held_back();
        }
    }

    /// Flushes, and also acknowledges what the program has read and not answered. Call it when the
    /// program is about to wait for the network: a peer may be waiting for those ACKs in turn.
    pub fn idle(&mut self, now: Nanos) {
        while let Some(index) = self.unanswered.pop() {
            if self.sockets.connection(index).is_some_and(|connection| connection.unread() == 0) {
                self.acknowledge(index);
            }
        }
        self.flush(now);
    }

    /// Whether a flush has work to do. If this is still true after one, the link is full, and the
    /// next deadline is near.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.dirty.is_empty() || self.host.output.has_unsent()
    }

    /// The time by which to poll again, even if no frame comes.
    #[inline]
    pub fn next_deadline(&self) -> Option<Nanos> {
        Some(self.deadline()).filter(|&time| time != NEVER)
    }

    /// Whether all that closed sockets had to send has been delivered, or given up.
    pub fn is_drained(&self) -> bool {
        let is_delivering = |kind: &Kind| {
            matches!(kind, Kind::Connection(connection) if connection.owner == Owner::Nobody
                && !connection.is_loopback
                && connection.unacknowledged() > 0)
        };
        !self.has_unsent()
            && !self.host.output.neighbours.holds_packets()
            && !self.sockets.kinds().any(is_delivering)
    }

    /// A closed socket is in error and hung up.
    #[inline]
    pub fn readiness(&self, id: SocketId) -> Readiness {
        let closed = Readiness::ERROR | Readiness::HUNG_UP;
        self.sockets.get(id).map_or(closed, |socket| socket.readiness())
    }

    /// Has the socket's events reported from now on, under `token`.
    pub fn set_token(&mut self, id: SocketId, token: u64) -> Result<()> {
        self.sockets.get_mut(id)?.token = Some(token);
        Ok(())
    }

    /// A socket's token, and what has happened to it since its last event. More data for a socket
    /// that was readable already is an event too.
    #[inline]
    pub fn next_event(&mut self) -> Option<(u64, Readiness)> {
        loop {
            let socket = &mut self.sockets[self.events.pop()?];
            let happened = core::mem::take(&mut socket.happened);
            if let Some(token) = socket.token.filter(|_| !happened.is_empty()) {
                return Some((token, happened));
            }
        }
    }

    /// False if [`next_event`](Self::next_event) surely has nothing.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    #[inline(always)]
    fn notify(&mut self, index: Index, happened: Readiness) {
        let socket = &mut self.sockets[index];
        if socket.token.is_some() && !happened.is_empty() {
            socket.happened |= happened;
            self.events.push(index, ());
        }
    }

    fn notify_all(&mut self, index: Index) {
        self.notify(index, self.sockets[index].readiness());
    }

    /// Threads may read the clock in one order and reach the stack in another.
    #[inline]
    fn set_time(&mut self, now: Nanos) {
        self.host.output.now = self.host.output.now.max(now);
    }

    #[inline]
    fn deadline(&self) -> Nanos {
        let sockets = self.alarms.next().min(self.delayed_acks.first().unwrap_or(NEVER));
        let link = self.link_retry_at.min(self.host.output.neighbours.retry_at());
        sockets.min(link).min(self.host.pool.next_expiry())
    }

    #[inline(never)]
    fn run_timers(&mut self) {
        let now = self.host.output.now;
        while let Some(index) = self.alarms.pop_due(now) {
            if let Some(udp) = self.sockets.udp(index) {
                udp.shrink(now, &mut self.host.pool);
                self.alarms.ring_by(index, udp.shrink_at());
            } else {
                self.mark_dirty(index);
            }
        }
        self.send_delayed_acks();
        if self.host.output.neighbours.retry_at() <= now {
            let obstacle = Obstacle::Unreachable(Error::HostUnreachable);
            for packet in self.host.output.ask_again() {
                if let Some(report) = Undelivered::parse(&packet, obstacle) {
                    self.report_undelivered(report);
                }
            }
        }
        self.host.pool.expire(now);
        self.run_loopback();
    }

    /// Carries segments between our own sockets until none has more to say. Windows bound the work.
    fn run_loopback(&mut self) {
        loop {
            if let Some(packet) = self.host.output.looped.pop() {
                self.receive_looped(&packet);
                self.host.output.looped.recycle(packet);
            } else if let Some(index) = self.dirty_local.pop() {
                self.service(index);
            } else {
                return;
            }
        }
    }
}

impl<L: Link, M: Memory> Drop for Stack<L, M> {
    fn drop(&mut self) {
        for region in self.sockets.drain().filter_map(Kind::into_region) {
            self.host.pool.give(region, 0);
        }
    }
}

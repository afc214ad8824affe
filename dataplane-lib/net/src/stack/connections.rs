//! Finding a segment's connection, and keeping the tables in step with what becomes of it.

use arrakis_queue::link::Link;

use super::Stack;
use crate::socket::{Index, Kind, Socket};
use crate::tcp::{self, ACK_TICK, AckDelay, Admission, Connection, Owner, Request};
use crate::types::NEVER;
use crate::wire::{ACK, Flow, PSH, RST, SYN, Segment};
use crate::{Error, Memory, Protocol, Readiness};

impl<L: Link, M: Memory> Stack<L, M> {
    #[inline]
    pub(super) fn receive_segment(&mut self, flow: Flow, segment: Segment) {
        let index = match self.flows.get(&flow) {
            Some(&index) => index,
            None => match self.receive_stranger(flow, &segment) {
                Some(index) => index,
                None => return,
            },
        };
        let Some(connection) = self.sockets.connection(index) else { return };
        let happened = connection.receive(segment, &mut self.host);
        if connection.is_finished {
            return self.finish(index);
        }
        if connection.owes_ack() && connection.owing_since == NEVER && !connection.must_ack {
            connection.owing_since = self.host.output.now;
            self.delayed_acks.push(index, connection.owing_since + ACK_TICK);
        }
        let wants_service = connection.wants_service();
        if let Owner::Handshake(listener) = connection.owner
            && connection.was_established()
        {
            connection.owner = Owner::Backlog;
            self.enqueue_for_accept(listener, index);
        }
        if wants_service {
            self.mark_dirty(index);
        }
        self.notify(index, happened);
    }

    /// Deals with a segment of no known connection, and returns the new one if it asks for one.
    #[cold]
    fn receive_stranger(&mut self, flow: Flow, segment: &Segment) -> Option<Index> {
        if self.time_wait.absorb(&mut self.host.output, flow, segment) {
            return None;
        }
        match self.ports.find(&self.sockets, Protocol::Tcp, flow) {
            Some(listener) if segment.flags & !PSH == SYN => {
                return self.admit(listener, flow, segment);
            }
            Some(listener)
                if segment.flags & (SYN | RST | ACK) == ACK && self.has_cookies_out(listener) =>
            {
                return self.redeem(listener, flow, segment);
            }
            Some(_) if !segment.has(ACK | RST) => self.host.output.counters.malformed += 1,
            listener => {
                self.host.output.counters.no_socket += u64::from(listener.is_none());
                tcp::refuse(&mut self.host.output, flow, segment);
            }
        }
        None
    }

    /// Makes a connection for a SYN, or answers with a cookie, or leaves its sender to try again.
    fn admit(&mut self, listener: Index, flow: Flow, syn: &Segment) -> Option<Index> {
        let (owner, options) = (Owner::Handshake(listener), self.sockets[listener].options);
        let host = &mut self.host;
        match self.sockets.listener(listener)?.admit(host.output.now) {
            Admission::Place => {
                match Connection::new(flow, owner, &options, host.first_seq(flow), host) {
                    Some(connection) => return self.start_passively(listener, connection),
                    None => host.output.counters.no_room += 1,
                }
            }
            Admission::Cookie => {
                host.output.counters.cookies += 1;
                Request { flow, owner, options: &options }.answer_with_cookie(syn, host);
            }
            Admission::None => host.output.counters.backlog_overflows += 1,
        }
        None
    }

    fn has_cookies_out(&mut self, listener: Index) -> bool {
        let now = self.host.output.now;
        self.sockets.listener(listener).is_some_and(|backlog| now < backlog.cookies_until)
    }

    /// A segment that fails gets no reset: it may have overtaken the one with the cookie.
    fn redeem(&mut self, listener: Index, flow: Flow, ack: &Segment) -> Option<Index> {
        if !self.sockets.listener(listener)?.has_room_when_ready() {
            self.host.output.counters.backlog_overflows += 1;
            return None;
        }
        let (owner, options) = (Owner::Handshake(listener), &self.sockets[listener].options);
        let Some(connection) = (Request { flow, owner, options }).redeem(ack, &mut self.host)
        else {
            self.host.output.counters.no_socket += 1;
            return None;
        };
        self.start_passively(listener, connection)
    }

    fn start_passively(&mut self, listener: Index, connection: Connection) -> Option<Index> {
        let (flow, options) = (connection.flow, self.sockets[listener].options);
        let index = self.sockets.insert(Kind::Connection(connection), options);
        self.list(flow, index);
        self.sockets.listener(listener)?.handshaking.push_back((index, self.host.output.now));
        Some(index)
    }

    pub(super) fn list(&mut self, flow: Flow, index: Index) {
        self.time_wait.forget(flow);
        self.flows.insert(flow, index);
    }

    fn enqueue_for_accept(&mut self, listener: Index, index: Index) {
        if let Some(backlog) = self.sockets.listener(listener) {
            backlog.end_handshake(index);
            backlog.ready.push_back(index);
        }
        self.notify(listener, Readiness::READABLE);
        // Keep-alive, if the listener has it, starts now.
        self.mark_dirty(index);
    }

    #[inline]
    pub(super) fn mark_dirty(&mut self, index: Index) {
        match self.sockets.connection(index) {
            Some(connection) if connection.is_loopback => self.dirty_local.push(index, ()),
            Some(_) => self.dirty.push(index, ()),
            None => {}
        }
    }

    /// Sends what a connection has to send, and sets its alarm.
    pub(super) fn service(&mut self, index: Index) {
        let Socket { kind: Kind::Connection(connection), options, .. } = &mut self.sockets[index]
        else {
            return;
        };
        match connection.service(options, &mut self.host) {
            Some(next) => self.alarms.ring_by(index, next),
            None => self.dirty.push(index, ()),
        }
        if connection.is_finished && connection.is_listed {
            self.finish(index);
        }
    }

    /// Has the next flush send the ACK that a connection owes, if it owes one.
    #[inline]
    pub(super) fn acknowledge(&mut self, index: Index) {
        if let Some(connection) = self.sockets.connection(index)
            && connection.owes_ack()
        {
            connection.must_ack = true;
            self.mark_dirty(index);
        }
    }

    pub(super) fn send_delayed_acks(&mut self) {
        let now = self.host.output.now;
        while self.delayed_acks.first().is_some_and(|time| time <= now)
            && let Some(index) = self.delayed_acks.pop()
        {
            let Some(connection) = self.sockets.connection(index) else { continue };
            if !connection.owes_ack() {
                connection.owing_since = NEVER;
            } else if connection.owing_since.saturating_add(connection.ack_delay.least()) <= now {
                connection.ack_delay = AckDelay::Expired;
                connection.acks_on_read = connection.unread() == 0;
                self.acknowledge(index);
            } else if connection.owing_since != NEVER {
                // It may wait longer, or the entry was for an earlier request.
                self.delayed_acks.push(index, now + ACK_TICK);
            }
        }
    }

    /// Takes a finished connection out of the tables, and frees it unless somebody may still read it.
    pub(super) fn finish(&mut self, index: Index) {
        let Some(connection) = self.sockets.connection(index) else { return };
        if core::mem::take(&mut connection.is_listed) {
            self.flows.remove(&connection.flow);
            if let Some(numbers) = connection.time_wait().filter(|_| !connection.is_loopback) {
                self.time_wait.insert(connection.flow, numbers, self.host.output.now);
            }
        }
        match connection.owner {
            Owner::Handshake(listener) => {
                if let Some(backlog) = self.sockets.listener(listener) {
                    backlog.end_handshake(index);
                }
                self.free(index);
            }
            Owner::Nobody => self.free(index),
            Owner::Backlog | Owner::Connector | Owner::Program => {
                self.notify_all(index);
                // Only to give back its idle pages in time.
                self.service(index);
            }
        }
    }

    /// Resets a connection that the program does not hold, and frees it.
    pub(super) fn abandon(&mut self, index: Index) {
        if let Some(connection) = self.sockets.connection(index) {
            connection.owner = Owner::Nobody;
            connection.reset(Error::ConnectionAborted, &mut self.host);
            self.finish(index);
        }
    }

    pub(super) fn free(&mut self, index: Index) {
        if let Some(region) = self.sockets.remove(index).into_region() {
            self.host.pool.give(region, self.host.output.now);
        }
    }
}

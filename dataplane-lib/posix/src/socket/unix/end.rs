//! One Unix socket's queues and its tie to a peer. No two are ever locked at once.

use super::Socket;
use super::names::Name;
use crate::edge::lock::Lock;
use crate::errno::*;
use crate::file::{File, READABLE, WRITABLE};
use crate::wait::Watchers;
use alloc::collections::VecDeque;
use alloc::{sync::Arc, vec::Vec};
use linux_raw_sys::general::{EPOLLERR, EPOLLHUP, EPOLLRDHUP, EPOLLWRBAND};
use linux_raw_sys::net::SOCK_DGRAM;

/// Linux's default socket buffer.
pub const CAPACITY: usize = 208 << 10;
/// What a packet costs besides its bytes.
const OVERHEAD: usize = 256;

pub struct End {
    pub kind: u32,
    pub watchers: Arc<Watchers>,
    pub state: Lock<State>,
}

#[derive(Default)]
pub struct State {
    pub name: Name,
    pub peer: Option<Arc<End>>,
    /// A `ucred`: the peer's, or a listener's own.
    pub credentials: Option<[u32; 3]>,
    /// A listener's limit.
    pub backlog: Option<usize>,
    pub connections: VecDeque<Socket>,
    pub inbox: VecDeque<Packet>,
    /// The cost of what is in the inbox.
    queued: usize,
    /// Those who found no room here.
    blocked: Vec<Arc<Watchers>>,
    pub no_input: bool,
    pub no_output: bool,
    pub closed: bool,
    /// The peer closed with data unread.
    pub reset: bool,
}

pub struct Packet {
    pub bytes: Vec<u8>,
    /// How much a stream's reader has had.
    pub taken: usize,
    pub files: Vec<Arc<File>>,
    pub sender: Name,
}

impl State {
    /// If there is none, `sender` is told when that changes.
    pub fn has_room(&mut self, sender: &End) -> bool {
        let is_full = self.queued >= CAPACITY
            || self.backlog.is_some_and(|backlog| self.connections.len() > backlog);
        if is_full && !self.blocked.iter().any(|known| Arc::ptr_eq(known, &sender.watchers)) {
            self.blocked.retain(|known| Arc::strong_count(known) > 1);
            self.blocked.push(sender.watchers.clone());
        }
        !is_full
    }

    pub fn push(&mut self, packet: Packet) {
        self.queued += packet.bytes.len() + OVERHEAD;
        self.inbox.push_back(packet);
    }

    pub fn pop(&mut self) -> Option<Packet> {
        self.inbox.pop_front().inspect(|packet| self.queued -= packet.bytes.len() + OVERHEAD)
    }

    pub fn wake_senders(&mut self) {
        if self.queued < CAPACITY {
            self.blocked.drain(..).for_each(|sender| sender.notify(WRITABLE));
        }
    }
}

impl End {
    pub fn new(kind: u32, state: State) -> Arc<Self> {
        Arc::new(Self { kind, watchers: Arc::default(), state: Lock::new(state) })
    }

    pub fn has_connections(&self) -> bool {
        self.kind != SOCK_DGRAM
    }

    pub fn peer(&self) -> Result<Arc<Self>> {
        self.state.lock().peer.clone().ok_or(ENOTCONN)
    }

    pub fn readiness(&self) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let state = self.state.lock();
        let listens = state.backlog.is_some();
        let is_alone = self.has_connections() && !listens && state.peer.is_none();
        let events = when(!state.inbox.is_empty() || !state.connections.is_empty(), READABLE)
            | when(state.no_input, READABLE | EPOLLRDHUP)
            | when(is_alone || state.no_input && state.no_output, EPOLLHUP)
            | when(state.reset, EPOLLERR);
        let peer = state.peer.clone();
        drop(state);
        let has_room = peer.is_none_or(|peer| peer.state.lock().has_room(self));
        events | when(!listens && has_room, WRITABLE | EPOLLWRBAND)
    }

    /// Ends input or output here alone, and wakes whoever waits for either.
    pub fn shut(&self, input: bool, output: bool, reset: bool) {
        let mut state = self.state.lock();
        state.no_input |= input;
        state.no_output |= output;
        state.reset |= reset;
        state.blocked.drain(..).for_each(|sender| sender.notify(WRITABLE));
        drop(state);
        self.watchers.notify(READABLE | WRITABLE | EPOLLRDHUP | EPOLLHUP);
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        let (name, peer) = (state.name.clone(), state.peer.take());
        let closed = State { name, closed: true, no_input: true, ..State::default() };
        let old = core::mem::replace(&mut *state, closed);
        drop(state);
        old.blocked.iter().for_each(|sender| sender.notify(WRITABLE));
        for connection in &old.connections {
            connection.0.peer().iter().for_each(|client| client.shut(true, true, true));
        }
        if let Some(peer) = peer.filter(|_| self.has_connections()) {
            peer.shut(true, true, !old.inbox.is_empty());
        }
    }
}

//! A listening socket's backlog.

use alloc::collections::VecDeque;

use super::cookies;
use crate::socket::Index;
use crate::types::{MILLISECOND, Nanos};

const MAX_BACKLOG: usize = 4096;
/// A full backlog with a handshake older than this is being flooded.
const HANDSHAKE_GRACE: Nanos = 500 * MILLISECOND;

#[derive(Default)]
pub struct Listener {
    capacity: usize,
    /// Each with the time of its SYN, the oldest first.
    pub handshaking: VecDeque<(Index, Nanos)>,
    pub ready: VecDeque<Index>,
    /// When the last cookie that it gave out goes stale.
    pub cookies_until: Nanos,
}

/// What a SYN gets.
pub enum Admission {
    Place,
    Cookie,
    None,
}

impl Listener {
    pub fn set_backlog(&mut self, backlog: usize) {
        // Linux, too, holds one more than it is asked to.
        self.capacity = backlog.min(MAX_BACKLOG) + 1;
    }

    pub fn backlog(&self) -> usize {
        self.capacity.saturating_sub(1)
    }

    pub fn admit(&mut self, now: Nanos) -> Admission {
        let is_overdue = |&(_, started): &(Index, Nanos)| started + HANDSHAKE_GRACE <= now;
        if self.handshaking.len() + self.ready.len() < self.capacity {
            Admission::Place
        } else if self.has_room_when_ready() && self.handshaking.front().is_some_and(is_overdue) {
            self.cookies_until = now + cookies::LIFETIME;
            Admission::Cookie
        } else {
            Admission::None
        }
    }

    pub fn has_room_when_ready(&self) -> bool {
        self.ready.len() < self.capacity
    }

    pub fn end_handshake(&mut self, index: Index) {
        if let Some(at) = self.handshaking.iter().position(|&(other, _)| other == index) {
            self.handshaking.remove(at);
        }
    }

    pub fn into_connections(self) -> impl Iterator<Item = Index> {
        self.handshaking.into_iter().map(|(index, _)| index).chain(self.ready)
    }
}

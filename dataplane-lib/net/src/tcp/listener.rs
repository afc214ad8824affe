//! A listening socket's backlog.

use alloc::collections::VecDeque;

use crate::socket::Index;
use crate::types::{MILLISECOND, Nanos};

const MAX_BACKLOG: usize = 4096;
/// How long an unfinished handshake keeps its place when others want one.
const HANDSHAKE_GRACE: Nanos = 500 * MILLISECOND;

#[derive(Default)]
pub struct Listener {
    capacity: usize,
    /// Each with the time of its SYN, the oldest first.
    pub handshaking: VecDeque<(Index, Nanos)>,
    pub ready: VecDeque<Index>,
}

impl Listener {
    pub fn set_backlog(&mut self, backlog: usize) {
        // Linux, too, holds one more than it is asked to.
        self.capacity = backlog.min(MAX_BACKLOG) + 1;
    }

    pub fn backlog(&self) -> usize {
        self.capacity.saturating_sub(1)
    }

    pub fn is_full(&self) -> bool {
        self.handshaking.len() + self.ready.len() >= self.capacity
    }

    /// A handshake that may be dropped to make room.
    pub fn overdue(&self, now: Nanos) -> Option<Index> {
        let &(index, started) = self.handshaking.front()?;
        (started + HANDSHAKE_GRACE <= now).then_some(index)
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

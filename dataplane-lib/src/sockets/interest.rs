//! Which sockets the program watches, and what has happened to them.

use arrakis_net::Readiness;
use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

/// What a thread waits for. A socket's key is also its token in the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    /// An event of any watched socket.
    pub const EVENT: Self = Self(u64::MAX);
    /// Tasks that are to be woken.
    pub const TASKS: Self = Self(u64::MAX - 1);
}

#[derive(Debug, Default)]
struct Entry {
    /// The program's own name for the socket, once it is watched.
    token: Option<u64>,
    happened: Readiness,
    is_queued: bool,
    tasks: Vec<Waker>,
}

#[derive(Debug, Default)]
pub struct Interests {
    entries: Vec<Entry>,
    vacant: Vec<Key>,
    queue: VecDeque<Key>,
    /// Waking or dropping one runs an executor's code, so neither is done under the lock.
    pub due_tasks: Vec<Waker>,
}

impl Interests {
    pub fn add(&mut self) -> Key {
        self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            Key(self.entries.len() as u64 - 1)
        })
    }

    pub fn remove(&mut self, key: Key) {
        let entry = &mut self.entries[key.0 as usize];
        (entry.token, entry.happened) = (None, Readiness::empty());
        self.due_tasks.append(&mut entry.tasks);
        self.vacant.push(key);
    }

    pub fn add_task(&mut self, key: Key, task: &Waker) {
        let tasks = &mut self.entries[key.0 as usize].tasks;
        if !tasks.iter().any(|other| other.will_wake(task)) {
            tasks.push(task.clone());
        }
    }

    /// Watches a socket, whose first event is whatever it is `ready` for already.
    pub fn watch(&mut self, key: Key, token: u64, ready: Readiness) {
        self.entries[key.0 as usize].token = Some(token);
        self.record(key, ready);
    }

    pub fn record(&mut self, key: Key, happened: Readiness) {
        let entry = &mut self.entries[key.0 as usize];
        self.due_tasks.append(&mut entry.tasks);
        if entry.token.is_some() {
            entry.happened |= happened;
            if !mem::replace(&mut entry.is_queued, true) {
                self.queue.push_back(key);
            }
        }
    }

    pub fn has_events(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn next_event(&mut self) -> Option<(u64, Readiness)> {
        loop {
            let entry = &mut self.entries[self.queue.pop_front()?.0 as usize];
            entry.is_queued = false;
            let happened = mem::take(&mut entry.happened);
            if let Some(token) = entry.token.filter(|_| !happened.is_empty()) {
                return Some((token, happened));
            }
        }
    }
}

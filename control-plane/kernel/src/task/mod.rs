//! Threads and processes: their lives, their sleep, and their turns on the CPUs.

mod exit;
mod process;
mod scheduler;
mod sleep;
mod thread;

pub use process::{Alarm, Change, Process, Usage};
pub use scheduler::Scheduler;
pub use sleep::{Key, OnSignal, Sleep, Sleepers, Timer};
pub use thread::{Call, Populating, State, Thread};

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use core::ops::{Index, IndexMut};

/// Names a thread, or a process by the thread that it began with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub app: u16,
    pub number: u32,
}

impl Id {
    pub fn first(app: u16) -> Self {
        Self { app, number: 1 }
    }

    /// Another id in the same application.
    pub fn sibling(self, number: u32) -> Self {
        Self { number, ..self }
    }
}

/// Threads or processes by id. Indexing is for ids that the kernel knows to be live.
pub struct Directory<T>(BTreeMap<Id, Box<T>>);

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Directory<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: Id) -> Option<&T> {
        self.0.get(&id).map(|item| &**item)
    }

    pub fn insert(&mut self, id: Id, item: T) {
        self.0.insert(id, Box::new(item));
    }

    pub fn remove(&mut self, id: Id) -> T {
        *self.0.remove(&id).expect("the id is live")
    }

    pub fn of(&self, app: u16) -> impl Iterator<Item = (Id, &T)> {
        let all = Id::first(app)..=Id { app, number: u32::MAX };
        self.0.range(all).map(|(&id, item)| (id, &**item))
    }

    pub fn ids(&self, app: u16) -> Vec<Id> {
        self.of(app).map(|(id, _)| id).collect()
    }
}

impl<T> Index<Id> for Directory<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.0[&id]
    }
}

impl<T> IndexMut<Id> for Directory<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.0.get_mut(&id).expect("the id is live")
    }
}

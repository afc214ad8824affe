//! A bounded pool of pages. Those with a place on disk are immutable and named by their pointer,
//! checksum included, so nothing cached can be stale.

use alloc::{boxed::Box, vec::Vec};
use core::ops::{Index, IndexMut};

use crate::format::{Page, Pointer};
use crate::{BLOCK_SIZE, Error, Map};

pub type SlotId = u32;
pub const NONE: SlotId = SlotId::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Without a name: free, a file's dirty page, or in a request whose result nobody wants.
    Private,
    Loading,
    Writing,
    Clean,
    /// Kept until a reader has been told.
    Failed(Error),
}

impl State {
    fn is_evictable(self) -> bool {
        matches!(self, Self::Clean | Self::Failed(_))
    }
}

pub struct Slot {
    pub page: Box<Page>,
    pub pointer: Pointer,
    pub state: State,
    /// The next newer evictable slot, or the next slot of the same read.
    pub next: SlotId,
    previous: SlotId,
}

pub struct Cache {
    slots: Vec<Slot>,
    names: Map<Pointer, SlotId>,
    free: Vec<SlotId>,
    oldest: SlotId,
    newest: SlotId,
    pub capacity: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        let (slots, names, free) = Default::default();
        Self { slots, names, free, oldest: NONE, newest: NONE, capacity }
    }

    /// A private slot with arbitrary contents. Callers keep the unevictable ones under the capacity.
    pub fn allocate(&mut self) -> SlotId {
        if self.free.is_empty() && self.slots.len() >= self.capacity && self.oldest != NONE {
            self.evict(self.oldest);
        }
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                page: Box::new([0; BLOCK_SIZE]),
                pointer: Pointer::NULL,
                state: State::Private,
                next: NONE,
                previous: NONE,
            });
            self.slots.len() as SlotId - 1
        })
    }

    /// Gives back a private slot.
    pub fn release(&mut self, id: SlotId) {
        self.free.push(id);
    }

    /// Names a private slot for the length of a request, which [`finish`](Self::finish) ends.
    pub fn start(&mut self, id: SlotId, pointer: Pointer, state: State) {
        if let Some(&old) = self.names.get(&pointer) {
            self.evict(old);
        }
        self.names.insert(pointer, id);
        self[id].pointer = pointer;
        self[id].state = state;
    }

    pub fn finish(&mut self, id: SlotId, state: State) {
        if self[id].state == State::Private {
            self.release(id);
        } else {
            self[id].state = state;
            self.link(id);
        }
    }

    /// Looks a page up, and counts that as a use.
    pub fn find(&mut self, pointer: Pointer) -> Option<SlotId> {
        let id = *self.names.get(&pointer)?;
        if id != self.newest && self[id].state.is_evictable() {
            self.unlink(id);
            self.link(id);
        }
        Some(id)
    }

    /// Takes a slot's name away. One that is in a request is freed when that ends.
    pub fn evict(&mut self, id: SlotId) {
        self.names.remove(&self.slots[id as usize].pointer);
        if self[id].state.is_evictable() {
            self.unlink(id);
            self.release(id);
        }
        self[id].state = State::Private;
    }

    /// A private slot with the contents of a readable one.
    pub fn make_private(&mut self, id: SlotId) -> SlotId {
        if self[id].state == State::Clean {
            self.evict(id);
            return self.allocate();
        }
        let copy = self.allocate();
        let slots = self.slots.get_disjoint_mut([id as usize, copy as usize]);
        let [from, to] = slots.expect("a slot being written is never handed out");
        *to.page = *from.page;
        copy
    }

    fn link(&mut self, id: SlotId) {
        self[id].previous = self.newest;
        self[id].next = NONE;
        match self.newest {
            NONE => self.oldest = id,
            newest => self[newest].next = id,
        }
        self.newest = id;
    }

    fn unlink(&mut self, id: SlotId) {
        let Slot { previous, next, .. } = self[id];
        match previous {
            NONE => self.oldest = next,
            _ => self[previous].next = next,
        }
        match next {
            NONE => self.newest = previous,
            _ => self[next].previous = previous,
        }
    }
}

impl Index<SlotId> for Cache {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        &self.slots[id as usize]
    }
}

impl IndexMut<SlotId> for Cache {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.slots[id as usize]
    }
}

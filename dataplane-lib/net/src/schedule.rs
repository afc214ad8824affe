//! Lists of the sockets that need attention, so that no call looks at those that do not.
//!
//! An entry may outlive its socket. Whoever takes one checks what there is to do.

use alloc::collections::{BinaryHeap, VecDeque};
use alloc::vec::Vec;
use core::cmp::Reverse;

use crate::socket::Index;
use crate::types::{NEVER, Nanos};

/// A queue that holds each socket at most once.
#[derive(Default)]
pub struct WorkList<T = ()> {
    queue: VecDeque<(Index, T)>,
    is_member: Vec<bool>,
}

impl<T: Copy> WorkList<T> {
    #[inline]
    pub fn push(&mut self, index: Index, note: T) {
        if !core::mem::replace(entry(&mut self.is_member, index, false), true) {
            self.queue.push_back((index, note));
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Index> {
        let (index, _) = self.queue.pop_front()?;
        self.is_member[index as usize] = false;
        Some(index)
    }

    /// The note of the entry that is next.
    #[inline]
    pub fn first(&self) -> Option<T> {
        self.queue.front().map(|&(_, note)| note)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

/// One alarm for each socket. An alarm is only ever brought forward, so a busy socket, whose deadlines
/// keep receding, costs one early ring now and then rather than a heap operation for each packet.
#[derive(Default)]
pub struct Alarms {
    heap: BinaryHeap<Reverse<(Nanos, Index)>>,
    set_for: Vec<Nanos>,
}

impl Alarms {
    #[inline]
    pub fn ring_by(&mut self, index: Index, time: Nanos) {
        let set_for = entry(&mut self.set_for, index, NEVER);
        if time < *set_for {
            *set_for = time;
            self.insert(index, time);
        }
    }

    fn insert(&mut self, index: Index, time: Nanos) {
        if self.heap.len() > 2 * self.set_for.len() {
            // Most entries have been overtaken by earlier ones.
            self.heap.clear();
            let live = self.set_for.iter().copied().zip(0..).filter(|&(time, _)| time != NEVER);
            self.heap.extend(live.map(Reverse));
        } else {
            self.heap.push(Reverse((time, index)));
        }
    }

    #[inline]
    pub fn next(&self) -> Nanos {
        self.heap.peek().map_or(NEVER, |&Reverse((time, _))| time)
    }

    pub fn pop_due(&mut self, now: Nanos) -> Option<Index> {
        while self.next() <= now {
            let Reverse((time, index)) = self.heap.pop()?;
            if self.set_for[index as usize] == time {
                self.set_for[index as usize] = NEVER;
                return Some(index);
            }
        }
        None
    }
}

#[inline]
fn entry<T: Copy>(table: &mut Vec<T>, index: Index, vacant: T) -> &mut T {
    let index = index as usize;
    if index >= table.len() {
        core::hint::cold_path();
        table.resize(index + 1, vacant);
    }
    &mut table[index]
}

//! The table that turns an application's handles into objects.

use alloc::vec::Vec;
use arrakis_abi::{Error, Handle};

/// At most `limit` objects, each named by a [`Handle`] that is never 0 and never issued twice.
#[derive(Debug)]
pub struct HandleTable<T> {
    slots: Vec<Slot<T>>,
    /// The first of the vacant slots, which form a list so that removal never allocates.
    vacant: Option<u32>,
    len: usize,
    limit: u32,
}

#[derive(Debug)]
struct Slot<T> {
    generation: u32,
    object: Option<T>,
    next_vacant: Option<u32>,
}

impl<T> HandleTable<T> {
    pub const fn new(limit: u32) -> Self {
        Self { slots: Vec::new(), vacant: None, len: 0, limit }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes sure that the next [`insert`](Self::insert) succeeds, for objects that are dear to undo.
    pub fn reserve(&mut self) -> Result<(), Error> {
        if self.len >= self.limit as usize {
            return Err(Error::Exhausted);
        }
        if self.vacant.is_none() {
            let index = u32::try_from(self.slots.len()).map_err(|_| Error::Exhausted)?;
            self.slots.try_reserve(1).map_err(|_| Error::NoMemory)?;
            self.slots.push(Slot { generation: 1, object: None, next_vacant: None });
            self.vacant = Some(index);
        }
        Ok(())
    }

    pub fn insert(&mut self, object: T) -> Result<Handle, Error> {
        self.reserve()?;
        let index = self.vacant.ok_or(Error::Exhausted)?;
        let slot = &mut self.slots[index as usize];
        slot.object = Some(object);
        self.vacant = slot.next_vacant;
        self.len += 1;
        Ok(handle(index as usize, slot.generation))
    }

    pub fn get(&self, handle: Handle) -> Result<&T, Error> {
        self.slots[self.index(handle)?].object.as_ref().ok_or(Error::BadHandle)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T, Error> {
        let index = self.index(handle)?;
        self.slots[index].object.as_mut().ok_or(Error::BadHandle)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T, Error> {
        let index = self.index(handle)?;
        let slot = &mut self.slots[index];
        let object = slot.object.take().ok_or(Error::BadHandle)?;
        self.len -= 1;
        // A slot that has run out of generations is retired.
        if let Some(next) = slot.generation.checked_add(1) {
            slot.generation = next;
            slot.next_vacant = self.vacant.replace(index as u32);
        }
        Ok(object)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, slot)| {
            Some((handle(index, slot.generation), slot.object.as_ref()?))
        })
    }

    fn index(&self, handle: Handle) -> Result<usize, Error> {
        let index = handle.0 as u32 as usize;
        match self.slots.get(index) {
            Some(slot) if u64::from(slot.generation) == handle.0 >> 32 => Ok(index),
            _ => Err(Error::BadHandle),
        }
    }
}

fn handle(index: usize, generation: u32) -> Handle {
    Handle(u64::from(generation) << 32 | index as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_handle_never_names_a_later_object() {
        let mut table = HandleTable::new(1);
        let old = table.insert("old").unwrap();
        assert_eq!(table.remove(old), Ok("old"));
        let new = table.insert("new").unwrap();
        assert_eq!(table.get(new), Ok(&"new"));
        for bad in [old, Handle(0), Handle(u64::MAX), Handle(new.0 + 1)] {
            assert_eq!(table.get(bad), Err(Error::BadHandle));
            assert_eq!(table.remove(bad), Err(Error::BadHandle));
        }
    }

    #[test]
    fn the_limit_counts_live_objects() {
        let mut table = HandleTable::new(2);
        let handles = [1, 2].map(|object| table.insert(object).unwrap());
        assert_eq!(table.insert(3), Err(Error::Exhausted));
        assert!(table.iter().eq(handles.into_iter().zip(&[1, 2])));
        assert_eq!(handles.map(|handle| table.remove(handle)), [Ok(1), Ok(2)]);
        assert_eq!(table.len(), 0);
        assert!(!handles.contains(&table.insert(3).unwrap()));
    }

    #[test]
    fn a_slot_is_retired_before_its_generation_wraps() {
        let mut table = HandleTable::new(1);
        table.reserve().unwrap();
        table.slots[0].generation = u32::MAX;
        let last = table.insert(1).unwrap();
        table.remove(last).unwrap();
        assert_eq!(table.insert(2), Ok(handle(1, 1)));
        assert_eq!(table.get(last), Err(Error::BadHandle));
    }
}

//! What an application's handles name.

use super::channels::{End, Listener};
use super::doorbells::Named;
use super::mediation::Lent;
use super::memory::Memory;
use super::network::{HeldFilter, Vnic};
use super::storage::{Vsa, Vsic};
use super::{App, Host};
use crate::handles::HandleTable;
use alloc::boxed::Box;
use arrakis_abi::{Error, Handle};

pub enum Object<H: Host> {
    Memory(Memory<H>),
    Vnic(Vnic<H>),
    Filter(HeldFilter),
    Vsic(Vsic<H>),
    Vsa(Vsa),
    Doorbell(H::Doorbell),
    Named(Named),
    Listener(Listener),
    Channel(End<H>),
    Lent(Lent<H>),
}

/// The object of one kind that a handle names, from [`Objects::get`] or [`Objects::get_mut`].
macro_rules! of_kind {
    ($kind:ident, $object:expr) => {
        $object.and_then(|object| match object {
            $crate::plane::objects::Object::$kind(inner) => Ok(inner),
            _ => Err(arrakis_abi::Error::BadHandle),
        })
    };
}
pub(super) use of_kind;

pub struct Objects<H: Host> {
    pub app: App,
    table: HandleTable<Box<(Object<H>, H::Charge)>>,
}

/// Room for one object, made before anything that is dear to undo.
pub struct Room<H: Host>(H::Charge);

impl<H: Host> Objects<H> {
    pub fn new(app: App, limit: u32) -> Self {
        Self { app, table: HandleTable::new(limit) }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// `more` is the bytes that the object keeps elsewhere.
    pub fn reserve(&mut self, host: &mut H, more: usize) -> Result<Room<H>, Error> {
        self.table.reserve()?;
        host.charge(self.app, size_of::<Object<H>>() + more).map(Room)
    }

    /// No other object may have been inserted since the room was made.
    pub fn insert(&mut self, Room(charge): Room<H>, object: Object<H>) -> Handle {
        self.table.insert(Box::new((object, charge))).expect("room was made")
    }

    pub fn remove(&mut self, handle: Handle) -> Result<Object<H>, Error> {
        Ok(self.table.remove(handle)?.0)
    }

    pub fn get(&self, handle: Handle) -> Result<&Object<H>, Error> {
        Ok(&self.table.get(handle)?.0)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut Object<H>, Error> {
        Ok(&mut self.table.get_mut(handle)?.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &Object<H>)> {
        self.table.iter().map(|(handle, entry)| (handle, &entry.0))
    }
}

//! What an application's handles name.

use crate::doorbell::Doorbell;
use crate::io;
use crate::memory::{Account, Charge, MemoryObject, Pinned};
use alloc::{boxed::Box, rc::Rc, vec::Vec};
use arrakis_abi::{Error, Handle, grant::Grant};
use arrakis_policy::HandleTable;

const MAX_HANDLES: u32 = 4096;

pub enum Object {
    Memory(Rc<MemoryObject>),
    Doorbell(Doorbell),
    /// `registers` is what mappings of it share, once there has been one.
    Io {
        object: io::Object,
        registers: Option<Rc<MemoryObject>>,
    },
}

/// The application on whose behalf the I/O code acts.
pub struct Caller<'a> {
    pub app: u16,
    pub grant: &'a Grant,
    pub account: &'a Account,
    pub objects: &'a mut Objects,
}

pub struct Objects {
    table: HandleTable<Box<(Object, Charge)>>,
    /// Paid in advance for the next object.
    deposit: Option<Charge>,
    account: Account,
}

impl Objects {
    pub fn new(account: &Account) -> Self {
        Self { table: HandleTable::new(MAX_HANDLES), deposit: None, account: account.clone() }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Makes sure that the next insertion succeeds.
    pub fn has_room(&mut self) -> Result<(), Error> {
        self.deposit = Some(self.pay()?);
        self.table.reserve()
    }

    fn pay(&mut self) -> Result<Charge, Error> {
        match self.deposit.take() {
            Some(charge) => Ok(charge),
            None => Ok(self.account.charge(size_of::<Object>() as u64)?),
        }
    }

    pub fn insert(&mut self, object: Object) -> Result<Handle, Error> {
        let charge = self.pay()?;
        self.table.insert(Box::new((object, charge)))
    }

    pub fn insert_io(&mut self, object: io::Object) -> Result<Handle, Error> {
        self.insert(Object::Io { object, registers: None })
    }

    pub fn remove(&mut self, handle: Handle) -> Result<Object, Error> {
        Ok(self.table.remove(handle)?.0)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut Object, Error> {
        Ok(&mut self.table.get_mut(handle)?.0)
    }

    pub fn io(&self, handle: Handle) -> Result<&io::Object, Error> {
        match &self.table.get(handle)?.0 {
            Object::Io { object, .. } => Ok(object),
            _ => Err(Error::BadHandle),
        }
    }

    pub fn doorbell(&mut self, handle: Handle) -> Result<&mut Doorbell, Error> {
        match self.get_mut(handle)? {
            Object::Doorbell(doorbell) => Ok(doorbell),
            _ => Err(Error::BadHandle),
        }
    }

    pub fn doorbells(&self) -> impl Iterator<Item = (Handle, &Doorbell)> {
        self.table.iter().filter_map(|(handle, entry)| match &entry.0 {
            Object::Doorbell(doorbell) => Some((handle, doorbell)),
            _ => None,
        })
    }

    /// Commits a writable memory object.
    pub fn pin(&self, handle: Handle) -> Result<Pinned, Error> {
        match &self.table.get(handle)?.0 {
            Object::Memory(memory) => Ok(memory.pin()?),
            _ => Err(Error::BadHandle),
        }
    }

    /// Empties the table, and returns what the I/O code must take back.
    pub fn close_all(&mut self) -> Vec<io::Object> {
        let mut old = core::mem::replace(self, Self::new(&self.account));
        let devices = old.table.drain().filter_map(|entry| match entry.0 {
            Object::Io { object, .. } => Some(object),
            _ => None,
        });
        devices.collect()
    }
}

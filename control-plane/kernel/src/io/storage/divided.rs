//! An NVMe drive with SR-IOV and several namespaces, whose virtual functions are lent one by one.

use super::nvme::{DOORBELLS, Failure, Primary, in_bytes, release, start_lent};
use super::{Drive, NAME, Storage, ZEROING_TIME, plain};
use crate::clock;
use crate::io::{functions::Functions, machine::Machine, report};
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::boot::Claim;
use arrakis_abi::control::{Extent, VsicInfo};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::primary::{self, ControllerId};
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform::Error;
use arrakis_policy::plane;
use arrakis_policy::vsa::{self, Namespace, Pool, TABLE_NAMESPACE, Table, looks_blank};

const MAX_VFS: u16 = 64;

const ZEROING_STEP: u64 = 256 << 20;

pub struct Divided {
    pub primary: Primary,
    /// The table's is first.
    found: Vec<primary::Namespace>,
    namespaces: Vec<Namespace>,
    secondaries: Vec<ControllerId>,
}

impl Divided {
    pub fn suits(primary: &Primary, namespaces: &[primary::Namespace]) -> bool {
        namespaces.len() > 1 && namespaces[0].id == TABLE_NAMESPACE && primary.max_zeroes() > 0
    }

    pub fn new(primary: Primary, found: Vec<primary::Namespace>) -> Self {
        let namespaces = found.iter().copied().map(in_bytes).collect();
        Self { primary, found, namespaces, secondaries: Vec::new() }
    }

    /// Forgets the namespaces that are someone else's, and takes the first of the rest.
    pub fn narrow(&mut self, claim: Claim) -> Result<(), Failure> {
        if claim != Claim::Ours {
            self.found.iter().try_for_each(|it| self.primary.take(it.id)).map_err(Failure::Pool)?;
            // Opening the table will say what is wrong with it.
            let table = Table::read(self).unwrap_or_default();
            let Self { primary, found, namespaces, .. } = self;
            let pool = vsa::divide(namespaces, &table, claim, |id, offset, bytes| {
                primary.read(*found.iter().find(|it| it.id == id).expect("listed"), offset, bytes)
            })?;
            primary.restore().map_err(Failure::Pool)?;
            for other in found.extract_if(.., |it| !pool.contains(&it.id)) {
                crate::log!("namespace {} is left alone", other.id);
            }
            namespaces.retain(|it| pool.contains(&it.id));
        }
        self.primary.take(self.found.first().ok_or(Failure::Occupied)?.id).map_err(Failure::Pool)
    }

    /// Gives it back unless only one namespace is left.
    pub fn into_plain(self: Box<Self>) -> Result<plain::Disk, Box<Self>> {
        let [namespace] = self.found[..] else { return Err(self) };
        Ok(plain::Disk { primary: self.primary, namespace })
    }

    pub fn adopt(
        mut self: Box<Self>,
        endpoint: &Endpoint<Window>,
        claim: Claim,
    ) -> Result<Storage, Failure> {
        // They settle while the table is read.
        let functions = self.make_functions(endpoint).map_err(Failure::Pool)?;
        let table = Table::claim(&mut *self, claim).inspect_err(|_| release(&mut self.primary))?;
        for namespace in &self.found[1..] {
            self.primary.attach(namespace.id, None).map_err(Failure::Pool)?;
        }
        Ok(Storage { drive: self, table, functions })
    }

    fn make_functions(&mut self, endpoint: &Endpoint<Window>) -> Result<Functions, Error> {
        let capacity = self.primary.secondary_capacity()?.min(MAX_VFS);
        let vfs = endpoint.enable_vfs(&Machine::KERNEL, capacity)?;
        self.secondaries = self.primary.secondaries(vfs.len())?;
        Functions::new(vfs, DOORBELLS)
    }
}

impl Drive for Divided {
    fn pool(&mut self) -> &mut super::Pool {
        self
    }

    fn start(
        &mut self,
        index: usize,
        registers: Window,
        rings: plane::Rings,
    ) -> Result<VsicInfo, arrakis_abi::Error> {
        self.primary.bring_online(self.secondaries[index]).map_err(report(NAME))?;
        start_lent(&self.primary, registers, rings)
    }

    fn stop(&mut self, index: usize, _: Window) {
        insist(self.primary.take_offline(self.secondaries[index]));
    }

    fn attach(&mut self, index: usize, namespace: u32) -> Result<(), arrakis_abi::Error> {
        let secondary = self.secondaries[index];
        if self.primary.holder(namespace).is_some_and(|holder| holder != secondary) {
            return Err(arrakis_abi::Error::InUse);
        }
        self.primary.attach(namespace, Some(secondary)).map_err(report(NAME))
    }

    fn detach(&mut self, _: usize, namespace: u32) {
        insist(self.primary.attach(namespace, None));
    }

    fn shut_down(&mut self) {
        insist(self.primary.shut_down());
    }
}

/// What the drive will not take back might reach the function's next holder. One that has gone has none.
fn insist(outcome: Result<(), Error>) {
    match outcome {
        Ok(()) => {}
        Err(error @ Error::Vanished) => crate::warn!("{NAME} failed: {error}"),
        Err(error) => crate::fail!("{NAME} failed: {error}"),
    }
}

impl Pool for Divided {
    type Error = Error;

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.primary.read(self.found[0], offset, buffer)
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.primary.write(self.found[0], offset, bytes)
    }

    fn flush_table(&mut self) -> Result<(), Error> {
        self.primary.flush(TABLE_NAMESPACE)
    }

    /// A namespace has one controller at a time, so this borrows it from any VSIC that has it.
    fn zero_some(&mut self, Extent { namespace, offset, len }: Extent) -> Result<u64, Error> {
        let deadline = clock::now() + ZEROING_TIME;
        let space = self.found.iter().find(|space| space.id == namespace);
        let space = *space.expect("it is in the pool");
        let (primary, mut done) = (&mut self.primary, 0);
        let holder = primary.holder(namespace);
        let outcome = primary.take(namespace).and_then(|()| {
            while done < len {
                let end = len.min(done + ZEROING_STEP);
                primary.zero(space, offset + done..offset + end)?;
                done = end;
                if done < len && clock::now() >= deadline {
                    return Ok(());
                }
            }
            primary.flush(namespace)
        });
        outcome.and(primary.attach(namespace, holder)).map(|()| done)
    }

    /// Only the table's is in doubt.
    fn looks_unused(&mut self) -> Result<bool, Error> {
        looks_blank(self.namespaces[0].size, |offset, block| self.read_table(offset, block))
    }
}

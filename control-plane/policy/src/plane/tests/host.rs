//! A host that keeps books, and panics when it is used out of order.

use crate::plane::*;
use crate::vsa::{self, Namespace, Pool, TABLE_SIZE, Table};
use arrakis_abi::control::{Extent, NicModel, VsicInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::{cell::Cell, rc::Rc, vec, vec::Vec};

pub const FUNCTIONS: usize = 4;

pub struct Books {
    /// Each live charge holds a copy.
    pub charges: Rc<()>,
    /// How many more things it gives before it has no memory.
    pub patience: usize,
    /// How many more times it asks for a function later.
    pub delays: usize,
    pub is_hurried: bool,
    pub steering: Steering,
    pub pins: BTreeSet<(App, u64)>,
    pub functions: BTreeMap<Line, Lent>,
    pub rung: Vec<(App, Handle)>,
    last_address: u64,
    table: Table,
    drive: Drive,
}

pub struct Lent {
    pub filters: Vec<Handle>,
    pub namespaces: BTreeSet<u32>,
    registers: Rc<Pages>,
}

pub struct Pages {
    pub words: Rc<[AtomicU64; 64]>,
    pub is_revoked: Cell<bool>,
    _charge: Rc<()>,
}

impl Books {
    pub fn new() -> Self {
        let space = |id| Namespace { id, size: TABLE_SIZE, sector_size: 512 };
        let mut drive =
            Drive { namespaces: (1..=4).map(space).collect(), table: vec![0; TABLE_SIZE as usize] };
        Self {
            charges: Rc::default(),
            patience: usize::MAX,
            delays: 0,
            is_hurried: false,
            steering: Steering::ByMac,
            pins: BTreeSet::new(),
            functions: BTreeMap::new(),
            rung: Vec::new(),
            last_address: 0,
            table: Table::open(&mut drive).unwrap(),
            drive,
        }
    }

    pub fn make_drive_plain(&mut self) {
        self.drive.namespaces = vec![Namespace { id: 1, size: 4 * TABLE_SIZE, sector_size: 512 }];
    }

    /// How many charges, pins and functions are out.
    pub fn outstanding(&self) -> [usize; 3] {
        [Rc::strong_count(&self.charges) - 1, self.pins.len(), self.functions.len()]
    }

    fn pages(&mut self, words: Rc<[AtomicU64; 64]>) -> Result<Rc<Pages>, Error> {
        Ok(Rc::new(Pages { words, is_revoked: false.into(), _charge: self.charge(0, 0)? }))
    }

    fn function(&mut self, app: App, queues: u32) -> Result<Function<Line, Rc<Pages>>, Setback> {
        if let Some(delays) = self.delays.checked_sub(1) {
            self.delays = delays;
            return Err(Setback::Later);
        }
        let registers = self.create_memory(app, 0)?;
        let id = (0..).step_by(2).find(|id| !self.functions.contains_key(id)).unwrap();
        let lent = Lent { filters: vec![], namespaces: [].into(), registers: registers.clone() };
        self.functions.insert(id, lent);
        Ok(Function { id, registers, lines: (id..id + queues).collect() })
    }

    fn lent(&mut self, id: &Line) -> &mut Lent {
        self.functions.get_mut(id).unwrap()
    }
}

impl Host for Books {
    fn should_pause(&mut self) -> bool {
        self.is_hurried
    }
}

impl Memories for Books {
    type Charge = Rc<()>;
    type Memory = Rc<Pages>;
    type Shared = Rc<Pages>;

    fn charge(&mut self, _: App, _: usize) -> Result<Rc<()>, Error> {
        self.patience = self.patience.checked_sub(1).ok_or(Error::NoMemory)?;
        Ok(self.charges.clone())
    }

    fn create_memory(&mut self, _: App, _: u64) -> Result<Rc<Pages>, Error> {
        self.pages(Rc::new([0; 64].map(AtomicU64::new)))
    }

    fn pin(&mut self, app: App, _: &Rc<Pages>) -> Result<u64, Setback> {
        self.charge(app, 0)?;
        self.last_address += 1;
        self.pins.insert((app, self.last_address));
        Ok(self.last_address)
    }

    fn unpin(&mut self, app: App, address: u64) {
        assert!(self.pins.remove(&(app, address)));
    }

    fn share(&mut self, memory: &Rc<Pages>) -> Result<Rc<Pages>, Error> {
        self.charge(0, 0).map(|_| memory.clone())
    }

    fn lend(&mut self, _: App, shared: &Rc<Pages>) -> Result<Rc<Pages>, Error> {
        self.pages(shared.words.clone())
    }

    fn word(shared: &Rc<Pages>, offset: usize) -> &AtomicU64 {
        &shared.words[offset / 8]
    }

    fn revoke(&mut self, _: App, memory: Rc<Pages>) {
        assert!(!memory.is_revoked.replace(true));
    }
}

impl Doorbells for Books {
    type Doorbell = Rc<()>;

    fn create_doorbell(&mut self, app: App) -> Result<Rc<()>, Error> {
        self.charge(app, 0)
    }

    fn ring(&mut self, app: App, handle: Handle, _: &mut Rc<()>) {
        self.rung.push((app, handle));
    }

    fn close_doorbell(&mut self, _: App, _: Handle, _: Rc<()>) {}
}

impl Network for Books {
    type Vnic = Line;

    fn create_vnic(
        &mut self,
        app: App,
        _: [u8; 6],
    ) -> Result<(Function<Line, Rc<Pages>>, Card), Setback> {
        Ok((self.function(app, 2)?, Card { model: NicModel::Intel82576, registers_len: 4096 }))
    }

    fn steer(
        &mut self,
        id: &mut Line,
        _: u16,
        name: Handle,
        _: &Filter,
    ) -> Result<Steering, Error> {
        self.charge(0, 0)?;
        self.lent(id).filters.push(name);
        Ok(self.steering)
    }

    fn unsteer(&mut self, id: &mut Line, name: Handle) {
        let filters = &mut self.lent(id).filters;
        filters.remove(filters.iter().position(|&other| other == name).unwrap());
    }

    fn destroy_vnic(&mut self, id: Line) {
        assert!(self.functions.remove(&id).unwrap().registers.is_revoked.get());
    }
}

impl Storage for Books {
    type Vsic = Line;
    type Pool = Drive;

    fn store(&mut self) -> Option<(&mut Table, &mut Drive)> {
        Some((&mut self.table, &mut self.drive))
    }

    fn explain(&mut self, error: vsa::Error<()>) -> Error {
        panic!("{error:?}")
    }

    fn storage_functions(&self) -> usize {
        FUNCTIONS
    }

    fn create_vsic(&mut self, app: App) -> Result<Function<Line, Rc<Pages>>, Setback> {
        self.function(app, 1)
    }

    fn start_vsic(&mut self, _: &mut Line, _: Rings) -> Result<VsicInfo, Error> {
        self.charge(0, 0)?;
        Ok(VsicInfo { depth: 2, max_transfer: 4096, ..VsicInfo::default() })
    }

    fn attach(&mut self, id: &mut Line, namespace: u32) -> Result<(), Error> {
        self.lent(id).namespaces.insert(namespace);
        Ok(())
    }

    fn detach(&mut self, id: &mut Line, namespace: u32) {
        assert!(self.lent(id).namespaces.remove(&namespace));
    }

    fn destroy_vsic(&mut self, id: Line) {
        self.destroy_vnic(id);
    }
}

pub struct Drive {
    namespaces: Vec<Namespace>,
    table: Vec<u8>,
}

impl Pool for Drive {
    type Error = ();

    fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }

    fn window(&self) -> Option<Extent> {
        let [Namespace { size, .. }] = self.namespaces[..] else { return None };
        Some(Extent { namespace: 1, offset: 0, len: size })
    }

    fn read_table(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), ()> {
        buffer.copy_from_slice(&self.table[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<(), ()> {
        self.table[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn flush_table(&mut self) -> Result<(), ()> {
        Ok(())
    }

    fn zero_some(&mut self, extent: Extent) -> Result<u64, ()> {
        Ok(extent.len)
    }
}

//! VSICs on virtio disks. A VSIC is the queues of the disks that are attached to it, which share one doorbell.

use super::disk::Disk;
use super::function::{Function, Holder};
use super::pool::Pool;
use crate::io::functions::Lent;
use crate::io::iommu::Iommu;
use crate::io::{report, storage::NAME};
use crate::memory::{MemoryObject, PAGE};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::{Error, boot::Claim, control::VsicInfo};
use arrakis_drivers::virtio::{block, queue::Rings};
use arrakis_policy::plane::{App, Line};
use arrakis_policy::vsa::Table;
use core::ops::Range;

/// A VSIC's line is none of the vectors, since each of its disks has its own.
const FIRST_LINE: Line = 256;

pub struct Disks {
    pub pool: Pool,
    pub table: Table,
    /// As many as there are disks.
    pub vsics: Vec<Option<Vsic>>,
}

#[derive(Clone)]
pub struct Vsic {
    holder: Holder,
    /// A page for each namespace, from 1, which is there while its disk is attached.
    doorbells: Rc<MemoryObject>,
}

impl Disks {
    pub fn new(functions: Vec<Function>, iommu: &mut Iommu, claim: Claim) -> Self {
        let (pool, table) = Pool::choose(functions, iommu, claim);
        Self { vsics: alloc::vec![None; pool.disks().len()], pool, table }
    }

    fn last_namespace(&self) -> u32 {
        self.pool.disks().last().expect("there is a disk").namespace
    }

    pub fn lend(&mut self, app: App) -> Result<Lent, Error> {
        let id = self.vsics.iter().position(Option::is_none).ok_or(Error::Exhausted)?;
        let holder = Holder { app, line: FIRST_LINE + id as Line };
        let registers = Rc::new(MemoryObject::doorbells(self.last_namespace() as usize));
        self.vsics[id] = Some(Vsic { holder, doorbells: registers.clone() });
        Ok(Lent { id, registers, lines: [holder.line].into() })
    }

    pub fn describe(&self) -> VsicInfo {
        let geometries = self.pool.disks().iter().map(|disk| disk.geometry);
        VsicInfo {
            depth: block::DEPTH as u16,
            max_transfer: geometries.clone().map(|one| one.max_transfer).min().unwrap_or(0),
            max_zeroes: geometries.map(|one| one.max_zeroes).min().unwrap_or(0),
            virtio_namespaces: Some(self.last_namespace()),
            ..VsicInfo::default()
        }
    }

    fn find(&mut self, vsic: usize, namespace: u32) -> Result<(&Vsic, &mut Disk), Error> {
        let disk = self.pool.disks_mut().iter_mut().find(|disk| disk.namespace == namespace);
        self.vsics[vsic].as_ref().zip(disk).ok_or(Error::Invalid)
    }

    /// Keeps a disk for a VSIC, and leaves it stopped.
    pub fn attach(&mut self, iommu: &mut Iommu, vsic: usize, namespace: u32) -> Result<(), Error> {
        let (Vsic { holder, doorbells }, disk) = self.find(vsic, namespace)?;
        if disk.function.holder.get_or_insert(*holder) != holder {
            return Err(Error::InUse);
        }
        disk.stop(iommu);
        disk.rest();
        doorbells.show(namespace as usize - 1, Some(disk.function.device.doorbell_pages().start));
        Ok(())
    }

    pub fn start(
        &mut self,
        iommu: &mut Iommu,
        vsic: usize,
        namespace: u32,
        rings: Range<u64>,
    ) -> Result<[u32; 2], Error> {
        let (&Vsic { holder, .. }, disk) = self.find(vsic, namespace)?;
        let (place, len) = (namespace - 1, block::RINGS_LEN as u64);
        let address = rings.start + u64::from(place) * len;
        if disk.function.holder != Some(holder) || address + len > rings.end {
            return Err(Error::Invalid);
        }
        disk.start(iommu, holder.app, Rings::at(address, block::ENTRIES)).map_err(report(NAME))?;
        Ok(disk.function.device.doorbells().map(|offset| place * PAGE as u32 + offset))
    }

    /// Stops an attached disk. Returns the VSIC's holder and doorbells, whose mappings must go.
    pub fn detach(
        &mut self,
        iommu: &mut Iommu,
        vsic: usize,
        namespace: u32,
    ) -> Option<(App, Rc<MemoryObject>)> {
        let (Vsic { holder, doorbells }, disk) = self.find(vsic, namespace).ok()?;
        disk.function.holder.take_if(|own| own == holder)?;
        disk.stop(iommu);
        disk.function.set_armed(false);
        doorbells.show(namespace as usize - 1, None);
        Some((holder.app, doorbells.clone()))
    }

    /// Stops an attached disk, so that the kernel can use it until it is started again.
    pub fn pause(&mut self, iommu: &mut Iommu, vsic: usize, namespace: u32) {
        if let Ok((vsic, disk)) = self.find(vsic, namespace)
            && disk.function.holder == Some(vsic.holder)
        {
            disk.stop(iommu);
        }
    }

    /// Its mappings have gone already.
    pub fn take_back(&mut self, iommu: &mut Iommu, vsic: usize) {
        (1..=self.last_namespace()).for_each(|namespace| _ = self.detach(iommu, vsic, namespace));
        self.vsics[vsic] = None;
    }
}

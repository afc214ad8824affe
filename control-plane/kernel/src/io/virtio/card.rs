//! A virtio-net card, which is one VNIC: an application's, or the mediator's.

use super::function::{Function, Holder};
use crate::clock::Tsc;
use crate::io::functions::Lent;
use crate::io::iommu::{Iommu, Reach};
use crate::io::network::{LinkWait, NAME};
use crate::io::report;
use crate::memory::MemoryObject;
use alloc::rc::Rc;
use arrakis_abi::{Error, control::NicModel};
use arrakis_drivers::{platform, virtio::net};
use arrakis_policy::plane::{self, App, Setback};
use core::ops::Range;

pub struct Card {
    pub function: Function,
    pub mac: Option<[u8; 6]>,
    link: LinkWait,
}

impl Card {
    pub fn new(function: Function, iommu: &mut Iommu) -> Result<Self, platform::Error> {
        function.route(iommu);
        Ok(Self { mac: net::mac(&function.device, &Tsc)?, function, link: LinkWait::default() })
    }

    pub fn lend(&mut self, app: App) -> Result<(Lent, plane::Card), Setback> {
        let Function { device, vector, holder, .. } = &mut self.function;
        if holder.is_some() {
            return Err(Error::Exhausted.into());
        }
        self.link.check(net::has_link(device))?;
        let line = holder.insert(Holder { app, line: vector.number().into() }).line;
        let registers = Rc::new(MemoryObject::registers(device.doorbell_pages()));
        let card = plane::Card { model: NicModel::Virtio, registers_len: registers.len() };
        Ok((Lent { id: 0, registers, lines: [line].into() }, card))
    }

    pub fn start(&mut self, iommu: &mut Iommu, rings: Range<u64>) -> Result<[u32; 2], Error> {
        if rings.end - rings.start < net::RINGS_LEN as u64 {
            return Err(Error::Invalid);
        }
        let Function { device, address, holder, .. } = &mut self.function;
        iommu.attach(*address, Reach::Application(holder.expect("it is lent").app));
        device.start(&Tsc, &net::rings(rings.start)).map_err(report(NAME))?;
        Ok(device.doorbells())
    }

    pub fn take_back(&mut self, iommu: &mut Iommu) {
        self.function.stop(iommu, Reach::Nothing);
        self.function.holder = None;
    }
}

//! A card's virtual functions, and who has each.

use super::iommu::{Iommu, Reach};
use super::machine::Machine;
use super::report;
use crate::arch::vector::Vector;
use crate::memory::MemoryObject;
use alloc::{rc::Rc, vec, vec::Vec};
use arrakis_abi::Error;
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::pci::{Address, MsiX, VirtualFunction};
use arrakis_drivers::platform::{self, Platform};
use arrakis_policy::plane::{Function, Setback};
use core::{cell::Cell, ops::Range};

/// A function that is lent, by its index.
pub type Lent = Function<usize, Rc<MemoryObject>>;

pub struct Functions {
    slots: Vec<Slot>,
    /// The bytes of BAR 0 that a holder may map.
    exposed: Range<u64>,
}

struct Slot {
    vf: VirtualFunction<Window>,
    lease: Option<Lease>,
}

pub struct Lease {
    pub app: u16,
    pub device: Address,
    pub vector: Vector,
    msix: MsiX<Window>,
    is_armed: Cell<bool>,
}

impl Lease {
    /// Unmasks or masks its interrupt.
    pub fn set_armed(&self, armed: bool) {
        if self.is_armed.replace(armed) != armed {
            self.msix.set_masked(!armed);
        }
    }
}

impl Functions {
    pub fn new(
        vfs: Vec<VirtualFunction<Window>>,
        exposed: Range<u64>,
    ) -> Result<Self, platform::Error> {
        if vfs.iter().any(|vf| vf.regions[0].end - vf.regions[0].start < exposed.end) {
            return Err(platform::Error::Lacks("some of a VF's registers"));
        }
        Ok(Self { slots: vfs.into_iter().map(|vf| Slot { vf, lease: None }).collect(), exposed })
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.slots.iter().filter_map(|slot| slot.lease.as_ref())
    }

    /// Wakes a free function, with its interrupt routed and masked. It can reach no memory yet.
    pub fn lend(&mut self, iommu: &mut Iommu, app: u16) -> Result<Lent, Setback> {
        let free = self.slots.iter().enumerate().filter(|(_, slot)| slot.lease.is_none());
        let (index, slot) =
            free.min_by_key(|(_, slot)| slot.vf.settled_at()).ok_or(Error::Exhausted)?;
        if Machine::KERNEL.now() < slot.vf.settled_at() {
            return Err(Setback::Later);
        }
        let vector = Vector::allocate().ok_or(Error::Exhausted)?;
        let exposed = self.exposed(index);
        let Slot { vf, lease } = &mut self.slots[index];
        vf.enable(&Machine::KERNEL);
        let apart = platform::Error::Lacks("an MSI-X table apart from its queues' registers");
        let msix = MsiX::enable(&Machine::KERNEL, &vf.function, &vf.regions)
            .and_then(|msix| if msix.overlaps(&exposed) { Err(apart) } else { Ok(msix) })
            .inspect_err(|_| vf.reset(&Machine::KERNEL))
            .map_err(report("a virtual function"))?;
        let device = vf.function.address();
        msix.set_message(iommu.route(device, &vector));
        let lines = vec![vector.number().into()];
        *lease = Some(Lease { app, device, vector, msix, is_armed: false.into() });
        Ok(Function { id: index, registers: Rc::new(MemoryObject::registers(exposed)), lines })
    }

    /// Resets a lent function, whose queues have been stopped, and cuts it off from memory and the CPUs.
    pub fn take_back(&mut self, iommu: &mut Iommu, index: usize) {
        let Slot { vf, lease } = &mut self.slots[index];
        let lease = lease.take().expect("lent");
        vf.reset(&Machine::KERNEL);
        iommu.attach(lease.device, Reach::Nothing);
        iommu.unroute(lease.vector);
    }

    pub fn lease(&self, index: usize) -> &Lease {
        self.slots[index].lease.as_ref().expect("lent")
    }

    /// All of BAR 0.
    pub fn registers(&self, index: usize) -> Window {
        Machine::KERNEL.registers(self.slots[index].vf.regions[0].clone())
    }

    /// The physical addresses that the function's holder may map.
    fn exposed(&self, index: usize) -> Range<u64> {
        let base = self.slots[index].vf.regions[0].start;
        base + self.exposed.start..base + self.exposed.end
    }
}

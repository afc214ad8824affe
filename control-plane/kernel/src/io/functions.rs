//! A card's virtual functions, and who has each.

use super::iommu::{Iommu, Reach};
use super::machine::Machine;
use super::report;
use crate::arch::vector::Vector;
use alloc::vec::Vec;
use arrakis_abi::Error;
use arrakis_drivers::hal::Window;
use arrakis_drivers::pci::{Address, MsiX, VirtualFunction};
use arrakis_drivers::platform::{self, Platform};
use core::ops::Range;

/// `T` is what the card's manager keeps about a function that is lent.
pub struct Functions<T> {
    slots: Vec<Slot<T>>,
    /// The bytes of BAR 0 that a holder may map.
    exposed: Range<u64>,
}

struct Slot<T> {
    vf: VirtualFunction<Window>,
    lease: Option<(Lease, T)>,
}

pub struct Lease {
    pub app: u16,
    pub device: Address,
    pub vector: Vector,
    pub msix: MsiX<Window>,
}

impl<T> Functions<T> {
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
        self.slots.iter().filter_map(|slot| Some(&slot.lease.as_ref()?.0))
    }

    /// Wakes a free function, with its interrupt routed and masked. It can reach no memory yet.
    pub fn lend(&mut self, iommu: &mut Iommu, app: u16, state: T) -> Result<usize, Error> {
        let free = self.slots.iter().enumerate().filter(|(_, slot)| slot.lease.is_none());
        let (index, _) =
            free.min_by_key(|(_, slot)| slot.vf.settled_at()).ok_or(Error::Exhausted)?;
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
        *lease = Some((Lease { app, device, vector, msix }, state));
        Ok(index)
    }

    /// Resets a lent function, whose queues have been stopped, and cuts it off from memory and the CPUs.
    pub fn take_back(&mut self, iommu: &mut Iommu, index: usize) -> T {
        let Slot { vf, lease } = &mut self.slots[index];
        let (lease, state) = lease.take().expect("lent");
        vf.reset(&Machine::KERNEL);
        iommu.attach(lease.device, Reach::Nothing);
        iommu.unroute(lease.vector);
        state
    }

    pub fn lease(&self, index: usize) -> &Lease {
        &self.slots[index].lease.as_ref().expect("lent").0
    }

    pub fn state(&mut self, index: usize) -> &mut T {
        &mut self.slots[index].lease.as_mut().expect("lent").1
    }

    pub fn lent(&mut self) -> impl Iterator<Item = (usize, &Lease, &mut T)> {
        let slots = self.slots.iter_mut().enumerate();
        slots.filter_map(|(index, slot)| slot.lease.as_mut().map(|(lease, t)| (index, &*lease, t)))
    }

    /// All of BAR 0.
    pub fn registers(&self, index: usize) -> Window {
        Machine::KERNEL.registers(self.slots[index].vf.regions[0].clone())
    }

    /// The physical addresses that the function's holder may map.
    pub fn exposed(&self, index: usize) -> Range<u64> {
        let base = self.slots[index].vf.regions[0].start;
        base + self.exposed.start..base + self.exposed.end
    }
}

//! A card's virtual functions, and who has each.

use super::iommu::{Iommu, Reach};
use super::machine::Machine;
use super::report;
use crate::arch::{cpu, smp, tlb, vector::Vector};
use crate::memory::MemoryObject;
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::Error;
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::pci::{Address, Message, MsiX, VirtualFunction};
use arrakis_drivers::platform::{self, Platform};
use arrakis_policy::plane::{Function, Line, Setback};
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
    msix: MsiX<Window>,
    /// By queue.
    interrupts: Vec<Interrupt>,
    /// It was reset under its holder, and must be woken again.
    is_resetting: bool,
}

struct Interrupt {
    vector: Vector,
    message: Message,
    is_armed: Cell<bool>,
}

impl Lease {
    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.interrupts.iter().map(|interrupt| interrupt.vector.number().into())
    }

    /// Unmasks or masks one of its interrupts.
    pub fn set_armed(&self, line: Line, armed: bool) {
        if let Some(entry) = self.lines().position(|own| own == line)
            && self.interrupts[entry].is_armed.replace(armed) != armed
        {
            self.msix.set_masked(entry, !armed);
        }
    }

    fn fill_table(&self) {
        for (entry, Interrupt { message, is_armed, .. }) in self.interrupts.iter().enumerate() {
            self.msix.set_message(entry, *message);
            self.msix.set_masked(entry, !is_armed.get());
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

    /// The free function that is lent next.
    pub fn next_free(&self) -> Result<usize, Error> {
        let free = self.slots.iter().enumerate().filter(|(_, slot)| slot.lease.is_none());
        Ok(free.min_by_key(|(_, slot)| slot.vf.settled_at()).ok_or(Error::Exhausted)?.0)
    }

    /// Wakes a free function, with an interrupt for each queue routed and masked. It can reach no memory yet.
    pub fn lend(&mut self, iommu: &mut Iommu, app: u16, queues: u16) -> Result<Lent, Setback> {
        let index = self.next_free()?;
        if Machine::KERNEL.now() < self.slots[index].vf.settled_at() {
            return Err(Setback::Later);
        }
        let vectors: Option<Vec<_>> = (0..queues).map(|_| Vector::allocate()).collect();
        let vectors = vectors.ok_or(Error::Exhausted)?;
        let exposed = self.exposed(index);
        let Slot { vf, lease } = &mut self.slots[index];
        stop_programs_if_emulated();
        vf.enable(&Machine::KERNEL);
        let apart = platform::Error::Lacks("an MSI-X table apart from its queues' registers");
        let msix = MsiX::enable(&Machine::KERNEL, &vf.function, &vf.regions, queues)
            .and_then(|msix| if msix.overlaps(&exposed) { Err(apart) } else { Ok(msix) })
            .inspect_err(|_| vf.reset(&Machine::KERNEL))
            .map_err(report("a virtual function"))?;
        let device = vf.function.address();
        let route = |vector| Interrupt {
            message: iommu.route(device, &vector),
            vector,
            is_armed: false.into(),
        };
        let interrupts = vectors.into_iter().map(route).collect();
        let lease = lease.insert(Lease { app, device, msix, interrupts, is_resetting: false });
        lease.fill_table();
        let lines = lease.lines().collect();
        Ok(Function { id: index, registers: Rc::new(MemoryObject::registers(exposed)), lines })
    }

    /// Resets a lent function, whose queues have been stopped, and cuts it off from memory and the CPUs.
    pub fn take_back(&mut self, iommu: &mut Iommu, index: usize) {
        let Slot { vf, lease } = &mut self.slots[index];
        let lease = lease.take().expect("lent");
        stop_programs_if_emulated();
        vf.reset(&Machine::KERNEL);
        iommu.attach(lease.device, Reach::Nothing);
        lease.interrupts.into_iter().for_each(|interrupt| iommu.unroute(interrupt.vector));
    }

    /// Resets a lent function if a read of its own has been refused, and returns whether it did.
    pub fn reset_if_aborted(&mut self, index: usize) -> bool {
        let Slot { vf, lease: Some(lease) } = &mut self.slots[index] else { return false };
        let has_aborted = !lease.is_resetting && vf.has_aborted();
        if has_aborted {
            stop_programs_if_emulated();
            vf.reset(&Machine::KERNEL);
            lease.is_resetting = true;
        }
        has_aborted
    }

    /// Wakes such a function again once it has settled, and returns whether it did.
    pub fn revive(&mut self, index: usize) -> bool {
        let Slot { vf, lease: Some(lease) } = &mut self.slots[index] else { return false };
        if !lease.is_resetting || Machine::KERNEL.now() < vf.settled_at() {
            return false;
        }
        stop_programs_if_emulated();
        vf.enable(&Machine::KERNEL);
        let queues = lease.interrupts.len() as u16;
        lease.is_resetting =
            MsiX::enable(&Machine::KERNEL, &vf.function, &vf.regions, queues).is_err();
        lease.fill_table();
        !lease.is_resetting
    }

    pub fn lent(&self, index: usize) -> Option<&Lease> {
        self.slots[index].lease.as_ref()
    }

    pub fn lease(&self, index: usize) -> &Lease {
        self.lent(index).expect("lent")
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

/// Comes before a function is woken or reset, and lasts until the lock is released.
///
/// QEMU 10's TLBs name a device's registers by their place in the list of all that are mapped. Waking or
/// resetting a function renumbers that list before other CPUs have flushed, so an access that one of them makes
/// just then reaches the function next door.
fn stop_programs_if_emulated() {
    if cpu::is_emulated() {
        tlb::recall(0..smp::count());
    }
}

//! One virtio device, and who has it. The kernel keeps all its registers but the doorbells.

use crate::arch::vector::Vector;
use crate::clock::Tsc;
use crate::io::iommu::{Iommu, Reach};
use crate::io::machine::Machine;
use arrakis_drivers::hal::Window;
use arrakis_drivers::pci::{Address, Endpoint, MsiX};
use arrakis_drivers::platform::Error;
use arrakis_drivers::virtio::{Device, Model};
use arrakis_policy::plane::{App, Line};
use core::cell::Cell;

pub struct Function {
    pub device: Device<Window>,
    pub address: Address,
    pub vector: Vector,
    pub holder: Option<Holder>,
    msix: MsiX<Window>,
    is_armed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    pub app: App,
    /// What the device's interrupt is to its VIC.
    pub line: Line,
}

impl Function {
    /// Leaves it stopped, with its interrupt masked.
    pub fn new(endpoint: &Endpoint<Window>, model: &'static Model) -> Result<Self, Error> {
        let (function, regions) = (&endpoint.function, endpoint.regions());
        Ok(Self {
            device: Device::new(&Machine::KERNEL, model, function, &regions)?,
            msix: MsiX::enable(&Machine::KERNEL, function, &regions, 1)?,
            vector: Vector::allocate().ok_or(Error::Lacks("an interrupt vector"))?,
            address: function.address(),
            holder: None,
            is_armed: false.into(),
        })
    }

    pub fn can_be_confined(&self) -> bool {
        self.device.can_be_confined() && !self.msix.overlaps(&self.device.doorbell_pages())
    }

    pub fn route(&self, iommu: &mut Iommu) {
        self.msix.set_message(0, iommu.route(self.address, &self.vector));
    }

    pub fn set_armed(&self, armed: bool) {
        if self.is_armed.replace(armed) != armed {
            self.msix.set_masked(0, !armed);
        }
    }

    /// Returns once it has let go of all memory. A device that will not might still use memory or blocks
    /// that are about to be another's, so that stops the machine.
    pub fn reset(&mut self) {
        match self.device.reset(&Tsc) {
            Ok(()) => {}
            Err(error @ Error::Vanished) => crate::warn!("device {} failed: {error}", self.address),
            Err(error) => crate::fail!("device {} failed: {error}", self.address),
        }
    }

    /// Resets it, and only then moves it out of its holder's domain.
    pub fn stop(&mut self, iommu: &mut Iommu, reach: Reach) {
        self.set_armed(false);
        self.reset();
        iommu.attach(self.address, reach);
    }
}

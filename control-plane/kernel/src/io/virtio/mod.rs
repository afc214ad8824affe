//! virtio devices. They have no virtual functions, so each is lent whole. `docs/virtio.md` describes them.

mod card;
mod disk;
mod function;
mod pool;
mod vsics;

pub use card::Card;
pub use function::{Function, Holder};
pub use vsics::Disks;

use super::iommu::Iommu;
use crate::kernel::Kernel;

#[derive(Default)]
pub struct Virtio {
    pub card: Option<Card>,
    pub disks: Option<Disks>,
}

impl Virtio {
    /// The devices that are lent.
    pub fn leases(&self) -> impl Iterator<Item = (&Function, Holder)> {
        let disks = self.disks.iter().flat_map(|disks| disks.pool.disks());
        let functions =
            self.card.iter().map(|card| &card.function).chain(disks.map(|disk| &disk.function));
        functions.filter_map(|function| Some((function, function.holder?)))
    }
}

impl Kernel {
    pub(super) fn virtio_disks(&mut self) -> Option<(&mut Disks, &mut Iommu)> {
        self.io.devices.virtio.disks.as_mut().zip(self.io.devices.iommu.as_mut())
    }

    pub(super) fn virtio_card(&mut self) -> Option<(&mut Card, &mut Iommu)> {
        self.io.devices.virtio.card.as_mut().zip(self.io.devices.iommu.as_mut())
    }
}

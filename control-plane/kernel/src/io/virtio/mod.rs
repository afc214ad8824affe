//! virtio devices. They have no virtual functions, so each is lent whole. `docs/virtio.md` describes them.

mod card;
mod function;

pub use card::Card;
pub use function::{Function, Holder};

use super::iommu::Iommu;
use crate::kernel::Kernel;

#[derive(Default)]
pub struct Virtio {
    pub card: Option<Card>,
}

impl Virtio {
    /// The devices that are lent.
    pub fn leases(&self) -> impl Iterator<Item = (&Function, Holder)> {
        let functions = self.card.iter().map(|card| &card.function);
        functions.filter_map(|function| Some((function, function.holder?)))
    }
}

impl Kernel {
    pub(super) fn virtio_card(&mut self) -> Option<(&mut Card, &mut Iommu)> {
        self.io.devices.virtio.card.as_mut().zip(self.io.devices.iommu.as_mut())
    }
}

//! The NICs whose functions the kernel can lend.

use super::ixgbe::Ixgbe;
use super::lone::{self, Lone};
use crate::io::iommu::Iommu;
use crate::io::machine::Machine;
use alloc::vec::Vec;
use arrakis_abi::control::NicModel;
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::{igb, ixgbe::Medium, vf::Model};
use arrakis_drivers::pci::{Bus, Endpoint, Function, VirtualFunction};
use arrakis_drivers::platform::{Error, Platform};

pub enum Card {
    Igb(igb::PhysicalFunction<Window>),
    Ixgbe(Ixgbe),
    Lone(Lone),
}

pub fn is_known(function: &Function<Window>) -> bool {
    igb::IDS.contains(&function.id())
        || Medium::of(function.id()).is_some()
        || lone::model(function).is_some()
}

/// BAR 0, which must have `len` bytes.
pub fn registers(endpoint: &Endpoint<Window>, len: u64) -> Result<Window, Error> {
    let [registers, ..] = endpoint.regions();
    if registers.end - registers.start < len {
        return Err(Error::Lacks("some of its registers"));
    }
    Ok(Machine::KERNEL.registers(registers))
}

impl Card {
    /// Starts a [known](is_known) card, and makes its virtual functions.
    pub fn start(
        endpoint: &Endpoint<Window>,
        bus: &mut Bus<Window>,
        iommu: &mut Iommu,
    ) -> Result<(Self, Vec<VirtualFunction<Window>>), Error> {
        if let Some(medium) = Medium::of(endpoint.function.id()) {
            return Ixgbe::start(endpoint, medium, bus, iommu)
                .map(|(card, vfs)| (Self::Ixgbe(card), vfs));
        }
        if lone::model(&endpoint.function).is_some() {
            return Lone::start(endpoint, bus).map(|(card, vfs)| (Self::Lone(card), vfs));
        }
        let card =
            igb::PhysicalFunction::new(registers(endpoint, igb::REGISTERS_LEN)?, &Machine::KERNEL)?;
        Ok((Self::Igb(card), endpoint.enable_vfs(&Machine::KERNEL, igb::MAX_VFS)?))
    }

    /// Also how many queue pairs a function has.
    pub fn model(&self, vf: usize) -> (NicModel, u16) {
        match self {
            Self::Lone(Lone { models, .. }) => (models[vf].0, models[vf].1.queues),
            Self::Igb(_) => (NicModel::Intel82576, Model::INTEL_82576.queues),
            Self::Ixgbe(_) => (NicModel::Intel82599, Model::INTEL_82599.queues),
        }
    }

    pub fn has_link(&mut self) -> Result<bool, Error> {
        match self {
            Self::Igb(card) => card.has_link(),
            Self::Ixgbe(card) => card.pf.serve().map(|()| card.pf.has_link()),
            // Only the function's holder can see, and it tells the operator.
            Self::Lone(_) => Ok(true),
        }
    }

    /// Whether a function could be waiting for its holder to ask for service again.
    pub fn may_have_forgotten(&self, vf: usize) -> bool {
        match self {
            Self::Igb(_) => false,
            Self::Ixgbe(card) => !card.pf.has_joined(vf),
            Self::Lone(_) => true,
        }
    }

    pub fn open(&mut self, vf: usize, mac: [u8; 6]) {
        match self {
            Self::Igb(card) => card.open(vf, mac),
            Self::Ixgbe(card) => card.open(vf, mac),
            Self::Lone(_) => {}
        }
    }

    pub fn set_receiving(&self, vf: usize, receiving: bool) {
        match self {
            Self::Igb(card) => card.set_receiving(vf, receiving),
            Self::Ixgbe(card) => card.pf.set_receiving(vf, receiving),
            Self::Lone(_) => {}
        }
    }

    pub fn close(&mut self, vf: usize) {
        match self {
            Self::Igb(card) => card.close(vf),
            Self::Ixgbe(card) => card.pf.close(vf),
            Self::Lone(_) => {}
        }
    }
}

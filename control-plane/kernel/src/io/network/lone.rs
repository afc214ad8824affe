//! Virtual functions that a host has passed to this machine, while its own driver keeps the physical one.
//!
//! Their holders speak to that driver themselves, and it gives them any MAC address that they ask for.

use super::card;
use crate::io::machine::Machine;
use alloc::{vec, vec::Vec};
use arrakis_abi::control::NicModel;
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::vf::{Model, REGISTERS_LEN};
use arrakis_drivers::intel::{igb, ixgbe, watch};
use arrakis_drivers::pci::{Bus, Endpoint, Function, VirtualFunction};
use arrakis_drivers::platform::Error;
use arrakis_policy::{address_of, mac_address};

pub struct Lone {
    /// By function.
    pub models: Vec<(NicModel, &'static Model)>,
    /// What the host's administrator has chosen for the only one.
    pub fixed_mac: Option<[u8; 6]>,
}

pub fn model(function: &Function<Window>) -> Option<(NicModel, &'static Model)> {
    match function.id() {
        igb::VF_ID => Some((NicModel::Intel82576UnderLinux, &Model::INTEL_82576_UNDER_LINUX)),
        ixgbe::VF_ID => Some((NicModel::Intel82599UnderLinux, &Model::INTEL_82599_UNDER_LINUX)),
        _ => None,
    }
}

impl Lone {
    /// Takes `first`, and every other such function on its bus.
    pub fn start(
        first: &Endpoint<Window>,
        bus: &mut Bus<Window>,
    ) -> Result<(Self, Vec<VirtualFunction<Window>>), Error> {
        let mut vfs = vec![VirtualFunction::ready_made(first.clone())];
        while let Some(found) = bus.claim(|function| model(function).is_some()) {
            vfs.push(VirtualFunction::ready_made(found?));
        }
        let models: Vec<_> = vfs.iter().filter_map(|vf| model(&vf.function)).collect();
        let mut fixed_mac = None;
        if let [vf] = &vfs[..] {
            vf.enable(&Machine::KERNEL);
            let registers = card::registers(first, REGISTERS_LEN)?;
            // If the host is silent, the function's holder finds that out and says so.
            fixed_mac = watch::appointed_mac(models[0].1, &registers, &Machine::KERNEL)
                // A host may also give back the one that an earlier run asked for.
                .filter(|&mac| mac_address(address_of(mac)) != mac);
        }
        Ok((Self { models, fixed_mac }, vfs))
    }
}

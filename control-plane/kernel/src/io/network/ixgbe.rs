//! What the 82599 has beyond the 82576: an interrupt, a second queue to steer to, and rates.

use super::card;
use crate::arch::vector::Vector;
use crate::io::iommu::Iommu;
use crate::io::machine::Machine;
use alloc::{vec, vec::Vec};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::ixgbe::{self, Flow, Limit, Medium, PhysicalFunction};
use arrakis_drivers::pci::{Bus, Endpoint, MsiX, VirtualFunction};
use arrakis_drivers::platform;
use arrakis_policy::{address_of, filter};
use core::iter;

const MAX_FRAME: u16 = 1514;

pub struct Ixgbe {
    pub pf: PhysicalFunction<Window>,
    pub vector: Vector,
    pub msix: MsiX<Window>,
    /// Whether the operator has been told that the card has gone.
    pub is_lost: bool,
    vnics: Vec<Vnic>,
}

#[derive(Clone, Default)]
struct Vnic {
    mac: [u8; 6],
    rate: Option<u64>,
    /// The filters that let the second queue send.
    senders: Vec<Handle>,
}

impl Ixgbe {
    pub fn start(
        endpoint: &Endpoint<Window>,
        medium: Medium,
        bus: &mut Bus<Window>,
        iommu: &mut Iommu,
    ) -> Result<(Self, Vec<VirtualFunction<Window>>), platform::Error> {
        let registers = card::registers(endpoint, ixgbe::REGISTERS_LEN)?;
        // An emulator hides the SR-IOV capability, and shows the VFs as ordinary functions.
        let found = iter::from_fn(|| bus.claim(|function| function.id() == ixgbe::VF_ID));
        let mut vfs = (found.take(ixgbe::MAX_VFS.into()))
            .map(|found| found.map(VirtualFunction::ready_made))
            .collect::<Result<Vec<_>, _>>()?;
        if vfs.is_empty() {
            vfs = endpoint.enable_vfs(&Machine::KERNEL, ixgbe::MAX_VFS)?;
        }
        let pf = PhysicalFunction::new(registers, medium, vfs.len(), MAX_FRAME, &Machine::KERNEL)?;
        let vector = Vector::allocate().ok_or(platform::Error::Lacks("an interrupt vector"))?;
        let msix = MsiX::enable(&Machine::KERNEL, &endpoint.function, &endpoint.regions(), 1)?;
        msix.set_message(0, iommu.route(endpoint.function.address(), &vector));
        let vnics = vec![Vnic::default(); vfs.len()];
        Ok((Self { pf, vector, msix, is_lost: false, vnics }, vfs))
    }

    pub fn open(&mut self, vf: usize, mac: [u8; 6]) {
        self.vnics[vf] = Vnic { mac, ..Vnic::default() };
        self.pf.open(vf, mac);
    }

    /// Whatever no flow claims goes to the first queue.
    pub fn steer(
        &mut self,
        vf: usize,
        queue: u16,
        name: Handle,
        filter: &Filter,
    ) -> Result<(), Error> {
        if queue == 0 {
            return Ok(());
        }
        let flows = filter::flows(filter, address_of(self.vnics[vf].mac), self.pf.spare_flows(vf))?;
        for filter::Flow { is_udp, port, peer, peer_port } in flows {
            self.pf.steer(vf, queue, name.0, Flow { is_udp, port, peer, peer_port });
        }
        self.vnics[vf].senders.extend(filter.transmit.then_some(name));
        self.apply_limit(vf);
        Ok(())
    }

    pub fn unsteer(&mut self, vf: usize, name: Handle) {
        self.pf.unsteer(vf, Some(name.0));
        self.vnics[vf].senders.retain(|&other| other != name);
        self.apply_limit(vf);
    }

    pub fn limit(&mut self, vf: usize, rate: Option<u64>) -> bool {
        self.vnics[vf].rate = rate;
        self.apply_limit(vf);
        rate.is_none_or(|rate| rate >= ixgbe::LEAST_RATE)
    }

    fn apply_limit(&mut self, vf: usize) {
        let Vnic { rate, ref senders, .. } = self.vnics[vf];
        self.pf.set_limit(vf, Limit { rate, is_shared: !senders.is_empty() });
    }
}

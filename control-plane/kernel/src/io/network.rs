//! VNICs: the NIC's virtual functions, one for each address that is held.

use super::functions::Functions;
use super::iommu::{Iommu, Reach};
use super::machine::Machine;
use super::report;
use alloc::collections::BTreeSet;
use arrakis_abi::control::{Enforcer, NicModel, VnicInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::igb::{self, PhysicalFunction};
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform::{self, Platform};
use arrakis_policy::mac_address;
use core::net::IpAddr;

pub const NAME: &str = "the NIC";
const VF_REGISTERS_LEN: u64 = 0x4000;

pub struct Network {
    card: PhysicalFunction<Window>,
    pub functions: Functions<Vnic>,
}

pub struct Vnic {
    address: IpAddr,
    /// The handles of its receive filters.
    receivers: BTreeSet<u64>,
}

impl Network {
    /// Leaves the link negotiating. The card itself is in no domain, and so can do no DMA.
    pub fn new(endpoint: &Endpoint<Window>) -> Result<Self, platform::Error> {
        let [registers, ..] = endpoint.regions();
        if registers.end - registers.start < igb::REGISTERS_LEN {
            return Err(platform::Error::Lacks("some of its registers"));
        }
        let card = PhysicalFunction::new(Machine::KERNEL.registers(registers), &Machine::KERNEL)?;
        let vfs = endpoint.enable_vfs(&Machine::KERNEL, igb::MAX_VFS)?;
        Ok(Self { card, functions: Functions::new(vfs, 0..VF_REGISTERS_LEN)? })
    }

    pub fn create(&mut self, iommu: &mut Iommu, app: u16, address: IpAddr) -> Result<usize, Error> {
        self.card.wait_for_link(&Machine::KERNEL).map_err(report(NAME))?;
        let index =
            self.functions.lend(iommu, app, Vnic { address, receivers: BTreeSet::new() })?;
        iommu.attach(self.functions.lease(index).device, Reach::Application(app));
        self.card.open(index, mac_address(address));
        Ok(index)
    }

    pub fn info(&mut self, index: usize, handle: Handle) -> VnicInfo {
        VnicInfo {
            handle,
            model: NicModel::Intel82576,
            mac: mac_address(self.functions.state(index).address),
            queues: 1,
            registers_len: VF_REGISTERS_LEN,
        }
    }

    pub fn assign_filter(
        &mut self,
        index: usize,
        grant: &Grant,
        handle: Handle,
        filter: &Filter,
    ) -> Result<Enforcer, Error> {
        let vnic = self.functions.state(index);
        let enforcer = arrakis_policy::filter::enforcer(grant, filter, vnic.address)?;
        if filter.receive {
            vnic.receivers.insert(handle.0);
            self.card.set_receiving(index, true);
        }
        Ok(enforcer)
    }

    /// Takes a filter off each of an application's VNICs.
    pub fn withdraw_filter(&mut self, app: u16, handle: Handle) {
        for (index, lease, vnic) in self.functions.lent() {
            if lease.app == app && vnic.receivers.remove(&handle.0) && vnic.receivers.is_empty() {
                self.card.set_receiving(index, false);
            }
        }
    }

    /// Returns the address that the VNIC had.
    pub fn destroy(&mut self, iommu: &mut Iommu, index: usize) -> IpAddr {
        self.card.close(index);
        self.functions.take_back(iommu, index).address
    }
}

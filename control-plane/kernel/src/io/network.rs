//! VNICs: the NIC's virtual functions, one for each address that is held.

use super::functions::{Functions, Lent};
use super::iommu::{Iommu, Reach};
use super::machine::Machine;
use super::report;
use crate::clock;
use crate::kernel::Kernel;
use alloc::vec::Vec;
use arrakis_abi::control::NicModel;
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::igb::{self, PhysicalFunction};
use arrakis_drivers::pci::Endpoint;
use arrakis_drivers::platform::{self, Platform};
use arrakis_policy::plane::{self, App, Card, Setback, Steering};

pub const NAME: &str = "the NIC";
const VF_REGISTERS_LEN: u64 = 0x4000;
const LINK_PATIENCE: u64 = 10 * clock::SECOND;

pub struct Network {
    card: PhysicalFunction<Window>,
    pub functions: Functions,
    /// The receive filters of each function.
    receivers: [Vec<Handle>; igb::MAX_VFS as usize],
    /// When those who wait for the link give up.
    link_due: Option<u64>,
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
        let functions = Functions::new(vfs, 0..VF_REGISTERS_LEN)?;
        Ok(Self { card, functions, receivers: Default::default(), link_due: None })
    }

    fn await_link(&mut self) -> Result<(), Setback> {
        let due = self.link_due.take().unwrap_or(clock::now() + LINK_PATIENCE);
        if self.card.has_link() {
            return Ok(());
        }
        if clock::now() > due {
            return Err(report(NAME)(platform::Error::Timeout("get a link")).into());
        }
        self.link_due = Some(due);
        Err(Setback::Later)
    }
}

impl Kernel {
    /// Only a grant with an address leads here, and the boot found these for it.
    fn network(&mut self) -> (&mut Network, &mut Iommu) {
        let devices = &mut self.io.devices;
        devices.network.as_mut().zip(devices.iommu.as_mut()).expect("started at boot")
    }
}

impl plane::Network for Kernel {
    type Vnic = usize;

    fn create_vnic(&mut self, app: App, mac: [u8; 6]) -> Result<(Lent, Card), Setback> {
        let account = self.account(app).clone();
        let (network, iommu) = self.network();
        network.await_link()?;
        iommu.admit(app, &account)?;
        let function = network.functions.lend(iommu, app)?;
        iommu.attach(network.functions.lease(function.id).device, Reach::Application(app));
        network.card.open(function.id, mac);
        Ok((function, Card { model: NicModel::Intel82576, registers_len: VF_REGISTERS_LEN }))
    }

    /// The 82576's other filters choose among a function's queues, and none of them drops a frame.
    fn steer(
        &mut self,
        &mut index: &mut usize,
        _queue: u16,
        name: Handle,
        filter: &Filter,
    ) -> Result<Steering, Error> {
        let (network, _) = self.network();
        if filter.receive {
            network.receivers[index].push(name);
            network.card.set_receiving(index, true);
        }
        Ok(Steering::ByMac)
    }

    fn unsteer(&mut self, &mut index: &mut usize, name: Handle) {
        let (network, _) = self.network();
        network.receivers[index].retain(|&other| other != name);
        network.card.set_receiving(index, !network.receivers[index].is_empty());
    }

    fn destroy_vnic(&mut self, index: usize) {
        self.io.collect_faults();
        let (network, iommu) = self.network();
        network.receivers[index].clear();
        network.card.close(index);
        network.functions.take_back(iommu, index);
    }
}

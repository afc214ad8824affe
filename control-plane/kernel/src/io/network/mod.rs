//! VNICs: the NIC's virtual functions, one for each address that is held.

mod card;
mod ixgbe;
mod lone;
mod upkeep;

pub use card::is_known;

use super::functions::{Functions, Lent};
use super::iommu::{Iommu, Reach};
use super::report;
use crate::clock;
use crate::kernel::Kernel;
use alloc::{vec, vec::Vec};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::Window;
use arrakis_drivers::intel::vf;
use arrakis_drivers::pci::{Bus, Endpoint};
use arrakis_drivers::platform;
use arrakis_policy::plane::{self, App, Setback, Steering};
use card::Card;
use core::ops::Range;

pub const NAME: &str = "the NIC";
const LINK_PATIENCE: u64 = 10 * clock::SECOND;

pub struct Network {
    card: Card,
    pub functions: Functions,
    /// The receive filters of each function.
    receivers: Vec<Vec<Handle>>,
    link: LinkWait,
    /// The last turn in which holders were woken to look for a reset.
    reminded: u64,
}

/// When those who wait for the link give up.
#[derive(Default)]
pub struct LinkWait(Option<u64>);

impl LinkWait {
    pub fn check(&mut self, has_link: Result<bool, platform::Error>) -> Result<(), Setback> {
        let due = self.0.take().unwrap_or(clock::now() + LINK_PATIENCE);
        if has_link.map_err(report(NAME))? {
            return Ok(());
        }
        if clock::now() > due {
            return Err(report(NAME)(platform::Error::Timeout("get a link")).into());
        }
        self.0 = Some(due);
        Err(Setback::Later)
    }
}

impl Network {
    /// Leaves the link negotiating. The card itself is in no domain, and so can do no DMA.
    pub fn new(
        endpoint: &Endpoint<Window>,
        bus: &mut Bus<Window>,
        iommu: &mut Iommu,
    ) -> Result<Self, platform::Error> {
        let (card, vfs) = Card::start(endpoint, bus, iommu)?;
        let receivers = vec![Vec::new(); vfs.len()];
        let functions = Functions::new(vfs, 0..vf::REGISTERS_LEN)?;
        Ok(Self { card, functions, receivers, link: LinkWait::default(), reminded: 0 })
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

    fn fixed_mac(&self) -> Option<[u8; 6]> {
        match &self.io.devices.network {
            Some(Network { card: Card::Lone(card), .. }) => card.fixed_mac,
            _ => self.io.devices.virtio.card.as_ref()?.mac,
        }
    }

    fn start_card(&mut self, _: &mut usize, rings: Range<u64>) -> Result<[u32; 2], Error> {
        let (card, iommu) = self.virtio_card().ok_or(Error::Invalid)?;
        card.start(iommu, rings)
    }

    fn create_vnic(&mut self, app: App, mac: [u8; 6]) -> Result<(Lent, plane::Card), Setback> {
        if let Some((card, _)) = self.virtio_card() {
            return card.lend(app);
        }
        let account = self.account(app).clone();
        let (network, iommu) = self.network();
        network.link.check(network.card.has_link())?;
        iommu.admit(app, &account)?;
        let (model, queues) = network.card.model(network.functions.next_free()?);
        let function = network.functions.lend(iommu, app, queues)?;
        iommu.attach(network.functions.lease(function.id).device, Reach::Application(app));
        network.card.open(function.id, mac);
        self.tend_nic_soon();
        Ok((function, plane::Card { model, registers_len: vf::REGISTERS_LEN }))
    }

    /// Both cards' other filters choose among a function's queues, and none of them drops a frame.
    fn steer(
        &mut self,
        &mut index: &mut usize,
        queue: u16,
        name: Handle,
        filter: &Filter,
    ) -> Result<Steering, Error> {
        if self.virtio_card().is_some() {
            return Ok(Steering::Nothing);
        }
        let (network, _) = self.network();
        match &mut network.card {
            Card::Igb(_) => {}
            Card::Ixgbe(card) => card.steer(index, queue, name, filter)?,
            // The host sends every frame to the first queue.
            Card::Lone(_) if queue > 0 && filter.receive => return Err(Error::Unenforceable),
            Card::Lone(_) => return Ok(Steering::Nothing),
        }
        if filter.receive {
            network.receivers[index].push(name);
            network.card.set_receiving(index, true);
        }
        Ok(Steering::ByMac)
    }

    fn unsteer(&mut self, &mut index: &mut usize, name: Handle) {
        let Some(network) = &mut self.io.devices.network else { return };
        if let Card::Ixgbe(card) = &mut network.card {
            card.unsteer(index, name);
        }
        network.receivers[index].retain(|&other| other != name);
        network.card.set_receiving(index, !network.receivers[index].is_empty());
    }

    fn limit(&mut self, &mut index: &mut usize, bytes: Option<u64>) -> bool {
        match &mut self.io.devices.network {
            Some(Network { card: Card::Ixgbe(card), .. }) => card.limit(index, bytes),
            _ => false,
        }
    }

    fn destroy_vnic(&mut self, index: usize) {
        self.io.collect_faults();
        if let Some((card, iommu)) = self.virtio_card() {
            return card.take_back(iommu);
        }
        let (network, iommu) = self.network();
        network.receivers[index].clear();
        network.card.close(index);
        network.functions.take_back(iommu, index);
    }
}

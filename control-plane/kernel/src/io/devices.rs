//! Finding and starting the hardware that the grants need. Whatever is missing ends the boot.

use super::arena::Arena;
use super::functions::Lease;
use super::iommu::Iommu;
use super::machine::Machine;
use super::network::{self, Network};
use super::storage::{self, Storage};
use super::virtio::{self, Virtio};
use crate::acpi::Acpi;
use alloc::{collections::BTreeSet, vec::Vec};
use arrakis_abi::{boot::Claim, grant::Grant};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::primary;
use arrakis_drivers::pci::{Address, Bus, Endpoint, Function};
use arrakis_drivers::virtio::{block, net};
use arrakis_drivers::{platform, vtd};
use arrakis_policy::vsa::Table;

#[derive(Default)]
pub struct Devices {
    /// There is one whenever there is a device.
    pub iommu: Option<Iommu>,
    /// There is one if that translates nothing.
    pub arena: Option<Arena>,
    pub virtio: Virtio,
    pub network: Option<Network>,
    pub storage: Option<Storage>,
}

/// An enabled card, and its PCI segment.
type Card = (Endpoint<Window>, u16);

impl Devices {
    pub fn start(acpi: &Acpi, grants: &[&Grant], claim_drive: Claim) -> Self {
        let addresses: usize = grants.iter().map(|grant| grant.addresses.len()).sum();
        let vsas: usize = grants.iter().map(|grant| grant.vsas.len()).sum();
        if addresses + vsas == 0 {
            return Self::default();
        }
        let scan = |ecam: &crate::acpi::Ecam| {
            (Bus::scan(&Machine::KERNEL, ecam.base, ecam.first_bus..=ecam.last_bus), ecam.segment)
        };
        let mut buses: Vec<_> = acpi.ecam.iter().map(scan).collect();

        let is_nic = |function: &_| network::is_known(function) || net::MODEL.is(function);
        let nic =
            (addresses > 0).then(|| claim(&mut buses, "Intel 82576, 82599 or virtio NIC", is_nic));
        let is_nvme = |function: &Function<_>| function.class() == primary::CLASS;
        let drive = (vsas > 0).then(|| try_claim(&mut buses, "NVMe drive", is_nvme)).flatten();
        let (disk_endpoints, disks) =
            if vsas > 0 && drive.is_none() { virtio_disks(&mut buses) } else { Default::default() };
        let card = (nic.as_ref().filter(|(nic, _)| net::MODEL.is(&nic.function)))
            .map(|(nic, _)| started(network::NAME, virtio::Function::new(nic, &net::MODEL)));
        // One device that goes round the IOMMU needs physical addresses, and the mediator has one kind for all.
        let dmar =
            acpi.dmar.filter(|_| card.iter().chain(&disks).all(virtio::Function::can_be_confined));
        let mut iommu = dmar.map_or_else(Iommu::default, |dmar| {
            start_iommu(dmar, nic.iter().chain(&drive).chain(&disk_endpoints), grants.len())
        });
        let card = card.map(|card| started(network::NAME, virtio::Card::new(card, &mut iommu)));
        // The NIC is first, since its link takes longer than all the rest.
        let network = nic.filter(|_| card.is_none()).map(|(nic, segment)| {
            let (bus, _) =
                buses.iter_mut().find(|bus| bus.1 == segment).expect("it was found there");
            started(network::NAME, Network::new(&nic, bus, &mut iommu))
        });
        let storage = drive.map(|(drive, _)| Storage::new(drive, &mut iommu, claim_drive));
        let disks = (!disks.is_empty()).then(|| virtio::Disks::new(disks, &mut iommu, claim_drive));

        if let Some(network) = &network {
            crate::log!("{} has {} virtual functions", network::NAME, network.functions.count());
        }
        if let Some(storage) = &storage {
            crate::log!("{} has {} virtual functions", storage::NAME, storage.functions.count());
        }
        let (arena, virtio) = (dmar.is_none().then(Arena::new), Virtio { card, disks });
        Self { iommu: Some(iommu), arena, virtio, network, storage }
    }

    pub fn nic_functions(&self) -> usize {
        let virtual_functions = self.network.as_ref().map(|network| network.functions.count());
        virtual_functions.unwrap_or(self.virtio.card.iter().count())
    }

    pub fn storage_functions(&self) -> usize {
        let vsics = self.virtio.disks.as_ref().map_or(0, |disks| disks.vsics.len());
        self.storage.as_ref().map_or(vsics, |storage| storage.functions.count())
    }

    pub fn store(&mut self) -> Option<(&mut Table, &mut storage::Pool)> {
        let disks =
            self.virtio.disks.as_mut().map(|disks| (&mut disks.table, disks.pool.as_pool()));
        self.storage.as_mut().map(|storage| (&mut storage.table, storage.drive.pool())).or(disks)
    }

    pub fn holder_of(&self, device: Address) -> Option<u16> {
        let virtio = self.virtio.leases().map(|(function, holder)| (function.address, holder.app));
        let mut all = self.leases().map(|lease| (lease.device, lease.app)).chain(virtio);
        all.find(|&(address, _)| address == device).map(|(_, app)| app)
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        let vnics = self.network.iter().flat_map(|network| network.functions.leases());
        vnics.chain(self.storage.iter().flat_map(|storage| storage.functions.leases()))
    }
}

fn claim(buses: &mut [(Bus<Window>, u16)], what: &str, is: fn(&Function<Window>) -> bool) -> Card {
    try_claim(buses, what, is)
        .unwrap_or_else(|| crate::fail!("this machine has no {what}, and a grant needs one"))
}

/// At least one. A disk that cannot be driven might be the one with our data, and so ends the boot.
fn virtio_disks(buses: &mut [(Bus<Window>, u16)]) -> (Vec<Card>, Vec<virtio::Function>) {
    let is_disk = |function: &_| block::MODEL.is(function);
    let first = claim(buses, "NVMe drive or virtio disk", is_disk);
    let rest = core::iter::from_fn(|| try_claim(buses, "virtio disk", is_disk));
    let start = |disk: Card| {
        let name = alloc::format!("the virtio disk at {}", disk.0.function.address());
        let function = started(&name, virtio::Function::new(&disk.0, &block::MODEL));
        (disk, function)
    };
    [first].into_iter().chain(rest).map(start).unzip()
}

fn try_claim(
    buses: &mut [(Bus<Window>, u16)],
    what: &str,
    is: fn(&Function<Window>) -> bool,
) -> Option<Card> {
    let (endpoint, segment) =
        buses.iter_mut().find_map(|(bus, segment)| Some((bus.claim(is)?, *segment)))?;
    let endpoint =
        endpoint.unwrap_or_else(|error| crate::fail!("the {what} cannot be used: {error}"));
    crate::log!("{what} at {}", endpoint.function.address());
    Some((endpoint, segment))
}

fn start_iommu<'a>(
    dmar: &[u8],
    cards: impl Iterator<Item = &'a Card> + Clone,
    applications: usize,
) -> Iommu {
    let mut units =
        cards.clone().map(|(card, segment)| vtd::find_unit(dmar, *segment, card.root()));
    let first = units.next().flatten();
    let Some(unit) = first.filter(|first| units.all(|unit| unit.as_ref() == Some(first))) else {
        crate::fail!("the NIC and the NVMe drive must be behind one and the same IOMMU")
    };
    let buses: BTreeSet<_> = cards.map(|(card, _)| card.function.address().bus()).collect();
    started("the IOMMU", Iommu::new(unit, buses.into_iter(), applications))
}

fn started<T>(name: &str, outcome: Result<T, platform::Error>) -> T {
    outcome.unwrap_or_else(|error| crate::fail!("{name} cannot be used: {error}"))
}

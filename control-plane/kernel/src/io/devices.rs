//! Finding and starting the hardware that the grants need. Whatever is missing ends the boot.

use super::functions::Lease;
use super::iommu::Iommu;
use super::machine::Machine;
use super::network::{self, Network};
use super::storage::{self, Storage};
use crate::acpi::Acpi;
use alloc::{collections::BTreeSet, vec::Vec};
use arrakis_abi::{boot::Claim, grant::Grant};
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::primary;
use arrakis_drivers::pci::{Bus, Endpoint, Function};
use arrakis_drivers::{platform, vtd};

#[derive(Default)]
pub struct Devices {
    /// There is one whenever there is either of the others.
    pub iommu: Option<Iommu>,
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
        let Some(dmar) = acpi.dmar else {
            crate::fail!(
                "this machine has no IOMMU (Intel VT-d), so no application can be given a device"
            )
        };
        let scan = |ecam: &crate::acpi::Ecam| {
            (Bus::scan(&Machine::KERNEL, ecam.base, ecam.first_bus..=ecam.last_bus), ecam.segment)
        };
        let mut buses: Vec<_> = acpi.ecam.iter().map(scan).collect();

        let nic = (addresses > 0)
            .then(|| claim(&mut buses, "Intel 82576 or 82599 NIC", network::is_known));
        let drive =
            (vsas > 0).then(|| claim(&mut buses, "NVMe drive", |f| f.class() == primary::CLASS));
        let mut iommu = start_iommu(dmar, nic.iter().chain(&drive), grants.len());
        // The NIC is first, since its link takes longer than all the rest.
        let network = nic.map(|(nic, segment)| {
            let (bus, _) =
                buses.iter_mut().find(|bus| bus.1 == segment).expect("it was found there");
            started(network::NAME, Network::new(&nic, bus, &mut iommu))
        });
        let storage = drive.map(|(drive, _)| Storage::new(drive, &mut iommu, claim_drive));

        if let Some(network) = &network {
            crate::log!("{} has {} virtual functions", network::NAME, network.functions.count());
        }
        if let Some(storage) = &storage {
            crate::log!("{} has {} virtual functions", storage::NAME, storage.functions.count());
        }
        Self { iommu: Some(iommu), network, storage }
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        let vnics = self.network.iter().flat_map(|network| network.functions.leases());
        vnics.chain(self.storage.iter().flat_map(|storage| storage.functions.leases()))
    }
}

fn claim(buses: &mut [(Bus<Window>, u16)], what: &str, is: fn(&Function<Window>) -> bool) -> Card {
    let found = buses.iter_mut().find_map(|(bus, segment)| Some((bus.claim(is)?, *segment)));
    let Some((endpoint, segment)) = found else {
        crate::fail!("this machine has no {what}, and a grant needs one")
    };
    let endpoint =
        endpoint.unwrap_or_else(|error| crate::fail!("the {what} cannot be used: {error}"));
    crate::log!("{what} at {}", endpoint.function.address());
    (endpoint, segment)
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

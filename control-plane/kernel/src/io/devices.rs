//! Finding and starting the hardware that the grants need. Whatever is missing ends the boot.

use super::arena::Arena;
use super::discovery::{self, Discovery, NETWORK, STORAGE, Setting};
use super::functions::Lease;
use super::iommu::Iommu;
use super::network::{self, Network};
use super::storage::{self, Storage};
use super::virtio::{self, Virtio};
use alloc::vec::Vec;
use arrakis_abi::grant::Grant;
use arrakis_drivers::hal::Window;
use arrakis_drivers::nvme::primary;
use arrakis_drivers::pci::{Address, Endpoint};
use arrakis_drivers::platform;
use arrakis_drivers::virtio::{block, net};
use arrakis_policy::placement::{self, Hardware, Leaks, Placement};
use arrakis_policy::vsa::Table;
use core::iter;

#[derive(Default)]
pub struct Devices {
    /// There is one whenever there is a device.
    pub iommu: Option<Iommu>,
    /// There is one if that translates nothing.
    pub arena: Option<Arena>,
    pub virtio: Virtio,
    pub network: Option<Network>,
    pub storage: Option<Storage>,
    leaks: Leaks,
}

impl Devices {
    pub fn start(setting: &Setting, grants: &[&Grant]) -> Self {
        let addresses: usize = grants.iter().map(|grant| grant.addresses.len()).sum();
        let vsas: usize = grants.iter().map(|grant| grant.vsas.len()).sum();
        if addresses + vsas == 0 {
            return Self::default();
        }
        let mut found = Discovery::new(setting);
        let is_nic = |function: &_| network::is_known(function) || net::MODEL.is(function);
        let nic = (addresses > 0).then(|| {
            found
                .claim(is_nic)
                .unwrap_or_else(|| found.lack("Intel 82576, 82599 or virtio NIC", NETWORK))
        });
        let next_drive = || found.claim(|function| vsas > 0 && function.class() == primary::CLASS);
        let drives: Vec<_> = iter::from_fn(next_drive).collect();
        let (disk_endpoints, disks) = if vsas > 0 && drives.is_empty() {
            virtio_disks(&mut found)
        } else {
            Default::default()
        };
        let card = (nic.as_ref().filter(|nic| net::MODEL.is(&nic.function)))
            .map(|nic| started(network::NAME, virtio::Function::new(nic, &net::MODEL)));
        let cards: Vec<_> = nic.iter().chain(&drives).chain(&disk_endpoints).collect();
        // One device that goes round the IOMMU needs physical addresses, and the mediator has one kind for all.
        let can_confine = card.iter().chain(&disks).all(virtio::Function::can_be_confined);
        let iommu = can_confine.then(|| found.start_iommu(&cards, grants.len())).flatten();
        let is_confined = iommu.is_some();
        let mut iommu = iommu.unwrap_or_default();
        let leaks = Leaks {
            nic: nic.iter().any(discovery::leaks),
            drive: drives
                .iter()
                .filter(|it| it.has_sriov())
                .chain(&disk_endpoints)
                .any(discovery::leaks),
        };
        let card = card.map(|card| started(network::NAME, virtio::Card::new(card, &mut iommu)));
        // The NIC is first, since its link takes longer than all the rest.
        let network = (nic.filter(|_| card.is_none()))
            .map(|nic| started(network::NAME, Network::new(&nic, &mut found.bus, &mut iommu)));
        let storage = (!drives.is_empty()).then(|| Storage::new(drives, &mut iommu, setting.claim));
        let disks =
            (!disks.is_empty()).then(|| virtio::Disks::new(disks, &mut iommu, setting.claim));

        if let Some(network) = &network {
            crate::log!("{} has {} virtual functions", network::NAME, network.functions.count());
        }
        if let Some(storage) = &storage {
            crate::log!("{} has {} virtual functions", storage::NAME, storage.functions.count());
        }
        let (arena, virtio) = ((!is_confined).then(Arena::new), Virtio { card, disks });
        Self { iommu: Some(iommu), arena, virtio, network, storage, leaks }
    }

    /// Decides who gets functions, and tells the operator of whatever is slower or weaker than was asked for.
    pub fn place(&mut self, grants: &[&Grant], has_mediator: bool) -> Vec<Placement> {
        let (nic_functions, storage_functions) = (self.nic_functions(), self.storage_functions());
        let (confines_dma, leaks, no_table) = (self.arena.is_none(), self.leaks, Table::default());
        let (table, namespaces) =
            self.store().map_or((&no_table, &[][..]), |(table, pool)| (table, pool.namespaces()));
        let hardware =
            Hardware { nic_functions, storage_functions, confines_dma, leaks, namespaces, table };
        let placements = placement::settle(grants, hardware, has_mediator)
            .unwrap_or_else(|refusal| crate::fail!("{refusal}"));
        placement::notices(grants, &placements).iter().for_each(|line| crate::warn!("{line}"));
        placements
    }

    fn nic_functions(&self) -> usize {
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

/// At least one. A disk that cannot be driven might be the one with our data, and so ends the boot.
fn virtio_disks(found: &mut Discovery) -> (Vec<Endpoint<Window>>, Vec<virtio::Function>) {
    let disks: Vec<_> = iter::from_fn(|| found.claim(|it| block::MODEL.is(it))).collect();
    if disks.is_empty() {
        found.lack("NVMe drive or virtio disk", STORAGE);
    }
    let start = |disk: Endpoint<Window>| {
        let name = alloc::format!("the virtio disk at {}", disk.function.address());
        let function = started(&name, virtio::Function::new(&disk, &block::MODEL));
        (disk, function)
    };
    disks.into_iter().map(start).unzip()
}

fn started<T>(name: &str, outcome: Result<T, platform::Error>) -> T {
    outcome.unwrap_or_else(|error| crate::fail!("{name} cannot be used: {error}"))
}

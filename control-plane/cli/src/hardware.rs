//! The emulated hardware, in QEMU's words. The benchmarks boot their Linux guest on it too.

use crate::options::Nic;
use crate::state::{Drive, Layout};
use arrakis_linux::pci::Address;
use std::fs::{self, File};

pub const BOARD: [&str; 9] = [
    "-nodefaults",
    "-no-user-config",
    "-no-reboot",
    "-machine",
    "q35,kernel-irqchip=split,sata=off,smbus=off",
    "-cpu",
    "max",
    "-display",
    "none",
];

/// It must come before the devices that it guards.
pub const IOMMU: &str = "intel-iommu,intremap=on";

/// The virtual functions that the kernel finds on [`SRIOV_DRIVE`].
pub const STORAGE_FUNCTIONS: usize = 8;

/// The most that it finds on a network card.
pub fn nic_functions(nic: Nic) -> usize {
    match nic {
        Nic::Intel82576 => 7,
        Nic::Intel82599 => arrakis_82599::MAX_VFS,
        Nic::Virtio => 1,
    }
}

/// The 82576, which comes after [`DEVICES`] and needs a backend named `wire`.
pub const IGB: &str = "igb,bus=network-port,netdev=wire,romfile=";

/// A virtio device, whose DMA goes through the IOMMU if there is one. Without, it is as QEMU has it by
/// default, and most clouds.
pub fn virtio(device: &str, has_iommu: bool) -> String {
    let platform = if has_iommu { ",disable-legacy=on,iommu_platform=on" } else { "" };
    format!("{device}{platform}")
}

/// It needs a backend named `wire`.
pub const VIRTIO_NET: &str = "virtio-net-pci,netdev=wire,romfile=";

/// What a machine with [served functions](served_function) has in place of [`IOMMU`]: it must hear of each
/// mapping, to pass it on.
pub const CACHING_IOMMU: &str = "intel-iommu,intremap=on,caching-mode=on";

/// The options that give such a machine memory that its functions' server can map.
pub fn shared_memory(mebibytes: u64) -> [String; 4] {
    let object = format!("memory-backend-memfd,id=ram,size={mebibytes}M,share=on");
    ["-object".into(), object, "-machine".into(), "memory-backend=ram".into()]
}

/// The device for a PCI function that a vfio-user server has at `socket`. There are 64 places, in bus order.
pub fn served_function(place: usize, socket: &str) -> String {
    let device = serde_json::json!({
        "driver": "vfio-user-pci",
        "socket": { "type": "unix", "path": socket },
        "addr": slot(place),
        "multifunction": true,
        // The default of 5 s is too short for a busy host.
        "x-msg-timeout": 120_000,
    });
    device.to_string()
}

fn slot(place: usize) -> String {
    format!("{:x}.{}", 0x10 + place / 8, place % 8)
}

/// The IOMMU for the host's own functions. It may be no wider than the host's, and the kernel needs only this.
pub const PASSING_IOMMU: &str = "intel-iommu,intremap=on,caching-mode=on,aw-bits=39";

pub fn passed_nic(place: usize, address: &Address) -> String {
    format!(
        "vfio-pci,sysfsdev=/sys/bus/pci/devices/{address},addr={},multifunction=on,rombar=0",
        slot(place)
    )
}

pub fn passed_drive(address: &Address) -> String {
    format!("vfio-pci,sysfsdev=/sys/bus/pci/devices/{address},bus=storage-port,rombar=0")
}

pub const DEVICES: [&str; 3] = [
    "isa-debug-exit,iobase=0xf4,iosize=4",
    "pcie-root-port,id=network-port,slot=1",
    "pcie-root-port,id=storage-port,slot=2",
];

/// The drive with SR-IOV, which comes after [`DEVICES`].
pub const SRIOV_DRIVE: [&str; 2] = [
    "nvme-subsys,id=subsystem",
    "nvme,bus=storage-port,serial=arrakis,subsys=subsystem,sriov_max_vfs=8,\
     sriov_vq_flexible=16,sriov_vi_flexible=16,max_ioqpairs=20,msix_qsize=20",
];

/// The other kind, with as few queues and vectors as a drive can have.
pub const PLAIN_DRIVE: &str = "nvme,bus=storage-port,serial=arrakis,max_ioqpairs=1,msix_qsize=1";

/// The options that make the image at `path` a namespace. With SR-IOV, no controller has it yet.
pub fn disk(driver: &str, name: &str, namespace: u32, path: &str, layout: Layout) -> [String; 4] {
    let detached = if layout.drive == Drive::Sriov { "on" } else { "off" };
    let device = format!("nvme-ns,nsid={namespace},shared=off,detached={detached}");
    disk_on(&device, driver, name, path, layout)
}

/// A virtio disk that stands for a namespace. By default a full host would pause the machine.
pub fn virtio_disk(namespace: u32, has_iommu: bool) -> String {
    let options = "num-queues=1,werror=report,rerror=report";
    virtio(&format!("virtio-blk-pci,serial=arrakis-{namespace},{options}"), has_iommu)
}

/// The options that put the image at `path` behind a device.
pub fn disk_on(device: &str, driver: &str, name: &str, path: &str, layout: Layout) -> [String; 4] {
    let sector_size = layout.sector_size;
    [
        "-blockdev".into(),
        format!(
            "{driver},node-name={name},discard=unmap,cache.no-flush=off,file.driver=file,file.filename={path}"
        ),
        "-device".into(),
        format!(
            "{device},drive={name},logical_block_size={sector_size},physical_block_size={sector_size}"
        ),
    ]
}

/// `/dev/kvm` can exist on a processor that cannot run a guest.
pub fn kvm_works() -> bool {
    File::options().read(true).write(true).open("/dev/kvm").is_ok()
        && fs::read_to_string("/proc/cpuinfo")
            .is_ok_and(|text| text.split_whitespace().any(|flag| flag == "vmx" || flag == "svm"))
}

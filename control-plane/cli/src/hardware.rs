//! The emulated hardware, in QEMU's words. The benchmarks boot their Linux guest on it too.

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

/// The virtual functions that the kernel finds on [`DEVICES`].
pub const NIC_FUNCTIONS: usize = 7;
pub const STORAGE_FUNCTIONS: usize = 8;

/// The network card needs a backend named `wire`.
pub const DEVICES: [&str; 6] = [
    "isa-debug-exit,iobase=0xf4,iosize=4",
    "pcie-root-port,id=network-port,slot=1",
    "pcie-root-port,id=storage-port,slot=2",
    "igb,bus=network-port,netdev=wire,romfile=",
    "nvme-subsys,id=subsystem",
    "nvme,bus=storage-port,serial=arrakis,subsys=subsystem,sriov_max_vfs=8,\
     sriov_vq_flexible=16,sriov_vi_flexible=16,max_ioqpairs=20,msix_qsize=20",
];

/// The options that make the image at `path` a namespace that no controller has yet.
pub fn disk(driver: &str, name: &str, namespace: u32, path: &str) -> [String; 4] {
    [
        "-blockdev".into(),
        format!(
            "{driver},node-name={name},discard=unmap,cache.no-flush=off,file.driver=file,file.filename={path}"
        ),
        "-device".into(),
        format!("nvme-ns,drive={name},nsid={namespace},shared=off,detached=on"),
    ]
}

/// `/dev/kvm` can exist on a processor that cannot run a guest.
pub fn kvm_works() -> bool {
    File::options().read(true).write(true).open("/dev/kvm").is_ok()
        && fs::read_to_string("/proc/cpuinfo")
            .is_ok_and(|text| text.split_whitespace().any(|flag| flag == "vmx" || flag == "svm"))
}

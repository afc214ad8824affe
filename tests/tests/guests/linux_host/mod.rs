//! What needs root or devices on the Linux host. Booting is slow, so one guest runs every script here.

mod long;

use crate::boot;
use arrakis::hardware;
use arrakis_guest::{Guest, output, tool, utility};
use arrakis_tests::staged;
use std::fs::{self, File};
use std::path::Path;

const COMMON: &str = include_str!("common.sh");
const SCRIPTS: [&str; 6] = [
    COMMON,
    include_str!("devices.sh"),
    include_str!("xdp.sh"),
    include_str!("bind.sh"),
    include_str!("vfio.sh"),
    include_str!("unbind.sh"),
];

/// A guest with the command and Redis, for a script that starts with [`COMMON`].
fn guest(scratch: &Path, modules: &[&str]) -> Guest {
    let (mut guest, programs) = (Guest::new(scratch).unwrap(), tool("ARRAKIS_SYSROOT").unwrap());
    for module in modules.iter().chain(&["vfio-pci", "vfio_iommu_type1"]) {
        guest.add_module(module).unwrap();
    }
    for path in ["bin/ip", "sbin/ethtool", "usr/sbin/nvme"] {
        guest.add_utility(path).unwrap();
    }
    for path in ["usr/bin/redis-server", "usr/bin/redis-cli"] {
        guest.add_program(&programs.join(path), &programs).unwrap();
    }
    for name in ["arrakis", "control-probe"] {
        guest.add_program(&staged(name), Path::new("/")).unwrap();
    }
    for name in ["arrakis-loader", "arrakis-mediator"] {
        fs::copy(staged(name), guest.root().join("bin").join(name)).unwrap();
    }
    guest
}

#[test]
fn af_xdp_flushes_binding_and_vfio_work_in_a_linux_guest() {
    let scratch = tempfile::tempdir().unwrap();
    let guest = guest(scratch.path(), &["igb", "igbvf", "nvme", "crc32c_generic", "ext4", "veth"]);
    let [blank, ext4] = ["blank", "ext4"].map(|name| {
        let path = scratch.path().join(name);
        File::create(&path).unwrap().set_len(256 << 20).unwrap();
        format!("file={},if=none,id={name},format=raw,discard=unmap", path.display())
    });
    let mut mke2fs = utility("mke2fs").unwrap();
    mke2fs.env("MKE2FS_CONFIG", tool("ARRAKIS_UTILITIES").unwrap().join("etc/mke2fs.conf"));
    mke2fs.args(["-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0"]);
    output(mke2fs.arg(scratch.path().join("ext4"))).unwrap();

    let devices = [
        &hardware::DEVICES[1..],
        &[hardware::IGB],
        &hardware::SRIOV_DRIVE,
        &[
            "nvme-ns,drive=blank,nsid=1,shared=off,detached=on",
            "pcie-root-port,id=third-port,slot=3",
            "nvme,bus=third-port,serial=plain,drive=ext4",
        ],
    ];
    let devices: Vec<_> = devices.concat().into_iter().map(String::from).collect();
    let more =
        ["-smp", "1", "-netdev", "user,id=wire,restrict=on", "-drive", &blank, "-drive", &ext4];
    println!("{}", boot(guest, &SCRIPTS.concat(), &devices, &more));
}

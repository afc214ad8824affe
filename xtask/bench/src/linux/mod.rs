//! The baseline: Debian's kernel, tuned, on the machine that `arrakis run` makes.

use crate::machine::System;
use crate::testbed::{DISK_SIZE, MEMORY, Testbed, output, tethered, tool, utility};
use anyhow::Result;
use arrakis::hardware;
use arrakis_guest::Guest;
use std::fs::File;
use std::path::Path;
use std::process::Command;

const DISK: &str = "disk.img";
const TUNING: &str = "iommu=pt mitigations=off idle=poll audit=0 apparmor=0 init_on_alloc=0";
const DRIVERS: [&str; 5] = ["crc32c_generic", "ext4", "igb", "igbvf", "nvme"];

pub fn command(testbed: &Testbed, program: &Path, args: &[&str]) -> Result<Command> {
    let mut guest = Guest::new(&testbed.scratch)?;
    DRIVERS.into_iter().try_for_each(|driver| guest.add_module(driver))?;
    ["usr/sbin/nvme", "sbin/ethtool"].into_iter().try_for_each(|path| guest.add_utility(path))?;
    let name = guest.add_program(program, &tool("ARRAKIS_SYSROOT")?)?;
    let words: Vec<_> =
        args.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    let script = format!("{}{name} {}\n", include_str!("init.sh"), words.join(" "));
    let disk = testbed.state(System::Linux).join(DISK);
    if !disk.exists() {
        format(&disk)?;
    }
    let mut qemu = tethered(tool("ARRAKIS_QEMU")?);
    qemu.args(hardware::BOARD).args(["-m", &format!("{MEMORY}M")]);
    qemu.args(["-accel", if hardware::kvm_works() { "kvm" } else { "tcg" }]);
    for device in [hardware::IOMMU]
        .into_iter()
        .chain(hardware::DEVICES)
        .chain(hardware::SRIOV_DRIVE)
        .chain([hardware::IGB])
    {
        qemu.args(["-device", device]);
    }
    qemu.args(["-netdev", "tap,id=wire,ifname=linux,script=no,downscript=no"]);
    qemu.current_dir(testbed.state(System::Linux));
    qemu.args(hardware::disk("driver=raw", "data", 1, DISK, arrakis::state::Layout::USUAL));
    qemu.args(guest.finish(&script, &format!("{TUNING} address={}", System::Linux.address()))?);
    Ok(qemu)
}

/// Does now what ext4 would otherwise do in the background while it is measured.
fn format(disk: &Path) -> Result<()> {
    File::create(disk)?.set_len(DISK_SIZE << 20)?;
    let mut mke2fs = utility("mke2fs")?;
    mke2fs.env("MKE2FS_CONFIG", tool("ARRAKIS_UTILITIES")?.join("etc/mke2fs.conf"));
    mke2fs.args(["-q", "-t", "ext4", "-E", "lazy_itable_init=0,lazy_journal_init=0"]);
    output(mke2fs.arg(disk)).map(drop)
}

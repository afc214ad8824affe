//! The baseline: Debian's kernel, tuned, on the machine that `arrakis run` makes.

mod initramfs;

use crate::machine::System;
use crate::testbed::{DISK_SIZE, MEMORY, Testbed, output, tethered, tool, utility};
use anyhow::{Context, Result};
use arrakis::hardware;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

const DISK: &str = "disk.img";
const TUNING: &str = "iommu=pt mitigations=off idle=poll audit=0 apparmor=0 init_on_alloc=0";
/// A pause must not look like a fault of the clock or the CPU.
const PAUSABLE: &str = "tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1";
const QUICK: &str = "console=ttyS0 loglevel=2 panic=-1 cryptomgr.notests";

pub fn command(testbed: &Testbed, program: &Path, args: &[&str]) -> Result<Command> {
    let linux = tool("ARRAKIS_LINUX")?;
    let modules = fs::read_dir(linux.join("lib/modules"))?.next().context("no Linux kernel")??;
    let kernel = linux.join(format!("boot/vmlinuz-{}", modules.file_name().display()));
    let initramfs = initramfs::build(&testbed.scratch, &modules.path(), program, args)?;
    let disk = testbed.state(System::Linux).join(DISK);
    if !disk.exists() {
        format(&disk)?;
    }
    let mut qemu = tethered(tool("ARRAKIS_QEMU")?);
    qemu.args(hardware::BOARD).args(["-m", &format!("{MEMORY}M")]);
    qemu.args(["-accel", if hardware::kvm_works() { "kvm" } else { "tcg" }]);
    for device in [hardware::IOMMU].into_iter().chain(hardware::DEVICES).chain([hardware::IGB]) {
        qemu.args(["-device", device]);
    }
    qemu.args(["-netdev", "tap,id=wire,ifname=linux,script=no,downscript=no"]);
    qemu.current_dir(testbed.state(System::Linux));
    qemu.args(hardware::disk("driver=raw", "data", 1, DISK));
    qemu.args(["-serial", "stdio", "-kernel"]).arg(kernel).arg("-initrd").arg(initramfs);
    let address = System::Linux.address();
    qemu.arg("-append").arg(format!("{TUNING} {PAUSABLE} {QUICK} address={address}"));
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

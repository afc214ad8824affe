//! The rivals: Debian's kernel, on the machine that `arrakis run` makes.

use crate::machine::{Machine, Work};
use crate::system::System;
use crate::testbed::{DISK_SIZE, MEMORY, Testbed, output, tethered, tool, utility};
use crate::wire::Wire;
use anyhow::Result;
use arrakis::hardware;
use arrakis_guest::Guest;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

const DISK: &str = "disk.img";
const TUNING: &str = "iommu=pt mitigations=off idle=poll audit=0 apparmor=0 init_on_alloc=0";
const DRIVERS: [&str; 6] = ["crc32c_generic", "ext4", "igb", "igbvf", "ixgbevf", "nvme"];
const BUSY_POLLING: &str = "sysctl -qw net.core.busy_poll=50 net.core.busy_read=50\n";

pub fn command(testbed: &Testbed, system: System, work: Work) -> Result<Command> {
    let mut guest = Guest::new(&testbed.state(system))?;
    let Work { program, args, cpus, .. } = work;
    DRIVERS.into_iter().try_for_each(|driver| guest.add_module(driver))?;
    ["usr/sbin/nvme", "sbin/ethtool"].into_iter().try_for_each(|path| guest.add_utility(path))?;
    let name = guest.add_program(program, &tool("ARRAKIS_SYSROOT")?)?;
    let words: Vec<_> =
        args.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    (work.furnish)(&guest)?;
    let polling = if system == System::Polling { BUSY_POLLING } else { "" };
    let script = format!("{}{polling}{name} {}\n", include_str!("init.sh"), words.join(" "));
    boot(testbed, system, cpus, guest, &script)
}

/// A paused guest in which testpmd echoes. It answers no ARP, so the host is told its address.
pub fn dpdk(testbed: &Testbed) -> Result<Machine> {
    const MAC: &str = "02:00:00:00:00:19";
    testbed.erase(System::Dpdk)?;
    let (mut guest, tree) = (Guest::new(&testbed.state(System::Dpdk))?, tool("ARRAKIS_DPDK")?);
    for module in ["igb", "igbvf", "ixgbevf", "vfio-pci", "vfio_iommu_type1"] {
        guest.add_module(module)?;
    }
    guest.add_program(&tree.join("usr/bin/dpdk-testpmd"), &tree)?;
    for library in ["librte_mempool_ring.so", "librte_net_e1000.so"] {
        guest.add_program(&tree.join("usr/lib/x86_64-linux-gnu").join(library), &tree)?;
    }
    guest.add_utility("bin/ip")?;
    fs::rename(guest.root().join("bin/ip"), guest.root().join("etc/ip"))?;
    if matches!(testbed.wire, Wire::Taps) {
        let address = testbed.wire.address(System::Dpdk);
        output(
            utility("ip")?
                .args(format!("neighbour replace {address} lladdr {MAC} dev dpdk").split(' ')),
        )?;
    }
    let script = format!("mac={MAC}\n{}", include_str!("dpdk.sh"));
    let machine = Machine::start(System::Dpdk, boot(testbed, System::Dpdk, 1, guest, &script)?)?;
    machine.line_after("Press enter to exit")?;
    machine.pause().and(Ok(machine))
}

fn boot(
    testbed: &Testbed,
    system: System,
    cpus: u32,
    guest: Guest,
    script: &str,
) -> Result<Command> {
    let disk = testbed.state(system).join(DISK);
    if !disk.exists() {
        format(&disk)?;
    }
    let mut qemu = tethered(tool("ARRAKIS_QEMU")?);
    qemu.args(hardware::BOARD).args(["-m", &format!("{MEMORY}M"), "-smp", &cpus.to_string()]);
    qemu.args(crate::cores::NAME_THREADS);
    qemu.args(["-accel", if hardware::kvm_works() { "kvm" } else { "tcg" }]);
    for device in
        [testbed.wire.iommu()].into_iter().chain(hardware::DEVICES).chain(hardware::SRIOV_DRIVE)
    {
        qemu.args(["-device", device]);
    }
    qemu.args(testbed.wire.qemu_options(system));
    qemu.current_dir(testbed.state(system));
    qemu.args(hardware::disk("driver=raw", "data", 1, DISK, arrakis::state::Layout::USUAL));
    let tuning = if system == System::Stock { "" } else { TUNING };
    qemu.args(guest.finish(script, &format!("{tuning} address={}", testbed.wire.address(system)))?);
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

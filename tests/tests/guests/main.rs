//! Tests that boot a Linux guest. Those in a module named `long` run only with `--long`.

mod igb;
mod intel_82599;
mod linux_host;
mod nested;
mod outside;

use arrakis::hardware;
use arrakis_guest::{Guest, tool};
use arrakis_tests::{Launch, PATIENCE};
use std::process::Command;

const MEMORY: u64 = 1024;

/// Runs `script`, which must succeed, behind an IOMMU, and returns what it printed. `more` is for QEMU.
fn boot(guest: Guest, script: &str, devices: &[String], more: &[&str]) -> String {
    let mut qemu = Command::new(tool("ARRAKIS_QEMU_82599").unwrap());
    qemu.args(hardware::BOARD).args(hardware::shared_memory(MEMORY));
    qemu.args(["-accel", "tcg", "-smp", "2", "-m", &format!("{MEMORY}M")]).args(more);
    qemu.args(["-device", hardware::CACHING_IOMMU]);
    qemu.args(devices.iter().flat_map(|device| ["-device", device]));
    let script = format!("{script}\necho all passed");
    qemu.args(guest.finish(&script, "intel_iommu=on iommu=pt mitigations=off").unwrap());
    let finished = qemu.start().finish_within(10 * PATIENCE);
    assert!(finished.stdout.contains("all passed"), "{finished}");
    finished.stdout
}

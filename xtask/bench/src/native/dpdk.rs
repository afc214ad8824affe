//! Two of DPDK's testpmd, joined by memif, which pass the same frames back and forth.

use super::ends::Cores;
use crate::machine::Machine;
use crate::system::System;
use crate::testbed::{tethered, tool};
use anyhow::{Context, Result};
use std::time::Duration;

const BURST: usize = 32;
/// For the link to come up, and then for the rate to settle.
const SETTLE: Duration = Duration::from_millis(500);

fn testpmd(cores: &Cores, side: usize, len: usize) -> Result<Machine> {
    let (role, cpu) = (["server", "client"][side], cores.numbers[side]);
    let mut command = tethered("stdbuf");
    let tree = tool("ARRAKIS_DPDK")?;
    let libraries =
        ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|path| tree.join(path));
    command.arg("-oL").arg(tree.join("usr/bin/dpdk-testpmd"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    command.env("RUNTIME_DIRECTORY", &cores.testbed.scratch);
    let options = format!(
        "--lcores=0@{cpu},1@{cpu} --no-huge -m 256 --no-pci --no-telemetry --file-prefix={role} \
         -d librte_net_memif.so.23 -d librte_mempool_ring.so.23 --vdev=net_memif,role={role} -- \
         -i --forward-mode=5tswap --total-num-mbufs=8192 --no-mlockall --txpkts={len}"
    );
    command.args(options.split_whitespace()).stderr(std::process::Stdio::null());
    let machine = Machine::start(System::Linux, command)?;
    machine.line_after("Done").context("testpmd did not start")?;
    Ok(machine)
}

/// Frames a second that come back to the client, with `window` of them going round.
pub fn echoes(cores: &Cores, len: usize, window: usize, duration: Duration) -> Result<f64> {
    let (mut server, mut client) = (testpmd(cores, 0, len)?, testpmd(cores, 1, len)?);
    std::thread::sleep(SETTLE);
    server.tell("start")?;
    client.tell(&format!("start tx_first {}", window / BURST))?;
    let mut rate_after = |wait| {
        std::thread::sleep(wait);
        client.tell("show port stats 0")?;
        let rest = client.line_after("Rx-pps:")?;
        anyhow::Ok(rest.split_whitespace().next().context("testpmd gave no rate")?.parse()?)
    };
    let _: f64 = rate_after(SETTLE)?;
    let rate = rate_after(duration)?;
    anyhow::ensure!(rate > 0.0, "no frame came back to testpmd");
    Ok(rate)
}

//! Our side, run through the `arrakis` command as any user would.

use crate::machine::{Machine, Work};
use crate::system::System;
use crate::testbed::{DISK_SIZE, MEMORY, Testbed, tethered};
use anyhow::{Context, Result};
use std::fs;
use std::process::Command;

const PORTS: &str = "ports = ['1-32767/tcp', '1-32767/udp']";

/// `arrakis run`, still without its manifest or program.
pub fn run(testbed: &Testbed) -> Command {
    run_as(testbed, System::Arrakis)
}

fn run_as(testbed: &Testbed, system: System) -> Command {
    let mut command = tethered(testbed.stage.join("arrakis"));
    command.args(["run", "--state"]).arg(testbed.state(system));
    command.args(&testbed.arrakis_options);
    command
}

pub fn command(testbed: &Testbed, Work { program, args, cpus, keys, .. }: Work) -> Result<Command> {
    let program = program.to_str().context("the program's path is not UTF-8")?;
    let command = serde_json::to_string(&[&[program], args].concat())?;
    let address = testbed.wire.address(System::Arrakis);
    let text = format!(
        r#"[[app]]
        name = "bench"
        command = {command}
        directory = "/"
        address = "{address}/24"
        {PORTS}
        {keys}
        memory = "{MEMORY}MiB"
        vsa = [{{ name = "data", size = "{DISK_SIZE}MiB", mount = "/data" }}, {{ name = "raw", size = "1GiB" }}]"#
    );
    manifest(testbed, &text, cpus)
}

/// One of several on a machine.
pub struct Application(String);

impl Application {
    pub fn new(command: &[impl serde::Serialize]) -> Self {
        Self(format!("command = {}", serde_json::json!(command)))
    }

    /// Adds lines to its manifest.
    pub fn with(self, keys: &str) -> Self {
        Self(format!("{}\n{keys}", self.0))
    }
}

/// A paused machine with new disks, on which each application has the [address](crate::wire::Wire::address_at)
/// of its place.
pub fn applications(
    testbed: &Testbed,
    system: System,
    cpus: u32,
    applications: impl IntoIterator<Item = Application>,
) -> Result<Machine> {
    let entry = |(place, Application(keys))| {
        let address = testbed.wire.address_at(system, place);
        format!("[[app]]\nname = 'server{place}'\naddress = '{address}/24'\n{PORTS}\n{keys}\n")
    };
    testbed.erase(system)?;
    let text: String = applications.into_iter().enumerate().map(entry).collect();
    Machine::start(system, manifest_as(testbed, system, &text, cpus)?)?.paused()
}

/// Runs any manifest on Arrakis's card.
pub fn manifest(testbed: &Testbed, text: &str, cpus: u32) -> Result<Command> {
    manifest_as(testbed, System::Arrakis, text, cpus)
}

fn manifest_as(testbed: &Testbed, system: System, text: &str, cpus: u32) -> Result<Command> {
    let manifest = testbed.state(system).with_extension("toml");
    fs::write(&manifest, text)?;
    let mut command = run_as(testbed, system);
    command.args(testbed.wire.arrakis_options(system)).arg(format!("--cpus={cpus}")).arg(manifest);
    let socket = testbed.monitor(system).display().to_string().replace(',', ",,");
    let monitor = ["-qmp", &format!("unix:{socket},server=on,wait=off")];
    let options = crate::cores::NAME_THREADS.into_iter().chain(monitor);
    command.args(options.map(|word| format!("--qemu-arg={word}")));
    Ok(command)
}

/// What the running machine has counted. The disks' figures are QEMU's, and not our own word.
pub struct Counts {
    /// Timer ticks aside.
    pub kernel_entries: f64,
    pub log_appends: f64,
    pub arena_resident: f64,
    pub writes: f64,
    pub flushes: f64,
    pub bytes_written: f64,
    pub bytes_read: f64,
}

impl Counts {
    pub fn read(testbed: &Testbed) -> Result<Self> {
        let report = arrakis::remote::Remote::new(testbed.state(System::Arrakis)).status()?;
        let entries = report.machine.entries;
        let own =
            &report.applications[0].reported.as_ref().context("the program has ended")?.counters;
        let disks = |count: fn(&_) -> u64| report.disks.iter().map(count).sum::<u64>() as f64;
        Ok(Self {
            kernel_entries: (entries.calls + entries.bounces + entries.faults + entries.interrupts)
                as f64,
            log_appends: own.log_appends as f64,
            arena_resident: own.arena_resident as f64,
            writes: disks(|disk| disk.writes),
            flushes: disks(|disk| disk.flushes),
            bytes_written: disks(|disk| disk.bytes_written),
            bytes_read: disks(|disk| disk.bytes_read),
        })
    }
}

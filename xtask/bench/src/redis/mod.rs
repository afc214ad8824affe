//! `cargo xtask bench redis`.

mod footprint;
mod rates;
pub mod server;

use crate::Plan;
use crate::floor::Floor;
use crate::load::streams::Operation;
use crate::system::System;
use crate::testbed::Testbed;
use anyhow::Result;
use clap::{Args, ValueEnum};
use server::Server;
use std::time::Duration;

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("11")))]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["start", "publish", "idle", "memory", "get", "tail", "set", "ram"])]
    cases: Vec<Case>,
    /// How many connections `get` and `set` use
    #[arg(short, long, value_delimiter = ',', default_value = "1,50,1600")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: Vec<u16>,
    /// How long a round lasts
    #[arg(long, default_value = "1", value_parser = crate::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// From `cargo xtask run` to the first PONG
    Start,
    /// The longest stall of redis-benchmark through --publish
    Publish,
    /// The host CPU that an idle Redis takes
    Idle,
    /// The library's memory for an idle connection
    Memory,
    /// GETs a second
    Get,
    /// The p99 of GETs that come at 80% of Linux's top rate
    Tail,
    /// Durable SETs a second
    Set,
    /// The same on one connection, with the disk images in memory
    Ram,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let wants = |case| options.cases.contains(&case);
    if testbed.systems.contains(&System::Arrakis) {
        if wants(Case::Start) {
            footprint::start(testbed, options)?;
        }
        if wants(Case::Publish) {
            footprint::publish(testbed)?;
        }
    }
    if [Case::Idle, Case::Memory, Case::Get, Case::Tail, Case::Set].into_iter().any(wants) {
        on_disk(testbed, options)?;
    }
    if wants(Case::Ram) {
        let testbed = &testbed.in_memory()?;
        let (mut servers, mut floor) =
            (Server::boot_all(testbed)?, Floor::boot(testbed, 1, Operation::Set)?);
        rates::measure(testbed, &mut servers, floor.as_mut(), Operation::Set, 1, options)?.show(
            "Durable SETs/s, 1 connection, disk in memory",
            1,
            9.0,
        );
    }
    Ok(())
}

fn on_disk(testbed: &Testbed, options: &Options) -> Result<()> {
    let wants = |case| options.cases.contains(&case);
    let mut servers = Server::boot_all(testbed)?;
    if let Some(ours) = servers.iter_mut().find(|server| server.machine.system == System::Arrakis) {
        if wants(Case::Idle) {
            footprint::idle(ours, options)?;
        }
        if wants(Case::Memory) {
            footprint::memory(testbed, ours)?;
        }
    }
    if wants(Case::Tail) {
        rates::tail(testbed, &mut servers, options)?;
    }
    for (case, operation, name) in
        [(Case::Get, Operation::Get, "GET"), (Case::Set, Operation::Set, "Durable SET")]
    {
        if !wants(case) {
            continue;
        }
        let mut floor = Floor::boot(testbed, 1, operation)?;
        for &connections in &options.connections {
            let target = if connections == 1 { 4.0 } else { 3.0 };
            let measure = format!("{name}s/s, {}", crate::connections(connections));
            rates::measure(
                testbed,
                &mut servers,
                floor.as_mut(),
                operation,
                connections.into(),
                options,
            )?
            .show(&measure, connections, target);
        }
    }
    Ok(())
}

//! `cargo xtask bench redis`.

mod footprint;
pub mod load;
mod rates;
pub mod server;

use crate::machine::System;
use crate::testbed::Testbed;
use crate::{Plan, report};
use anyhow::Result;
use clap::{Args, ValueEnum};
use load::{KEYS, Operation, VALUE_LEN};
use server::Server;
use std::time::Duration;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["start", "publish", "idle", "memory", "get", "set"])]
    cases: Vec<Case>,
    /// How many connections `get` and `set` use
    #[arg(short, long, value_delimiter = ',', default_value = "1,50,1600")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: Vec<u16>,
    /// How long a round lasts
    #[arg(long, default_value = "2", value_parser = crate::seconds)]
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
    /// Durable SETs a second
    Set,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let wants = |case| options.cases.contains(&case);
    let systems = options.plan.systems();
    report::heading();
    if systems.contains(&System::Arrakis) {
        if wants(Case::Start) {
            footprint::start(testbed, options)?;
        }
        if wants(Case::Publish) {
            footprint::publish(testbed)?;
        }
    }
    if ![Case::Idle, Case::Memory, Case::Get, Case::Set].into_iter().any(wants) {
        return Ok(());
    }
    let mut servers = Vec::new();
    for system in systems {
        let mut server = Server::boot(testbed, system)?;
        let populate = format!("DEBUG POPULATE {KEYS} key {VALUE_LEN}");
        server.machine.during(|_| server.client.call(&populate))?;
        servers.push(server);
    }
    if let Some(ours) = servers.iter_mut().find(|server| server.machine.system == System::Arrakis) {
        if wants(Case::Idle) {
            footprint::idle(ours, options)?;
        }
        if wants(Case::Memory) {
            footprint::memory(testbed, ours)?;
        }
    }
    for (case, operation) in [(Case::Get, Operation::Get), (Case::Set, Operation::Set)] {
        for &connections in options.connections.iter().filter(|_| wants(case)) {
            rates::measure(testbed, &mut servers, operation, connections.into(), options)?;
        }
    }
    if wants(Case::Set) {
        rates::host_disk(testbed, options)?;
    }
    Ok(())
}

//! `cargo xtask bench scaling`: memcached on more and more CPUs.

use crate::floor::Floor;
use crate::load::{Load, Outcome, Traffic, at_once, streams::Operation};
use crate::machine::{Machine, Work};
use crate::ours::{self, Application};
use crate::profile::program_micros;
use crate::report::{Latencies, Measure, Target};
use crate::system::System::{self, Arrakis};
use crate::testbed::{Testbed, tool};
use crate::{Plan, cores};
use anyhow::Result;
use arrakis::remote::Remote;
use clap::Args;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

const PORT: u16 = 11211;
const ARGS: [&str; 2] = ["--user=root", "--memory-limit=512"];

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("11")))]
pub struct Options {
    /// The most CPUs to give a guest [default: as many as this machine has]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: Option<u32>,
    /// How many connections each CPU has
    #[arg(short, long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=500))]
    connections: u16,
    /// How many seconds a round lasts
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[command(flatten)]
    pub plan: Plan,
}

/// A machine, and where each of the clients finds its server there.
struct Servers(Machine, Vec<SocketAddr>);

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    for cpus in 1..=options.cpus.unwrap_or(thread::available_parallelism()?.get() as u32) {
        let mut floor = Floor::boot(testbed, cpus, Operation::Cache)?;
        let mut compare = |are_apart: bool| {
            let start = |&system| {
                if are_apart && system == Arrakis {
                    return applications(testbed, cpus);
                }
                let (machine, address) = memcached(testbed, system, cpus)?;
                Ok(Servers(machine, vec![address; cpus as usize]))
            };
            let machines = testbed.systems.iter().map(start).collect::<Result<_>>()?;
            measure(testbed, options, machines, floor.as_mut())
        };
        compare(false)?.show(&format!("memcached, a thread on each of {cpus} CPUs, requests/s"));
        if cpus > 1 && testbed.systems.contains(&Arrakis) {
            compare(true)?.show("The same, with ours as an application on each");
        }
    }
    Ok(())
}

/// A paused guest in which memcached has a thread for each CPU.
pub fn memcached(testbed: &Testbed, system: System, cpus: u32) -> Result<(Machine, SocketAddr)> {
    let program = tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached");
    let args = [ARGS[0], ARGS[1], &format!("--threads={cpus}")];
    testbed.erase(system)?;
    let work = Work { cpus, keys: waiting(cpus)?, ..Work::new(&program, &args) };
    let mut machine = Machine::boot(testbed, system, work)?.paused()?;
    let address = (testbed.wire.address(system), PORT).into();
    machine.await_listeners(&[address]).and(Ok((machine, address)))
}

/// A CPU that polls keeps the load from its core, so with none to spare it must sleep.
fn waiting(cpus: u32) -> Result<&'static str> {
    Ok(if cores::has_spare(cpus as usize)? { "" } else { "waiting = 'interrupt'" })
}

fn applications(testbed: &Testbed, cpus: u32) -> Result<Servers> {
    let waiting = waiting(cpus)?;
    let application = |cpu| {
        Application::new(&["memcached", ARGS[0], ARGS[1], "--threads=1"])
            .with(&format!("cpus = [{cpu}]\nmemory = '640MiB'\n{waiting}"))
    };
    let mut machine = ours::applications(testbed, Arrakis, cpus, (0..cpus).map(application))?;
    let address = |cpu| (testbed.wire.address_at(Arrakis, cpu), PORT).into();
    let addresses: Vec<_> = (0..cpus as usize).map(address).collect();
    machine.await_listeners(&addresses).and(Ok(Servers(machine, addresses)))
}

#[derive(Default)]
struct Figures {
    rate: Measure,
    /// Of the first client.
    latencies: Latencies,
    waiting: Measure,
    /// The microseconds that memcached's own code takes over a request.
    own: Measure,
    floor: Measure,
}

impl Figures {
    fn show(&self, measure: &str) {
        let target = Target::AtLeast(3.0);
        self.rate.show_against_linux(measure, target);
        self.latencies.show();
        self.waiting.show("  waiting for the library's locks, % of a CPU");
        self.own.show("  memcached's own code, us");
        self.floor.show("  floor: memcached's own code and the card alone");
        self.rate.show_share(&self.floor, target);
    }

    /// Returns the rate.
    fn take(
        &mut self,
        testbed: &Testbed,
        system: System,
        loads: &mut [Load],
        time: Duration,
    ) -> Result<f64> {
        at_once(loads, time / 10)?;
        let waited = || (system == Arrakis).then(|| lock_wait(testbed)).transpose();
        let (before, outcomes) = (waited()?, at_once(loads, time)?);
        if let Some((before, after)) = before.zip(waited()?) {
            self.waiting.add(system, 100.0 * (after - before) / time.as_secs_f64());
        }
        let rate = outcomes.iter().map(Outcome::rate).sum();
        self.rate.add(system, rate);
        self.latencies.add(system, outcomes[0].percentiles);
        Ok(rate)
    }
}

/// The seconds that our applications have waited for the library's locks.
fn lock_wait(testbed: &Testbed) -> Result<f64> {
    let report = Remote::new(testbed.state(Arrakis)).status()?;
    let reports = report.applications.iter().filter_map(|app| app.reported.as_ref());
    Ok(reports.map(|reported| reported.counters.lock_wait_nanos).sum::<u64>() as f64 / 1e9)
}

fn measure(
    testbed: &Testbed,
    options: &Options,
    mut machines: Vec<Servers>,
    mut floor: Option<&mut Floor>,
) -> Result<Figures> {
    let (time, mut figures) = (Duration::from_secs(options.seconds), Figures::default());
    let mut loads = Vec::new();
    for Servers(machine, addresses) in &mut machines {
        let connect = |&server| {
            let (connections, operation) = (options.connections.into(), Operation::Cache);
            Load::start(testbed, &Traffic::Streams { server, connections, operation })
        };
        loads.push(machine.during(|_| {
            let mut loads = addresses.iter().map(connect).collect::<Result<Vec<_>>>()?;
            at_once(&mut loads, time).map(|_warm_up| loads)
        })?);
    }
    for _ in 0..options.plan.rounds {
        for (Servers(machine, _), loads) in machines.iter_mut().zip(&mut loads) {
            let system = machine.system;
            let served = machine.busy_during(|| figures.take(testbed, system, loads, time))?;
            let Some(floor) = floor.as_mut().filter(|_| system == Arrakis) else { continue };
            let own = program_micros(testbed, machine, loads, served, time)?;
            figures.own.add(system, own);
            figures
                .floor
                .add(system, floor.rate(testbed, options.connections.into(), own, time / 2)?);
        }
    }
    Ok(figures)
}

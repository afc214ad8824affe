//! `cargo xtask bench scaling`: memcached on more and more CPUs.

use crate::Plan;
use crate::machine::{Machine, Work};
use crate::network::clients::Client;
use crate::report::{Latencies, Measure, Target};
use crate::system::System::{self, Arrakis};
use crate::testbed::{Testbed, tool, wait_for};
use anyhow::Result;
use arrakis::remote::Remote;
use clap::Args;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const PORT: u16 = 11211;
const ARGS: [&str; 2] = ["--user=root", "--memory-limit=512"];
const FIRST_HOST: u32 = 100;

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("3")))]
pub struct Options {
    /// The most CPUs to give a guest [default: as many as this machine has]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: Option<u32>,
    /// How many seconds a round lasts
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[command(flatten)]
    pub plan: Plan,
}

/// A machine, and where each of the clients finds its server there.
struct Servers(Machine, Vec<SocketAddr>);

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    for cpus in 1..=options.cpus.unwrap_or(thread::available_parallelism()?.get() as u32) {
        let start = |&system| {
            let (machine, address) = memcached(testbed, system, cpus)?;
            Ok(Servers(machine, vec![address; cpus as usize]))
        };
        let machines = testbed.systems.iter().map(start).collect::<Result<_>>()?;
        let threaded = measure(testbed, options, machines)?;
        threaded
            .show(&format!("memcached, a thread on each of {cpus} CPUs, requests/s"), &threaded);
        if cpus > 1 && testbed.systems.contains(&Arrakis) {
            let apart = measure(testbed, options, vec![applications(testbed, cpus)?])?;
            apart.show("The same, as an application on each", &threaded);
        }
    }
    Ok(())
}

/// A paused guest in which memcached has a thread for each CPU.
pub fn memcached(testbed: &Testbed, system: System, cpus: u32) -> Result<(Machine, SocketAddr)> {
    let program = tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached");
    let args = [ARGS[0], ARGS[1], &format!("--threads={cpus}")];
    testbed.erase(system)?;
    let machine = Machine::boot(testbed, system, Work { cpus, ..Work::new(&program, &args) })?;
    let address = (testbed.wire.address(system), PORT).into();
    Ok((Servers::ready(machine, vec![address])?.0, address))
}

fn applications(testbed: &Testbed, cpus: u32) -> Result<Servers> {
    let network = testbed.wire.address(Arrakis).to_bits() & !0xff;
    let address = |cpu| Ipv4Addr::from_bits(network + FIRST_HOST + cpu);
    let application = |cpu| {
        format!(
            "[[app]]\nname = 'cache{cpu}'\ncommand = ['memcached', '{}', '{}', '--threads=1']\n\
             address = '{}/24'\nports = [{PORT}]\ncpus = [{cpu}]\nmemory = '640MiB'\n",
            ARGS[0],
            ARGS[1],
            address(cpu)
        )
    };
    testbed.erase(Arrakis)?;
    let command =
        crate::ours::manifest(testbed, &(0..cpus).map(application).collect::<String>(), cpus)?;
    Servers::ready(
        Machine::start(Arrakis, command)?,
        (0..cpus).map(|cpu| (address(cpu), PORT).into()).collect(),
    )
}

impl Servers {
    /// Pauses the machine once they all listen.
    fn ready(mut machine: Machine, addresses: Vec<SocketAddr>) -> Result<Self> {
        for address in &addresses {
            let connect = || TcpStream::connect_timeout(address, Duration::from_millis(250)).ok();
            wait_for("memcached", || machine.check().map(|()| connect()))?;
        }
        machine.pause().and(Ok(Self(machine, addresses)))
    }
}

#[derive(Default)]
struct Figures {
    rate: Measure,
    /// Of the first client.
    latencies: Latencies,
    waiting: Measure,
}

impl Figures {
    fn show(&self, measure: &str, rivals: &Self) {
        self.rate.clone().beside(&rivals.rate).show_against_linux(measure, Target::AtLeast(3.0));
        self.latencies.show();
        self.waiting.show("  waiting for the library's locks, % of a CPU");
    }
}

fn measure(testbed: &Testbed, options: &Options, mut machines: Vec<Servers>) -> Result<Figures> {
    let waited = |system| {
        let report = (system == Arrakis).then(|| Remote::new(testbed.state(system)).status());
        let report = report.transpose()?;
        anyhow::Ok(report.map(|report| {
            let reports = report.applications.iter().filter_map(|app| app.reported.as_ref());
            reports.map(|reported| reported.counters.lock_wait_nanos).sum::<u64>() as f64
        }))
    };
    let mut figures = Figures::default();
    // The first round only warms up.
    for round in 0..=options.plan.rounds {
        for Servers(machine, addresses) in &mut machines {
            let system = machine.system;
            machine.during(|_| {
                let (before, start) = (waited(system)?, Instant::now());
                let outcomes = at_once(testbed, addresses, options.seconds)?;
                if round > 0 {
                    figures.rate.add(system, outcomes.iter().map(|(rate, _)| rate).sum());
                    outcomes[0]
                        .1
                        .into_iter()
                        .for_each(|times| figures.latencies.add(system, times));
                    if let Some((before, after)) = before.zip(waited(system)?) {
                        let share = (after - before) / start.elapsed().as_nanos() as f64;
                        figures.waiting.add(system, 100.0 * share);
                    }
                }
                Ok(())
            })?;
        }
    }
    Ok(figures)
}

/// Runs a client for each address.
fn at_once(
    testbed: &Testbed,
    addresses: &[SocketAddr],
    seconds: u64,
) -> Result<Vec<(f64, Option<[f64; 3]>)>> {
    thread::scope(|scope| {
        let load = |&address| scope.spawn(move || Client::Memcached.run(testbed, address, seconds));
        let clients: Vec<_> = addresses.iter().map(load).collect();
        clients.into_iter().map(|client| client.join().expect("it does not panic")).collect()
    })
}

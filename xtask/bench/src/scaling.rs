//! `cargo xtask bench scaling`: memcached on more and more CPUs.

use crate::Plan;
use crate::cores;
use crate::floor::Devices;
use crate::load::{Load, Outcome, Traffic, streams::Operation};
use crate::machine::{Machine, Work};
use crate::report::{Latencies, Measure, Target};
use crate::system::System::{self, Arrakis};
use crate::testbed::{PATIENCE, Testbed, tool, wait_for};
use anyhow::{Context, Result};
use arrakis::remote::Remote;
use clap::Args;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

const PORT: u16 = 11211;
const ARGS: [&str; 2] = ["--user=root", "--memory-limit=512"];
const FIRST_HOST: u32 = 100;
/// For each CPU.
const CONNECTIONS: usize = 32;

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
    let (cores, mut devices) = (cores::allowed()?.len() as u32, Devices::boot(testbed)?);
    for cpus in 1..=options.cpus.unwrap_or(cores) {
        let start = |&system| {
            let (machine, address) = memcached(testbed, system, cpus)?;
            Ok(Servers(machine, vec![address; cpus as usize]))
        };
        let machines = testbed.systems.iter().map(start).collect::<Result<_>>()?;
        let threaded = measure(testbed, options, machines, devices.as_mut())?;
        let title = format!("memcached, a thread on each of {cpus} CPUs, requests/s");
        threaded.show(&title, &threaded, cpus, cores);
        if cpus > 1 && testbed.systems.contains(&Arrakis) {
            let machines = vec![applications(testbed, cpus)?];
            let apart = measure(testbed, options, machines, devices.as_mut())?;
            apart.show("The same, as an application on each", &threaded, cpus, cores);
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
    /// Seconds a request: in memcached's own code, by the accounts of each Linux; for an echo inside the
    /// driver; and in the load and QEMU's devices.
    memcached_alone: Measure,
    card: Measure,
    beside_guest: Measure,
}

impl Figures {
    fn show(&self, measure: &str, rivals: &Self, cpus: u32, cores: u32) {
        self.rate.clone().beside(&rivals.rate).show_against_linux(measure, Target::AtLeast(3.0));
        self.latencies.show();
        self.waiting.show("  waiting for the library's locks, % of a CPU");
        // The guest's CPUs are one limit. The host's cores are another, since they run the load too.
        let limit = |inside: f64, beside: f64| {
            (f64::from(cpus) / inside).min(f64::from(cores) / (inside + beside))
        };
        let inside =
            rivals.memcached_alone.least_of_linux().with(&self.card, |own, card| own + card);
        let floor = inside.with(&self.beside_guest, limit);
        self.rate.show_floor(
            &floor,
            &format!("memcached's own code, the card and the load, on {cores} cores"),
        );
    }

    fn take(
        &mut self,
        testbed: &Testbed,
        system: System,
        server: SocketAddr,
        loads: &mut [Load],
        time: Duration,
    ) -> Result<()> {
        at_once(loads, time / 10)?;
        let counted = || if system == Arrakis { lock_wait(testbed) } else { user_time(server) };
        let (before, beside) = (counted()?, cores::time_beside_guest());
        let outcomes = at_once(loads, time)?;
        let (beside, counted) =
            (cores::time_beside_guest().saturating_sub(beside), counted()? - before);
        let requests: f64 = outcomes.iter().map(Outcome::requests).sum();
        self.rate.add(system, outcomes.iter().map(Outcome::rate).sum());
        self.latencies.add(system, outcomes[0].percentiles);
        if system == Arrakis {
            self.waiting.add(system, 100.0 * counted / time.as_secs_f64());
            self.beside_guest.add(system, beside.as_secs_f64() / requests);
        } else {
            self.memcached_alone.add(system, counted / requests);
        }
        Ok(())
    }
}

/// The seconds that our applications have waited for the library's locks.
fn lock_wait(testbed: &Testbed) -> Result<f64> {
    let report = Remote::new(testbed.state(Arrakis)).status()?;
    let reports = report.applications.iter().filter_map(|app| app.reported.as_ref());
    Ok(reports.map(|reported| reported.counters.lock_wait_nanos).sum::<u64>() as f64 / 1e9)
}

/// The seconds that memcached has spent in its own code.
fn user_time(server: SocketAddr) -> Result<f64> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"stats\r\n")?;
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let time = lines.find_map(|line| line.strip_prefix("STAT rusage_user ")?.parse().ok());
    time.context("memcached's stats have no rusage_user")
}

fn measure(
    testbed: &Testbed,
    options: &Options,
    mut machines: Vec<Servers>,
    mut devices: Option<&mut Devices>,
) -> Result<Figures> {
    let (time, mut figures) = (Duration::from_secs(options.seconds), Figures::default());
    let mut loads = Vec::new();
    for Servers(machine, addresses) in &mut machines {
        let connect = |&server| {
            let operation = Operation::Cache;
            Load::start(testbed, &Traffic::Streams { server, connections: CONNECTIONS, operation })
        };
        loads.push(machine.during(|_| {
            let mut loads = addresses.iter().map(connect).collect::<Result<Vec<_>>>()?;
            at_once(&mut loads, time).map(|_warm_up| loads)
        })?);
    }
    for _ in 0..options.plan.rounds {
        for (Servers(machine, addresses), loads) in machines.iter_mut().zip(&mut loads) {
            let system = machine.system;
            machine.during(|_| figures.take(testbed, system, addresses[0], loads, time))?;
            if let Some(devices) = devices.as_mut().filter(|_| system == Arrakis) {
                figures.card.add(system, devices.echo(testbed, CONNECTIONS)?);
            }
        }
    }
    Ok(figures)
}

fn at_once(loads: &mut [Load], time: Duration) -> Result<Vec<Outcome>> {
    thread::scope(|scope| {
        let clients: Vec<_> =
            loads.iter_mut().map(|load| scope.spawn(move || load.run(time))).collect();
        clients.into_iter().map(|client| client.join().expect("it does not panic")).collect()
    })
}

//! `cargo xtask bench scaling`: memcached on more and more CPUs.

use crate::Plan;
use crate::machine::{Machine, Work};
use crate::network::clients::Client;
use crate::report::{Pair, Target};
use crate::system::System::Arrakis;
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
    let program = tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached");
    for cpus in 1..=options.cpus.unwrap_or(thread::available_parallelism()?.get() as u32) {
        let (mut machines, threads) = (Vec::new(), format!("--threads={cpus}"));
        for &system in &testbed.systems {
            testbed.erase(system)?;
            let args = [ARGS[0], ARGS[1], &threads];
            let machine =
                Machine::boot(testbed, system, Work { cpus, ..Work::new(&program, &args) })?;
            let address = (testbed.wire.address(system), PORT).into();
            machines.push(Servers::ready(machine, vec![address; cpus as usize])?);
        }
        let [threaded, waiting] = measure(testbed, options, machines)?;
        let target = Target::AtLeast(3.0);
        threaded.show_against_linux(
            &format!("memcached, a thread on each of {cpus} CPUs, requests/s"),
            target,
        );
        waiting.show("  waiting for the library's locks, % of a CPU");
        if cpus > 1 && testbed.systems.contains(&Arrakis) {
            let [apart, waiting] = measure(testbed, options, vec![applications(testbed, cpus)?])?;
            apart
                .beside(&threaded)
                .show_against_linux("The same, as an application on each", target);
            waiting.show("  waiting for the library's locks, % of a CPU");
        }
    }
    Ok(())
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

/// The rate, and the time spent waiting for locks.
fn measure(testbed: &Testbed, options: &Options, mut machines: Vec<Servers>) -> Result<[Pair; 2]> {
    let waited = || {
        let report = Remote::new(testbed.state(Arrakis)).status()?;
        let reports =
            report.applications.iter().filter_map(|application| application.reported.as_ref());
        anyhow::Ok(reports.map(|reported| reported.counters.lock_wait_nanos).sum::<u64>() as f64)
    };
    let [mut rate, mut waiting] = <[Pair; 2]>::default();
    // The first round only warms up.
    for round in 0..=options.plan.rounds {
        for Servers(machine, addresses) in &mut machines {
            let system = machine.system;
            machine.during(|_| {
                let (before, start) =
                    ((system == Arrakis).then(waited).transpose()?, Instant::now());
                let total = thread::scope(|scope| {
                    let load = |&address| {
                        scope.spawn(move || {
                            Client::Memcaslap.rate(testbed, address, options.seconds)
                        })
                    };
                    let clients: Vec<_> = addresses.iter().map(load).collect();
                    clients
                        .into_iter()
                        .map(|client| client.join().expect("it does not panic"))
                        .sum::<Result<f64>>()
                })?;
                if round > 0 {
                    rate.add(system, total);
                    if let Some(before) = before {
                        waiting.add(
                            system,
                            100.0 * (waited()? - before) / start.elapsed().as_nanos() as f64,
                        );
                    }
                }
                Ok(())
            })?;
        }
    }
    Ok([rate, waiting])
}

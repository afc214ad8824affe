//! `cargo xtask bench packets`.

use crate::Plan;
use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Load};
use crate::machine::{Machine, Work};
use crate::report::{Latencies, Pair, Target};
use crate::system::System::{self, Arrakis, Dpdk};
use crate::testbed::{Testbed, tool, wait_for};
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

const ECHO_PORT: u16 = 7;
const CACHE_PORT: u16 = 11211;
const IN_FLIGHT: usize = 32;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["echo", "cache", "middlebox"])]
    cases: Vec<Case>,
    /// The microseconds of work for each packet of `echo`, besides none
    #[arg(long, value_delimiter = ',', default_value = "4,16,64")]
    work: Vec<u8>,
    /// How long a round lasts
    #[arg(long, default_value = "1", value_parser = crate::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// 1 KiB echoes: in the driver, on the native API and through POSIX
    Echo,
    /// A cache on the burst API, beside memcached over UDP
    Cache,
    /// Rewriting addresses: on the native API, and through a packet socket
    Middlebox,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    options.cases.iter().try_for_each(|case| match case {
        Case::Echo => echo(testbed, options),
        Case::Cache => cache(testbed, options),
        Case::Middlebox => middlebox(testbed, options),
    })
}

/// What `servers` make of the same traffic, in turns.
fn measure(
    testbed: &Testbed,
    options: &Options,
    servers: &mut [Machine],
    traffic: impl Fn(System) -> Traffic,
) -> Result<(Pair, Latencies)> {
    let mut loads = Vec::new();
    for machine in servers.iter_mut() {
        let mut load = Load::start(testbed, &load::Traffic::Datagrams(traffic(machine.system)))?;
        machine.during(|machine| {
            wait_for("a reply", || {
                machine.check()?;
                Ok((load.run(Duration::from_millis(600))?.requests() > 0.0).then_some(()))
            })
        })?;
        loads.push(load);
    }
    let (mut rate, mut latencies) = (Pair::default(), Latencies::default());
    for _ in 0..options.plan.rounds {
        for (machine, load) in servers.iter_mut().zip(&mut loads) {
            let outcome = machine.during(|_| {
                load.run(options.seconds / 10).and_then(|_| load.run(options.seconds))
            })?;
            rate.add(machine.system, outcome.rate());
            latencies.add(machine.system, outcome.percentiles);
        }
    }
    Ok((rate, latencies))
}

/// Boots a server, and pauses it.
fn boot(testbed: &Testbed, system: System, work: Work) -> Result<Machine> {
    testbed.erase(system)?;
    let machine = Machine::boot(testbed, system, work)?;
    // The command must have started its QEMU for that to be paused too.
    machine.await_emulator()?;
    machine.pause().and(Ok(machine))
}

fn echo(testbed: &Testbed, options: &Options) -> Result<()> {
    let program = testbed.stage.join("bench-guest");
    let server = |system, api| {
        let address = testbed.wire.address(system).to_string();
        boot(testbed, system, Work::new(&program, &["echo", api, &address]))
    };
    let shapes = [(1, 0), (IN_FLIGHT, 0)]
        .into_iter()
        .chain(options.work.iter().map(|&work| (IN_FLIGHT, work)));
    let shapes: Vec<_> = shapes.collect();
    let sweep = |servers: &mut [Machine], shapes: &[(usize, u8)]| -> Result<Vec<_>> {
        let one = |&(in_flight, work)| {
            measure(testbed, options, servers, |system| {
                let server = (testbed.wire.address(system), ECHO_PORT).into();
                Traffic::new(Protocol::Echo { work }, [server], in_flight)
            })
        };
        shapes.iter().map(one).collect()
    };
    // Our three servers share one address, so each has its turn beside the rival that its target names.
    let ours = |api| testbed.systems.contains(&Arrakis).then(|| server(Arrakis, api));
    let mut servers = testbed
        .systems
        .iter()
        .map(|&system| server(system, "posix"))
        .collect::<Result<Vec<_>>>()?;
    let posix = sweep(&mut servers, &shapes)?;
    drop(servers);
    let driver = sweep(&mut Vec::from_iter(ours("driver").transpose()?), &shapes)?;
    let dpdk = testbed.has_dpdk.then(|| crate::linux::dpdk(testbed));
    let mut servers = ours("native").into_iter().chain(dpdk).collect::<Result<Vec<_>>>()?;
    // testpmd cannot be given work.
    let mut native = sweep(&mut servers, &shapes[..2])?;
    servers.retain(|server| server.system != Dpdk);
    native.extend(sweep(&mut servers, &shapes[2..])?);

    for (index, &(in_flight, work)) in shapes.iter().enumerate() {
        let ([posix, driver, native], busy) =
            ([&posix[index], &driver[index], &native[index]], work > 0);
        let shape =
            if busy { format!("{work} us of work") } else { format!("{in_flight} in flight") };
        let rate = native.0.clone().beside(&posix.0);
        let measure = format!("Echoes/s, {shape}, native API");
        if busy {
            rate.show(&measure)
        } else {
            rate.show_against(&measure, Dpdk, Target::AtLeast(1.0))
        };
        native.1.show();
        driver.0.show("  floor: an echo inside the driver");
        native.0.show_over("  as a share of that floor", &driver.0, Target::AtLeast(0.95));
        let measure = format!("Echoes/s, {shape}, POSIX");
        if busy {
            posix.0.show(&measure)
        } else {
            posix.0.show_against_linux(&measure, Target::AtLeast(6.0))
        };
        posix.1.show();
    }
    Ok(())
}

fn cache(testbed: &Testbed, options: &Options) -> Result<()> {
    let traffic = |system| {
        Traffic::new(
            Protocol::Memcached,
            [(testbed.wire.address(system), CACHE_PORT).into()],
            IN_FLIGHT,
        )
    };
    let (memcached, port) =
        (tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached"), format!("--udp-port={CACHE_PORT}"));
    let args = ["--user=root", "--threads=1", "--listen=0.0.0.0", &port];
    let start = |&system| boot(testbed, system, Work::new(&memcached, &args));
    let mut servers = testbed.systems.iter().map(start).collect::<Result<Vec<_>>>()?;
    let (rate, latencies) = measure(testbed, options, &mut servers, traffic)?;
    rate.show("memcached over UDP, 90% reads, requests/s");
    latencies.show();
    drop(servers);
    if testbed.systems.contains(&Arrakis) {
        let server = boot(testbed, Arrakis, Work::new(&testbed.stage.join("udp-cache"), &[]))?;
        let (burst, latencies) = measure(testbed, options, &mut [server], traffic)?;
        burst.beside(&rate).show("udp-cache, on the burst API, beside that");
        latencies.show();
    }
    Ok(())
}

/// Each echo passes the middlebox twice, on its way to a back end in the load generator and back.
fn middlebox(testbed: &Testbed, options: &Options) -> Result<()> {
    let ports = |system: System| [8000, 8100].map(|first| first + system as u16);
    const FLOWS: usize = 8;
    // Linux would answer for an address of its own.
    let front = |system| {
        let own = testbed.wire.address(system).to_bits();
        SocketAddr::from((
            Ipv4Addr::from_bits(own + if system == Arrakis { 0 } else { 100 }),
            ECHO_PORT,
        ))
    };
    let traffic = |system| Traffic {
        backends: ports(system).into(),
        ..Traffic::new(Protocol::Echo { work: 0 }, [front(system); FLOWS], IN_FLIGHT / FLOWS)
    };
    let start = |system, is_raw: bool| {
        let interface = if system == Arrakis { "eth0" } else { testbed.wire.linux_interface() };
        let backends =
            ports(system).map(|port| SocketAddr::from((testbed.wire.gateway(system), port)));
        let ends = [front(system), backends[0], backends[1]].map(|end| end.to_string());
        let raw = ["--raw", interface].into_iter().filter(|_| is_raw);
        let args: Vec<_> = raw.chain(ends.iter().map(String::as_str)).collect();
        boot(testbed, system, Work::new(&testbed.stage.join("middlebox"), &args))
    };
    let mut servers =
        testbed.systems.iter().map(|&system| start(system, true)).collect::<Result<Vec<_>>>()?;
    let (raw, latencies) = measure(testbed, options, &mut servers, traffic)?;
    raw.show("Echoes/s through a middlebox on a packet socket");
    latencies.show();
    drop(servers);
    if testbed.systems.contains(&Arrakis) {
        let (native, latencies) =
            measure(testbed, options, &mut [start(Arrakis, false)?], traffic)?;
        native.beside(&raw).show_against_linux("The same on the native API", Target::AtLeast(5.0));
        latencies.show();
    }
    Ok(())
}

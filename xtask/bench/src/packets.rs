//! `cargo xtask bench packets`.

use crate::Plan;
use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Load};
use crate::machine::{Machine, Work};
use crate::report::{Latencies, Measure, Target};
use crate::system::System::{self, Arrakis, Dpdk};
use crate::testbed::{Testbed, tool, wait_for};
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

pub const ECHO_PORT: u16 = 7;
const CACHE_PORT: u16 = 11211;
const IN_FLIGHT: usize = 32;
const APIS: [&str; 3] = ["posix", "native", "driver"];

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

/// What `servers` make of the same traffic, in turns. A machine may have several servers, up to `N`.
fn measure<const N: usize>(
    testbed: &Testbed,
    options: &Options,
    servers: &mut [Machine],
    traffic: impl Fn(System) -> Vec<Traffic>,
) -> Result<[(Measure, Latencies); N]> {
    let mut loads = Vec::new();
    for (index, machine) in servers.iter_mut().enumerate() {
        for (place, traffic) in traffic(machine.system).into_iter().enumerate() {
            loads.push((index, place, connect(testbed, machine, traffic)?));
        }
    }
    let mut results: [(Measure, Latencies); N] = std::array::from_fn(|_| Default::default());
    for _ in 0..options.plan.rounds {
        for (index, place, load) in &mut loads {
            let (machine, (rate, latencies)) = (&mut servers[*index], &mut results[*place]);
            let outcome = machine.during(|_| {
                load.run(options.seconds / 10).and_then(|_| load.run(options.seconds))
            })?;
            rate.add(machine.system, outcome.rate());
            latencies.add(machine.system, outcome.percentiles);
        }
    }
    Ok(results)
}

/// Returns once the server answers.
pub fn connect(testbed: &Testbed, machine: &mut Machine, traffic: Traffic) -> Result<Load> {
    let mut load = Load::start(testbed, &load::Traffic::Datagrams(traffic))?;
    machine.during(|machine| {
        wait_for("a reply", || {
            machine.check()?;
            Ok((load.run(Duration::from_millis(300))?.requests() > 0.0).then_some(()))
        })
    })?;
    Ok(load)
}

/// Boots a server, and pauses it.
fn boot(testbed: &Testbed, system: System, work: Work) -> Result<Machine> {
    testbed.erase(system)?;
    paused(Machine::boot(testbed, system, work)?)
}

pub fn paused(machine: Machine) -> Result<Machine> {
    machine.await_emulator()?;
    machine.pause().and(Ok(machine))
}

/// Our servers share a machine, so that they take turns too. Each sleeps through the others'.
fn echo_servers(testbed: &Testbed) -> Result<Machine> {
    let application = |(place, api)| {
        let address = echo_address(testbed, Arrakis, place);
        format!(
            "[[app]]\nname = '{api}'\ncommand = ['bench-guest', 'echo', '{api}', '{address}']\n\
             address = '{address}/24'\nports = ['{ECHO_PORT}/udp']\n"
        )
    };
    testbed.erase(Arrakis)?;
    let manifest: String = APIS.into_iter().enumerate().map(application).collect();
    paused(Machine::start(Arrakis, crate::ours::manifest(testbed, &manifest, 1)?)?)
}

fn echo_address(testbed: &Testbed, system: System, place: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(testbed.wire.address(system).to_bits() + 100 * place as u32)
}

fn echo(testbed: &Testbed, options: &Options) -> Result<()> {
    let program = testbed.stage.join("bench-guest");
    let start = |&system| match system {
        Arrakis => echo_servers(testbed),
        _ => boot(testbed, system, Work::new(&program, &["echo", "posix", "0.0.0.0"])),
    };
    let dpdk = testbed.has_dpdk.then(|| crate::linux::dpdk(testbed));
    let mut servers = testbed.systems.iter().map(start).chain(dpdk).collect::<Result<Vec<_>>>()?;
    let works = options.work.iter().map(|&work| (IN_FLIGHT, work));
    for (in_flight, work) in [(1, 0), (IN_FLIGHT, 0)].into_iter().chain(works) {
        // testpmd cannot be given work.
        servers.retain(|server| server.system != Dpdk || work == 0);
        let [posix, native, driver] = measure(testbed, options, &mut servers, |system| {
            let traffic = |place| {
                let server = (echo_address(testbed, system, place), ECHO_PORT).into();
                Traffic::new(Protocol::Echo { work }, [server], in_flight)
            };
            (0..if system == Arrakis { APIS.len() } else { 1 }).map(traffic).collect()
        })?;
        let shape =
            if work > 0 { format!("{work} us of work") } else { format!("{in_flight} in flight") };
        let (rate, measure) =
            (native.0.clone().beside(&posix.0), |api| format!("Echoes/s, {shape}, {api}"));
        match work {
            0 => rate.show_against(&measure("native API"), Dpdk, Target::AtLeast(1.0)),
            _ => rate.show(&measure("native API")),
        }
        native.1.show();
        driver.0.show("  floor: an echo inside the driver");
        native.0.show_over("  as a share of that floor", &driver.0, Target::AtLeast(0.95));
        if work == 0 {
            posix.0.show_against_linux(&measure("POSIX"), Target::AtLeast(6.0));
            posix.0.show_share(&driver.0, Target::AtLeast(6.0));
        } else {
            posix.0.show(&measure("POSIX"));
        }
        posix.1.show();
    }
    Ok(())
}

fn cache(testbed: &Testbed, options: &Options) -> Result<()> {
    let traffic = |system| {
        let server = (testbed.wire.address(system), CACHE_PORT).into();
        vec![Traffic::new(Protocol::Memcached, [server], IN_FLIGHT)]
    };
    let (memcached, port) =
        (tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached"), format!("--udp-port={CACHE_PORT}"));
    let args = ["--user=root", "--threads=1", "--listen=0.0.0.0", &port];
    let start = |&system| boot(testbed, system, Work::new(&memcached, &args));
    let mut servers = testbed.systems.iter().map(start).collect::<Result<Vec<_>>>()?;
    let [(rate, latencies)] = measure(testbed, options, &mut servers, traffic)?;
    rate.show("memcached over UDP, 90% reads, requests/s");
    latencies.show();
    drop(servers);
    if testbed.systems.contains(&Arrakis) {
        let server = boot(testbed, Arrakis, Work::new(&testbed.stage.join("udp-cache"), &[]))?;
        let [(burst, latencies)] = measure(testbed, options, &mut [server], traffic)?;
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
    let traffic = |system| {
        vec![Traffic {
            backends: ports(system).into(),
            ..Traffic::new(Protocol::Echo { work: 0 }, [front(system); FLOWS], IN_FLIGHT / FLOWS)
        }]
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
    let [(raw, latencies)] = measure(testbed, options, &mut servers, traffic)?;
    raw.show("Echoes/s through a middlebox on a packet socket");
    latencies.show();
    drop(servers);
    if testbed.systems.contains(&Arrakis) {
        let [(native, latencies)] =
            measure(testbed, options, &mut [start(Arrakis, false)?], traffic)?;
        native.beside(&raw).show_against_linux("The same on the native API", Target::AtLeast(5.0));
        latencies.show();
    }
    Ok(())
}

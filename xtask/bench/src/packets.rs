//! `cargo xtask bench packets`.

use crate::Plan;
use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Load};
use crate::machine::{Machine, Work};
use crate::ours::{self, Application};
use crate::report::{Latencies, Measure, Target};
use crate::system::System::{self, Arrakis, Dpdk};
use crate::testbed::{Testbed, tool, wait_for};
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

const ECHO_PORT: u16 = 7;
const CACHE_PORT: u16 = 11211;
const IN_FLIGHT: usize = 32;

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("15")))]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["echo", "cache", "middlebox"])]
    cases: Vec<Case>,
    /// The microseconds of work for each packet of `echo`, besides none
    #[arg(long, value_delimiter = ',', default_value = "4,16,64")]
    work: Vec<u8>,
    /// How long a round lasts
    #[arg(long, default_value = "0.3", value_parser = crate::seconds)]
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

/// What `servers` make of the same traffic, in turns. Our machine has `N` servers, each at its place.
fn measure<const N: usize>(
    testbed: &Testbed,
    options: &Options,
    servers: &mut [Machine],
    traffic: impl Fn(System, usize) -> Traffic,
) -> Result<[(Measure, Latencies); N]> {
    let mut loads = Vec::new();
    for (index, machine) in servers.iter_mut().enumerate() {
        for place in 0..if machine.system == Arrakis { N } else { 1 } {
            let traffic = traffic(machine.system, place);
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
fn connect(testbed: &Testbed, machine: &mut Machine, traffic: Traffic) -> Result<Load> {
    let mut load = Load::start(testbed, &load::Traffic::Datagrams(traffic))?;
    machine.during(|machine| {
        wait_for("a reply", || {
            machine.check()?;
            Ok((load.run(Duration::from_millis(300))?.requests() > 0.0).then_some(()))
        })
    })?;
    Ok(load)
}

/// A paused machine for each system. Linux runs `theirs`. Our servers share a machine, so that they take turns
/// too: each sleeps through the others'.
fn boot(
    testbed: &Testbed,
    ours: impl Fn() -> Vec<Application>,
    program: &Path,
    theirs: impl Fn(System) -> Vec<String>,
) -> Result<Vec<Machine>> {
    let start = |&system| {
        if system == Arrakis {
            return ours::applications(testbed, system, 1, ours());
        }
        let args = theirs(system);
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        testbed.erase(system)?;
        Machine::boot(testbed, system, Work::new(program, &args))?.paused()
    };
    testbed.systems.iter().map(start).collect()
}

fn echo(testbed: &Testbed, options: &Options) -> Result<()> {
    let server =
        |system, place| SocketAddr::from((testbed.wire.address_at(system, place), ECHO_PORT));
    let ours = || {
        vec![
            Application::new(&["bench-guest", "echo", "posix", "0.0.0.0"]),
            Application::new(&[
                "bench-guest",
                "echo",
                "native",
                &server(Arrakis, 1).ip().to_string(),
            ]),
            Application::new(&["bench-guest", "floor", "echo", &server(Arrakis, 2).to_string()]),
        ]
    };
    let theirs = |_| ["echo", "posix", "0.0.0.0"].map(String::from).into();
    let mut servers = boot(testbed, ours, &testbed.stage.join("bench-guest"), theirs)?;
    servers.extend(testbed.has_dpdk.then(|| crate::linux::dpdk(testbed)).transpose()?);
    let works = options.work.iter().map(|&work| (IN_FLIGHT, work));
    for (in_flight, work) in [(1, 0), (IN_FLIGHT, 0)].into_iter().chain(works) {
        // testpmd cannot be given work.
        servers.retain(|server| server.system != Dpdk || work == 0);
        let [posix, native, driver] = measure(testbed, options, &mut servers, |system, place| {
            Traffic::new(Protocol::Echo { work }, [server(system, place)], in_flight)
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
    let port = format!("--udp-port={CACHE_PORT}");
    let args = ["--user=root", "--threads=1", "--listen=0.0.0.0", &port];
    let ours = || {
        let memcached = Application::new(&[&["memcached"][..], &args].concat());
        vec![memcached, Application::new(&["udp-cache"])]
    };
    let memcached = tool("ARRAKIS_SYSROOT")?.join("usr/bin/memcached");
    let mut servers = boot(testbed, ours, &memcached, |_| args.map(String::from).into())?;
    let [memcached, burst] = measure(testbed, options, &mut servers, |system, place| {
        let server = (testbed.wire.address_at(system, place), CACHE_PORT).into();
        Traffic::new(Protocol::Memcached, [server], IN_FLIGHT)
    })?;
    memcached.0.show("memcached over UDP, 90% reads, requests/s");
    memcached.1.show();
    burst.0.beside(&memcached.0).show("udp-cache, on the burst API, beside that");
    burst.1.show();
    Ok(())
}

/// Each echo passes the middlebox twice, on its way to a back end in the load generator and back.
fn middlebox(testbed: &Testbed, options: &Options) -> Result<()> {
    const FLOWS: usize = 8;
    let ports = |system, place| [8000, 8100].map(|first| first + 10 * place as u16 + system as u16);
    let front = |system, place| {
        // Linux would answer for an address of its own.
        let place = if system == Arrakis { place } else { 10 + system as usize };
        SocketAddr::from((testbed.wire.address_at(system, place), ECHO_PORT))
    };
    let args = |start: &[&str], system, place| -> Vec<String> {
        let backends = ports(system, place).map(|port| (testbed.wire.gateway(system), port).into());
        let ends = [front(system, place)].into_iter().chain(backends).map(|end| end.to_string());
        start.iter().copied().map(String::from).chain(ends).collect()
    };
    let starts: [&[&str]; 3] =
        [&["middlebox", "--raw", "eth0"], &["middlebox"], &["bench-guest", "floor", "middlebox"]];
    let ours = || {
        Vec::from_iter(
            (0..).zip(starts).map(|(place, start)| Application::new(&args(start, Arrakis, place))),
        )
    };
    let theirs = |system| args(&["--raw", testbed.wire.linux_interface()], system, 0);
    let mut servers = boot(testbed, ours, &testbed.stage.join("middlebox"), theirs)?;
    let [raw, native, driver] = measure(testbed, options, &mut servers, |system, place| Traffic {
        backends: ports(system, place).into(),
        ..Traffic::new(Protocol::Echo { work: 0 }, [front(system, place); FLOWS], IN_FLIGHT / FLOWS)
    })?;
    raw.0.show("Echoes/s through a middlebox on a packet socket");
    raw.1.show();
    let (rate, target) = (native.0.beside(&raw.0), Target::AtLeast(5.0));
    rate.show_against_linux("The same on the native API", target);
    native.1.show();
    driver.0.show("  floor: the same inside the driver");
    rate.show_share(&driver.0, target);
    Ok(())
}

//! `cargo xtask bench network`.

mod backend;
mod cases;
pub mod clients;
mod guests;

use crate::Plan;
use crate::report::{Measure, Target};
use crate::testbed::{PATIENCE, Testbed};
use crate::wire::Wire;
use anyhow::{Context, Result, bail, ensure};
use arrakis_tests::link::Relay;
use arrakis_tests::redis::Client;
use cases::{Figure, JOBS, Job, LONE_CLIENT, REDIS, SERVERS, Server, TOKIO};
use clap::Args;
use clap::builder::PossibleValuesParser;
use guests::{Guests, shell};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const IDLE_CONNECTIONS: usize = 10_000;
/// These have a part of their own on the wire: a back end, and a relay.
const NEED_TAPS: [&str; 2] = ["haproxy", "loss"];

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(case_names()))]
    cases: Vec<String>,
    /// How many seconds a round lasts
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[command(flatten)]
    pub plan: Plan,
}

fn case_names() -> Vec<&'static str> {
    let mut names: Vec<_> = SERVERS.iter().map(|server| server.case).collect();
    names.extend(JOBS.iter().map(|job| job.case).chain(["idle", "loss"]));
    names.dedup();
    names
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let has_taps = matches!(testbed.wire, Wire::Taps);
    let is_named = |case| options.cases.iter().any(|named| named == case);
    let can_run = |case| has_taps || !NEED_TAPS.contains(&case);
    let is_wanted = |case| is_named(case) || options.cases.is_empty() && can_run(case);
    if has_taps {
        // With a connection a request, TIME-WAIT would use up the ports of the run's own network.
        std::fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "1000")?;
        backend::start()?;
    } else if let Some(case) = NEED_TAPS.into_iter().find(|&case| is_named(case)) {
        bail!("{case} cannot be measured with --vfio");
    }
    let guests = &mut Guests::boot(testbed, options.plan.rounds)?;
    for server in SERVERS.iter().filter(|server| is_wanted(server.case)) {
        guests.serving(server, |guests| load(guests, server, options))?;
    }
    for job in JOBS.iter().filter(|job| is_wanted(job.case)) {
        work(guests, job).context(job.case)?;
    }
    if is_wanted("idle") {
        guests.serving(&TOKIO, |guests| idle(guests, options))?;
    }
    // Last, since it leaves a relay on each tap.
    if is_wanted("loss") {
        guests.serving(&REDIS, loss)?;
    }
    Ok(())
}

fn load(guests: &mut Guests, server: &Server, options: &Options) -> Result<()> {
    let testbed = guests.testbed;
    for (measure, client) in server.loads {
        let (rate, latencies) = guests.with_latencies(|machine| {
            client.run(testbed, server.on(testbed, machine), options.seconds)
        })?;
        rate.show_against_linux(measure, Target::AtLeast(server.goal));
        latencies.show();
    }
    Ok(())
}

fn work(guests: &mut Guests, job: &Job) -> Result<()> {
    let figures = guests.in_turns(|machine| {
        let (start, printed) = (Instant::now(), shell(machine, job.command)?);
        match job.figure {
            Figure::Time(expected) => {
                ensure!(printed == expected, "it printed `{printed}`, not `{expected}`");
                Ok(start.elapsed().as_secs_f64() * 1e3)
            }
            Figure::Fio(field) => {
                Ok(printed.split(';').nth(field - 1).context(printed.clone())?.parse()?)
            }
        }
    })?;
    let is_time = matches!(job.figure, Figure::Time(_));
    figures.show_against_linux(
        job.measure,
        if is_time { Target::AtMost } else { Target::AtLeast }(1.0),
    );
    Ok(())
}

/// The lone connection is timed only before the others come, since a guest takes seconds to close them.
fn idle(guests: &mut Guests, options: &Options) -> Result<()> {
    let testbed = guests.testbed;
    let [mut alone, mut among] = <[Measure; 2]>::default();
    guests.each(|machine| {
        let address = TOKIO.on(testbed, machine);
        let measure = |figure: &mut Measure| {
            LONE_CLIENT.run(testbed, address, options.seconds)?;
            (0..options.plan.rounds).try_for_each(|_| {
                LONE_CLIENT
                    .run(testbed, address, options.seconds)
                    .map(|(rate, _)| figure.add(machine.system, rate))
            })
        };
        measure(&mut alone)?;
        let used = |_| {
            let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
            ensure!(stream.read(&mut [0; 256])? > 0, "an idle connection was closed");
            Ok(stream)
        };
        let _idle = (0..IDLE_CONNECTIONS).map(used).collect::<Result<Vec<_>>>()?;
        measure(&mut among)
    })?;
    alone.show("tokio, one connection, requests/s");
    among.show("  beside 10,000 idle ones");
    among.show_over("  as a share of its rate alone", &alone, Target::AtLeast(0.9));
    Ok(())
}

fn loss(guests: &mut Guests) -> Result<()> {
    let testbed = guests.testbed;
    let (mut random, mut values) = (fastrand::Rng::with_seed(0), vec![0; 10_000_000]);
    random.fill(&mut values);
    guests.each(|machine| {
        let (tap, gateway) = (machine.system.name(), testbed.wire.gateway(machine.system));
        Relay::interpose(tap, &[gateway.into()], random.fork())?.percent_lost.store(1, Relaxed);
        Ok(())
    })?;
    let time = guests.in_turns(|machine| {
        let (mut client, start) = (Client::connect(REDIS.on(testbed, machine)), Instant::now());
        let entries = || (0..).map(|key| format!("large:{key}")).zip(values.chunks(1_000_000));
        entries().for_each(|(key, value)| client.set(&key, value));
        ensure!(
            entries().all(|(key, value)| client.get(&key).as_deref() == Some(value)),
            "a value has changed"
        );
        Ok(start.elapsed().as_secs_f64())
    })?;
    time.show_own("Redis, ten 1 MB values in and out at 1% loss, s", Target::Under(30.0));
    time.show_against_linux("  the same", Target::AtMost(3.0));
    Ok(())
}

//! `cargo xtask bench network`.

use crate::Plan;
use crate::load::redis::{KEYS, Operation, VALUE_LEN};
use crate::machine::{Machine, Work};
use crate::redis::server::{PORT, Server};
use crate::report::{Pair, Target};
use crate::system::System;
use crate::testbed::{Testbed, output, tool, wait_for};
use anyhow::{Context, Result, ensure};
use arrakis_tests::link::Relay;
use arrakis_tests::redis::Client;
use clap::{Args, ValueEnum};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const IDLE_CONNECTIONS: usize = 10_000;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["idle", "memcached", "iperf3", "loss"])]
    cases: Vec<Case>,
    /// How many seconds a round lasts
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// What 10,000 idle connections cost an active one
    Idle,
    /// memcaslap's requests a second
    Memcached,
    /// One TCP stream, each way
    Iperf3,
    /// Large values through Redis, at 1% loss each way
    Loss,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    // The last leaves a relay on each tap.
    for case in Case::value_variants().iter().filter(|case| options.cases.contains(case)) {
        match case {
            Case::Idle => idle(testbed, options),
            Case::Memcached => memcached(testbed, options),
            Case::Iperf3 => iperf3(testbed, options),
            Case::Loss => loss(testbed, options),
        }?;
    }
    Ok(())
}

/// The lone connection is timed before the others come and after they have gone, in case the host drifts.
fn idle(testbed: &Testbed, options: &Options) -> Result<()> {
    let [mut alone, mut among] = <[Pair; 2]>::default();
    for &system in &testbed.systems {
        let Server { mut machine, mut client } = Server::boot(testbed, system)?;
        machine.during(|_| {
            client.call(&format!("DEBUG POPULATE {KEYS} key {VALUE_LEN}"))?;
            client.call(&format!("CONFIG SET maxclients {}", IDLE_CONNECTIONS + 10))?;
            let (mut active, round) =
                (client.load(testbed, 1, Operation::Get)?, Duration::from_secs(options.seconds));
            let mut measure = |pair: &mut Pair| {
                active.run(round)?;
                (0..options.plan.rounds).try_for_each(|_| {
                    let outcome = active.run(round)?;
                    pair.add(system, outcome.rate());
                    anyhow::Ok(())
                })
            };
            measure(&mut alone)?;
            let idle = client.load(testbed, IDLE_CONNECTIONS, Operation::Get)?;
            client.await_info("connected_clients", IDLE_CONNECTIONS as f64 + 2.0)?;
            measure(&mut among)?;
            drop(idle);
            client.await_info("connected_clients", 2.0)?;
            measure(&mut alone)
        })?;
    }
    alone.show("Redis, one connection, GETs/s");
    among.show("  beside 10,000 idle ones");
    among.show_over("  as a share of its rate alone", &alone, Target::AtLeast(0.9));
    Ok(())
}

/// Starts a server of Debian's on each system, and pauses it once it listens.
fn boot(testbed: &Testbed, line: &str) -> Result<Vec<Machine>> {
    let line = format!("{line} -p {PORT}");
    let words: Vec<_> = line.split(' ').collect();
    let program = tool("ARRAKIS_SYSROOT")?.join("usr/bin").join(words[0]);
    let boot = |system: System| {
        testbed.erase(system)?;
        let mut machine = Machine::boot(testbed, system, Work::new(&program, &words[1..]))?;
        let (address, patience) =
            ((testbed.wire.address(system), PORT).into(), Duration::from_millis(250));
        wait_for(words[0], || {
            machine.check().map(|()| TcpStream::connect_timeout(&address, patience).ok())
        })?;
        machine.pause().map(|()| machine)
    };
    testbed.systems.iter().copied().map(boot).collect()
}

/// Takes a figure from each machine in turn, round after round.
fn in_turns(
    machines: &mut [Machine],
    options: &Options,
    mut sample: impl FnMut(System) -> Result<f64>,
) -> Result<Pair> {
    let mut pair = Pair::default();
    for _ in 0..options.plan.rounds {
        for machine in machines.iter_mut() {
            pair.add(machine.system, machine.during(|machine| sample(machine.system))?);
        }
    }
    Ok(pair)
}

fn client(line: &str) -> Result<String> {
    let words: Vec<_> = line.split(' ').collect();
    Ok(String::from_utf8(output(Command::new(words[0]).args(&words[1..]))?)?)
}

fn memcached(testbed: &Testbed, options: &Options) -> Result<()> {
    let mut machines = boot(testbed, "memcached --user=root --threads=4 --memory-limit=512")?;
    let rate = in_turns(&mut machines, options, |system| {
        let (address, seconds) = (testbed.wire.address(system), options.seconds);
        let report =
            client(&format!("memcaslap -s {address}:{PORT} -c 32 -X 1024 -v 1 -t {seconds}s"))?;
        ensure!(report.contains("verify_failed: 0\n"), "wrong replies: {report}");
        let (_, rest) = report.rsplit_once("TPS: ").context("memcaslap gave no rate")?;
        Ok(rest.split(' ').next().unwrap_or_default().parse()?)
    })?;
    rate.show_against_linux("memcached, 32 connections, requests/s", Target::AtLeast(1.0));
    Ok(())
}

fn iperf3(testbed: &Testbed, options: &Options) -> Result<()> {
    let mut machines = boot(testbed, "iperf3 --server --interval 0 --logfile /dev/null")?;
    for (direction, flag) in [("receiving", ""), ("sending", " --reverse")] {
        let rate = in_turns(&mut machines, options, |system| {
            let line = format!(
                "iperf3 -J -c {} -p {PORT} -t {}{flag}",
                testbed.wire.address(system),
                options.seconds
            );
            // The server listens anew after each client, and meanwhile turns the next away.
            wait_for("iperf3", || {
                let report =
                    client(&line).ok().map(|json| serde_json::from_str::<serde_json::Value>(&json));
                Ok(report
                    .transpose()?
                    .and_then(|report| report["end"]["sum_received"]["bits_per_second"].as_f64()))
            })
            .map(|bits| bits / 1e6)
        })?;
        rate.show_against_linux(&format!("iperf3, {direction}, Mbit/s"), Target::AtLeast(1.0));
    }
    Ok(())
}

fn loss(testbed: &Testbed, options: &Options) -> Result<()> {
    let (mut random, mut machines) = (fastrand::Rng::with_seed(0), Vec::new());
    for &system in &testbed.systems {
        let relay =
            Relay::interpose(system.name(), &[testbed.wire.gateway(system).into()], random.fork())?;
        let Server { mut machine, mut client } = Server::boot(testbed, system)?;
        machine.during(|_| client.call("CONFIG SET appendonly no"))?;
        relay.percent_lost.store(1, Relaxed);
        machines.push(machine);
    }
    let mut values = vec![0; 10_000_000];
    random.fill(&mut values);
    let time = in_turns(&mut machines, options, |system| {
        let (mut client, start) =
            (Client::connect((testbed.wire.address(system), PORT).into()), Instant::now());
        let entries = || (0..).map(|key| format!("large:{key}")).zip(values.chunks(1_000_000));
        entries().for_each(|(key, value)| client.set(&key, value));
        ensure!(
            entries().all(|(key, value)| client.get(&key).as_deref() == Some(value)),
            "a value has changed"
        );
        Ok(start.elapsed().as_secs_f64())
    })?;
    time.show_own("Ten 1 MB values in and out at 1% loss, s", Target::Under(30.0));
    time.show_against_linux("  the same", Target::AtMost(3.0));
    Ok(())
}

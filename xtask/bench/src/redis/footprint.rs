//! What Redis costs besides its requests: starting, idling, and the way in through `--publish`.

use super::Options;
use super::server::{CONFIGURATION, Client, PORT, Server};
use crate::load::streams::{KEYS, Operation, VALUE_LEN};
use crate::machine::Machine;
use crate::ours::{self, Counts};
use crate::report::{Measure, Target};
use crate::system::System;
use crate::testbed::{PATIENCE, Testbed, output, tethered};
use anyhow::{Context, Result};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

const PUBLISHED: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, PORT));

pub fn start(testbed: &Testbed, options: &Options) -> Result<()> {
    output(Command::new(env!("CARGO")).args(["xtask", "build"]))?;
    let mut time = Measure::default();
    for _ in 0..options.plan.rounds {
        testbed.erase(System::Arrakis)?;
        let mut command = tethered(env!("CARGO"));
        command.args(["xtask", "run", "--state"]).arg(testbed.state(System::Arrakis));
        let start = Instant::now();
        let mut machine = Machine::start(System::Arrakis, command)?;
        Client::await_pong(&mut machine, PUBLISHED)?;
        time.add(System::Arrakis, start.elapsed().as_secs_f64());
    }
    time.show_own("From `cargo xtask run` to the first PONG, s", Target::Under(3.0));
    Ok(())
}

pub fn publish(testbed: &Testbed) -> Result<()> {
    testbed.erase(System::Arrakis)?;
    let mut command = ours::run(testbed);
    command.args(["--publish", &PORT.to_string(), "--", "redis-server"]).args(CONFIGURATION);
    let mut machine = Machine::start(System::Arrakis, command)?;
    Client::await_pong(&mut machine, PUBLISHED)?;

    let mut client = Command::new("timeout");
    client.args([&PATIENCE.as_secs().to_string(), "redis-benchmark", "--csv", "-t", "set,get"]);
    client.args(format!("-p {PORT} -c 50 -n 20000 -d {VALUE_LEN} -r {KEYS}").split(' '));
    // Under a heading, each line has a test's name, its rate, and last its longest latency.
    for line in String::from_utf8(output(&mut client)?)?.lines().skip(1) {
        let fields: Vec<_> = line.split(',').map(|field| field.trim_matches('"')).collect();
        let figure = |field: Option<&&str>| {
            anyhow::Ok(Measure::ours(field.context("redis-benchmark is unreadable")?.parse()?))
        };
        let measure = format!("redis-benchmark -c 50 through --publish, {}/s", fields[0]);
        figure(fields.get(1))?.show(&measure);
        figure(fields.last())?.show_own("  longest stall, ms", Target::Under(1000.0));
    }
    Ok(())
}

/// Linux is left out: tuned with `idle=poll`, it takes a whole core by design.
pub fn idle(server: &mut Server, options: &Options) -> Result<()> {
    let mut share = Measure::default();
    for _ in 0..options.plan.rounds {
        server.machine.during(|machine| {
            let (start, before) = (Instant::now(), machine.cpu_time()?);
            thread::sleep(options.seconds / 2);
            let used = machine.cpu_time()? - before;
            share.add(System::Arrakis, 100.0 * used.div_duration_f64(start.elapsed()));
            Ok(())
        })?;
    }
    share.show_own("An idle Redis with its QEMU, % of a host core", Target::Under(10.0));
    Ok(())
}

/// Must come before other connections, which could leave memory behind for these to reuse.
pub fn memory(testbed: &Testbed, Server { machine, client }: &mut Server) -> Result<()> {
    const CONNECTIONS: usize = 1600;
    let resident = || Counts::read(testbed).map(|counts| counts.arena_resident);
    let mut size = Measure::default();
    machine.during(|_| {
        let before = resident()?;
        let mut load = client.load(testbed, CONNECTIONS, Operation::Get)?;
        load.run(Duration::from_secs(1))?;
        size.add(System::Arrakis, (resident()? - before) / 1024.0 / CONNECTIONS as f64);
        drop(load);
        client.await_info("connected_clients", 1.0)
    })?;
    size.show_own("Library memory for an idle connection, KiB", Target::Under(16.0));
    Ok(())
}

//! Requests a second, and what each request costs.

use super::Options;
use super::server::{Client, Server};
use crate::floor::Floor;
use crate::load::Load;
use crate::load::streams::Operation;
use crate::ours::Counts;
use crate::profile::program_micros;
use crate::report::{Latencies, Measure, Target};
use crate::system::System;
use crate::testbed::Testbed;
use anyhow::{Context, Result};

/// Past this, Redis rewrites its log between rounds, lest a long run fill the disk.
const LOG_LIMIT: f64 = 1e9;

#[derive(Default)]
pub struct Figures {
    rate: Measure,
    latencies: Latencies,
    /// Microseconds a request in Redis's own code.
    own: Measure,
    floor: Measure,
    entries: Measure,
    appends: Measure,
    writes: Measure,
    flushes: Measure,
    bytes: Measure,
}

pub fn measure(
    testbed: &Testbed,
    servers: &mut [Server],
    mut floor: Option<&mut Floor>,
    operation: Operation,
    connections: usize,
    options: &Options,
) -> Result<Figures> {
    let mut figures = Figures::default();
    in_turns(testbed, servers, operation, connections, options, |server, load| {
        let Server { machine, client } = server;
        let system = machine.system;
        let served = machine
            .busy_during(|| figures.take(testbed, system, client, load, operation, options))?;
        if let Some(floor) = floor.as_mut().filter(|_| system == System::Arrakis) {
            let loads = std::slice::from_mut(load);
            let own = program_micros(testbed, machine, loads, served, options.seconds)?;
            figures.own.add(system, own);
            figures.floor.add(system, floor.rate(testbed, connections, own, options.seconds / 2)?);
        }
        Ok(())
    })?;
    Ok(figures)
}

/// Requests come whether or not earlier ones are answered, and each is timed from when it was due.
pub fn tail(testbed: &Testbed, servers: &mut [Server], options: &Options) -> Result<()> {
    const CONNECTIONS: usize = 50;
    let top = measure(testbed, servers, None, Operation::Get, CONNECTIONS, options)?.rate;
    let linux = top.median(top.best_linux(Target::AtLeast(1.0)));
    let rate = 0.8 * linux.context("`tail` takes its pace from a Linux")?;
    let mut latencies = Latencies::default();
    in_turns(
        testbed,
        servers,
        Operation::Get,
        CONNECTIONS,
        options,
        |Server { machine, .. }, load| {
            let outcome = machine.during(|_| {
                load.run_paced(options.seconds / 10, rate)?;
                load.run_paced(options.seconds, rate)
            })?;
            latencies.add(machine.system, outcome.percentiles);
            Ok(())
        },
    )?;
    let [p50, p99, p999] = latencies.0;
    p99.show_against_linux(
        &format!("p99 at {rate:.0} GETs/s, 80% of Linux's top rate, us"),
        Target::AtMost(0.33),
    );
    p50.show("  p50, us");
    p999.show("  p99.9, us");
    Ok(())
}

fn in_turns(
    testbed: &Testbed,
    servers: &mut [Server],
    operation: Operation,
    connections: usize,
    options: &Options,
    mut round: impl FnMut(&mut Server, &mut Load) -> Result<()>,
) -> Result<()> {
    let mut loads = Vec::new();
    for Server { machine, client } in servers.iter_mut() {
        loads.push(machine.during(|_| {
            let mut load = client.load(testbed, connections, operation)?;
            load.run(options.seconds / 2).map(|_warm_up| load)
        })?);
    }
    for _ in 0..options.plan.rounds {
        servers.iter_mut().zip(&mut loads).try_for_each(|(server, load)| round(server, load))?;
    }
    for (Server { machine, client }, load) in servers.iter_mut().zip(loads) {
        machine.during(|_| {
            drop(load);
            client.await_info("connected_clients", 1.0)
        })?;
    }
    Ok(())
}

impl Figures {
    /// Returns the rate.
    fn take(
        &mut self,
        testbed: &Testbed,
        system: System,
        client: &mut Client,
        load: &mut Load,
        operation: Operation,
        options: &Options,
    ) -> Result<f64> {
        if client.info("aof_current_size")? > LOG_LIMIT {
            client.call("BGREWRITEAOF")?;
            client.await_info("aof_rewrite_in_progress", 0.0)?;
        }
        // What a pause has put off, such as timers and write-back, is done before the clock starts.
        load.run(options.seconds / 20)?;
        let counts = || (system == System::Arrakis).then(|| Counts::read(testbed)).transpose();
        let before = counts()?;
        let outcome = load.run(options.seconds)?;
        self.rate.add(system, outcome.rate());
        self.latencies.add(system, outcome.percentiles);
        let Some((before, after)) = before.zip(counts()?) else {
            return Ok(outcome.rate());
        };
        let entries = after.kernel_entries - before.kernel_entries;
        self.entries.add(system, 100.0 * entries / outcome.requests());
        if operation == Operation::Get {
            return Ok(outcome.rate());
        }
        for (figure, count) in [
            (&mut self.appends, after.log_appends - before.log_appends),
            (&mut self.writes, after.writes - before.writes),
            (&mut self.flushes, after.flushes - before.flushes),
            (&mut self.bytes, after.bytes_written - before.bytes_written),
        ] {
            figure.add(system, count / outcome.requests());
        }
        Ok(outcome.rate())
    }

    pub fn show(&self, measure: &str, connections: u16, target: f64) {
        self.rate.show_against_linux(measure, Target::AtLeast(target));
        self.latencies.show();
        self.own.show("  Redis's own code, us");
        self.floor.show("  floor: that code and the devices alone");
        self.rate.show_share(&self.floor, Target::AtLeast(target));
        let show = |figure: &Measure, measure, judged_at, target| match connections == judged_at {
            true => figure.show_own(measure, target),
            false => figure.show(measure),
        };
        show(&self.entries, "  kernel entries per 100 requests", 50, Target::Under(1.0));
        self.appends.show("  log appends per SET");
        // One, to the two decimals shown: a rare checkpoint is no part of a SET.
        show(&self.writes, "  device writes per SET", 1, Target::Under(1.01));
        show(&self.flushes, "  device flushes per SET", 1, Target::Under(1.01));
        self.bytes.show("  device bytes per SET");
    }
}

//! Requests a second, and what each request costs.

use super::Options;
use super::server::{Client, Server};
use crate::load::Load;
use crate::load::streams::{Operation, VALUE_LEN};
use crate::ours::Counts;
use crate::report::{Latencies, Measure, Target};
use crate::system::System;
use crate::testbed::Testbed;
use anyhow::{Context, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

/// Past this, Redis rewrites its log between rounds, lest a long run fill the disk.
const LOG_LIMIT: f64 = 1e9;

#[derive(Default)]
pub struct Figures {
    rate: Measure,
    latencies: Latencies,
    /// Seconds in its own code, by the accounts of each Linux.
    redis_alone: Measure,
    entries: Measure,
    appends: Measure,
    writes: Measure,
    flushes: Measure,
    bytes: Measure,
}

/// The least seconds that the devices take.
pub struct Devices {
    /// An echo inside the driver: alone, and among many.
    pub network: [f64; 2],
    /// The host's own overwrite and flush.
    pub flush: f64,
}

impl Devices {
    /// At best, one flush serves every connection.
    pub fn time(&self, operation: Operation, connections: u16) -> f64 {
        let flush = if operation == Operation::Set { self.flush } else { 0.0 };
        self.network[usize::from(connections > 1)] + flush / f64::from(connections)
    }
}

pub fn measure(
    testbed: &Testbed,
    servers: &mut [Server],
    operation: Operation,
    connections: usize,
    options: &Options,
) -> Result<Figures> {
    let mut figures = Figures::default();
    in_turns(testbed, servers, operation, connections, options, |system, client, load| {
        figures.take(testbed, system, client, load, operation, options)
    })?;
    Ok(figures)
}

/// Requests come whether or not earlier ones are answered, and each is timed from when it was due.
pub fn tail(testbed: &Testbed, servers: &mut [Server], options: &Options) -> Result<()> {
    const CONNECTIONS: usize = 50;
    let top = measure(testbed, servers, Operation::Get, CONNECTIONS, options)?.rate;
    let linux = top.median(top.best_linux(Target::AtLeast(1.0)));
    let rate = 0.8 * linux.context("`tail` takes its pace from a Linux")?;
    let mut latencies = Latencies::default();
    in_turns(testbed, servers, Operation::Get, CONNECTIONS, options, |system, _, load| {
        load.run_paced(options.seconds / 10, rate)?;
        latencies.add(system, load.run_paced(options.seconds, rate)?.percentiles);
        Ok(())
    })?;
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
    mut round: impl FnMut(System, &mut Client, &mut Load) -> Result<()>,
) -> Result<()> {
    let mut loads = Vec::new();
    for Server { machine, client } in servers.iter_mut() {
        loads.push(machine.during(|_| {
            let mut load = client.load(testbed, connections, operation)?;
            load.run(options.seconds / 2).map(|_warm_up| load)
        })?);
    }
    for _ in 0..options.plan.rounds {
        for (Server { machine, client }, load) in servers.iter_mut().zip(&mut loads) {
            machine.during(|machine| round(machine.system, client, load))?;
        }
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
    fn take(
        &mut self,
        testbed: &Testbed,
        system: System,
        client: &mut Client,
        load: &mut Load,
        operation: Operation,
        options: &Options,
    ) -> Result<()> {
        if client.info("aof_current_size")? > LOG_LIMIT {
            client.call("BGREWRITEAOF")?;
            client.await_info("aof_rewrite_in_progress", 0.0)?;
        }
        // What a pause has put off, such as timers and write-back, is done before the clock starts.
        load.run(options.seconds / 20)?;
        let counts = || (system == System::Arrakis).then(|| Counts::read(testbed)).transpose();
        let (used, before) = (client.info("used_cpu_user")?, counts()?);
        let outcome = load.run(options.seconds)?;
        self.rate.add(system, outcome.rate());
        self.latencies.add(system, outcome.percentiles);
        let Some((before, after)) = before.zip(counts()?) else {
            let used = client.info("used_cpu_user")? - used;
            self.redis_alone.add(system, used / outcome.requests());
            return Ok(());
        };
        let entries = after.kernel_entries - before.kernel_entries;
        self.entries.add(system, 100.0 * entries / outcome.requests());
        if operation == Operation::Get {
            return Ok(());
        }
        for (figure, count) in [
            (&mut self.appends, after.log_appends - before.log_appends),
            (&mut self.writes, after.writes - before.writes),
            (&mut self.flushes, after.flushes - before.flushes),
            (&mut self.bytes, after.bytes_written - before.bytes_written),
        ] {
            figure.add(system, count / outcome.requests());
        }
        Ok(())
    }

    pub fn show(&self, measure: &str, connections: u16, target: f64, device_time: f64) {
        self.rate.show_against_linux(measure, Target::AtLeast(target));
        self.latencies.show();
        if let Some(own) = self.redis_alone.median(self.redis_alone.best_linux(Target::AtMost(0.0)))
        {
            let floor = Measure::ours(1.0 / (own + device_time));
            floor.show("  floor: the rate of Redis's own code plus the devices");
            self.rate.show_over("  as a share of that floor", &floor, Target::NEAR_FLOOR);
        }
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

/// The seconds that the host itself takes to overwrite and flush.
pub fn host_flush(testbed: &Testbed, options: &Options) -> Result<f64> {
    let file = File::create(testbed.scratch.join("floor"))?;
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < options.seconds / 2 {
        file.write_all_at(&[1; VALUE_LEN], 0)?;
        file.sync_data()?;
        count += 1.0;
    }
    Ok(start.elapsed().as_secs_f64() / count)
}

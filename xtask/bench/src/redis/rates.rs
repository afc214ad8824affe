//! Requests a second, and what each request costs.

use super::Options;
use super::server::{Client, Server};
use crate::load::Load;
use crate::load::redis::{Operation, VALUE_LEN};
use crate::ours::Counts;
use crate::report::{Latencies, Pair, Target};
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
    rate: Pair,
    latencies: Latencies,
    redis_alone: Pair,
    entries: Pair,
    appends: Pair,
    writes: Pair,
    flushes: Pair,
    bytes: Pair,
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
            self.redis_alone.add(system, outcome.requests() / used.max(f64::EPSILON));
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

    pub fn show(&self, measure: &str, connections: u16, target: f64) {
        self.rate.show_against_linux(measure, Target::AtLeast(target));
        self.latencies.show();
        self.redis_alone.show("  floor: the rate of Redis's own code");
        let show = |figure: &Pair, measure, judged_at, target| match connections == judged_at {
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

/// The ceiling for durable SETs on one connection: the host's own rate of writes and flushes.
pub fn host_disk(testbed: &Testbed, options: &Options) -> Result<()> {
    let file = File::create(testbed.scratch.join("floor"))?;
    let mut rate = Pair::default();
    for _ in 0..options.plan.rounds {
        let (start, mut count) = (Instant::now(), 0.0);
        while start.elapsed() < options.seconds / 10 {
            file.write_all_at(&[1; VALUE_LEN], 0)?;
            file.sync_data()?;
            count += 1.0;
        }
        rate.add(System::Arrakis, count / start.elapsed().as_secs_f64());
    }
    rate.show("Floor: the host's own overwrites and flushes a second");
    Ok(())
}

//! Requests a second, and what each request costs.

use super::Options;
use super::load::{Load, Operation, VALUE_LEN};
use super::server::{Client, Server};
use crate::machine::{Machine, System};
use crate::ours::Counts;
use crate::report::{Figure, Pair, Target};
use crate::testbed::Testbed;
use anyhow::Result;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

/// Past this, Redis rewrites its log between rounds, lest a long run fill the disk.
const LOG_LIMIT: f64 = 1e9;

#[derive(Default)]
struct Figures {
    rate: Pair,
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
) -> Result<()> {
    let mut loads = Vec::new();
    for Server { machine, client } in servers.iter_mut() {
        loads.push(machine.during(|_| {
            let mut load = Load::connect(client.address, connections)?;
            load.run(operation, options.seconds / 2).map(|_warm_up| load)
        })?);
    }
    let mut figures = Figures::default();
    for _ in 0..options.plan.rounds {
        for (Server { machine, client }, load) in servers.iter_mut().zip(&mut loads) {
            machine.during(|machine| {
                figures.take(testbed, machine, client, load, operation, options)
            })?;
        }
    }
    for (Server { machine, client }, load) in servers.iter_mut().zip(loads) {
        machine.during(|_| {
            drop(load);
            client.await_info("connected_clients", 1.0)
        })?;
    }
    figures.show(operation, connections);
    Ok(())
}

impl Figures {
    fn take(
        &mut self,
        testbed: &Testbed,
        machine: &Machine,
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
        load.run(operation, options.seconds / 20)?;
        let system = machine.system;
        if system == System::Linux {
            let before = client.info("used_cpu_user")?;
            let outcome = load.run(operation, options.seconds)?;
            self.rate.add(system, outcome.requests / outcome.seconds);
            let used = client.info("used_cpu_user")? - before;
            self.redis_alone.add(system, 100.0 * used / outcome.seconds);
            return Ok(());
        }
        let before = Counts::read(testbed)?;
        let outcome = load.run(operation, options.seconds)?;
        let after = Counts::read(testbed)?;
        self.rate.add(system, outcome.requests / outcome.seconds);
        let entries = after.kernel_entries - before.kernel_entries;
        self.entries.add(system, 100.0 * entries / outcome.requests);
        for (figure, count) in [
            (&mut self.appends, after.log_appends - before.log_appends),
            (&mut self.writes, after.writes - before.writes),
            (&mut self.flushes, after.flushes - before.flushes),
            (&mut self.bytes, after.bytes_written - before.bytes_written),
        ] {
            figure.add(system, count / outcome.requests);
        }
        Ok(())
    }

    fn show(&self, operation: Operation, connections: usize) {
        let name = if operation == Operation::Get { "GET" } else { "Durable SET" };
        let plural = if connections == 1 { "" } else { "s" };
        let measure = format!("{name}, {connections} connection{plural}, requests/s");
        self.rate.show_against_linux(&measure, Target::AtLeast(2.0));
        self.redis_alone.show("  time in Redis's own code, %");
        let show = |figure: &Pair, measure, judged_at, target| match connections == judged_at {
            true => figure.show_own(measure, target),
            false => figure.show(measure),
        };
        show(&self.entries, "  kernel entries per 100 requests", 50, Target::Under(1.0));
        if operation == Operation::Set {
            self.appends.show("  log appends per SET");
            // One, to the two decimals shown: a rare checkpoint is no part of a SET.
            show(&self.writes, "  device writes per SET", 1, Target::Under(1.01));
            show(&self.flushes, "  device flushes per SET", 1, Target::Under(1.01));
            self.bytes.show("  device bytes per SET");
        }
    }
}

/// The ceiling for durable SETs on one connection: the host's own rate of writes and flushes.
pub fn host_disk(testbed: &Testbed, options: &Options) -> Result<()> {
    let file = File::create(testbed.scratch.join("floor"))?;
    let mut rate = Figure::default();
    for _ in 0..options.plan.rounds {
        let (start, mut count) = (Instant::now(), 0.0);
        while start.elapsed() < options.seconds / 10 {
            file.write_all_at(&[1; VALUE_LEN], 0)?;
            file.sync_data()?;
            count += 1.0;
        }
        rate.add(count / start.elapsed().as_secs_f64());
    }
    println!("\nThe host itself, overwrites and flushes a second: {rate}");
    Ok(())
}

//! `cargo xtask bench profile`: where a request's time goes.
//!
//! QEMU is stopped at random moments under load, and the guest's stack is read from outside, so nothing
//! in the guest takes part. The loader is the usual one but for its frame pointers and line tables.

mod layers;
mod sampler;

use crate::Plan;
use crate::load::{Load, Traffic, at_once, streams::Operation};
use crate::machine::Machine;
use crate::redis::server::Server;
use crate::report::Measure;
use crate::system::System::Arrakis;
use crate::testbed::Testbed;
use anyhow::Result;
use clap::{Args, ValueEnum};
use layers::{Layer, Symbols};
use sampler::{Sample, Sampler};
use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, slice, thread};

const LOADER: &str = "arrakis-loader";

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("3")))]
pub struct Options {
    /// What to profile
    #[arg(default_values = ["get", "set", "ram", "memcached"])]
    cases: Vec<Case>,
    /// How many connections Redis has
    #[arg(short, long, value_delimiter = ',', default_value = "1,50,1600")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: Vec<u16>,
    /// How long a round lasts
    #[arg(long, default_value = "4", value_parser = crate::seconds)]
    seconds: Duration,
    /// Also list this many of the library's busiest functions
    #[arg(long, default_value_t = 0)]
    functions: usize,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Redis's GET
    Get,
    /// Its durable SET
    Set,
    /// The same on one connection, with the disk image in memory
    Ram,
    /// memcached with one thread, and 90% reads
    Memcached,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let mut sampled = testbed.beside(testbed.scratch.join("sampled"))?;
    let loader = testbed.stage.join("sampled").join(LOADER);
    sampled.stage = sampled.scratch.join("stage");
    fs::create_dir(&sampled.stage)?;
    for part in ["arrakis", "arrakis-bench", "arrakis-kernel", "arrakis-mediator"] {
        fs::copy(testbed.stage.join(part), sampled.stage.join(part))?;
    }
    fs::copy(&loader, sampled.stage.join(LOADER))?;

    let mut profiler = Profiler { options, symbols: Symbols::new(loader) };
    let wants = |case| options.cases.contains(&case);
    let redis = |profiler: &mut Profiler, testbed: &Testbed, rows: &[(Operation, &str, u16)]| {
        if rows.is_empty() {
            return Ok(());
        }
        let Server { machine, client } = &mut Server::boot_all(testbed)?[0];
        rows.iter().try_for_each(|&(operation, name, connections)| {
            machine.during(|_| {
                let load = client.load(testbed, connections.into(), operation)?;
                profiler.split(
                    testbed,
                    &format!("{name}, {}", crate::connections(connections)),
                    load,
                )
            })
        })
    };
    let cases = [(Case::Get, Operation::Get, "GET"), (Case::Set, Operation::Set, "Durable SET")];
    let rows =
        cases.into_iter().filter(|&(case, ..)| wants(case)).flat_map(|(_, operation, name)| {
            options.connections.iter().map(move |&connections| (operation, name, connections))
        });
    redis(&mut profiler, &sampled, &rows.collect::<Vec<_>>())?;
    if wants(Case::Ram) {
        let row = (Operation::Set, "Durable SET to a disk in memory", 1);
        redis(&mut profiler, &sampled.in_memory()?, &[row])?;
    }
    if wants(Case::Memcached) {
        let (mut machine, server) = crate::scaling::memcached(&sampled, Arrakis, 1)?;
        let traffic = Traffic::Streams { server, connections: 32, operation: Operation::Cache };
        machine
            .during(|_| profiler.split(&sampled, "memcached", Load::start(&sampled, &traffic)?))?;
    }
    Ok(())
}

/// The microseconds that the program's own code takes over a request, if our `machine` has just served `rate`
/// of them a second with `busy` cores.
pub fn program_micros(
    testbed: &Testbed,
    machine: &mut Machine,
    loads: &mut [Load],
    (rate, busy): (f64, f64),
    time: Duration,
) -> Result<f64> {
    let mut samples = machine.during(|_| sample(testbed, loads, time))?;
    samples.retain(|sample| !matches!(sample, Sample::Halted));
    let in_program = samples.iter().filter(|sample| sample.is_in_program()).count();
    Ok(1e6 * busy / rate * in_program as f64 / samples.len() as f64)
}

fn sample(testbed: &Testbed, loads: &mut [Load], time: Duration) -> Result<Vec<Sample>> {
    let mut sampler = Sampler::connect(&testbed.monitor(Arrakis))?;
    thread::scope(|scope| {
        let samples = scope.spawn(|| sampler.run(time));
        at_once(loads, time).and(samples.join().expect("it does not panic"))
    })
}

struct Profiler<'a> {
    options: &'a Options,
    symbols: Symbols,
}

impl Profiler<'_> {
    fn split(&mut self, testbed: &Testbed, name: &str, mut load: Load) -> Result<()> {
        let options = self.options;
        let mut whole = Measure::default();
        let mut parts = BTreeMap::<Layer, Measure>::new();
        let mut functions = BTreeMap::<String, f64>::new();
        load.run(options.seconds / 4)?;
        for _ in 0..options.plan.rounds {
            // Sampling slows the guest, so the time comes from a run with none.
            let micros = 1e6 / load.run(options.seconds / 4)?.rate();
            let samples = sample(testbed, slice::from_mut(&mut load), options.seconds)?;
            let (places, each) = (self.symbols.place(&samples)?, micros / samples.len() as f64);
            let time = |layer| places.iter().filter(|it| it.layer == layer).count() as f64 * each;
            whole.add(Arrakis, micros);
            for layer in Layer::ALL {
                parts.entry(layer).or_default().add(Arrakis, time(layer));
            }
            for function in places.into_iter().filter_map(|place| place.function) {
                *functions.entry(function).or_default() += each / f64::from(options.plan.rounds);
            }
        }
        whole.show(&format!("{name}, us a request"));
        parts.iter().for_each(|(layer, time)| time.show(&format!("  {}", layer.title())));
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (function, micros) in functions.into_iter().take(options.functions) {
            Measure::ours(micros).show(&format!("    {function}"));
        }
        Ok(())
    }
}

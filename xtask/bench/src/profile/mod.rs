//! `cargo xtask bench profile`: where a request's time goes.
//!
//! QEMU is stopped at random moments under load, and the guest's stack is read from outside, so nothing
//! in the guest takes part. The loader is the usual one but for its frame pointers and line tables.

mod layers;
mod sampler;

use crate::Plan;
use crate::load::redis::Operation;
use crate::redis::server::Server;
use crate::report::Pair;
use crate::system::System::Arrakis;
use crate::testbed::Testbed;
use anyhow::Result;
use clap::Args;
use layers::{Layer, Symbols};
use sampler::Sampler;
use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

const LOADER: &str = "arrakis-loader";

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("3")))]
pub struct Options {
    /// How many connections Redis has
    #[arg(short, long, value_delimiter = ',', default_value = "1,50")]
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

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let mut sampled = testbed.beside(testbed.scratch.join("sampled"))?;
    let (loader, socket) =
        (testbed.stage.join("sampled").join(LOADER), sampled.scratch.join("qmp"));
    sampled.stage = sampled.scratch.join("stage");
    fs::create_dir(&sampled.stage)?;
    for part in ["arrakis", "arrakis-bench", "arrakis-kernel", "arrakis-mediator"] {
        fs::copy(testbed.stage.join(part), sampled.stage.join(part))?;
    }
    fs::copy(&loader, sampled.stage.join(LOADER))?;
    let monitor =
        format!("unix:{},server=on,wait=off", socket.display().to_string().replace(',', ",,"));
    sampled.arrakis_options.extend(["-qmp", &monitor].map(|word| format!("--qemu-arg={word}")));

    let (mut servers, mut symbols) = (Server::boot_all(&sampled)?, Symbols::new(loader));
    let Server { machine, client } = &mut servers[0];
    machine.during(|_| {
        let mut sampler = Sampler::connect(&socket)?;
        for (operation, name) in [(Operation::Get, "GET"), (Operation::Set, "Durable SET")] {
            for &connections in &options.connections {
                let mut load = client.load(&sampled, connections.into(), operation)?;
                let (mut whole, mut parts) = (Pair::default(), BTreeMap::<Layer, Pair>::new());
                let mut functions = BTreeMap::<String, f64>::new();
                load.run(options.seconds / 4)?;
                for _ in 0..options.plan.rounds {
                    // Sampling slows the guest, so the time comes from a run with none.
                    let micros = 1e6 / load.run(options.seconds / 4)?.rate();
                    let samples = thread::scope(|scope| {
                        let samples = scope.spawn(|| sampler.run(options.seconds));
                        load.run(options.seconds).and(samples.join().expect("it does not panic"))
                    })?;
                    let (places, each) = (symbols.place(&samples)?, micros / samples.len() as f64);
                    whole.add(Arrakis, micros);
                    for layer in Layer::ALL {
                        let count = places.iter().filter(|place| place.layer == layer).count();
                        parts.entry(layer).or_default().add(Arrakis, count as f64 * each);
                    }
                    for function in places.into_iter().filter_map(|place| place.function) {
                        *functions.entry(function).or_default() +=
                            each / f64::from(options.plan.rounds);
                    }
                }
                whole.show(&format!("{name}, {connections} connections, us a request"));
                parts.iter().for_each(|(layer, time)| time.show(&format!("  {}", layer.title())));
                let mut functions: Vec<_> = functions.into_iter().collect();
                functions.sort_by(|a, b| b.1.total_cmp(&a.1));
                for (function, micros) in functions.into_iter().take(options.functions) {
                    let mut time = Pair::default();
                    time.add(Arrakis, micros);
                    time.show(&format!("    {function}"));
                }
            }
        }
        Ok(())
    })
}

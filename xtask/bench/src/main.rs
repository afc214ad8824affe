//! Measures Arrakis beside a tuned Linux guest; `docs/performance.md` gives the method.

mod isolation;
mod linux;
mod machine;
mod native;
mod network;
mod ours;
mod redis;
mod report;
mod storage;
mod testbed;

use clap::{Args, Parser};
use machine::System;
use std::process::ExitCode;
use testbed::Testbed;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about)]
enum Benchmark {
    /// Redis's request rates, and what they cost
    Redis(redis::Options),
    /// Caladan, the file system and fork
    Storage(storage::Options),
    /// Rates, fairness, and what the mediator costs
    Isolation(isolation::Options),
    /// The Linux host, beside Linux itself
    Native(native::Options),
    /// Other servers, idle connections, and loss
    Network(network::Options),
}

#[derive(Args)]
struct Plan {
    /// How often each figure is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only one system
    #[arg(long, value_name = "SYSTEM")]
    only: Option<System>,
    /// Give one more option to `arrakis run`, as in --with=--trace
    #[arg(long, value_name = "OPTION")]
    with: Vec<String>,
}

impl Plan {
    fn systems(&self) -> Vec<System> {
        self.only.map_or(vec![System::Arrakis, System::Linux], |system| vec![system])
    }
}

fn seconds(text: &str) -> anyhow::Result<std::time::Duration> {
    let duration = std::time::Duration::try_from_secs_f64(text.parse()?)?;
    anyhow::ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

fn main() -> ExitCode {
    let result = match Benchmark::parse() {
        Benchmark::Redis(options) => {
            Testbed::enter(&options.plan).and_then(|testbed| redis::run(&testbed, &options))
        }
        Benchmark::Native(options) => {
            Testbed::enter(&options.plan).and_then(|testbed| native::run(&testbed, &options))
        }
        Benchmark::Storage(options) => {
            Testbed::enter(&options.plan).and_then(|testbed| storage::run(&testbed, &options))
        }
        Benchmark::Isolation(options) => {
            Testbed::enter(&options.plan).and_then(|testbed| isolation::run(&testbed, &options))
        }
        Benchmark::Network(options) => {
            Testbed::enter(&options.plan).and_then(|testbed| network::run(&testbed, &options))
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("bench: {error:#}");
    ExitCode::FAILURE
}

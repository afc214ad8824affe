//! Measures Arrakis beside Linux and DPDK; `docs/performance.md` gives the method.

mod cores;
mod floor;
mod footprint;
mod isolation;
mod linux;
mod load;
mod machine;
mod native;
mod network;
mod ours;
mod packets;
mod profile;
mod redis;
mod report;
mod scaling;
mod storage;
mod system;
mod testbed;
mod wire;

use anyhow::{Result, ensure};
use clap::{Args, CommandFactory, Parser};
use report::sheet;
use std::env;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;
use system::System::{self, *};
use testbed::Testbed;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about, disable_help_subcommand = true)]
enum Experiment {
    /// Every experiment, one after another
    All(Plan),
    /// UDP echo, a cache and a middlebox, beside Linux, DPDK and the driver's own floor
    Packets(packets::Options),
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
    /// memcached on more and more CPUs
    Scaling(scaling::Options),
    /// Where the time of a request goes
    Profile(profile::Options),
    /// The time to a program's first instruction, and the size of the system
    Footprint(Plan),
    /// Be the load generator
    #[command(hide = true)]
    Generate,
}

#[derive(Args)]
struct Plan {
    /// How often each figure is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only these systems
    #[arg(long, value_name = "SYSTEM,...", value_delimiter = ',')]
    only: Vec<System>,
    /// Give one more option to `arrakis run`, as in --with=--trace
    #[arg(long, value_name = "OPTION")]
    with: Vec<String>,
    /// Where the JSON and the plot go [default: target/results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What runs a shell's command line on the machine that makes the load, as in 'ssh HOST'
    #[arg(long, value_name = "COMMAND")]
    remote: Option<String>,
    /// Real virtual functions in place of the emulated card, one for each system
    #[arg(long, value_name = "PCI_ADDRESS,...", value_delimiter = ',', requires = "generator")]
    vfio: Vec<String>,
    /// The load's address on those cards' network; the guests take .15 to .19 of its /24
    #[arg(long, value_name = "ADDRESS", requires = "vfio")]
    generator: Option<Ipv4Addr>,
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

fn connections(count: u16) -> String {
    format!("{count} connection{}", if count == 1 { "" } else { "s" })
}

fn main() -> ExitCode {
    const GUESTS: &[System] = &[Arrakis, Linux, Polling, Stock];
    let result = match &Experiment::parse() {
        Experiment::All(_) => all(),
        Experiment::Packets(options) => {
            conduct("packets", &[GUESTS, &[Dpdk]].concat(), &options.plan, |bed| {
                packets::run(bed, options)
            })
        }
        Experiment::Redis(options) => {
            conduct("redis", GUESTS, &options.plan, |bed| redis::run(bed, options))
        }
        Experiment::Storage(options) => {
            conduct("storage", &[Arrakis, Linux, Stock], &options.plan, |bed| {
                storage::run(bed, options)
            })
        }
        Experiment::Isolation(options) => {
            conduct("isolation", &[Arrakis], &options.plan, |bed| isolation::run(bed, options))
        }
        Experiment::Native(options) => {
            conduct("native", &[Arrakis, Linux, Dpdk], &options.plan, |bed| {
                native::run(bed, options)
            })
        }
        Experiment::Network(options) => {
            conduct("network", GUESTS, &options.plan, |bed| network::run(bed, options))
        }
        Experiment::Profile(options) => {
            conduct("profile", &[Arrakis], &options.plan, |bed| profile::run(bed, options))
        }
        Experiment::Scaling(options) => {
            conduct("scaling", GUESTS, &options.plan, |bed| scaling::run(bed, options))
        }
        Experiment::Footprint(plan) => {
            conduct("footprint", &[Arrakis], plan, |bed| footprint::run(bed, plan))
        }
        Experiment::Generate => load::generate(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("bench: {error:#}");
    ExitCode::FAILURE
}

fn conduct(
    name: &str,
    systems: &[System],
    plan: &Plan,
    run: impl FnOnce(&Testbed) -> Result<()>,
) -> Result<()> {
    let mut systems = systems.to_vec();
    systems.retain(|system| plan.only.is_empty() || plan.only.contains(system));
    ensure!(!systems.is_empty(), "{name} measures none of the systems that --only names");
    let processor = match name {
        "native" => "native",
        _ if arrakis::hardware::kvm_works() => "in QEMU with KVM",
        _ => "emulated",
    };
    let testbed = Testbed::enter(plan, systems.clone())?;
    sheet::begin(processor, systems);
    run(&testbed)?;
    let folder = plan.out.clone().unwrap_or(testbed.stage.with_file_name("results"));
    sheet::save(name, processor, &folder)
}

/// Each gets a process, and so a network, of its own.
fn all() -> Result<()> {
    let command = Experiment::command();
    let shown = command.get_subcommands().filter(|experiment| !experiment.is_hide_set());
    let names: Vec<_> =
        shown.map(|experiment| experiment.get_name()).filter(|&name| name != "all").collect();
    for (index, name) in names.iter().enumerate() {
        println!("\n== {name}, {} of {} ==", index + 1, names.len());
        let status =
            Command::new(env::current_exe()?).arg(name).args(env::args_os().skip(2)).status()?;
        ensure!(status.success(), "{name} failed");
    }
    Ok(())
}

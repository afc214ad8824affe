//! The `arrakis` command. This library exists for the project's own tests and tools, and promises
//! nothing to anyone else.
//!
//! A run goes from options and a manifest to a `plan`, from that to `root` and `boot` images, and
//! then to a `machine` that has the disks of a [`state`] folder.

#![doc(hidden)]

mod boot;
mod doctor;
mod failure;
mod gateway;
pub mod hardware;
mod image;
mod machine;
mod mediation;
mod options;
mod parts;
mod plan;
pub mod qmp;
mod rate;
pub mod remote;
mod root;
mod run;
mod selftest;
pub mod size;
pub mod state;
pub mod status;
mod vsa;

use arrakis_abi::console::Order;
use clap::{CommandFactory, Parser};
use remote::Ending;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs Linux programs with their own network and storage queues, and no kernel in the I/O path.
#[derive(Parser)]
#[command(name = "arrakis", version)]
enum Command {
    /// Boot a machine that runs a program, or the applications of a manifest
    Run(Box<options::Run>),
    /// Check a manifest, and find its programs and files, without booting
    Check {
        #[arg(value_name = "MANIFEST.toml")]
        manifest: PathBuf,
        /// The state folder that it would run on [default: ~/.local/state/arrakis/default]
        #[arg(long, value_name = "DIR")]
        state: Option<PathBuf>,
    },
    /// Write a disk image that boots a real machine, by UEFI, and runs a manifest
    Image(Box<image::Options>),
    /// Show what a running machine holds and has done
    Status(status::Options),
    /// Stop one application of a running machine
    Stop(Ending),
    /// Start an application that has stopped or exited
    Start(remote::Target),
    /// Stop an application, and start it again
    Restart(Ending),
    /// Change an application's rates while it runs
    Rate(remote::Rates),
    /// Manage the storage areas of a stopped machine, and copy files in and out
    Vsa(vsa::Options),
    /// Check what this machine can run, and say how to mend the rest
    Doctor(doctor::Options),
    /// Test a network card: link, traffic, filters, rates and a blocked DMA
    Selftest(selftest::Options),
    /// Take PCI functions from Linux's drivers, for `run --vfio`
    Bind(doctor::Functions),
    /// Give them back
    Unbind(doctor::Functions),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ControlPlane(machine::linux::Options),
    #[command(hide = true)]
    SelftestInside(selftest::Inside),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(options) => return run::run(&options),
            Self::Vsa(options) => return vsa::run(&options),
            Self::Doctor(options) => return doctor::run(&options),
            Self::Selftest(options) => return selftest::run(options),
            Self::SelftestInside(inside) => return inside.run(),
            Self::Bind(functions) => functions.bind()?,
            Self::Unbind(functions) => functions.unbind()?,
            Self::Image(options) => image::run(*options)?,
            Self::Check { manifest, state } => run::check(manifest, state)?,
            Self::ControlPlane(options) => machine::linux::serve(options)?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "arrakis", &mut script);
                std::io::stdout().write_all(&script)?;
            }
            Self::Status(options) => status::show(&options)?,
            Self::Stop(Ending { target, grace }) => target.order(Order::Stop { grace })?,
            Self::Rate(rates) => rates.set()?,
            Self::Start(target) => target.order(Order::Start)?,
            Self::Restart(Ending { target, grace }) => target.order(Order::Restart { grace })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    let outcome = Command::try_parse().map_err(failure::of_usage).and_then(Command::run);
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        failure::status(&error)
    })
}

/// Tells the operator one line, if anyone is listening.
fn say(line: impl std::fmt::Display) {
    let line = line.to_string().replace('\n', "\\n");
    let _ = std::io::stderr().write_all(format!("arrakis: {line}\n").as_bytes());
}

#[test]
fn every_option_that_another_names_exists() {
    Command::command().debug_assert();
}

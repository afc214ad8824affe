//! The `arrakis` command. This library exists for the project's own tests and tools, and promises
//! nothing to anyone else.
//!
//! A run goes from options and a manifest to a `plan`, from that to `root` and `boot` images, and
//! then to a `machine` that has the disks of a [`state`] folder.

#![doc(hidden)]

mod boot;
mod failure;
mod gateway;
pub mod hardware;
mod machine;
mod options;
mod plan;
mod rate;
mod root;
mod run;
pub mod size;
pub mod state;
pub mod status;
mod vsa;

use clap::Parser;
use std::io::Write;
use std::process::ExitCode;

/// Runs Linux programs with their own network and storage queues, and no kernel in the I/O path.
#[derive(Parser)]
#[command(name = "arrakis", version)]
enum Command {
    /// Boot a machine that runs a program, or the applications of a manifest
    Run(Box<options::Run>),
    /// Show what a running machine holds and has done
    Status(status::Options),
    /// Manage the storage areas of a stopped machine, and copy files in and out
    Vsa(vsa::Options),
}

pub fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Run(options)) => run::run(&options),
        Ok(Command::Status(options)) => status::show(&options).map(|()| ExitCode::SUCCESS),
        Ok(Command::Vsa(options)) => vsa::run(&options),
        Err(error) => Err(failure::of_usage(error)),
    };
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

//! Debian's servers, unchanged, under load.

mod http;
mod iperf3;
mod memcached;
mod redis;
mod web;

use arrakis_tests::link::TAP;
use arrakis_tests::{Launch, Running, Sandbox, workspace};
use std::process::Command;

/// Starts `examples/NAME.toml` on the tap of a test that has a link of its own.
fn example_on_tap(sandbox: &Sandbox, name: &str) -> Running {
    sandbox.run(&["--tap", TAP]).arg(workspace().join(format!("examples/{name}.toml"))).start()
}

/// Runs the words of `line` on Linux, and returns what they print.
#[track_caller]
fn on_linux(line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap();
    Command::new(program).args(arguments.split(' ')).finish().succeeded()
}

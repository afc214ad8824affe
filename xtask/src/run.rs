//! Sets up, builds, and becomes the `arrakis` command, so that signals and the exit status are its.

use crate::setup::{self, Tools, bundle};
use crate::{build, paths};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The options of `arrakis run` that take no value.
const SWITCHES: [&str; 6] = ["--trace", "--gdb", "--verbose", "-v", "--restrict", "--no-iommu"];

pub fn run(mut arguments: Vec<OsString>) -> Result<()> {
    let redis = !names_work(&arguments);
    let tools = Tools::set_up(if redis { &["redis-server", "redis-cli"] } else { &[] })?;
    let tools = tools.for_arguments(&arguments)?;
    build::all()?;
    if redis {
        arguments.insert(0, paths::workspace().join("examples/redis.toml").into());
        if !setup::is_installed("redis-cli") {
            let client = bundle::PROGRAMS.commands().join("redis-cli");
            eprintln!("xtask: this machine has no redis-cli; use {}", client.display());
        }
    }
    Err(tools.arrakis().arg("run").args(arguments).exec()).context("cannot run arrakis")
}

pub fn arrakis(arguments: Vec<OsString>) -> Result<()> {
    let tools = Tools::set_up(&[])?.for_arguments(&arguments)?;
    build::all()?;
    Err(tools.arrakis().args(arguments).exec()).context("cannot run arrakis")
}

pub fn bench(arguments: Vec<OsString>) -> Result<()> {
    ensure!(setup::is_debian_12(), "the benchmarks' Linux guest can be fetched only on Debian 12");
    let wants = |experiments: &[&str]| {
        let is_named = |name: &OsString| name == "all" || experiments.iter().any(|it| name == it);
        arguments.first().is_none_or(is_named)
    };
    let tools = Tools::set_up(if wants(&["network"]) { &["go"] } else { &[] })?;
    bundle::ensure(&[&bundle::LINUX, &bundle::UTILITIES])?;
    if wants(&["packets", "native"]) {
        bundle::ensure(&[&bundle::DPDK])?;
    }
    build::benchmarks()?;
    if wants(&["profile"]) {
        build::sampled_loader()?;
    }
    if wants(&["footprint"]) {
        build::static_echo()?;
    }
    let mut bench = tools.equip(Command::new(paths::stage().join("arrakis-bench")));
    bench.env("ARRAKIS_LINUX", bundle::LINUX.root());
    bench.env("ARRAKIS_DPDK", bundle::DPDK.root());
    bench.env("ARRAKIS_UTILITIES", bundle::UTILITIES.root());
    bench.args(arguments.is_empty().then_some("all"));
    Err(bench.args(arguments).exec()).context("cannot run arrakis-bench")
}

/// Whether there is more than options: a manifest, a program or a call for help.
fn names_work(arguments: &[OsString]) -> bool {
    let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
    while let Some(argument) = arguments.next() {
        if !argument.starts_with('-') || ["--", "--help", "-h"].contains(&&*argument) {
            return true;
        }
        let bare = argument.len() == 2 || argument.starts_with("--") && !argument.contains('=');
        if bare && !SWITCHES.contains(&&*argument) {
            arguments.next();
        }
    }
    false
}

#[test]
fn the_value_of_an_option_is_no_manifest() {
    let names =
        |line: &str| names_work(&line.split_whitespace().map(Into::into).collect::<Vec<_>>());
    for line in ["", "-v", "--copy a.toml", "--trace --state here", "--cpus=2", "-p 1:2", "-p1:2"] {
        assert!(!names(line), "{line}");
    }
    for line in ["a.toml", "--trace mine", "-v -- true", "--cpus=2 a.toml", "-p1 a.toml", "--help"]
    {
        assert!(names(line), "{line}");
    }
}

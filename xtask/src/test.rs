//! Every check, the quickest first.

use crate::command::{Run, cargo};
use crate::setup::{Tools, bundle};
use crate::{build, dist, paths};
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::process::Command;
use std::time::Instant;
use walkdir::WalkDir;

/// What the tests run.
const PROGRAMS: &[&str] = &[
    "fio",
    "go",
    "haproxy",
    "iperf3",
    "nginx",
    "openssl",
    "python3.11",
    "redis-benchmark",
    "redis-cli",
    "redis-server",
    "sqlite3",
    "wrk",
];
/// The filter that names the tests of installing.
const INSTALLS: &str = "installs";

/// With a filter, runs only the tests whose names hold it, and no lints.
pub fn test(long: bool, system_only: bool, filter: Option<&str>) -> Result<()> {
    let tools = Tools::set_up(PROGRAMS)?.with_pkg_config()?.with_82599()?;
    if filter.is_none() && !system_only {
        lint()?;
    }
    let tests_with = |variables: &[(&str, &OsStr)], selection: &[&str], names: &[&str]| {
        let mut test = tools.equip(cargo("test"));
        test.env("ARRAKIS_HOST", "kernel");
        test.env("ARRAKIS_STAGE", paths::stage()).envs(long.then_some(("ARRAKIS_LONG", "1")));
        test.envs(variables.iter().copied());
        let status = test
            .arg("--no-fail-fast")
            .args(selection)
            .args(filter)
            .arg("--")
            .args(names)
            .status()?;
        anyhow::ensure!(status.success(), "some failed");
        Ok(())
    };
    let tests = |selection: &[&str]| tests_with(&[], selection, &[]);
    if !system_only {
        step("host tests", || tests(&["--workspace", "--exclude=arrakis-tests"]))?;
    }
    step("build", build::all)?;
    let system = ["--package=arrakis-tests", "--test=system"];
    let skipped: Vec<_> =
        crate::hosts::KERNEL_ONLY.iter().flat_map(|name| ["--skip", name]).collect();
    step("whole-system tests on Linux", || {
        tests_with(&[("ARRAKIS_HOST", "linux".as_ref())], &system, &skipped)
    })?;
    step("whole-system tests", || tests(&system))?;
    step("Linux guests", || {
        let guest = [("ARRAKIS_LINUX", &bundle::LINUX), ("ARRAKIS_UTILITIES", &bundle::UTILITIES)];
        bundle::ensure(&guest.map(|(_, bundle)| bundle))?;
        let roots = guest.map(|(name, bundle)| (name, bundle.root()));
        let variables = roots.each_ref().map(|(name, root)| (*name, root.as_os_str()));
        let skipped: &[_] = if long { &[] } else { &["--skip", "long::"] };
        tests_with(&variables, &["--package=arrakis-tests", "--test=guests"], skipped)
    })?;
    if long && filter.is_none() {
        let short_on_82599 = [("ARRAKIS_NIC", "82599".as_ref()), ("ARRAKIS_LONG", "0".as_ref())];
        step("Redis and protection on the 82599", || {
            tests_with(&short_on_82599, &system, &["redis::", "protection::", "--skip", "linux::"])
        })?;
    }
    if long && filter.is_none_or(|filter| filter == INSTALLS) {
        step(INSTALLS, || {
            let mut test = tools.equip(cargo("test"));
            test.env("ARRAKIS_STAGE", paths::stage()).env("ARRAKIS_ARCHIVE", dist::archive()?);
            test.args(["--package=arrakis-tests", "--test=install"]).run()
        })?;
    }
    Ok(())
}

pub fn lint() -> Result<()> {
    step("rustfmt", || cargo("fmt").args(["--all", "--check"]).run())?;
    step("C warnings", c_warnings)?;
    step("clippy", clippy)?;
    step("rustdoc", || {
        let mut doc = cargo("doc");
        doc.args(["--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "-Dwarnings").run()
    })
}

fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("xtask: {name}");
    let start = Instant::now();
    work().context(name.to_owned())?;
    eprintln!("xtask: {name}: done in {:.0?}", start.elapsed());
    Ok(())
}

fn clippy() -> Result<()> {
    let clippy =
        |selection: &[&str]| cargo("clippy").args(selection).args(["--", "-Dwarnings"]).run();
    let [kernel, mediator, loader] = build::BARE;
    let hosted = ["--workspace", "--exclude", kernel, "--exclude", mediator, "--exclude", loader];
    clippy(&[&hosted[..], &["--all-targets", "--all-features"]].concat())?;
    clippy(&["-p", kernel, "-p", mediator, "-p", loader, "--all-targets"])?;
    build::BARE.into_iter().try_for_each(|package| clippy(&["-p", package, "--all-features"]))
}

fn c_warnings() -> Result<()> {
    for folder in ["examples", "tests", "xtask"] {
        for entry in WalkDir::new(paths::workspace().join(folder)) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|end| end == "c") {
                Command::new("cc")
                    .args(["-Wall", "-Werror", "-D_GNU_SOURCE=", "-fsyntax-only", "-I"])
                    .arg(paths::workspace().join("dataplane-lib/c/include"))
                    .arg(path)
                    .run()?;
            }
        }
    }
    Ok(())
}

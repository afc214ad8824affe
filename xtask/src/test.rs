//! Every test. Steps run in pairs, since each leaves a core idle for much of its time.

use crate::command::{cargo, step};
use crate::setup::{Tools, bundle};
use crate::{build, dist, hosts, lint, paths};
use anyhow::{Result, ensure};
use std::process::Command;
use std::{panic, thread};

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

pub struct Selection {
    pub long: bool,
    pub system_only: bool,
    /// Only the tests whose names hold this run, and no lints.
    pub filter: Option<String>,
}

struct Suite {
    selection: Selection,
    tools: Tools,
}

pub fn test(selection: Selection) -> Result<()> {
    let is_whole = selection.filter.is_none() && !selection.system_only;
    let installs = is_whole || selection.filter.as_deref() == Some("install");
    let prepare = || {
        let fetch = || {
            // All at once, so that the package lists are read once.
            bundle::ensure(&bundle::FOR_TESTS)?;
            Tools::set_up(PROGRAMS)?.with_pkg_config()?.with_82599()
        };
        let ((), tools) = together(|| if is_whole { lint::lint() } else { Ok(()) }, fetch)?;
        let suite = Suite { selection, tools };
        if !suite.selection.system_only {
            suite.run("host tests", &mut suite.cargo_test(), &[])?;
        }
        Ok(suite)
    };
    // The archive's build is staged like any other, so the tests need no second one.
    let build = || if installs { dist::archive().map(Some) } else { build::all().and(Ok(None)) };
    let (suite, archive) = together(prepare, || step("build", build))?;
    let elsewhere = || {
        if let Some(archive) = archive {
            let mut tests = suite.binary("install");
            suite.run("installs", tests.env("ARRAKIS_ARCHIVE", archive), suite.unless_long())?;
        }
        suite.in_guests()
    };
    together(|| suite.on_both_hosts(), elsewhere)?;
    if suite.selection.long && suite.selection.filter.is_none() {
        suite.on_other_cards()?;
    }
    Ok(())
}

fn together<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        Ok((first()?, second.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?))
    })
}

impl Suite {
    fn on_both_hosts(&self) -> Result<()> {
        let skipped: Vec<_> = hosts::KERNEL_ONLY.iter().flat_map(|name| ["--skip", name]).collect();
        let mut on_linux = self.binary("system");
        // That host refuses what is meant for the emulated machine.
        on_linux.env_remove("ARRAKIS_NIC").env_remove("ARRAKIS_NO_IOMMU");
        self.run("whole-system tests on Linux", on_linux.env("ARRAKIS_HOST", "linux"), &skipped)?;
        let firmware = bundle::OVMF.root().join("usr/share/ovmf/OVMF.fd");
        self.run("whole-system tests", self.binary("system").env("ARRAKIS_OVMF", firmware), &[])
    }

    fn in_guests(&self) -> Result<()> {
        let mut tests = self.binary("guests");
        tests.env("ARRAKIS_LINUX", bundle::LINUX.root());
        tests.env("ARRAKIS_UTILITIES", bundle::UTILITIES.root());
        if self.selection.long {
            bundle::ensure(&[&bundle::DPDK])?;
            tests.env("ARRAKIS_DPDK", bundle::DPDK.root());
        }
        self.run("Linux guests", &mut tests, self.unless_long())
    }

    fn unless_long(&self) -> &[&str] {
        if self.selection.long { &[] } else { &["--skip", "long::"] }
    }

    fn on_other_cards(&self) -> Result<()> {
        for &(card, names) in hosts::OTHER_CARDS {
            let mut tests = self.binary("system");
            tests.env("ARRAKIS_NIC", card).env("ARRAKIS_LONG", "0");
            self.run(
                &format!("--nic {card}"),
                &mut tests,
                &[names, &["--skip", "linux::"][..]].concat(),
            )?;
        }
        Ok(())
    }

    fn cargo_test(&self) -> Command {
        let mut test = self.tools.equip(cargo("test"));
        // Always the whole workspace, so that each dependency is built with one set of features.
        test.args(["--workspace", "--no-fail-fast"])
            .env("ARRAKIS_HOST", "kernel")
            .env("ARRAKIS_STAGE", paths::stage());
        test.envs(self.selection.long.then_some(("ARRAKIS_LONG", "1")));
        test
    }

    /// One of the programs in `tests/tests`.
    fn binary(&self, name: &str) -> Command {
        let mut test = self.cargo_test();
        test.args(["--test", name]);
        test
    }

    fn run(&self, title: &str, tests: &mut Command, names: &[&str]) -> Result<()> {
        step(title, || {
            let status = tests.args(&self.selection.filter).arg("--").args(names).status()?;
            ensure!(status.success(), "some failed");
            Ok(())
        })
    }
}

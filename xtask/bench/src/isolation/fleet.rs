//! A machine with many applications.

use crate::load::datagrams::{Protocol, Traffic};
use crate::load::{self, Load};
use crate::machine::Machine;
use crate::ours;
use crate::system::System;
use crate::testbed::{Testbed, wait_for};
use crate::wire::Wire;
use anyhow::{Result, ensure};
use arrakis::{remote::Remote, status::Report};
use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

pub const SERVER: &str = "server";
const FIRST_HOST: u8 = 100;
/// QEMU cannot count instructions across a write to the x2APIC's timer.
pub const COUNTING: [&str; 4] = ["-icount", "shift=0", "-cpu", "max,-x2apic"];

#[derive(Clone, Copy)]
pub enum Cpus {
    Timed(u32),
    /// One, on which every instruction takes a nanosecond of the guest's time.
    Counted,
}

pub struct Fleet {
    pub machine: Machine,
    remote: Remote,
}

pub fn address(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 2, FIRST_HOST + index)
}

/// A manifest's entry, to which more keys can be added.
pub fn application(name: &str, index: u8, command: &[&str], is_mediated: bool) -> String {
    format!(
        "[[app]]\nname = \"{name}{index}\"\ncommand = {command:?}\naddress = \"{}/24\"\n\
         ports = [\"7/udp\"]\nmemory = \"32MiB\"\nenforce = {is_mediated}\n",
        address(index)
    )
}

pub fn echo_servers(count: u8, is_mediated: bool) -> String {
    (0..count).map(|index| application(SERVER, index, &["udp-echo"], is_mediated)).collect()
}

/// For the first `count` servers.
pub fn echoes(count: u8) -> Traffic {
    Traffic::new(Protocol::Echo { work: 0 }, (0..count).map(|index| (address(index), 7).into()), 32)
}

impl Fleet {
    pub fn boot(testbed: &Testbed, cpus: Cpus, applications: &str) -> Result<Self> {
        ensure!(matches!(testbed.wire, Wire::Taps), "this experiment needs the emulated card");
        testbed.erase(System::Arrakis)?;
        let manifest = testbed.scratch.join("fleet.toml");
        fs::write(&manifest, applications)?;
        let mut command = ours::run(testbed);
        match cpus {
            Cpus::Timed(count) => command.args(["--cpus", &count.to_string()]),
            Cpus::Counted => {
                command.arg("--accel=tcg").args(COUNTING.map(|word| format!("--qemu-arg={word}")))
            }
        };
        command.args(["--tap", System::Arrakis.name()]).arg(manifest);
        let machine = Machine::start(System::Arrakis, command)?;
        Ok(Self { machine, remote: Remote::new(testbed.state(System::Arrakis)) })
    }

    /// Returns once each of the servers answers.
    pub fn load(&mut self, testbed: &Testbed, traffic: Traffic) -> Result<Load> {
        let mut load = Load::start(testbed, &load::Traffic::Datagrams(traffic))?;
        wait_for("the servers", || {
            self.machine.check()?;
            Ok(load
                .run(Duration::from_millis(600))?
                .replies
                .iter()
                .all(|&rate| rate > 0.0)
                .then_some(()))
        })?;
        Ok(load)
    }

    pub fn status(&self) -> Result<Report> {
        self.remote.status()
    }

    pub fn await_status(&mut self, what: &str, is_ready: impl Fn(&Report) -> bool) -> Result<()> {
        wait_for(what, || {
            self.machine.check()?;
            std::thread::sleep(Duration::from_millis(300));
            Ok(self.status().ok().filter(&is_ready).map(drop))
        })
    }
}

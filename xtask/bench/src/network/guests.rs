//! A guest of each system, booted once, whose shell starts and stops each program in turn.

use super::cases::{PROGRAMS, Server};
use crate::machine::{Machine, Work};
use crate::report::{Latencies, Measure};
use crate::testbed::{Testbed, output, tool, wait_for};
use anyhow::{Context, Result, ensure};
use arrakis_guest::Guest;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/servers");
const GO_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/go-http/main.go");
const SHELL: &str = "/bin/dash";
const OBEY: [&str; 2] =
    ["-c", r#". /etc/bench/jobs.sh; echo ready; while read -r line; do eval "$line"; done"#];

pub struct Guests<'a> {
    pub testbed: &'a Testbed,
    machines: Vec<Machine>,
    rounds: u32,
}

/// What both guests get: programs for `/bin`, and folders with their places.
struct Furniture {
    programs: Vec<PathBuf>,
    folders: [(PathBuf, &'static str); 2],
}

impl Furniture {
    fn gather(testbed: &Testbed) -> Result<Self> {
        let (sysroot, go) = (tool("ARRAKIS_SYSROOT")?, testbed.scratch.join("go-http"));
        let mut build = Command::new("go");
        build.args(["build", "-o"]).arg(&go).arg(GO_SERVER).env_remove("GOROOT");
        output(build.env("GOCACHE", testbed.stage.with_file_name("go-cache")))?;
        let debians = PROGRAMS.map(|path| {
            Some(sysroot.join(&path[1..])).filter(|path| path.exists()).unwrap_or(path.into())
        });
        let python = "/usr/lib/python3.11";
        Ok(Self {
            programs: debians.into_iter().chain([go, testbed.stage.join("tokio-http")]).collect(),
            folders: [(FILES.into(), "/etc/bench"), (sysroot.join(&python[1..]), python)],
        })
    }

    fn manifest_keys(&self) -> Result<String> {
        let programs = self.programs.iter().map(|program| (program.clone(), "/bin/"));
        let copies = programs.chain(self.folders.clone());
        let copies = copies.map(|(path, inside)| format!("{}:{inside}", path.display()));
        Ok(format!("copy = {}", serde_json::to_string(&copies.collect::<Vec<_>>())?))
    }

    fn furnish(&self, guest: &Guest) -> Result<()> {
        for program in &self.programs {
            guest.add_program(program, &tool("ARRAKIS_SYSROOT")?)?;
        }
        for (folder, inside) in &self.folders {
            let place = guest.root().join(Path::new(inside).strip_prefix("/")?);
            fs::create_dir_all(&place)?;
            output(Command::new("cp").arg("-aT").args([folder, &place]))?;
        }
        Ok(fs::write(guest.root().join("etc/group"), "root:x:0:\n")?)
    }
}

/// Runs a line in the guest's shell, which must succeed, and returns what it prints.
pub fn shell(machine: &mut Machine, line: &str) -> Result<String> {
    machine.tell(&format!(r#"printed=$({line}); echo "status $? $printed""#))?;
    let answer = machine.line_after("status ")?;
    let (status, printed) = answer.split_once(' ').context("the shell's answer is cut short")?;
    ensure!(status == "0", "`{line}` ended with {answer}");
    Ok(printed.trim_end().into())
}

impl<'a> Guests<'a> {
    pub fn boot(testbed: &'a Testbed, rounds: u32) -> Result<Self> {
        let (furniture, mut machines) = (Furniture::gather(testbed)?, Vec::new());
        let work = Work {
            keys: &furniture.manifest_keys()?,
            furnish: &|guest| furniture.furnish(guest),
            ..Work::new(SHELL.as_ref(), &OBEY)
        };
        for &system in &testbed.systems {
            testbed.erase(system)?;
            let mut machine = Machine::boot(testbed, system, work)?;
            machine.line_after("ready")?;
            let settings =
                format!("export GATEWAY={}; ulimit -n 20000", testbed.wire.gateway(system));
            machine.tell(&settings).and(machine.pause())?;
            machines.push(machine);
        }
        Ok(Self { testbed, machines, rounds })
    }

    /// Lets each machine run in turn.
    pub fn each(&mut self, mut work: impl FnMut(&mut Machine) -> Result<()>) -> Result<()> {
        self.machines.iter_mut().try_for_each(|machine| machine.during(&mut work))
    }

    /// Takes a figure from each machine in turn, round after round. The first round only warms up.
    pub fn in_turns(
        &mut self,
        mut sample: impl FnMut(&mut Machine) -> Result<f64>,
    ) -> Result<Measure> {
        Ok(self.with_latencies(|machine| Ok((sample(machine)?, None)))?.0)
    }

    pub fn with_latencies(
        &mut self,
        mut sample: impl FnMut(&mut Machine) -> Result<(f64, Option<[f64; 3]>)>,
    ) -> Result<(Measure, Latencies)> {
        let (mut measure, mut latencies) = (Measure::default(), Latencies::default());
        let is_warm = |(figure, _)| (figure > 0.0).then_some(());
        self.each(|machine| wait_for("a first answer", || sample(machine).map(is_warm)))?;
        for _ in 0..self.rounds {
            self.each(|machine| {
                let (figure, percentiles) = sample(machine)?;
                measure.add(machine.system, figure);
                percentiles.into_iter().for_each(|times| latencies.add(machine.system, times));
                Ok(())
            })?;
        }
        Ok((measure, latencies))
    }

    /// Has `server` listen on every machine while `work` runs.
    pub fn serving<T>(
        &mut self,
        server: &Server,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let testbed = self.testbed;
        self.each(|machine| {
            machine.tell(&format!("{} >/dev/null &", server.command))?;
            let (address, patience) = (server.on(testbed, machine), Duration::from_millis(250));
            wait_for(server.case, || {
                machine
                    .check()
                    .map(|()| TcpStream::connect_timeout(&address, patience).ok().map(drop))
            })
        })?;
        let outcome = work(self).context(server.case)?;
        self.each(|machine| {
            machine.tell("kill $!; wait $! 2>/dev/null")?;
            shell(machine, ":").map(drop)
        })?;
        Ok(outcome)
    }
}

impl Server {
    pub fn on(&self, testbed: &Testbed, machine: &Machine) -> SocketAddr {
        (testbed.wire.address(machine.system), self.port).into()
    }
}

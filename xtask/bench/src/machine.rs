//! A running guest of either system, which can be paused so that it takes no CPU from the other.

use crate::testbed::{PATIENCE, Testbed, wait_for};
use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum System {
    Arrakis,
    Linux,
}

impl System {
    pub fn name(self) -> &'static str {
        ["arrakis", "linux"][self as usize]
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 2 + self as u8, 15)
    }

    pub fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 2 + self as u8, 2)
    }
}

/// Dropping it kills it.
pub struct Machine {
    pub system: System,
    child: Child,
    lines: Receiver<String>,
}

impl Machine {
    /// Runs a program with one CPU, the system's tap, and its disk at `/data`.
    pub fn boot(testbed: &Testbed, system: System, program: &Path, args: &[&str]) -> Result<Self> {
        let command = match system {
            System::Arrakis => crate::ours::command(testbed, program, args)?,
            System::Linux => crate::linux::command(testbed, program, args)?,
        };
        Self::start(system, command)
    }

    pub fn start(system: System, mut command: Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Self { system, child, lines })
    }

    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().expect("it is piped"), "{line}")?)
    }

    /// What follows `marker` in the next line that has it.
    pub fn line_after(&self, marker: &str) -> Result<String> {
        let mut last = String::new();
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            last =
                line.with_context(|| format!("no line has `{marker}`; the last was `{last}`"))?;
            if let Some((_, rest)) = last.split_once(marker) {
                return Ok(rest.into());
            }
        }
    }

    /// Gives the program a line of input and returns its answer.
    pub fn ask<const N: usize>(&mut self, request: &str) -> Result<[f64; N]> {
        self.tell(request)?;
        self.answer().with_context(|| format!("{} did not do `{request}`", self.system.name()))
    }

    /// The numbers in the program's next line that starts with `=`.
    pub fn answer<const N: usize>(&mut self) -> Result<[f64; N]> {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).context("the guest gave no answer")?;
            match line.strip_prefix('=') {
                Some(answer) => {
                    let numbers: Vec<f64> =
                        answer.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
                    return Ok(numbers[..].try_into()?);
                }
                None => eprintln!("{}: {line}", self.system.name()),
            }
        }
    }

    /// Fails, with the guest's last words, if it has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        self.lines.try_iter().for_each(|line| eprintln!("{}: {line}", self.system.name()));
        bail!("{} ended ({status})", self.system.name())
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Lets a paused machine run for the time that `work` takes.
    pub fn during<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.signal(Signal::SIGCONT)?;
        let result = work(self);
        self.check()?;
        self.pause()?;
        result.context(self.system.name())
    }

    /// The host CPU time of the command and its QEMU.
    pub fn cpu_time(&self) -> Result<Duration> {
        let time = |pid| Ok(Duration::from(clock_getcpuclockid(pid)?.now()?));
        self.processes().into_iter().map(time).sum()
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.processes().into_iter().try_for_each(|pid| kill(pid, signal))?)
    }

    /// The process that we started, and its children.
    fn processes(&self) -> Vec<Pid> {
        let mut all = self.child.id().to_string();
        for thread in fs::read_dir(format!("/proc/{all}/task")).into_iter().flatten().flatten() {
            all += " ";
            all += &fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        }
        all.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let processes = self.processes();
        let _ = self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
        // The next boot needs the tap and the disks, which a process holds until its threads end.
        let threads = |pid| fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
        let ended = || processes.iter().all(|pid| threads(pid) <= 1);
        let _ = wait_for("QEMU to end", || Ok(ended().then_some(())));
    }
}

//! A running guest of either system, which can be paused so that it takes no CPU from the other.

use crate::cores;
use crate::report::sheet::progress;
use crate::system::System;
use crate::testbed::{PATIENCE, Testbed, wait_for};
use anyhow::{Context, Result, bail};
use arrakis_guest::Guest;
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

/// What a guest runs.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub program: &'a Path,
    pub args: &'a [&'a str],
    pub cpus: u32,
    /// More lines for its manifest, on Arrakis.
    pub keys: &'a str,
    /// Adds the other files that it needs, on Linux.
    pub furnish: &'a dyn Fn(&Guest) -> Result<()>,
}

impl<'a> Work<'a> {
    pub fn new(program: &'a Path, args: &'a [&'a str]) -> Self {
        Self { program, args, cpus: 1, keys: "", furnish: &|_| Ok(()) }
    }
}

/// Dropping it kills it.
pub struct Machine {
    pub system: System,
    child: Child,
    lines: Receiver<String>,
}

impl Machine {
    /// Runs a program with the system's card, and its disk at `/data`.
    pub fn boot(testbed: &Testbed, system: System, work: Work) -> Result<Self> {
        progress(&format!("booting {}", system.title()));
        let command = match system {
            System::Arrakis => crate::ours::command(testbed, work)?,
            _ => crate::linux::command(testbed, system, work)?,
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

    /// Pauses it as soon as QEMU is there.
    pub fn paused(self) -> Result<Self> {
        wait_for("QEMU", || Ok((!cores::of_guest(self.pid()).is_empty()).then_some(())))?;
        self.pause().and(Ok(self))
    }

    /// Lets a paused machine run until all of its TCP `servers` listen.
    pub fn await_listeners(&mut self, servers: &[SocketAddr]) -> Result<()> {
        self.during(|machine| {
            servers.iter().try_for_each(|server| {
                let connect = || TcpStream::connect_timeout(server, Duration::from_millis(250));
                wait_for("a listener", || machine.check().map(|()| connect().ok())).map(drop)
            })
        })
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Lets a paused machine run for the time that `work` takes.
    pub fn during<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        progress(&format!("measuring {}", self.system.title()));
        self.signal(Signal::SIGCONT)?;
        let result = cores::apart(self.pid(), || work(self))?;
        self.check()?;
        self.pause()?;
        result.context(self.system.name())
    }

    /// The same, and also returns how many of the host's cores the guest's CPUs kept busy.
    pub fn busy_during<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        self.during(|machine| {
            let (before, start) = (cores::time_of_guest(machine.pid())?, Instant::now());
            let outcome = work()?;
            let used = cores::time_of_guest(machine.pid())? - before;
            Ok((outcome, used.div_duration_f64(start.elapsed())))
        })
    }

    /// The host CPU time of the command and its QEMU.
    pub fn cpu_time(&self) -> Result<Duration> {
        let time = |pid| Ok(Duration::from(clock_getcpuclockid(pid)?.now()?));
        self.processes().into_iter().map(time).sum()
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.processes().into_iter().try_for_each(|pid| kill(pid, signal))?)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn processes(&self) -> Vec<Pid> {
        cores::family(self.pid())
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
        let ended = || processes.iter().all(|&pid| cores::threads(pid).count() <= 1);
        let _ = wait_for("QEMU to end", || Ok(ended().then_some(())));
    }
}

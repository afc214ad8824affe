//! What a run stands on: a network, and a scratch folder.

pub use arrakis_guest::{output, renew, tool, utility};

use crate::Plan;
use crate::system::System;
use crate::wire::Wire;
use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long anything may take before the run fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What each guest has, in MiB.
pub const MEMORY: u64 = 1024;
pub const DISK_SIZE: u64 = 4096;

pub struct Testbed {
    /// Holds `arrakis` and the guest programs.
    pub stage: PathBuf,
    /// On the build's disk, since `/tmp` may be memory, where a flush is free.
    pub scratch: PathBuf,
    pub arrakis_options: Vec<String>,
    pub wire: Wire,
    /// Those that run programs, which DPDK does not.
    pub systems: Vec<System>,
    pub has_dpdk: bool,
    remote: Option<String>,
    _lock: File,
}

impl Testbed {
    /// This process must still have one thread.
    pub fn enter(plan: &Plan, systems: Vec<System>) -> Result<Self> {
        allow_many_descriptors()?;
        let wire = Wire::lay(plan, &systems)?;
        let stage = env::current_exe()?.with_file_name("");
        let scratch = stage.with_file_name("bench");
        let lock = File::create(stage.with_file_name("bench.lock"))?;
        lock.try_lock().context("another benchmark is running")?;
        renew(&scratch)?;
        let (arrakis_options, remote) = (plan.with.clone(), plan.remote.clone());
        let has_dpdk = systems.contains(&System::Dpdk);
        let systems = systems.into_iter().filter(|&system| system != System::Dpdk).collect();
        Ok(Self { stage, scratch, arrakis_options, wire, systems, has_dpdk, remote, _lock: lock })
    }

    /// The same, with the guests' disks in memory.
    pub fn in_memory(&self) -> Result<Self> {
        self.beside(tempfile::tempdir_in("/dev/shm").context("cannot use /dev/shm")?.keep())
    }

    /// The same, with another scratch folder.
    pub fn beside(&self, scratch: PathBuf) -> Result<Self> {
        renew(&scratch)?;
        Ok(Self {
            scratch,
            stage: self.stage.clone(),
            arrakis_options: self.arrakis_options.clone(),
            wire: self.wire.clone(),
            systems: self.systems.clone(),
            has_dpdk: self.has_dpdk,
            remote: self.remote.clone(),
            _lock: self._lock.try_clone()?,
        })
    }

    /// A program that makes load, on the machine that `--remote` names, or else on this one.
    pub fn client(&self, program: &str, args: &[&str]) -> Result<Command> {
        let Some(remote) = &self.remote else {
            let staged = Some(self.stage.join(program)).filter(|path| path.exists());
            let mut command = tethered(staged.unwrap_or(program.into()));
            command.args(args);
            return Ok(command);
        };
        let words = shlex::split(remote).unwrap_or_default();
        let (shell, options) = words.split_first().context("--remote is not a command")?;
        let mut command = tethered(shell);
        command.args(options).arg(shlex::try_join([program].iter().chain(args).copied())?);
        Ok(command)
    }

    /// Where a system keeps its disks.
    pub fn state(&self, system: System) -> PathBuf {
        self.scratch.join(system.name())
    }

    /// The socket through which one of our machines is sampled.
    pub fn monitor(&self, system: System) -> PathBuf {
        self.state(system).with_extension("qmp")
    }

    pub fn erase(&self, system: System) -> Result<()> {
        renew(&self.state(system))
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        // What stays is removed by the next run.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

pub fn allow_many_descriptors() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// A command whose process dies with ours, even if it is paused then.
pub fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command
}

/// Tries until `attempt` gives something.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("waited {PATIENCE:?} for {what}")
}

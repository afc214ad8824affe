//! What a run stands on: a network of its own with a tap for each system, and a scratch folder.

pub use arrakis_guest::{output, renew, tool, utility};

use crate::Plan;
use crate::machine::System;
use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{getgid, getuid};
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
    _lock: File,
}

impl Testbed {
    /// Moves this process, which must still have one thread, into new user and network namespaces.
    pub fn enter(plan: &Plan) -> Result<Self> {
        let (uid, gid) = (getuid(), getgid());
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)
            .context("cannot make a user namespace, which the taps need")?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let ip = |line: &str| output(utility("ip")?.args(line.split(' ')));
        ip("link set lo up")?;
        for system in plan.systems() {
            let (tap, gateway) = (system.name(), system.gateway());
            ip(&format!("tuntap add {tap} mode tap"))?;
            ip(&format!("address add {gateway}/24 dev {tap}"))?;
            // Room for a request from every connection at once.
            ip(&format!("link set {tap} txqueuelen 10000 up"))?;
        }

        let stage = env::current_exe()?.with_file_name("");
        let scratch = stage.with_file_name("bench");
        let lock = File::create(stage.with_file_name("bench.lock"))?;
        lock.try_lock().context("another benchmark is running")?;
        renew(&scratch)?;
        Ok(Self { stage, scratch, arrakis_options: plan.with.clone(), _lock: lock })
    }

    /// Where a system keeps its disks.
    pub fn state(&self, system: System) -> PathBuf {
        self.scratch.join(system.name())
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

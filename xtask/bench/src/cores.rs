//! Gives each of a guest's CPUs a core of the host's, and leaves the rest to QEMU's devices and the load.
//!
//! Otherwise Linux wakes the load on the core that sent it a packet, where a guest is spinning, and a
//! figure mostly says how often that happened.

use anyhow::Result;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::fs;
use std::time::Duration;

/// Makes QEMU name its threads.
pub const NAME_THREADS: [&str; 2] = ["-name", "debug-threads=on"];

/// The cores that this thread may use.
pub fn allowed() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// A process, and all that descend from it.
pub fn family(process: Pid) -> Vec<Pid> {
    let children = |thread| fs::read_to_string(format!("/proc/{process}/task/{thread}/children"));
    let children: String = threads(process).filter_map(|thread| children(thread).ok()).collect();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    [process].into_iter().chain(children.map(Pid::from_raw).flat_map(family)).collect()
}

pub fn threads(process: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
}

/// The threads that are a guest's CPUs.
pub fn of_guest(guest: Pid) -> Vec<Pid> {
    let is_cpu = |thread: &Pid| {
        fs::read_to_string(format!("/proc/{thread}/comm"))
            .is_ok_and(|name| name.starts_with("CPU "))
    };
    family(guest).into_iter().flat_map(threads).filter(is_cpu).collect()
}

/// The time for which they have had a core.
pub fn time_of_guest(guest: Pid) -> Result<Duration> {
    let time = |cpu| {
        let text = fs::read_to_string(format!("/proc/{cpu}/schedstat"))?;
        Ok(Duration::from_nanos(text.split(' ').next().unwrap_or_default().parse()?))
    };
    of_guest(guest).into_iter().map(time).sum()
}

/// Whether so many CPUs leave a core for the devices and the load.
pub fn has_spare(cpus: usize) -> Result<bool> {
    Ok(cpus < allowed()?.len())
}

/// Runs `work` with the cores so divided, if there is one to spare.
pub fn apart<T>(guest: Pid, work: impl FnOnce() -> T) -> Result<T> {
    let cpus = of_guest(guest);
    let everyone = || family(Pid::this()).into_iter().flat_map(threads);
    let all = allowed()?;
    if !has_spare(cpus.len())? {
        return Ok(work());
    }
    let (shared, own) = all.split_at(all.len() - cpus.len());
    confine(everyone(), shared)?;
    cpus.into_iter().zip(own).try_for_each(|(cpu, &core)| confine([cpu], &[core]))?;
    let outcome = work();
    confine(everyone(), &all).and(Ok(outcome))
}

fn confine(threads: impl IntoIterator<Item = Pid>, cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    // A thread may have ended since it was listed.
    threads.into_iter().for_each(|thread| _ = sched_setaffinity(thread, &set));
    Ok(())
}

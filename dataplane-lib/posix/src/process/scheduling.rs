//! Priorities and CPU sets. Every thread has the default, so only that can be set.

use crate::edge::{host, user};
use crate::errno::{EINVAL, EPERM, Result, require};
use linux_raw_sys::general::*;

/// The call gives 20 less the nice value.
pub fn getpriority() -> Result {
    Ok(20)
}

pub fn setpriority(_which: u32, _who: u32, nice: i32) -> Result {
    require(nice == 0, EPERM).and(Ok(0))
}

pub fn sched_getscheduler() -> Result {
    Ok(SCHED_NORMAL.into())
}

pub fn sched_setscheduler(pid: u32, policy: u32, priority: u64) -> Result {
    require(policy == SCHED_NORMAL, EPERM)?;
    sched_setparam(pid, priority)
}

pub fn sched_getparam(_pid: u32, priority: u64) -> Result {
    user::write(priority, 0u32).and(Ok(0))
}

pub fn sched_setparam(_pid: u32, priority: u64) -> Result {
    require(user::read::<u32>(priority)? == 0, EINVAL).and(Ok(0))
}

pub fn sched_get_priority_min(policy: u32) -> Result {
    Ok(matches!(policy, SCHED_FIFO | SCHED_RR).into())
}

pub fn sched_get_priority_max(policy: u32) -> Result {
    Ok(99 * sched_get_priority_min(policy)?)
}

pub fn sched_setaffinity(_pid: u32, len: usize, set: u64) -> Result {
    let granted = host::cpu_set()?;
    let wanted = user::readable(set, len.min(granted.len()))?.iter().chain(core::iter::repeat(&0));
    let is_covered = granted.iter().zip(wanted).all(|(granted, wanted)| granted & !wanted == 0);
    require(is_covered, EINVAL).and(Ok(0))
}

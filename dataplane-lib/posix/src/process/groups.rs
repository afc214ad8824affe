//! Process groups and sessions, of which the host knows nothing.

use super::identity::target;
use super::{Process, current, find, select};
use crate::edge::host::{self, Signals};
use crate::errno::{ECHILD, EINTR, EINVAL, EPERM, ESRCH, Result, require};
use crate::signal;
use crate::time::{self, MILLISECOND};
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use linux_raw_sys::general::*;

/// How often a wait looks at several children, when the host cannot wait for just those.
const LOOK_AGAIN: u64 = 2 * MILLISECOND;

pub fn getpgrp() -> Result {
    getpgid(0)
}

pub fn getpgid(pid: u32) -> Result {
    Ok(target(pid)?.group().into())
}

pub fn setpgid(pid: u32, group: i32) -> Result {
    let (group, own) = (u32::try_from(group).map_err(|_| EINVAL)?, current());
    let process = target(pid)?;
    let (pid, session) = (process.pid(), own.session());
    require(pid == own.pid() || process.is_child_of(own), ESRCH)?;
    require(process.session() == session && session != pid, EPERM)?;
    let group = if group == 0 { pid } else { group };
    let exists =
        || !select(|other| other.group() == group && other.session() == session).is_empty();
    require(group == pid || exists(), EPERM)?;
    process.settings.lock().group = group;
    Ok(0)
}

pub fn getsid(pid: u32) -> Result {
    Ok(target(pid)?.session().into())
}

pub fn setsid() -> Result {
    let (pid, mut settings) = (current().pid(), current().settings.lock());
    require(settings.group != pid, EPERM)?;
    (settings.group, settings.session) = (pid, pid);
    Ok(pid.into())
}

/// Has the parent remember the group of a process that is ending, until it is collected.
pub(super) fn note_end(process: &Process) {
    if let Some(parent) = process.creator.upgrade() {
        let group = process.group();
        parent.ended_children.lock().insert(process.pid(), group);
    }
}

/// The host collects the children of a process that ignores SIGCHLD, and tells nobody.
pub(super) fn forget_collected() {
    const ANY: u32 = WEXITED | WNOHANG | WNOWAIT | __WALL;
    let is_there = |pid: u32| host::wait_id(P_PID, pid.into(), ANY, 0).is_ok();
    current().ended_children.lock().retain(|&pid, _| is_there(pid));
}

/// Waits for a child in `group`, or in the caller's own for 0. `wait` takes a child's id, or `None` for
/// any, and options; it gives `None` if `WNOHANG` finds nothing.
pub(super) fn wait_in<T>(
    group: u32,
    options: u32,
    wait: impl Fn(Option<u32>, u32) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let own = current();
    let group = if group == 0 { own.group() } else { group };
    loop {
        // A child is among the ended before it stops being among the running.
        let running = select(|process| process.is_child_of(own));
        let mut children: Vec<_> =
            running.into_iter().filter_map(|pid| Some((pid, find(pid)?.group()))).collect();
        children.extend(own.ended_children.lock().clone());
        if children.iter().all(|&(_, other)| other == group) {
            return wait(None, options);
        }
        let mut outcome = Err(ECHILD);
        for &(pid, _) in children.iter().filter(|&&(_, other)| other == group) {
            match wait(Some(pid), options | WNOHANG) {
                Err(ECHILD) => {}
                Ok(None) => outcome = Ok(None),
                found => return found,
            }
        }
        if outcome.is_err() || options & WNOHANG != 0 {
            return outcome;
        }
        require(!signal::is_held(), EINTR)?;
        host::wait(&[], &AtomicU32::new(0), 0, time::after(LOOK_AGAIN).into(), Signals::Interrupt);
    }
}

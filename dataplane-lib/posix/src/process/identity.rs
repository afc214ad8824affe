//! What a process is called, and its limits.

use super::{Process, current, find, thread};
use crate::edge::arena::application;
use crate::edge::{entry, host, user};
use crate::errno::{EINVAL, EPERM, ESRCH, Result, require};
use crate::file::table::MAX_DESCRIPTORS;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use linux_raw_sys::prctl::*;

/// The soft and the hard value of each.
pub type Limits = [[u64; 2]; RLIM_NLIMITS as usize];

const UNLIMITED: u64 = u64::MAX;

pub fn initial_limits() -> Limits {
    let mut limits = [[UNLIMITED; 2]; RLIM_NLIMITS as usize];
    limits[RLIMIT_NOFILE as usize] = [1024, MAX_DESCRIPTORS];
    limits[RLIMIT_STACK as usize][0] = 8 << 20;
    limits[RLIMIT_CORE as usize][0] = 0;
    limits
}

pub fn prlimit64(pid: u32, resource: u32, new: u64, old: u64) -> Result {
    let process = target(pid)?;
    let new = user::read_optional::<[u64; 2]>(new)?;
    let is_root = super::users::credentials().is_root();
    let mut settings = process.settings.lock();
    let limit = settings.limits.get_mut(resource as usize).ok_or(EINVAL)?;
    let before = *limit;
    if let Some([soft, hard]) = new {
        require(soft <= hard, EINVAL)?;
        require(is_root || hard <= before[1], EPERM)?;
        match resource {
            RLIMIT_NOFILE => {
                require(hard <= MAX_DESCRIPTORS, EPERM)?;
                process.files.lock().limit = soft as usize;
            }
            // Nothing would enforce these, so they are not promised.
            RLIMIT_CPU | RLIMIT_FSIZE | RLIMIT_DATA | RLIMIT_AS => {
                require(soft == UNLIMITED, EPERM)?
            }
            _ => {}
        }
        *limit = [soft, hard];
    }
    user::write_optional(old, before).and(Ok(0))
}

pub fn getrlimit(resource: u32, old: u64) -> Result {
    prlimit64(0, resource, 0, old)
}

pub fn setrlimit(resource: u32, new: u64) -> Result {
    prlimit64(0, resource, new, 0)
}

fn target(pid: u32) -> Result<Arc<Process>> {
    if pid == 0 { Ok(thread().process.clone()) } else { find(pid).ok_or(ESRCH) }
}

pub fn getpid() -> Result {
    Ok(current().pid().into())
}

pub fn getppid() -> Result {
    Ok(current().parent().into())
}

pub fn gettid() -> Result {
    Ok(entry::current().tid.load(Relaxed).into())
}

pub fn getpgrp() -> Result {
    getpgid(0)
}

pub fn getpgid(pid: u32) -> Result {
    Ok(target(pid)?.group().into())
}

pub fn setpgid(pid: u32, group: i32) -> Result {
    let process = target(pid)?;
    let group = u32::try_from(group).map_err(|_| EINVAL)?;
    process.settings.lock().group = if group == 0 { process.pid() } else { group };
    Ok(0)
}

pub fn getsid(pid: u32) -> Result {
    Ok(target(pid)?.settings.lock().session.into())
}

pub fn setsid() -> Result {
    let (pid, mut settings) = (current().pid(), current().settings.lock());
    require(settings.group != pid, EPERM)?;
    (settings.group, settings.session) = (pid, pid);
    Ok(pid.into())
}

pub fn umask(mask: u32) -> Result {
    Ok(core::mem::replace(&mut current().settings.lock().umask, mask as u16 & 0o777).into())
}

/// `text`, cut to fit and padded with zeros.
fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    core::array::from_fn(|index| text.get(index).copied().filter(|_| index < N - 1).unwrap_or(0))
}

pub fn uname(answer: u64) -> Result {
    let names =
        ["Linux", &application().grant.name, "6.1.0-arrakis", "Arrakis", "x86_64", "(none)"];
    user::write(answer, names.map(|name| padded::<65>(name.as_bytes()))).and(Ok(0))
}

pub(super) fn set_name(name: &[u8]) {
    thread().name.set(padded(name));
}

pub fn prctl(option: u32, argument: u64) -> Result {
    match option {
        PR_SET_NAME => set_name(&user::read_string(argument, 4096)?),
        PR_GET_NAME => user::write(argument, thread().name.get())?,
        // There are no core dumps, debuggers or set-uid programs, so these hold already.
        PR_SET_DUMPABLE | PR_SET_NO_NEW_PRIVS => {}
        _ => return Err(EINVAL),
    }
    Ok(0)
}

/// FS is the program's; GS is the library's.
pub fn arch_prctl(option: u64, address: u64) -> Result {
    const FS_OPTIONS: [u64; 2] = [0x1002, 0x1003];
    require(FS_OPTIONS.contains(&option), EINVAL)?;
    host::forward_now(__NR_arch_prctl, [option, address, 0, 0, 0, 0])
}

//! Resource limits, and the enforcing of those that have no other home.

use super::identity::target;
use super::users::credentials;
use super::{Process, current, find, select};
use crate::edge::user;
use crate::errno::{EAGAIN, EFBIG, EINVAL, EPERM, Result, require};
use crate::file::table::MAX_DESCRIPTORS;
use crate::signal;
use crate::time::SECOND;
use crate::time::timer::{Action, Clock, Timer};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;

/// The soft and the hard value of each.
pub type Limits = [[u64; 2]; RLIM_NLIMITS as usize];

pub const UNLIMITED: u64 = u64::MAX;

pub fn initial() -> Limits {
    let mut limits = [[UNLIMITED; 2]; RLIM_NLIMITS as usize];
    limits[RLIMIT_NOFILE as usize] = [1024, MAX_DESCRIPTORS];
    limits[RLIMIT_STACK as usize][0] = 8 << 20;
    limits[RLIMIT_CORE as usize][0] = 0;
    limits
}

pub fn prlimit64(pid: u32, resource: u32, new: u64, old: u64) -> Result {
    let process = target(pid)?;
    let new = user::read_optional::<[u64; 2]>(new)?;
    let is_root = credentials().is_root();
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
            RLIMIT_FSIZE => process.file_size_limit.store(soft, Relaxed),
            RLIMIT_CPU => limit_cpu_time(&process, [soft, hard]),
            // Nothing would enforce these, so they are not promised.
            RLIMIT_DATA | RLIMIT_AS => require(soft == UNLIMITED, EPERM)?,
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

/// SIGXCPU comes each second from the soft limit on, and SIGKILL at the hard one.
pub(super) fn limit_cpu_time(process: &Process, [soft, hard]: [u64; 2]) {
    let pid = process.pid();
    let from = |seconds: u64, signal| {
        let timer = Timer::new(Clock::Process(pid), Action::Kill { pid, signal });
        timer.arm(Some(seconds.saturating_mul(SECOND)), SECOND);
        timer
    };
    process.timers.lock().limits = [
        (soft < hard).then(|| from(soft, SIGXCPU)),
        (hard < UNLIMITED).then(|| from(hard, SIGKILL)),
    ];
}

/// Whether the caller's user may have one more thread or process.
pub(super) fn check_tasks() -> Result<()> {
    let (who, limit) = (credentials(), current().settings.lock().limits[RLIMIT_NPROC as usize][0]);
    if limit == UNLIMITED || who.is_root() || who.user.real == 0 {
        return Ok(());
    }
    let theirs = select(|process| process.settings.lock().credentials.user.real == who.user.real);
    let tasks: u32 =
        theirs.into_iter().filter_map(find).map(|process| process.thread_count()).sum();
    require(u64::from(tasks) < limit, EAGAIN)
}

/// The size past which the caller may not make a file grow.
#[inline]
pub fn file_size() -> Option<u64> {
    Some(current().file_size_limit.load(Relaxed)).filter(|&limit| limit != UNLIMITED)
}

/// Refuses a size that is past that, with SIGXFSZ.
pub fn check_file_size(size: u64) -> Result<()> {
    require(file_size().is_none_or(|limit| size <= limit), EFBIG)
        .inspect_err(|_| signal::raise(SIGXFSZ))
}

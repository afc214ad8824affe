//! What a process is called.

use super::{Process, current, find, thread};
use crate::edge::arena::application;
use crate::edge::{entry, host, user};
use crate::errno::{EINVAL, ESRCH, Result, require};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use linux_raw_sys::prctl::*;

pub(super) fn target(pid: u32) -> Result<Arc<Process>> {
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

//! The signal calls.

use super::deliver::describe_stack;
use super::{Action, COUNT, UNBLOCKABLE, bit, is_poke, set_mask, state, with_mask};
use crate::edge::arena::application;
use crate::edge::{entry, host, user};
use crate::errno::{ALWAYS_RESTART, EINVAL, ENOMEM, EPERM, ESRCH, Result, require};
use crate::{keeper, process, wait};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;

pub fn rt_sigaction(signal: u32, new: u64, old: u64, set_size: u64) -> Result {
    require(set_size == 8 && (1..=COUNT).contains(&signal), EINVAL)?;
    let new = user::read_optional::<Action>(new)?;
    require(new.is_none() || bit(signal) & UNBLOCKABLE == 0, EINVAL)?;
    let mut actions = process::current().actions.lock();
    let slot = &mut actions[signal as usize - 1];
    let before = *slot;
    if let Some(action) = new {
        *slot = Action { mask: action.mask & !UNBLOCKABLE, ..action };
        slot.install(signal);
    }
    user::write_optional(old, before).and(Ok(0))
}

pub fn rt_sigprocmask(how: u32, new: u64, old: u64, set_size: u64) -> Result {
    require(set_size == 8, EINVAL)?;
    let before = state().mask.get();
    if let Some(set) = user::read_optional::<u64>(new)? {
        let mask = match how {
            SIG_BLOCK => before | set,
            SIG_UNBLOCK => before & !set,
            SIG_SETMASK => set,
            _ => return Err(EINVAL),
        };
        if mask & !UNBLOCKABLE != before {
            set_mask(mask)?;
        }
    }
    user::write_optional(old, before).and(Ok(0))
}

pub fn rt_sigpending(answer: u64) -> Result {
    user::write(answer, super::pending()).and(Ok(0))
}

pub fn sigaltstack(new: u64, old: u64) -> Result {
    let before = describe_stack(entry::current().registers.get().rsp);
    if let Some([start, flags, len]) = user::read_optional::<[u64; 3]>(new)? {
        require(before[1] != SS_ONSTACK.into(), EPERM)?;
        state().stack.set(match flags as u32 {
            SS_DISABLE => (0, 0),
            0 | SS_ONSTACK if len < MINSIGSTKSZ.into() => return Err(ENOMEM),
            0 | SS_ONSTACK => (start, len),
            _ => return Err(EINVAL),
        });
    }
    user::write_optional(old, before).and(Ok(0))
}

pub fn pause() -> Result {
    wait::until(FOREVER, || false, || Err(crate::errno::EAGAIN))
}

pub fn rt_sigsuspend(mask: u64) -> Result {
    user::read::<u64>(mask)?;
    with_mask(mask, pause)
}

pub fn rt_sigtimedwait(set: u64, answer: u64, timeout: u64, set_size: u64) -> Result {
    require(set_size == 8, EINVAL)?;
    application().network.flush();
    let set: u64 = user::read(set)?;
    let info = super::take_postponed(set).map_or_else(|| host::wait_signal(set, timeout), Ok)?;
    if is_poke(&info) {
        process::exit::obey_requests();
        return Err(ALWAYS_RESTART);
    }
    user::write_optional(answer, info).and(Ok(info.signal.into()))
}

pub fn kill(target: i32, signal: u32) -> Result {
    require(signal <= COUNT, EINVAL)?;
    let own = process::current();
    let pids = match target {
        1.. => return kill_process(target as u32, signal),
        0 => process::select(|process| process.group() == own.group()),
        -1 => process::select(|process| process.pid() != own.pid()),
        _ => process::select(|process| process.group() == target.unsigned_abs()),
    };
    pids.into_iter().map(|pid| kill_process(pid, signal)).reduce(Result::or).unwrap_or(Err(ESRCH))
}

/// Signals a process through `send`, if the caller's user may.
fn permitted(pid: u32, send: impl FnOnce() -> Result) -> Result {
    let target = process::find(pid).map(|target| target.settings.lock().credentials.clone());
    require(target.is_none_or(|target| process::users::credentials().may_signal(&target)), EPERM)?;
    send().inspect(|_| application().signal_readers.notify())
}

/// Sends SIGIO to a process, or to a group if `owner` is negative.
pub fn announce_io(owner: i32) {
    let pids = match owner {
        0.. => process::select(|process| process.pid() == owner as u32),
        _ => process::select(|process| process.group() == owner.unsigned_abs()),
    };
    pids.into_iter().for_each(|pid| _ = host::kill(pid as i32, SIGIO));
}

fn kill_process(pid: u32, signal: u32) -> Result {
    permitted(pid, || match signal {
        // As Linux's init does, the keeper drops what it does not catch.
        _ if pid == keeper::PID && !keeper::PASSED_ON.contains(&signal) => Ok(0),
        SIGKILL => process::exit::request_kill(pid),
        _ => host::kill(pid as i32, signal),
    })
}

pub fn tgkill(pid: u32, tid: u32, signal: u32) -> Result {
    if is_for_process(pid, signal) {
        return host::tgkill(pid, tid, 0).and_then(|_| kill_process(pid, signal));
    }
    permitted(pid, || host::tgkill(pid, tid, signal))
}

/// Whether a signal must go through [`kill_process`], however it is sent.
fn is_for_process(pid: u32, signal: u32) -> bool {
    signal == SIGKILL || pid == keeper::PID
}

pub fn tkill(tid: u32, signal: u32) -> Result {
    tgkill(process::current().pid(), tid, signal)
}

pub fn rt_sigqueueinfo(pid: u32, signal: u32, info: u64) -> Result {
    if is_for_process(pid, signal) {
        return kill_process(pid, signal);
    }
    permitted(pid, || {
        host::forward_now(__NR_rt_sigqueueinfo, [pid.into(), signal.into(), info, 0, 0, 0])
    })
}

pub fn rt_tgsigqueueinfo(pid: u32, tid: u32, signal: u32, info: u64) -> Result {
    if is_for_process(pid, signal) {
        return tgkill(pid, tid, signal);
    }
    permitted(pid, || {
        host::forward_now(
            __NR_rt_tgsigqueueinfo,
            [pid.into(), tid.into(), signal.into(), info, 0, 0],
        )
    })
}

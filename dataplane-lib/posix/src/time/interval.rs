//! `timer_create` and its kin.

use super::timer::{Action, Clock, Timer};
use crate::edge::host::{self, SignalInfo};
use crate::edge::{arena, user};
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::{process, signal};
use alloc::sync::Arc;
use linux_raw_sys::general::*;

const MAX_TIMERS: u32 = 4096;

fn find(id: u32) -> Result<Arc<Timer>> {
    process::current().timers.lock().get(&id).cloned().ok_or(EINVAL)
}

pub fn timer_create(clock: u32, event: u64, answer: u64) -> Result {
    let (clock, pid) = (Clock::new(clock)?, process::current().pid());
    arena::has_room()?;
    let mut timers = process::current().timers.lock();
    let id = (0..MAX_TIMERS).find(|id| !timers.contains_key(id)).ok_or(EAGAIN)?;
    let [low, high, signal, how, tid] =
        user::read_optional(event)?.unwrap_or([id, 0, SIGALRM, SIGEV_SIGNAL, 0]);
    let tid = (how == SIGEV_THREAD_ID).then_some(tid);
    let action = match how {
        SIGEV_NONE => Action::Nothing,
        SIGEV_SIGNAL | SIGEV_THREAD | SIGEV_THREAD_ID => {
            require((1..=signal::COUNT).contains(&signal), EINVAL)?;
            require(tid.is_none_or(|tid| host::tgkill(pid, tid, 0).is_ok()), EINVAL)?;
            Action::Signal { pid, tid, info: SignalInfo::of_timer(signal, id, [low, high]) }
        }
        _ => return Err(EINVAL),
    };
    user::write(answer, id)?;
    timers.insert(id, Timer::new(clock, action));
    Ok(0)
}

pub fn timer_settime(id: u32, flags: u32, new: u64, old: u64) -> Result {
    find(id)?.set(flags & TIMER_ABSTIME != 0, new, old)
}

pub fn timer_gettime(id: u32, answer: u64) -> Result {
    user::write(answer, find(id)?.setting()).and(Ok(0))
}

pub fn timer_getoverrun(id: u32) -> Result {
    Ok(find(id)?.overrun().into())
}

pub fn timer_delete(id: u32) -> Result {
    process::current().timers.lock().remove(&id).map(|_| 0).ok_or(EINVAL)
}

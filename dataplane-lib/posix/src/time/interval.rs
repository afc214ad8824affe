//! A process's timers that send signals: `timer_create` and `setitimer`, and their kin.

use super::timer::{Action, Clock, Timer};
use super::{MICROSECOND, duration, split};
use crate::edge::host::{self, SignalInfo};
use crate::edge::{arena, linux, user};
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::{process, signal};
use alloc::{collections::BTreeMap, sync::Arc};
use linux_raw_sys::general::*;

const MAX_TIMERS: u32 = 4096;

#[derive(Default)]
pub struct Intervals {
    /// By id. Only these end at `execve`.
    pub created: BTreeMap<u32, Created>,
    /// `ITIMER_VIRTUAL` and `ITIMER_PROF`.
    profiling: [Option<Arc<Timer>>; 2],
    /// For the soft and the hard `RLIMIT_CPU`.
    pub limits: [Option<Arc<Timer>>; 2],
}

#[derive(Clone)]
pub enum Created {
    Kept(Arc<Timer>),
    /// Linux shows a thread's clock only to its own process, and so not to the keeper. It runs that timer
    /// itself, under this id.
    OnLinux(u64),
}

/// Does the same to one of the caller's timers through `kept`, or through Linux's call `number`.
fn with_timer(
    id: u32,
    kept: impl FnOnce(Arc<Timer>) -> Result,
    (number, [a, b, c]): (u32, [u64; 3]),
) -> Result {
    let created = process::current().timers.lock().created.get(&id).cloned();
    match created.ok_or(EINVAL)? {
        Created::Kept(timer) => kept(timer),
        Created::OnLinux(id) => host::forward_now(number, [id, a, b, c, 0, 0]),
    }
}

pub fn timer_create(clock_id: u32, event: u64, answer: u64) -> Result {
    let (clock, pid) = (Clock::new(clock_id)?, process::current().pid());
    arena::has_room()?;
    let timers = &mut process::current().timers.lock().created;
    let id = (0..MAX_TIMERS).find(|id| !timers.contains_key(id)).ok_or(EAGAIN)?;
    let event @ [low, high, signal, how, tid] =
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
    let created = match clock {
        Clock::Thread(_) if linux::is_host() => {
            Created::OnLinux(host::create_timer(clock_id, event)?)
        }
        _ => Created::Kept(Timer::new(clock, action)),
    };
    timers.insert(id, created);
    Ok(0)
}

pub fn timer_settime(id: u32, flags: u32, new: u64, old: u64) -> Result {
    let set = |timer: Arc<Timer>| timer.set(flags & TIMER_ABSTIME != 0, new, old);
    with_timer(id, set, (__NR_timer_settime, [flags.into(), new, old]))
}

pub fn timer_gettime(id: u32, answer: u64) -> Result {
    let get = |timer: Arc<Timer>| user::write(answer, timer.setting()).and(Ok(0));
    with_timer(id, get, (__NR_timer_gettime, [answer, 0, 0]))
}

pub fn timer_getoverrun(id: u32) -> Result {
    with_timer(id, |timer| Ok(timer.overrun().into()), (__NR_timer_getoverrun, [0; 3]))
}

pub fn timer_delete(id: u32) -> Result {
    with_timer(id, |_| Ok(0), (__NR_timer_delete, [0; 3]))?;
    process::current().timers.lock().created.remove(&id);
    Ok(0)
}

fn profiling_timer(which: u32) -> Result<Arc<Timer>> {
    let (index, signal) = match which {
        ITIMER_VIRTUAL => (0, SIGVTALRM),
        ITIMER_PROF => (1, SIGPROF),
        _ => return Err(EINVAL),
    };
    let pid = process::current().pid();
    let new = || Timer::new(Clock::Process(pid), Action::Kill { pid, signal });
    Ok(process::current().timers.lock().profiling[index].get_or_insert_with(new).clone())
}

/// An `itimerval`, in which only a timer that is not set has no time left.
fn itimerval(timer: &Timer) -> [[u64; 2]; 2] {
    timer.remaining().map(|nanos| split(nanos.saturating_add(MICROSECOND - 1), MICROSECOND))
}

pub fn getitimer(which: u32, answer: u64) -> Result {
    if which == ITIMER_REAL {
        return host::forward_now(__NR_getitimer, [which.into(), answer, 0, 0, 0, 0]);
    }
    user::write(answer, itimerval(&*profiling_timer(which)?)).and(Ok(0))
}

pub fn setitimer(which: u32, new: u64, old: u64) -> Result {
    if which == ITIMER_REAL {
        return host::forward_now(__NR_setitimer, [which.into(), new, old, 0, 0, 0]);
    }
    let (timer, new) = (profiling_timer(which)?, user::read_optional::<[[i64; 2]; 2]>(new)?);
    let [interval, first] = new.unwrap_or_default().map(|time| duration(time, MICROSECOND));
    let (interval, first, before) = (interval?, first?, itimerval(&timer));
    timer.arm((first != 0).then(|| timer.after(first)), interval);
    user::write_optional(old, before).and(Ok(0))
}

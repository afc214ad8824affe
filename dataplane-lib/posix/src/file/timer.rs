//! `timerfd`.

use super::buffers::Buffers;
use super::{File, Object};
use crate::edge::user;
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::time::timer::{Action, Clock, Timer};
use crate::wait::Watchers;
use alloc::sync::Arc;
use linux_raw_sys::general::*;

pub fn read(timer: &Arc<Timer>, to: &mut Buffers) -> Result<usize> {
    require(to.remaining() >= 8, EINVAL)?;
    match timer.take() {
        0 => Err(EAGAIN),
        count => to.put(&count.to_le_bytes()),
    }
}

fn find(descriptor: i32) -> Result<Arc<Timer>> {
    if let Object::Timer(timer) = &super::get(descriptor)?.object {
        Ok(timer.clone())
    } else {
        Err(EINVAL)
    }
}

pub fn timerfd_create(clock: u32, flags: u32) -> Result {
    require(matches!(clock, CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME), EINVAL)?;
    require(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    let watchers = Arc::<Watchers>::default();
    let timer = Timer::new(Clock::new(clock)?, Action::Notify(watchers.clone()));
    super::install(flags, || Ok(File::new(Object::Timer(timer), O_RDWR | flags, watchers)))
}

/// Nothing sets the clock, so a timer that asks to hear of that never does.
pub fn timerfd_settime(descriptor: i32, flags: u32, new: u64, old: u64) -> Result {
    require(flags & !(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET) == 0, EINVAL)?;
    find(descriptor)?.set(flags & TFD_TIMER_ABSTIME != 0, new, old)
}

pub fn timerfd_gettime(descriptor: i32, answer: u64) -> Result {
    user::write(answer, find(descriptor)?.setting()).and(Ok(0))
}

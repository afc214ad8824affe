//! Clocks, sleeps and the interval timer.

use super::Outcome;
use crate::clock::{self, SECOND};
use crate::errno::{EINVAL, Errno};
use crate::kernel::Kernel;
use crate::memory::AddressSpace;
use crate::task::{Alarm, Id, OnSignal};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;

const MICROSECOND: u64 = 1000;
/// Longer times are cut to this, some centuries, so that adding the present to one cannot overflow.
const LONGEST: u64 = i64::MAX as u64;

pub fn timespec(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND]
}

pub(super) fn timeval(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / MICROSECOND]
}

/// From seconds and a fraction in `unit`s.
fn nanoseconds([seconds, fraction]: [u64; 2], unit: u64) -> Result<u64, Errno> {
    if seconds > LONGEST || fraction >= SECOND / unit {
        return Err(EINVAL);
    }
    Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * unit).min(LONGEST))
}

pub(super) fn read_duration(space: &AddressSpace, address: u64) -> Result<u64, Errno> {
    nanoseconds(space.read(address)?, 1)
}

impl Kernel {
    /// Reads a point in real or monotonic time, as monotonic time.
    pub(super) fn read_instant(&self, id: Id, address: u64, realtime: bool) -> Result<u64, Errno> {
        let offset = if realtime { self.machine.realtime_offset.load(Relaxed) } else { 0 };
        Ok(read_duration(&self.space(id), address)?.saturating_sub(offset))
    }

    pub(super) fn clock_gettime(&mut self, id: Id, clock: i32, address: u64) -> Outcome {
        let time = match clock as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => {
                clock::now().wrapping_add(self.machine.realtime_offset.load(Relaxed))
            }
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                clock::now()
            }
            CLOCK_PROCESS_CPUTIME_ID => self.process_usage(self.threads[id].process).time,
            CLOCK_THREAD_CPUTIME_ID => self.thread_usage(id).time,
            _ => self.cpu_clock(id, clock).ok_or(EINVAL)?,
        };
        self.space(id).write(address, &timespec(time))?;
        Ok(0)
    }

    /// A negative clock id holds the complement of a process's or thread's id, above three bits of kind.
    fn cpu_clock(&self, id: Id, clock: i32) -> Option<u64> {
        const OF_THREAD: i32 = 4;
        const OF_DESCRIPTOR: i32 = 3;
        let number = u32::try_from(!(clock >> 3)).ok().filter(|_| clock & 3 != OF_DESCRIPTOR)?;
        let named = |own| if number == 0 { own } else { id.sibling(number) };
        let process = self.threads[id].process;
        if clock & OF_THREAD != 0 {
            // Unlike Linux, it serves other processes too: the keeper runs their timers.
            self.threads.get(named(id))?;
            Some(self.thread_usage(named(id)).time)
        } else {
            self.processes.get(named(process))?;
            Some(self.process_usage(named(process)).time)
        }
    }

    pub(super) fn clock_nanosleep(
        &mut self,
        id: Id,
        clock: u32,
        flags: u32,
        time: u64,
        left: u64,
    ) -> Outcome {
        let realtime = match clock {
            CLOCK_REALTIME | CLOCK_TAI => true,
            CLOCK_MONOTONIC | CLOCK_BOOTTIME => false,
            _ => return Err(EINVAL.into()),
        };
        let absolute = flags & TIMER_ABSTIME != 0;
        let deadline = self.deadline(id, |kernel| match absolute {
            true => kernel.read_instant(id, time, realtime),
            false => Ok(clock::now() + read_duration(&kernel.space(id), time)?),
        })?;
        if self.is_past(deadline) {
            return Ok(0);
        }
        Err(self.sleep(
            id,
            [],
            deadline,
            OnSignal::FailWithRemainder(if absolute { 0 } else { left }),
        ))
    }

    pub(super) fn getitimer(&mut self, id: Id, which: u32, address: u64) -> Outcome {
        self.space(id).write(address, &self.itimerval(id, which)?)?;
        Ok(0)
    }

    pub(super) fn setitimer(&mut self, id: Id, which: u32, new: u64, old: u64) -> Outcome {
        let [interval, delay] =
            self.space(id).read_optional::<[[u64; 2]; 2]>(new)?.unwrap_or_default();
        let (interval, delay) =
            (nanoseconds(interval, MICROSECOND)?, nanoseconds(delay, MICROSECOND)?);
        self.space(id).write_optional(old, &self.itimerval(id, which)?)?;
        let alarm = (delay > 0).then(|| Alarm { deadline: clock::now() + delay, interval });
        self.set_alarm(self.threads[id].process, alarm);
        Ok(0)
    }

    fn itimerval(&self, id: Id, which: u32) -> Result<[[u64; 2]; 2], Errno> {
        if which != ITIMER_REAL {
            return Err(EINVAL);
        }
        let Some(alarm) = self.processes[self.threads[id].process].alarm else {
            return Ok([[0; 2]; 2]);
        };
        // Zero would say that it is not set.
        let left = alarm.deadline.saturating_sub(clock::now()).max(MICROSECOND);
        Ok([timeval(alarm.interval), timeval(left)])
    }
}

//! Clocks, sleeps and futexes.

pub mod interval;
pub mod timer;

use crate::edge::arena::application;
use crate::edge::{host, machine, user};
use crate::errno::{EINVAL, Errno, Result, require};
use arrakis_abi::call::FOREVER;
use linux_raw_sys::general::*;

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// The clocks that need no call, as sets of their ids.
pub const WALL_CLOCKS: u32 = 1 << CLOCK_REALTIME | 1 << CLOCK_REALTIME_COARSE | 1 << CLOCK_TAI;
pub const MONOTONIC_CLOCKS: u32 = 1 << CLOCK_MONOTONIC
    | 1 << CLOCK_MONOTONIC_RAW
    | 1 << CLOCK_MONOTONIC_COARSE
    | 1 << CLOCK_BOOTTIME;

/// A `timespec` or `timeval` as nanoseconds; `unit` is that of its second field.
pub fn duration([seconds, fraction]: [i64; 2], unit: u64) -> Result {
    require(seconds >= 0 && (0..(SECOND / unit) as i64).contains(&fraction), EINVAL)?;
    Ok((seconds as u64).saturating_mul(SECOND).saturating_add(fraction as u64 * unit))
}

pub fn split(nanos: u64, unit: u64) -> [u64; 2] {
    [nanos / SECOND, nanos % SECOND / unit]
}

pub fn after(nanos: u64) -> u64 {
    machine::now().saturating_add(nanos)
}

/// The deadline for a timeout in milliseconds, where a negative one is none.
pub fn after_millis(timeout: i32) -> u64 {
    u64::try_from(timeout).map_or(FOREVER, |timeout| after(timeout * MILLISECOND))
}

/// The deadline for the program's `timespec` or `timeval`, where null is none.
pub fn after_timeout(timeout: u64, unit: u64) -> Result {
    user::read_optional(timeout)?.map_or(Ok(FOREVER), |timeout| duration(timeout, unit).map(after))
}

pub fn file_time() -> arrakis_fs::Time {
    let [seconds, nanos] = split(machine::wall_time(), 1);
    arrakis_fs::Time { seconds: seconds as i64, nanos: nanos as u32 }
}

pub fn clock_gettime(clock: u32, answer: u64) -> Result {
    let nanos = match 1u32.checked_shl(clock).unwrap_or(0) {
        bit if bit & WALL_CLOCKS != 0 => machine::wall_time(),
        bit if bit & MONOTONIC_CLOCKS != 0 => machine::now(),
        _ => {
            return host::forward_now(
                __NR_clock_gettime,
                [clock as i32 as u64, answer, 0, 0, 0, 0],
            );
        }
    };
    user::write(answer, split(nanos, 1)).and(Ok(0))
}

pub fn clock_getres(clock: u32, answer: u64) -> Result {
    // A negative id is the CPU time of a process or thread.
    require(clock as i32 <= CLOCK_BOOTTIME as i32 || clock == CLOCK_TAI, EINVAL)?;
    user::write_optional(answer, [0u64, 1]).and(Ok(0))
}

pub fn gettimeofday(answer: u64, zone: u64) -> Result {
    user::write_optional(answer, split(machine::wall_time(), MICROSECOND))?;
    user::write_optional(zone, 0u64).and(Ok(0))
}

pub fn time(answer: u64) -> Result {
    let seconds = machine::wall_time() / SECOND;
    user::write_optional(answer, seconds).and(Ok(seconds))
}

/// The unit of `times` and of `/proc`.
const TICK: u64 = 10 * MILLISECOND;

/// User and system time.
pub fn cpu_ticks(who: i32) -> [u64; 2] {
    let [user_seconds, user_micros, seconds, micros, ..] = host::usage(who);
    [(user_seconds, user_micros), (seconds, micros)]
        .map(|(s, us)| (s * SECOND + us * MICROSECOND) / TICK)
}

pub fn times(answer: u64) -> Result {
    user::write_optional(answer, [cpu_ticks(RUSAGE_SELF as i32), cpu_ticks(RUSAGE_CHILDREN)])?;
    Ok(machine::now() / TICK)
}

pub fn alarm(seconds: u32) -> Result {
    let [_, _, left, micros] = host::set_alarm([0, 0, seconds.into(), 0])?;
    Ok(left + u64::from(micros >= 500_000 || (left == 0 && micros != 0)))
}

pub fn nanosleep(request: u64, remaining: u64) -> Result {
    clock_nanosleep(CLOCK_MONOTONIC, 0, request, remaining)
}

pub fn clock_nanosleep(clock: u32, flags: u32, request: u64, remaining: u64) -> Result {
    application().network.flush();
    if flags & TIMER_ABSTIME == 0 && remaining != 0 {
        // A signal may stop the call before the host has begun it.
        user::write(remaining, user::read::<[i64; 2]>(request)?)?;
    }
    host::forward(__NR_clock_nanosleep, [clock.into(), flags.into(), request, remaining, 0, 0])
}

pub fn futex(word: u64, operation: u64, value: u64, timeout: u64, other: u64, bits: u64) -> Result {
    let arguments = [word, operation, value, timeout, other, bits];
    match operation as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
        FUTEX_WAIT | FUTEX_WAIT_BITSET => {
            application().network.flush();
            let result = host::forward(__NR_futex, arguments);
            if timeout == 0 { result.map_err(Errno::restartable) } else { result }
        }
        _ => host::forward_now(__NR_futex, arguments),
    }
}

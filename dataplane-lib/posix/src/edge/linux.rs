//! Where the library must know that Linux is its host. Its calls are translated by
//! [`arrakis_queue::host::linux`].

use super::host::{self, address_of};
use super::{machine, user};
use crate::errno::{ETIMEDOUT, Errno};
use crate::time::{self, MICROSECOND, SECOND};
use arrakis_abi::call::MAX_DOORBELLS;
use arrakis_abi::linux::END;
use arrakis_queue::disk::uring;
use arrakis_queue::host::linux::{self, Sleep};
use core::sync::atomic::AtomicU32;
use linux_raw_sys::general::*;

pub use arrakis_queue::host::linux::is_host;

/// Makes a call that may sleep.
///
/// # Safety
/// As for [`host::raw`].
pub(super) unsafe fn sleeping_call(
    number: u64,
    mut arguments: [u64; 6],
    sleep: Sleep,
) -> Option<u64> {
    if linux::translates(number) {
        // SAFETY: passed on to the caller.
        return unsafe { linux::translate(number, arguments, sleep) };
    }
    let Some((place, clock, timed_out)) = absolute_timeout(number, arguments) else {
        return sleep(number, arguments);
    };
    let given = user::read(arguments[place]).and_then(|given| time::duration(given, 1));
    let Ok(deadline) = given else { return sleep(number, arguments) };
    let now = if clock == CLOCK_REALTIME { machine::wall_time } else { machine::now };
    // Linux's clocks differ a little from the program's, in their rates too.
    loop {
        let theirs = linux::deadline_in(deadline.saturating_sub(now()), clock);
        arguments[place] = address_of(&theirs);
        let result = sleep(number, arguments)?;
        if result != timed_out || now() >= deadline {
            return Some(result);
        }
    }
}

/// If a call ends at a time on the program's clocks: which argument gives it, on which clock, and its result then.
fn absolute_timeout(
    number: u64,
    [first, second, _, timeout, ..]: [u64; 6],
) -> Option<(usize, u32, u64)> {
    let (clock, flags) = (first as u32, second as u32);
    if number == __NR_clock_nanosleep.into() && flags & TIMER_ABSTIME != 0 {
        [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME].contains(&clock).then_some((2, clock, 0))
    } else if number == __NR_futex.into() && timeout != 0 {
        let clock =
            if flags & FUTEX_CLOCK_REALTIME != 0 { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
        (flags & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) == FUTEX_WAIT_BITSET).then_some((
            3,
            clock,
            Errno::encode(Err(ETIMEDOUT)),
        ))
    } else {
        None
    }
}

/// Whether the library may follow the pointers of a program's `WAIT`.
pub(super) fn can_wait([list, count, word, _, _, watchdog]: [u64; 6]) -> bool {
    let is_good = |address: u64, len: usize| {
        address == 0 || address.is_multiple_of(len as u64) && user::readable(address, len).is_ok()
    };
    (count > MAX_DOORBELLS as u64 || user::readable(list, 8 * count as usize).is_ok())
        && is_good(word, 4)
        && is_good(watchdog, 8)
}

/// Ends the application by a signal, if Linux is the host. There the keeper is the first process of a
/// namespace, which no signal from within can kill.
pub fn end_application(signal: u32) {
    // SAFETY: the call touches no memory.
    if is_host() && unsafe { host::raw(END, [signal.into()]) } == 0 {
        loop {
            host::futex_wait(&AtomicU32::new(0), 0, core::time::Duration::from_secs(60));
        }
    }
}

/// Lets the disks answer before a `vfork`. Linux completes a command in the thread that submitted it, and
/// the child may need one of those that its stopped parent has.
pub(super) fn settle_disks() {
    if uring::is_settled() {
        return;
    }
    // Other threads may keep the disks busy for ever, and their commands do not matter.
    let give_up = time::after(SECOND);
    while !uring::is_settled() && machine::now() < give_up {
        let soon = time::after(50 * MICROSECOND);
        host::wait(&[], &AtomicU32::new(0), 0, soon.into(), host::Signals::Wait);
    }
}

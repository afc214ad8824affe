//! The calls that the library makes of its host: a subset of Linux's, and those of [`arrakis_abi::call`].

use super::entry;
use crate::errno::{ALWAYS_RESTART, EINTR, Errno, Result};
use arrakis_abi::console::Stream;
use arrakis_abi::{Error, Handle, call};
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// # Safety
/// The call must not disturb memory or thread state that the library relies on.
#[inline]
pub(super) unsafe fn raw<const N: usize>(number: u64, given: [u64; N]) -> u64 {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: passed on to the caller.
    unsafe { arrakis_queue::host::syscall(number, arguments) }
}

/// # Safety
/// As for [`raw`].
pub(super) unsafe fn linux<const N: usize>(number: u32, arguments: [u64; N]) -> Result {
    // SAFETY: passed on to the caller.
    Errno::decode(unsafe { raw(number.into(), arguments) })
}

pub(super) fn address_of<T: ?Sized>(value: &T) -> u64 {
    core::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64
}

/// Makes a call that only fills in a `T`, whose address `arguments` is given.
fn query<T: FromBytes, const N: usize>(
    number: u32,
    arguments: impl FnOnce(u64) -> [u64; N],
) -> Result<(u64, T)> {
    let mut answer = T::new_zeroed();
    let address = (&raw mut answer).expose_provenance() as u64;
    // SAFETY: each caller names a call that writes at most a `T` there, and any bytes are a valid `T`.
    unsafe { linux(number, arguments(address)) }.map(|result| (result, answer))
}

/// Makes a call on the program's behalf, with its arguments, unless a signal is held or arrives.
///
/// The program shares the library's address space, so such a call can do no harm that the program could
/// not do with a plain store.
pub fn forward(number: u32, arguments: [u64; 6]) -> Result {
    // SAFETY: see above.
    Errno::decode(
        unsafe { entry::interruptible_call(number.into(), arguments) }.unwrap_or(EINTR_CODE),
    )
}

const EINTR_CODE: u64 = EINTR.0.wrapping_neg();

/// Like [`forward`], for a call that never sleeps: a held signal does not stop it.
pub fn forward_now(number: u32, arguments: [u64; 6]) -> Result {
    // SAFETY: as for `forward`.
    unsafe { linux(number, arguments) }
}

/// Forwards one of [`call::NUMBERS`], from a library instance that the program links.
pub fn forward_arrakis(number: u64, arguments: [u64; 6]) -> Option<u64> {
    if number == call::WAIT && super::linux::is_host() && !super::linux::can_wait(arguments) {
        return Some(Error::encode(Err(Error::BadAddress)));
    }
    // SAFETY: as for `forward`.
    unsafe { entry::interruptible_call(number, arguments) }
}

pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Duration) {
    let limit = [limit.as_secs(), limit.subsec_nanos().into()];
    let arguments = [address_of(word), FUTEX_WAIT.into(), expected.into(), address_of(&limit)];
    // SAFETY: only reads `word` and `limit`. Every outcome means "look again".
    unsafe { raw(__NR_futex.into(), arguments) };
}

pub fn futex_wake(word: &AtomicU32, count: i32) {
    // SAFETY: touches no memory.
    unsafe { raw(__NR_futex.into(), [address_of(word), FUTEX_WAKE.into(), count as u64]) };
}

/// Whether a signal ends a sleep.
#[derive(Clone, Copy, PartialEq)]
pub enum Signals {
    Interrupt,
    Wait,
}

/// When a sleep ends by itself.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub at: u64,
    /// An earlier time, which other threads may move on meanwhile.
    pub watchdog: Option<&'a AtomicU64>,
}

impl From<u64> for Deadline<'_> {
    fn from(at: u64) -> Self {
        Self { at, watchdog: None }
    }
}

/// Sleeps while `word` is `expected`, no doorbell rings and `deadline` has not passed. It may also return
/// for no reason, so callers look again at everything. Returns a bit for each doorbell that rang.
pub fn wait(
    doorbells: &[Handle],
    word: &AtomicU32,
    expected: u32,
    deadline: Deadline,
    signals: Signals,
) -> u64 {
    let (count, watchdog) = (doorbells.len() as u64, deadline.watchdog.map_or(0, address_of));
    let arguments =
        [address_of(doorbells), count, address_of(word), expected.into(), deadline.at, watchdog];
    // SAFETY: only reads `doorbells`, `word` and the watchdog.
    let result = unsafe {
        match signals {
            Signals::Interrupt => entry::interruptible_call(call::WAIT, arguments),
            Signals::Wait => Some(raw(call::WAIT, arguments)),
        }
    };
    result.and_then(|result| Error::decode(result).ok()).unwrap_or(0)
}

pub fn console_write(stream: Stream, bytes: &[u8], signals: Signals) -> Result<usize> {
    let arguments = [stream as u64, address_of(bytes), bytes.len() as u64, 0, 0, 0];
    // SAFETY: only reads `bytes`.
    let result = unsafe {
        match signals {
            Signals::Interrupt => entry::interruptible_call(call::CONSOLE_WRITE, arguments),
            Signals::Wait => Some(raw(call::CONSOLE_WRITE, arguments)),
        }
    };
    // A signal that came before the call is no reason for it to fail.
    Ok(Error::decode(result.ok_or(ALWAYS_RESTART)?)? as usize)
}

pub fn console_read(buffer: &mut [u8]) -> Result<usize> {
    let arguments = [buffer.as_mut_ptr().expose_provenance() as u64, buffer.len() as u64];
    // SAFETY: only writes `buffer`.
    Ok(Error::decode(unsafe { raw(call::CONSOLE_READ, arguments) })? as usize)
}

pub fn random<T: FromBytes>() -> T {
    let filled = query(__NR_getrandom, |answer| [answer, size_of::<T>() as u64, 0]);
    filled.expect("the host gives small amounts of randomness").1
}

pub fn gettid() -> u32 {
    forward_now(__NR_gettid, [0; 6]).expect("a thread has an id") as u32
}

pub fn yield_cpu() {
    _ = forward_now(__NR_sched_yield, [0; 6]);
}

pub fn kill(pid: i32, signal: u32) -> Result {
    forward_now(__NR_kill, [pid as u64, signal.into(), 0, 0, 0, 0])
}

pub fn tgkill(pid: u32, tid: u32, signal: u32) -> Result {
    forward_now(__NR_tgkill, [pid.into(), tid.into(), signal.into(), 0, 0, 0])
}

/// A `siginfo_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: u32,
    errno: i32,
    pub code: i32,
    padding: u32,
    /// Of a child; the rest of the union follows.
    pub pid: u32,
    uid: u32,
    pub status: i32,
    rest: [u32; 25],
}

impl SignalInfo {
    pub fn new(signal: u32, code: i32) -> Self {
        Self { signal, code, ..Self::new_zeroed() }
    }

    /// A timer's id, overrun and value lie where a child's id, user and status do.
    pub fn of_timer(signal: u32, id: u32, [low, high]: [u32; 2]) -> Self {
        let mut info = Self { pid: id, status: low as i32, ..Self::new(signal, SI_TIMER) };
        info.rest[0] = high;
        info
    }

    pub fn with_overrun(self, overrun: u32) -> Self {
        Self { uid: overrun, ..self }
    }
}

/// Sends `info` to one thread, or to any thread of the process.
pub fn queue_signal(pid: u32, tid: Option<u32>, info: &SignalInfo) -> Result {
    let (pid, signal, info) = (pid.into(), info.signal.into(), address_of(info));
    match tid {
        Some(tid) => forward_now(__NR_rt_tgsigqueueinfo, [pid, tid.into(), signal, info, 0, 0]),
        None => forward_now(__NR_rt_sigqueueinfo, [pid, signal, info, 0, 0, 0]),
    }
}

pub fn set_signal_mask(mask: u64) {
    _ = forward_now(__NR_rt_sigprocmask, [SIG_SETMASK.into(), address_of(&mask), 0, 8, 0, 0]);
}

pub fn pending_signals() -> u64 {
    query(__NR_rt_sigpending, |answer| [answer, 8]).map_or(0, |(_, pending)| pending)
}

/// Takes a pending signal of `set`, without waiting.
pub fn take_signal(set: u64) -> Option<SignalInfo> {
    let no_time = [0u64; 2];
    let taken =
        query(__NR_rt_sigtimedwait, |answer| [address_of(&set), answer, address_of(&no_time), 8]);
    taken.ok().map(|(_, info)| info)
}

/// The CPU time of a process or of a thread, in nanoseconds.
pub fn cpu_time(id: u32, is_thread: bool) -> Result {
    const SCHEDULED: i64 = 2;
    let clock = (!i64::from(id) << 3 | i64::from(is_thread) << 2 | SCHEDULED) as u64;
    let (_, [seconds, nanos]) = query::<[u64; 2], 2>(__NR_clock_gettime, |answer| [clock, answer])?;
    Ok(seconds * crate::time::SECOND + nanos)
}

/// Linux's `timer_create`, for the start of a `sigevent`. The kernel has none.
pub fn create_timer(clock: u32, start: [u32; 5]) -> Result {
    let mut event = [0; 16];
    event[..start.len()].copy_from_slice(&start);
    let made = query::<u32, 3>(__NR_timer_create, |id| [clock.into(), address_of(&event), id]);
    made.map(|(_, id)| id.into())
}

/// The CPUs that the thread may run on, a bit for each.
pub fn cpu_set() -> Result<[u8; 128]> {
    query(__NR_sched_getaffinity, |answer| [0, 128, answer]).map(|(_, set)| set)
}

/// Collects a child that has changed state: its id, or 0 for none, and its status.
pub fn wait_child(pid: i32, options: u32, usage: u64) -> Result<(u32, u32)> {
    let mut status = 0u32;
    let address = (&raw mut status).expose_provenance() as u64;
    let arguments = |options: u32| [pid as u64, address, options.into(), usage, 0, 0];
    // A child that is ready comes before a signal, which may be its own SIGCHLD.
    let child = match forward_now(__NR_wait4, arguments(options | WNOHANG))? {
        0 if options & WNOHANG == 0 => forward(__NR_wait4, arguments(options))?,
        child => child,
    };
    Ok((child as u32, status))
}

/// The memory grant and the unused part of it, in bytes.
pub fn memory() -> (u64, u64) {
    let (_, info) = query::<[u64; 14], 1>(__NR_sysinfo, |answer| [answer]).unwrap_or_default();
    let unit = info[13] & 0xffff_ffff;
    (info[4] * unit, info[5] * unit)
}

/// A `struct rusage`.
pub fn usage(who: i32) -> [u64; 18] {
    query(__NR_getrusage, |answer| [who as u64, answer]).unwrap_or_default().1
}

/// Swaps the real-time `itimerval`.
pub fn set_alarm(new: [u64; 4]) -> Result<[u64; 4]> {
    query(__NR_setitimer, |old| [ITIMER_REAL.into(), address_of(&new), old]).map(|(_, old)| old)
}

pub fn getpid() -> u32 {
    forward_now(__NR_getpid, [0; 6]).expect("a process has an id") as u32
}

/// Sets the signal mask, unless a signal is held or arrives first.
pub fn try_set_signal_mask(mask: u64) -> Result {
    forward(__NR_rt_sigprocmask, [SIG_SETMASK.into(), address_of(&mask), 0, 8, 0, 0])
}

/// Linux's `waitid`.
pub fn wait_id(kind: u32, id: u64, options: u32, usage: u64) -> Result<SignalInfo> {
    let mut info = SignalInfo::new_zeroed();
    let address = (&raw mut info).expose_provenance() as u64;
    let arguments = |options: u32| [kind.into(), id, address, options.into(), usage, 0];
    forward_now(__NR_waitid, arguments(options | WNOHANG))?;
    if info.pid == 0 && options & WNOHANG == 0 {
        forward(__NR_waitid, arguments(options))?;
    }
    Ok(info)
}

/// Linux's `rt_sigtimedwait`, with the program's `timeout`.
pub fn wait_signal(set: u64, timeout: u64) -> Result<SignalInfo> {
    let mut info = SignalInfo::new_zeroed();
    let address = (&raw mut info).expose_provenance() as u64;
    forward(__NR_rt_sigtimedwait, [address_of(&set), address, timeout, 8, 0, 0]).map(|_| info)
}

pub fn exit_process(status: u8) -> ! {
    loop {
        _ = forward_now(__NR_exit_group, [status.into(), 0, 0, 0, 0, 0]);
    }
}

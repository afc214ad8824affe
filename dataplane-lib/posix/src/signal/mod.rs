//! Signals. The host's handler is always the library's; the program's dispositions, mask and alternate
//! stack are kept here.
//!
//! A signal that finds a thread in the library is held, with all others blocked, until the thread leaves.
//! So a handler always sees the program's registers, and no thread dies holding a lock.

pub mod calls;
mod deliver;

pub use deliver::{deliver, rt_sigreturn};

use crate::edge::entry;
use crate::edge::frame::{self, Disposition};
use crate::edge::host::{self, SignalInfo};
use crate::errno::{ALWAYS_RESTART, Result};
use crate::process;
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::*};
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const COUNT: u32 = 64;

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// The library may raise these itself, even while it holds a lock.
pub const PAGE_FAULTS: u64 = bit(SIGSEGV) | bit(SIGBUS);
/// The host never blocks or ignores these, since a fault would then end the process with no chance to
/// leave the library. For the program, both are done here.
pub const RESERVED: u64 = PAGE_FAULTS | bit(SIGILL) | bit(SIGFPE) | bit(SIGTRAP) | bit(SIGSYS);
const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
/// By default these do not end the process.
const HARMLESS: u64 = bit(SIGCHLD)
    | bit(SIGURG)
    | bit(SIGWINCH)
    | bit(SIGCONT)
    | bit(SIGSTOP)
    | bit(SIGTSTP)
    | bit(SIGTTIN)
    | bit(SIGTTOU);

/// The `si_code` of a SIGSYS that only asks a thread to look at its process.
const POKE: i32 = -0x41;

/// Linux's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

impl Action {
    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// What `execve` leaves of it.
    pub fn after_exec(self) -> Self {
        Self { handler: if self.handler == IGNORE { IGNORE } else { DEFAULT }, ..Self::default() }
    }

    /// Tells the host, and keeps the process's record of ignored signals.
    pub fn install(&self, signal: u32) {
        let ignored = &process::current().ignored_signals;
        match self.handler {
            IGNORE => ignored.fetch_or(bit(signal), Relaxed),
            _ => ignored.fetch_and(!bit(signal), Relaxed),
        };
        let disposition = match self.handler {
            _ if bit(signal) & RESERVED != 0 => Disposition::Catch,
            IGNORE => Disposition::Ignore,
            DEFAULT if bit(signal) & (HARMLESS | UNBLOCKABLE) != 0 => Disposition::Default,
            _ => Disposition::Catch,
        };
        frame::set_disposition(
            signal,
            disposition,
            self.flags & u64::from(SA_NOCLDSTOP | SA_NOCLDWAIT),
        );
    }
}

/// One thread's signal state. The handler writes `held` and `postponed` while the thread is in the library.
#[derive(Default)]
pub struct State {
    pub mask: Cell<u64>,
    /// The mask to go back to after a call that swapped it for a wait.
    saved_mask: Cell<Option<u64>>,
    /// The alternate stack's start and length.
    pub stack: Cell<(u64, u64)>,
    held: Cell<Option<SignalInfo>>,
    /// Reserved signals that came while the program blocked them.
    postponed: AtomicU64,
}

fn state() -> &'static State {
    &process::thread().signals
}

/// Whether the thread's own instruction raised it.
pub fn is_fault(info: &SignalInfo) -> bool {
    matches!(info.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP) && info.code > 0
}

fn is_poke(info: &SignalInfo) -> bool {
    (info.signal, info.code) == (SIGSYS, POKE)
}

#[inline]
pub fn is_held() -> bool {
    entry::current().attention.load(Acquire)
}

/// Keeps a signal that arrived in the library, and says whether it needs the thread's attention.
pub fn hold(info: &SignalInfo) -> bool {
    if is_poke(info) {
        return true;
    }
    if bit(info.signal) & RESERVED & process::current().ignored_signals.load(Relaxed) != 0 {
        return false;
    }
    if bit(info.signal) & RESERVED != 0 && (is_held() || bit(info.signal) & state().mask.get() != 0)
    {
        state().postponed.fetch_or(bit(info.signal), Relaxed);
        return false;
    }
    state().held.set(Some(*info));
    true
}

/// For the keeper, which never leaves the library: takes the held signal and lets the next one in.
pub fn take_held() -> Option<u32> {
    if !is_held() {
        return None;
    }
    let held = state().held.take();
    entry::current().attention.store(false, Release);
    host::set_signal_mask(0);
    held.map(|info| info.signal)
}

/// What the thread could take, if the program did not block it.
pub fn pending() -> u64 {
    (host::pending_signals() | state().postponed.load(Relaxed)) & state().mask.get()
}

fn take_postponed(set: u64) -> Option<SignalInfo> {
    let postponed = core::num::NonZero::new(state().postponed.load(Relaxed) & set)?;
    let signal = postponed.trailing_zeros() + 1;
    state().postponed.fetch_and(!bit(signal), Relaxed);
    Some(SignalInfo::new(signal, SI_USER as i32))
}

pub fn take_pending(set: u64) -> Option<SignalInfo> {
    take_postponed(set).or_else(|| host::take_signal(set & !RESERVED))
}

/// Asks a thread, or any thread of a process, to see whether it should end.
pub fn poke(pid: u32, tid: Option<u32>) -> Result {
    host::queue_signal(pid, tid, &SignalInfo::new(SIGSYS, POKE))
}

/// Sends the calling thread a signal, as a failed call does.
pub fn raise(signal: u32) {
    _ = host::tgkill(process::current().pid(), entry::current().tid.load(Relaxed), signal);
}

/// Whether the call that the held signal interrupted starts again afterwards.
pub fn restarts() -> bool {
    state().held.get().is_none_or(|info| {
        let action = process::current().actions.lock()[info.signal as usize - 1];
        action.handler <= IGNORE || action.has(SA_RESTART)
    })
}

/// Blocks every signal at the host, unless one is held: the call must then start again after it.
pub fn block_all() -> Result<()> {
    host::try_set_signal_mask(!0).map(drop).map_err(|_| ALWAYS_RESTART)
}

/// Undoes [`block_all`]. If a signal is held, its delivery does that.
pub fn unblock() {
    if host::try_set_signal_mask(state().mask.get() & !RESERVED).is_err() {
        host::set_signal_mask(!RESERVED);
    }
}

/// Changes the program's mask, unless a signal that the old one let in is held.
fn set_mask(mask: u64) -> Result<()> {
    host::try_set_signal_mask(mask & !RESERVED).map_err(|_| ALWAYS_RESTART)?;
    record_mask(mask);
    Ok(())
}

fn record_mask(mask: u64) {
    state().mask.set(mask & !UNBLOCKABLE);
    let released = state().postponed.fetch_and(mask, Relaxed) & !mask;
    if released != 0 {
        (1..=SIGSYS).filter(|&signal| released & bit(signal) != 0).for_each(raise);
    }
}

/// Runs `wait` under the mask at `address`, if there is one, as `ppoll` does.
#[inline]
pub fn with_mask(address: u64, wait: impl FnOnce() -> Result) -> Result {
    let Some(mask) = crate::edge::user::read_optional(address)? else { return wait() };
    let old = state().mask.get();
    set_mask(mask)?;
    let result = wait();
    if set_mask(old).is_err() {
        state().saved_mask.set(Some(old));
    }
    result
}

/// Gives the held signal of a thread that is ending back to its process, unless it was for that thread.
pub fn pass_on_held() {
    if let Some(info) = state().held.take().filter(|info| info.code != SI_TKILL) {
        _ = host::kill(process::current().pid() as i32, info.signal);
    }
}

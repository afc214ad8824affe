//! Signals, with Linux's numbers, structures and rules.

mod deliver;
mod exception;
mod frame;
mod post;

pub use frame::AltStack;
pub use post::Target;

use crate::arch::trap::Exception;
use crate::errno::{EAGAIN, EINVAL, Errno};
use crate::memory::{Account, Charge};
use crate::task::{Change, Id};
use alloc::collections::BTreeMap;
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(u8);

const fn set_of<const N: usize>(numbers: [u32; N]) -> u64 {
    let (mut set, mut index) = (0, 0);
    while index < N {
        set |= 1 << (numbers[index] - 1);
        index += 1;
    }
    set
}

pub const UNBLOCKABLE: u64 = set_of([SIGKILL, SIGSTOP]);
const STOPS: u64 = set_of([SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);
const HARMLESS: u64 = set_of([SIGCHLD, SIGCONT, SIGURG, SIGWINCH]);
const SYNCHRONOUS: u64 = set_of([SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGSYS]);

impl Signal {
    pub const COUNT: usize = 64;
    pub const ALRM: Self = Self(SIGALRM as u8);
    pub const BUS: Self = Self(SIGBUS as u8);
    pub const CHLD: Self = Self(SIGCHLD as u8);
    pub const CONT: Self = Self(SIGCONT as u8);
    pub const FPE: Self = Self(SIGFPE as u8);
    pub const ILL: Self = Self(SIGILL as u8);
    pub const KILL: Self = Self(SIGKILL as u8);
    pub const SEGV: Self = Self(SIGSEGV as u8);
    pub const TRAP: Self = Self(SIGTRAP as u8);

    pub fn new(number: u32) -> Result<Self, Errno> {
        (1..=Self::COUNT as u32).contains(&number).then_some(Self(number as u8)).ok_or(EINVAL)
    }

    /// The one of a set to take first.
    fn most_urgent(set: u64) -> Option<Self> {
        let set = [set & Self::KILL.bit(), set & SYNCHRONOUS, set].into_iter().find(|&s| s != 0)?;
        Some(Self(set.trailing_zeros() as u8 + 1))
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn index(self) -> usize {
        usize::from(self.0 - 1)
    }

    pub fn bit(self) -> u64 {
        1 << self.index()
    }

    fn is_realtime(self) -> bool {
        u32::from(self.0) >= SIGRTMIN
    }
}

/// Linux's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    pub mask: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Handle,
    Stop,
    Kill,
}

impl Action {
    const DEFAULT: u64 = 0;
    const IGNORE: u64 = 1;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn is_ignore(&self) -> bool {
        self.handler == Self::IGNORE
    }

    /// What is left of it in a new program.
    pub fn after_exec(self) -> Self {
        Self {
            handler: if self.is_ignore() { Self::IGNORE } else { Self::DEFAULT },
            ..Self::default()
        }
    }

    pub fn effect(&self, signal: Signal) -> Effect {
        match self.handler {
            Self::IGNORE => Effect::Nothing,
            Self::DEFAULT if signal.bit() & HARMLESS != 0 => Effect::Nothing,
            Self::DEFAULT if signal.bit() & STOPS != 0 => Effect::Stop,
            Self::DEFAULT => Effect::Kill,
            _ => Effect::Handle,
        }
    }
}

/// The part of Linux's `siginfo_t` that is ever used.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Info {
    number: u32,
    errno: i32,
    pub code: i32,
    _padding: u32,
    /// A sender's process and user ids or a faulting address, and then what the code implies.
    fields: [u64; 4],
}

/// The whole `siginfo_t`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FullInfo(Info, [u64; 10]);

impl Info {
    pub fn new(signal: Signal, code: i32, first_field: u64) -> Self {
        Self::with_code(code, first_field).with_signal(signal)
    }

    /// Details that have no signal yet.
    pub fn with_code(code: i32, first_field: u64) -> Self {
        Self { code, fields: [first_field, 0, 0, 0], ..Self::default() }
    }

    pub fn from_user(signal: Signal, sender: u32) -> Self {
        Self::new(signal, SI_USER as i32, sender.into())
    }

    pub fn from_kernel(signal: Signal) -> Self {
        Self::new(signal, SI_KERNEL as i32, 0)
    }

    pub fn from_child(signal: Signal, child: Id, change: Change) -> Self {
        let (code, status) = change.code_and_status();
        let mut info = Self::new(signal, code as i32, child.number.into());
        info.fields[1] = status.into();
        info
    }

    pub fn with_signal(self, signal: Signal) -> Self {
        Self { number: signal.0.into(), ..self }
    }

    pub fn signal(&self) -> Signal {
        Signal(self.number as u8)
    }

    pub fn in_full(self) -> FullInfo {
        FullInfo(self, [0; _])
    }
}

/// Signals that have been sent and not yet taken.
#[derive(Default)]
pub struct Pending {
    pub set: u64,
    /// By signal, in order of arrival. Past the memory grant a signal arrives without its details.
    details: BTreeMap<(Signal, u64), (Info, Charge)>,
    arrivals: u64,
}

impl Pending {
    fn add(&mut self, info: Info, account: &Account) -> Result<(), Errno> {
        let signal = info.signal();
        if signal.is_realtime() || self.set & signal.bit() == 0 {
            self.arrivals += 1;
            match account.charge(size_of::<Info>() as u64) {
                Ok(charge) => drop(self.details.insert((signal, self.arrivals), (info, charge))),
                Err(_) if signal.is_realtime() && info.code != SI_USER as i32 => {
                    return Err(EAGAIN);
                }
                Err(_) => {}
            }
        }
        self.set |= signal.bit();
        Ok(())
    }

    fn take(&mut self, among: u64) -> Option<Info> {
        let signal = Signal::most_urgent(self.set & among)?;
        let queue = (signal, 0)..=(signal, u64::MAX);
        let first = self.details.extract_if(queue.clone(), |_, _| true).next();
        if self.details.range(queue).next().is_none() {
            self.set &= !signal.bit();
        }
        Some(first.map_or(Info::from_user(signal, 0), |(_, (info, _))| info))
    }

    fn discard(&mut self, set: u64) {
        self.set &= !set;
        self.details.retain(|(signal, _), _| signal.bit() & set == 0);
    }
}

#[derive(Default)]
pub struct ThreadSignals {
    pub blocked: u64,
    /// The mask that `sigsuspend` set aside.
    pub suspended_mask: Option<u64>,
    pub pending: Pending,
    pub alt_stack: AltStack,
    /// Handlers see it in their context.
    last_exception: Exception,
}

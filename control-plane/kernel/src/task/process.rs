//! A process: what its threads share, and what its parent can learn of it.

use super::Id;
use crate::memory::{Account, Charge, OutOfMemory};
use crate::signal::{Action, Pending, Signal};
use alloc::vec::Vec;
use arrakis_abi::console::Exit;
use linux_raw_sys::general::{CLD_CONTINUED, CLD_EXITED, CLD_KILLED, CLD_STOPPED};

pub struct Process {
    /// An application's first process has none.
    pub parent: Option<Id>,
    /// Empty once it has ended.
    pub threads: Vec<Id>,
    pub actions: [Action; Signal::COUNT],
    pub pending: Pending,
    pub stopped: bool,
    /// What its parent has yet to collect.
    pub change: Option<Change>,
    /// What its parent is sent when it ends.
    pub exit_signal: Option<Signal>,
    /// Whether the thread that made it with `vfork` still waits.
    pub holds_parent: bool,
    pub alarm: Option<Alarm>,
    /// Of its threads that have ended, and of the children that it has collected.
    pub past_usage: Usage,
    pub children_usage: Usage,
    _charge: Charge,
}

impl Process {
    pub fn new(parent: Option<Id>, account: &Account) -> Result<Self, OutOfMemory> {
        Ok(Self {
            parent,
            threads: Vec::new(),
            actions: [Action::default(); _],
            pending: Pending::default(),
            stopped: false,
            change: None,
            exit_signal: Some(Signal::CHLD),
            holds_parent: false,
            alarm: None,
            past_usage: Usage::default(),
            children_usage: Usage::default(),
            _charge: account.charge(size_of::<Self>() as u64)?,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Alarm {
    pub deadline: u64,
    /// 0 if it rings once.
    pub interval: u64,
}

#[derive(Clone, Copy)]
pub enum Change {
    Ended(Exit),
    Stopped(Signal),
    Continued,
}

impl Change {
    /// `si_code` and `si_status`.
    pub fn code_and_status(self) -> (u32, u32) {
        match self {
            Self::Ended(Exit::Code(code)) => (CLD_EXITED, code.into()),
            Self::Ended(Exit::Signal(signal)) => (CLD_KILLED, signal.into()),
            Self::Stopped(signal) => (CLD_STOPPED, signal.number().into()),
            Self::Continued => (CLD_CONTINUED, Signal::CONT.number().into()),
        }
    }

    /// What `wait4` reports.
    pub fn wait_status(self) -> u32 {
        match self {
            Self::Ended(Exit::Code(code)) => u32::from(code) << 8,
            Self::Ended(Exit::Signal(signal)) => signal.into(),
            Self::Stopped(signal) => u32::from(signal.number()) << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// On a CPU, in nanoseconds.
    pub time: u64,
    pub faults: u64,
    pub sleeps: u64,
    pub preemptions: u64,
}

impl core::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time + other.time,
            faults: self.faults + other.faults,
            sleeps: self.sleeps + other.sleeps,
            preemptions: self.preemptions + other.preemptions,
        }
    }
}

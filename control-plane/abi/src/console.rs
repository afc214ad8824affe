//! What the kernel and the `arrakis` command say to each other on the first serial port.
//!
//! Each message is postcard, framed by COBS and ended by a zero byte. The kernel sends a zero first, to
//! end whatever firmware printed. Applications are numbered by their place in the boot image.

use crate::grant::Rate;
use crate::status::{ApplicationStatus, MachineStatus, Resources};
use alloc::{boxed::Box, string::String, vec::Vec};
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// The most bytes of input or output in one message.
pub const MAX_CHUNK: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Output = 1,
    Error = 2,
    /// Whole lines from the library: unserved calls, traces and the cause of a failure.
    Log = 3,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromMachine {
    /// The kernel is listening; anything sent earlier may be lost. The answer is [`ToMachine::Time`].
    Hello,
    /// A line of the kernel's log.
    Log(String),
    /// A line that the operator always sees, such as a blocked DMA.
    Warning(String),
    /// Sent at each change. A run counts as ended once all that it held is taken back.
    Life {
        app: u16,
        life: Life,
    },
    Output {
        app: u16,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// Asks for one [`ToMachine::Input`].
    WantInput {
        app: u16,
    },
    Answer {
        ticket: u32,
        answer: Answer,
    },
    /// Every application has ended, and the kernel powers off.
    Halted {
        at_boot: Resources,
        at_end: Resources,
    },
    /// The kernel cannot go on, for the cause in this line, and powers off.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToMachine {
    /// Unix time in nanoseconds.
    Time(u64),
    /// Standard input; no bytes is its end.
    Input { app: u16, bytes: Vec<u8> },
    /// Nobody reads this stream any longer.
    Closed { app: u16, stream: Stream },
    /// Signals the first process of every program.
    Signal(u8),
    /// Asks for a [`FromMachine::Answer`] with the same ticket.
    Ask { ticket: u32, question: Question },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Answered by [`Answer::Machine`].
    Machine,
    /// Answered by [`Answer::Application`].
    Application(u16),
    /// Answered by [`Answer::Obeyed`], after the [`FromMachine::Life`] that it causes at once.
    Order { app: u16, order: Order },
    /// Replaces those of a grant's rates that are given, or is [refused](Answer::Refused).
    SetRates { app: u16, network: Option<Rate>, storage: Option<Rate> },
    /// Starts a [survey](crate::report::Survey) of sockets.
    Survey { app: u16, round: u32 },
    /// Up to [`MAX_CHUNK`] bytes of a [report](crate::report). Answered by [`Answer::Bytes`].
    Report { app: u16, offset: u32, len: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// There is nothing to say, or no such application, or it has no report since nothing of it runs.
    Nothing,
    Machine(MachineStatus),
    Application(Box<ApplicationStatus>),
    /// With [`Life::starts`] from before the order.
    Obeyed {
        starts: u32,
    },
    Bytes(Vec<u8>),
    Refused(String),
}

/// `grace` is the time from SIGTERM to SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Start,
    Stop { grace: Duration },
    Restart { grace: Duration },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub phase: Phase,
    /// Whether its loader is serving its exports in the program's absence.
    pub standby: bool,
    /// How often the program has been started.
    pub starts: u32,
    pub last_exit: Option<Exit>,
    /// How long it was told to wait, while it is starting.
    pub backoff: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It waits out its back-off, or for its standby to end.
    #[default]
    Starting,
    Running,
    /// It has been told to stop, and still runs.
    Stopping,
    /// The operator stopped it.
    Stopped,
    /// It ended by itself, and its policy leaves it so.
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Phase {
    pub fn has_program(self) -> bool {
        matches!(self, Self::Running | Self::Stopping)
    }
}

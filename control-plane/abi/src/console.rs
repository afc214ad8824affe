//! What the kernel and the `arrakis` command say to each other on the first serial port.
//!
//! Each message is postcard, framed by COBS and ended by a zero byte. The kernel sends a zero first, to
//! end whatever firmware printed. Applications are numbered by their place in the boot image.

use crate::start::Counters;
use alloc::{string::String, vec::Vec};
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
    Started {
        app: u16,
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
    /// The application has ended and all that it held is taken back.
    Exited {
        app: u16,
        exit: Exit,
    },
    Status(Status),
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
    /// Signals the application's first process.
    Signal { app: u16, signal: u8 },
    /// Asks for [`FromMachine::Status`].
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub resources: Resources,
    pub entries: KernelEntries,
    pub dma_faults: u64,
    /// The running ones.
    pub applications: Vec<ApplicationStatus>,
}

/// What the kernel has handed out or uses itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub frames: u64,
    pub handles: u64,
    pub threads: u64,
    pub nic_functions: u64,
    pub storage_functions: u64,
    pub iommu_domains: u64,
}

/// Entries since boot on all CPUs, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelEntries {
    pub calls: u64,
    /// `syscall` instructions sent back to the library.
    pub bounces: u64,
    pub faults: u64,
    /// From devices and other CPUs.
    pub interrupts: u64,
    pub timer_ticks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationStatus {
    pub name: String,
    /// Bytes charged to its grant.
    pub memory: u64,
    pub counters: Counters,
}

//! How the [calls](crate::call) are made where Linux is the host.
//!
//! The control plane starts the loader as a static program, with the [descriptors](descriptor) below open and
//! no arguments. The library makes each call of Linux's own, or sends it to the control plane as a
//! message: a [`Call`], then its bytes. With the message goes a socket for the answer, which is an
//! [`Answer`], then its bytes, and perhaps a descriptor. A message with no socket gets no answer.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What every process of an application has open.
pub mod descriptor {
    /// A packet socket for [`Call`](super::Call)s.
    pub const CALLS: u64 = 0;
    /// A packet socket for output. Each packet starts with its stream's number.
    pub const OUTPUT: u64 = 1;
    /// The application's [board](super::board).
    pub const BOARD: u64 = 2;
    /// The [machine's page](crate::start::MachinePage), the root image and the loader, all read-only.
    pub const MACHINE: u64 = 3;
    pub const ROOT: u64 = 4;
    pub const PROGRAM: u64 = 5;
    /// An io_uring for each VSIC that it can have, up to [`MAX_RINGS`](super::MAX_RINGS).
    pub const FIRST_RING: u64 = 6;
}

/// Offsets in the memory that an application shares with the control plane, which trusts none of it.
pub mod board {
    /// The [`StartInfo`](crate::start::StartInfo).
    pub const START: usize = 0;
    /// The memory grant, and how much of it was in use at the last look.
    pub const MEMORY: usize = 256;
    pub const MEMORY_USED: usize = 264;
    /// A bit for each stream that has lost its reader.
    pub const CLOSED: usize = 272;
    /// A futex for each slot of the handle table; see [`doorbell`](super::doorbell).
    pub const DOORBELLS: usize = 4096;
    pub const SLOTS: usize = 1 << 20;
    pub const LEN: usize = DOORBELLS + 4 * SLOTS;
}

/// In a doorbell's word.
pub const RUNG: u32 = 1;

/// The offset of a doorbell's word on the board, and its value while it is open and not [`RUNG`].
pub fn doorbell(handle: crate::Handle) -> Option<(usize, u32)> {
    let (slot, generation) = (handle.0 as u32 as usize, (handle.0 >> 32) as u32);
    (slot < board::SLOTS).then(|| (board::DOORBELLS + 4 * slot, generation << 2 | 2))
}

/// The most bytes in one packet of output.
pub const MAX_OUTPUT: usize = 16 << 10;
pub const MAX_RINGS: usize = 17;
/// The submissions of each. It has twice as many completions.
pub const RING_DEPTH: u16 = 256;

/// `(from, to)`: wakes whoever reads a link between two [ports](Switch). It has no answer.
pub const KNOCK: u64 = 0x4180;
/// `(ring, part) -> address`: where this address space has an io_uring's rings (0) or its submissions (1).
pub const FIND_RING: u64 = 0x4181;
/// `(ring, count)`: has Linux take an io_uring's submissions.
pub const SUBMIT: u64 = 0x4182;
/// `(signal)`: ends the application as if a signal had killed its first process, which Linux lets no
/// process of the application do. It has no answer.
pub const END: u64 = 0x4183;

/// A call, with its first arguments.
///
/// | Number | Arguments | Answer |
/// |---|---|---|
/// | `CONTROL` | none, and the requests follow | the replies follow |
/// | `MAP` | handle, offset | a descriptor for the bytes from there on, their place in it, and how many |
/// | `WAIT` | a handle, which is to be put on the board | |
/// | `RING` | handle | |
/// | `CONSOLE_READ` | capacity | the input follows |
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Call {
    pub number: u64,
    pub arguments: [u64; 2],
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Answer {
    /// As a [call](crate::call) would return it.
    pub result: u64,
    /// For `MAP`, the offset in the descriptor.
    pub offset: u64,
}

pub const MAX_PORTS: usize = 16;
/// The memory of one way of a link.
pub const LINK_LEN: usize = (2 << 20) + 4096;

/// The first page of a [linked](crate::control::NicModel::Linked) VNIC.
///
/// A pair of rings follows for each port, the outgoing one first. The VNIC's own port stands for the wire.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Switch {
    pub own: u8,
    pub ports: u8,
    pub macs: [[u8; 6]; MAX_PORTS],
}

/// A VSIC that is an io_uring. Its registered files are the namespaces that it may reach, by their ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uring {
    /// Which of the application's.
    pub index: u8,
    // Offsets in its rings' memory, as `io_uring_setup` gave them.
    pub submission_head: u16,
    pub submission_tail: u16,
    pub submission_array: u16,
    pub completion_head: u16,
    pub completion_tail: u16,
    pub completion_flags: u16,
    pub completions: u16,
}

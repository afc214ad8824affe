//! What the control plane and the mediator say to each other.
//!
//! The control plane keeps all that is known of mediated VICs, and never waits for the mediator. It posts a
//! [`Notice`] on a board that they share, and the mediator [asks](Ask) for the rest. So a mediator that
//! starts again has only to ask again.

use crate::Handle;
use crate::control::Extent;
use crate::filter::Filter;
use crate::grant::{Address, Rate};
use alloc::vec::Vec;
use core::net::IpAddr;
use serde::{Deserialize, Serialize};

/// The name of its grant, which no other may have.
pub const NAME: &str = "mediator";

/// A place for one mediated VIC. Each belongs to one application for good.
pub type Slot = u16;
pub const MAX_SLOTS: usize = 1024;

/// Peers and services, in all of a mediated VNIC's filters.
pub const MAX_ENDPOINTS: usize = 128;
/// The most bytes in one request to a mediated VSIC.
pub const MAX_TRANSFER: u32 = 128 << 10;
/// How much of a mediated VNIC's memory is its transmit ring. The rest is its receive ring.
pub const TRANSMIT_RING: usize = (128 + 4) << 10;

/// Offsets of the board's words.
pub mod board {
    /// A bit for each word of the notices that may have one set.
    pub const SUMMARY: usize = 0;
    /// A bit for each [`Notice`](super::Notice).
    pub const NOTICES: usize = 128;
    /// For each slot, how many frames or requests the mediator has refused.
    pub const REFUSED: usize = 4096;
    pub const LEN: usize = REFUSED + 8 * super::MAX_SLOTS;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The VIC was opened, closed or changed.
    Change(Slot),
    /// Its holder has rung.
    Knock(Slot),
    /// There is a new [`Chore`].
    Chore,
}

impl Notice {
    /// Its word among the board's notices, and its bit there.
    #[inline]
    pub fn place(self) -> (usize, u64) {
        let number = match self {
            Self::Change(slot) => usize::from(slot),
            Self::Knock(slot) => MAX_SLOTS + usize::from(slot),
            Self::Chore => 2 * MAX_SLOTS,
        };
        (number / 64, 1 << (number % 64))
    }

    #[inline]
    pub fn at(word: usize, bit: u32) -> Self {
        let number = word * 64 + bit as usize;
        match (number / MAX_SLOTS, (number % MAX_SLOTS) as Slot) {
            (0, slot) => Self::Change(slot),
            (1, slot) => Self::Knock(slot),
            _ => Self::Chore,
        }
    }
}

/// The requests that only the mediator may make.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// Has notices posted on `board`, which is memory, and `doorbell` rung for each. There is one at once
    /// for every VIC. Replies [`Answer::Duties`].
    Start { board: Handle, doorbell: Handle },
    /// Replies [`Answer::Vic`].
    Describe(Slot),
    /// Replies with an application's [grant](crate::control::Reply::Grant).
    Grant(u16),
    /// Lets the mediator's own VSIC reach a namespace. Replies [`Done`](crate::control::Reply::Done).
    Reach { vsic: Handle, namespace: u32 },
    /// Replies [`Answer::Chore`], with the oldest that is not finished.
    NextChore,
    /// Replies [`Done`](crate::control::Reply::Done).
    FinishChore { id: u64, succeeded: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Duties(Duties),
    Vic(Option<Vic>),
    Chore(Option<Chore>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Duties {
    /// For its own VNIC, whose MAC address all mediated ones have.
    pub address: Option<IpAddr>,
    pub has_storage: bool,
    /// Where the one namespace that all extents name lies on the drive, if it has no others for us.
    pub window: Option<Extent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vic {
    pub app: u16,
    /// Its rings and their length, unless the mediator has them already. Ringing the handle rings the
    /// VIC's doorbell.
    pub memory: Option<(Handle, u64)>,
    /// For this VIC alone.
    pub rate: Rate,
    /// For all of the application's VICs of this kind together.
    pub granted: Rate,
    pub reach: Reach,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Network { address: Address, filters: Vec<Filter> },
    Storage(Vec<Vsa>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vsa {
    /// What the application calls it.
    pub handle: Handle,
    pub read_only: bool,
    pub sector_size: u32,
    pub extents: Vec<Extent>,
}

/// Space to make durably zero before it is handed out, or a block of the VSA table to write durably.
/// Requests that were made under older descriptions must have finished first, since the space may have
/// been theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chore {
    pub id: u64,
    pub sector_size: u32,
    pub extents: Vec<Extent>,
    /// What the extents are to hold: up to a page, or nothing for zeros.
    pub bytes: Vec<u8>,
}

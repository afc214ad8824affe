//! The engine under a log: a ring of commits in part of a device that its owner also uses.
//!
//! A [`Ring`] never blocks and stores no header. Its owner passes the device in, hands back the
//! completions that carry the ring's tag, and keeps the head [`Position`] in a checkpoint of its own.
//!
//! ```
//! use caladan_log::ring::{Position, Recovery, Region, Ring};
//! use caladan_log::{Device, sim::SimDisk};
//!
//! const TAG: u64 = 7;
//! let region = Region { start: 4096, len: 65536 };
//! let mut disk = SimDisk::new(1 << 20, 0);
//! let mut ring = Ring::new(&disk, region, TAG)?;
//!
//! let ticket = ring.append(&[b"head", b"body"])?;
//! ring.commit(&mut disk);
//! while !ring.is_durable(ticket)? {
//!     match disk.poll().map(|done| (done.tag, done.result.map(drop))) {
//!         Some((TAG, result)) => ring.complete(&mut disk, result),
//!         Some(_) => ring.resume(&mut disk), // The owner's request has left a free slot.
//!         None => disk.wait(),
//!     }
//! }
//!
//! disk.power_cycle();
//! let mut recovery = Recovery::new(&disk, region, Position::START)?;
//! assert_eq!(recovery.next(&mut disk)?.unwrap().bytes, b"headbody");
//! let ring = recovery.finish(&mut disk, TAG)?;
//! assert_eq!(ring.durable(), 1);
//! # Ok::<(), caladan_log::Error>(())
//! ```

mod block;
mod reader;
mod recovery;
mod writer;

pub use reader::Entry;
pub(crate) use reader::Reader;
pub use recovery::Recovery;
pub use writer::Ring;

use crate::{Device, Error};

/// The most bytes in one entry: 16 MiB.
pub const MAX_ENTRY: usize = 16 << 20;

/// The largest sector that a device may have.
pub(crate) const PAGE: usize = 4096;

/// The bytes of a device that a ring owns. Both numbers are multiples of 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The offset on the device.
    pub start: u64,
    /// The length.
    pub len: u64,
}

impl Region {
    fn check(self, device: &impl Device) -> Result<(), Error> {
        let needed = self.start.saturating_add(self.len);
        if self.len == 0 || !(self.start | self.len).is_multiple_of(PAGE as u64) {
            Err(Error::Misaligned)
        } else if needed > device.size() {
            Err(Error::TooSmall { needed })
        } else {
            Ok(())
        }
    }

    /// How far into the region a ring offset lies.
    fn place(self, offset: u64) -> u64 {
        offset % self.len
    }

    pub(crate) fn damaged_at(self, offset: u64) -> Error {
        Error::Damaged { offset: self.start + self.place(offset) }
    }
}

/// A point between two entries, from which a ring can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The start of the commit to read first, in bytes counted over all laps.
    pub offset: u64,
    /// The first entry wanted. That commit may also hold earlier ones.
    pub sequence: u64,
}

impl Position {
    /// The head of a new ring.
    pub const START: Position = Position { offset: 0, sequence: 0 };
}

/// Stands for an appended entry. Entries become durable in the order of their tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

impl Ticket {
    /// The entry's number, counted from 0 over the log's whole life.
    pub fn sequence(self) -> u64 {
        self.0
    }
}

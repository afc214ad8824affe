//! Rate specifiers.

use crate::error::{Error, refused};
use crate::{Enforcer, Network, Queue, Refusal, Storage, Volume};
use arrakis_abi::grant;

/// A limit on a VIC: on the frames that a VNIC sends, or on a VSIC's reads, writes and flushes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(grant::Rate);

impl Rate {
    /// No limit but the grant's.
    pub const GRANTED: Self = Self(grant::Rate { bytes: None, operations: None });

    /// Limits bits, to a whole number of bytes a second. A frame counts from its Ethernet header on.
    pub const fn bits_per_second(self, bits: u64) -> Self {
        Self(grant::Rate { bytes: Some(bits / 8), ..self.0 })
    }

    /// Limits frames, or requests to the device.
    pub const fn operations_per_second(self, operations: u64) -> Self {
        Self(grant::Rate { operations: Some(operations), ..self.0 })
    }
}

/// What has a VIC: a [`Queue`], a [`Network`], a [`Volume`] or a [`Storage`].
#[expect(private_bounds, reason = "no other crate may implement it, or call its methods")]
pub trait Vic: Limit {}

impl Vic for Queue {}
impl Vic for Network {}
impl Vic for Volume {}
impl Vic for Storage<Volume> {}

pub(crate) trait Limit {
    fn limit(&self, rate: grant::Rate) -> Result<Enforcer, Refusal>;
}

/// Replaces a VIC's own limit, at any time, and says who enforces it. A limit above the grant's is
/// `Denied`, and one of 0 is `Invalid`. The grant's rate still covers all VICs together.
///
/// Work past the limit waits, and none is lost. Meanwhile [`send_packet`](crate::send_packet) may give
/// [`Error::QueueFull`].
///
/// ```no_run
/// # use dataplane_lib::*;
/// let queue = create_vnic()?.queue(0)?;
/// set_rate(&queue, Rate::GRANTED.bits_per_second(100_000_000))?;
/// # Ok::<(), Error>(())
/// ```
pub fn set_rate(vic: &impl Vic, rate: Rate) -> Result<Enforcer, Error> {
    vic.limit(rate.0).map_err(refused("set_rate"))
}

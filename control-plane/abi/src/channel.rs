//! Channels: shared memory and a doorbell each way, which is how two applications meet.
//!
//! A channel's handle can be [mapped](crate::call::MAP), [rung](crate::call::RING) and made the
//! [source](crate::control::Source::Peer) of doorbells. Its memory is committed, so neither end can make
//! the other fault, and lasts until both have closed. It starts with a [`Header`]; the rest is zeros.
//! The client pays for it, so the server's mappings end with the server's handle.

use crate::Handle;
use alloc::string::String;
use core::sync::atomic::{AtomicU32, Ordering};
use serde::{Deserialize, Serialize};

pub const MAX_LEN: u64 = 16 << 20;
/// The most channels from one application to one export, counting those that only the server still holds.
pub const MAX_PER_CLIENT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelInfo {
    pub handle: Handle,
    /// In whole pages, the header included.
    pub len: u64,
    /// The name of the application at the other end.
    pub peer: String,
    /// Whether the client's grant lets it change what the server offers.
    pub writable: bool,
}

/// The start of a channel's memory.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Header {
    /// The control plane sets this when either end closes or dies, and then rings the other.
    pub closed: AtomicU32,
}

impl Header {
    pub const LEN: usize = size_of::<Self>();

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire) != 0
    }
}

//! What travels beside the data: an address, control messages and flags.

use super::address;
use crate::edge::user;
use crate::errno::{EINVAL, Result};
use linux_raw_sys::net::MSG_CTRUNC;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `cmsghdr`
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ControlHeader {
    len: usize,
    level: u32,
    kind: u32,
}

const HEADER: usize = size_of::<ControlHeader>();

pub struct Control<'a> {
    pub level: u32,
    pub kind: u32,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Outgoing<'a> {
    /// The destination, or nothing.
    pub to: &'a [u8],
    pub(super) control: &'a [u8],
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub fn has_controls(&self) -> bool {
        self.control.len() >= HEADER
    }

    /// The control messages, up to and including the first bad one.
    pub fn controls(&self) -> impl Iterator<Item = Result<Control<'a>>> {
        let mut rest = self.control;
        core::iter::from_fn(move || {
            let all = core::mem::take(&mut rest);
            let (ControlHeader { len, level, kind }, _) =
                ControlHeader::read_from_prefix(all).ok()?;
            let Some(data) = all.get(HEADER..len) else { return Some(Err(EINVAL)) };
            rest = all.get(len.next_multiple_of(8)..).unwrap_or_default();
            Some(Ok(Control { level, kind, data }))
        })
    }
}

/// The program's room for what comes with received data. By default there is none.
#[derive(Default)]
pub struct Incoming {
    /// `msg_flags`. A family adds `MSG_TRUNC` when it cuts a datagram short.
    pub flags: u32,
    sender: u64,
    sender_len: u64,
    has_sender: bool,
    control: u64,
    control_len: usize,
    control_used: usize,
}

impl Incoming {
    /// From the program's pointers, which may be null.
    pub(super) fn new([sender, sender_len]: [u64; 2], control: u64, control_len: usize) -> Self {
        let control_len = if control == 0 { 0 } else { control_len };
        Self { sender, sender_len, control, control_len, ..Self::default() }
    }

    /// Without this call, the sender's address has no length.
    #[inline(always)]
    pub fn set_sender(&mut self, sender: &[u8]) -> Result<()> {
        self.has_sender = true;
        if self.sender == 0 { Ok(()) } else { address::write(sender, self.sender, self.sender_len) }
    }

    /// How much data one more control message could hold.
    pub fn control_room(&self) -> usize {
        (self.control_len - self.control_used).saturating_sub(HEADER)
    }

    /// Adds a control message. What does not fit is cut off, and `MSG_CTRUNC` says so.
    pub fn put_control(&mut self, level: u32, kind: u32, data: &[u8]) -> Result<()> {
        let room = self.control_len - self.control_used;
        if room < HEADER + data.len() {
            self.flags |= MSG_CTRUNC;
        }
        if room >= HEADER {
            let data = &data[..data.len().min(self.control_room())];
            let (at, len) = (self.control + self.control_used as u64, HEADER + data.len());
            user::write(at, ControlHeader { len, level, kind })?;
            user::write_bytes(at + HEADER as u64, data)?;
            self.control_used += len.next_multiple_of(8).min(room);
        }
        Ok(())
    }

    /// Returns the length of the control messages.
    #[inline]
    pub(super) fn finish(&self) -> Result<usize> {
        if self.sender != 0 && !self.has_sender {
            user::write(self.sender_len, 0u32)?;
        }
        Ok(self.control_used)
    }
}

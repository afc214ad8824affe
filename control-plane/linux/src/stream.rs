//! A stream socket that is never waited for.

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use std::os::fd::OwnedFd;

const CHUNK: usize = 256 << 10;
const CONGESTED_LEN: usize = 256 << 10;

pub struct Stream {
    socket: OwnedFd,
    /// What has come, and is not yet used.
    pub inbox: Vec<u8>,
    pub outbox: Vec<u8>,
    has_ended: bool,
}

impl Stream {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, inbox: Vec::new(), outbox: Vec::new(), has_ended: false }
    }

    /// What to wait for, unless the other end has gone.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        let room = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        (!self.has_ended).then(|| PollFd::new(&self.socket, PollFlags::IN | room))
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether so much is queued that whoever can hold back should.
    pub fn is_congested(&self) -> bool {
        self.outbox.len() >= CONGESTED_LEN
    }

    pub fn receive(&mut self) {
        self.inbox.reserve(CHUNK);
        let room = rustix::buffer::spare_capacity(&mut self.inbox);
        self.has_ended |= !matches!(
            recv(&self.socket, room, RecvFlags::DONTWAIT),
            Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR)
        );
    }

    /// Sends what the socket has room for.
    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match send(&self.socket, &self.outbox, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.outbox.drain(..sent)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => self.outbox.clear(),
            }
        }
    }
}

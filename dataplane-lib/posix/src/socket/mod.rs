//! Sockets: what every family shares, and the [`Family`] trait that each implements.

pub mod address;
pub mod calls;
pub mod internet;
pub mod message;
pub mod options;
pub mod packet;
pub mod unix;

use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{File, Object, READABLE};
use crate::wait::{self, Watch, Watchers};
use crate::{process, time};
use address::Address;
use alloc::{sync::Arc, vec::Vec};
use arrakis_abi::call::FOREVER;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::{O_NONBLOCK, O_RDWR};
use linux_raw_sys::net::{MSG_DONTWAIT, SOCK_STREAM};
use message::{Incoming, Outgoing};

/// One family's half of the socket calls. Addresses are the program's `sockaddr`, unchecked.
pub trait Family {
    fn identity(&self) -> Identity;
    /// As epoll's bits.
    fn readiness(&self) -> u32;
    /// `FIONREAD`
    fn bytes_readable(&self) -> Result<usize>;
    fn bind(&self, address: &[u8]) -> Result<()>;
    fn connect(&self, call: Call, address: &[u8]) -> Result<()>;
    fn local_address(&self) -> Result<Address>;
    fn peer_address(&self) -> Result<Address>;
    /// The caller raises SIGPIPE.
    fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize>;
    /// Returns the call's result, which with `MSG_TRUNC` may be more than was copied.
    fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize>;
    /// Any option but those of [`options`].
    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()>;
    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>>;

    fn listen(&self, _backlog: u32) -> Result<()> {
        Err(EOPNOTSUPP)
    }

    /// Never waits. Gives the connection and its peer.
    fn accept(&self) -> Result<(Opened, Address)> {
        Err(EOPNOTSUPP)
    }

    fn shutdown(&self, _read: bool, _write: bool) -> Result<()> {
        Err(EOPNOTSUPP)
    }
}

/// The arguments of `socket`.
#[derive(Clone, Copy)]
pub struct Identity {
    pub domain: u32,
    pub kind: u32,
    pub protocol: u32,
}

/// Not a `dyn Family`, so that a send is inlined from the call down to the stack.
#[repr(u8)]
pub enum Endpoint {
    Internet(internet::Socket),
    Unix(unix::Socket),
    Packet(packet::Socket),
}

macro_rules! dispatch {
    ($socket:expr, $family:ident => $work:expr) => {
        match &$socket.endpoint {
            Endpoint::Internet($family) => $work,
            Endpoint::Unix($family) => $work,
            Endpoint::Packet($family) => $work,
        }
    };
}

/// A new socket, and whom it notifies of its events.
pub type Opened = (Endpoint, Arc<Watchers>);

pub struct Socket {
    pub endpoint: Endpoint,
    /// `SO_RCVTIMEO` and `SO_SNDTIMEO` in nanoseconds; 0 is none.
    receive_timeout: AtomicU64,
    send_timeout: AtomicU64,
}

impl Socket {
    /// Of `flags`, only `O_NONBLOCK` counts.
    pub fn open(opened: Opened, flags: u32) -> Arc<File> {
        Self::open_with_timeouts(opened, flags, [0; 2])
    }

    fn open_with_timeouts((endpoint, watchers): Opened, flags: u32, nanos: [u64; 2]) -> Arc<File> {
        let [receive_timeout, send_timeout] = nanos.map(AtomicU64::new);
        let socket = Self { endpoint, receive_timeout, send_timeout };
        File::new(Object::Socket(socket), O_RDWR | flags & O_NONBLOCK, watchers)
    }

    fn timeouts(&self) -> [u64; 2] {
        [self.receive_timeout.load(Relaxed), self.send_timeout.load(Relaxed)]
    }

    fn family(&self) -> &dyn Family {
        dispatch!(self, family => family)
    }

    pub fn is_stream(&self) -> bool {
        self.family().identity().kind == SOCK_STREAM
    }

    /// Whether waiting for it means driving the NIC.
    pub fn needs_network(&self) -> bool {
        !matches!(self.endpoint, Endpoint::Unix(_))
    }

    #[inline]
    pub fn readiness(&self) -> u32 {
        dispatch!(self, family => family.readiness())
    }

    pub fn bytes_readable(&self) -> Result<usize> {
        self.family().bytes_readable()
    }

    #[inline]
    pub fn read(&self, file: &File, to: &mut Buffers) -> Result<usize> {
        self.receive(file, to, 0, &mut Incoming::default())
    }

    #[inline]
    pub fn write(&self, file: &File, from: &mut Buffers) -> Result<usize> {
        self.send(file, from, 0, &Outgoing::default())
    }

    #[inline(always)]
    fn receive(
        &self,
        file: &File,
        to: &mut Buffers,
        flags: u32,
        message: &mut Incoming,
    ) -> Result<usize> {
        dispatch!(self, family => family.receive(Call { file, socket: self, flags }, to, message))
    }

    #[inline(always)]
    fn send(
        &self,
        file: &File,
        from: &mut Buffers,
        flags: u32,
        message: &Outgoing,
    ) -> Result<usize> {
        dispatch!(self, family => family.send(Call { file, socket: self, flags }, from, message))
    }
}

/// A call that may wait.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub file: &'a File,
    socket: &'a Socket,
    /// `MSG_PEEK` and the like.
    pub flags: u32,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn may_wait(self) -> bool {
        !self.file.has(O_NONBLOCK) && !self.has(MSG_DONTWAIT)
    }

    /// Makes `attempt`, and while it gives EAGAIN waits for `events`, as the flags and timeouts say.
    #[inline(always)]
    pub fn persist<T>(self, events: u32, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut waiting = None;
        loop {
            match attempt() {
                Err(EAGAIN) => self.pause(events, &mut waiting)?,
                outcome => return outcome,
            }
        }
    }

    /// The first pause only starts to watch, and sets the deadline.
    #[cold]
    #[inline(never)]
    fn pause(&self, events: u32, waiting: &mut Option<(Watch<'a>, u64)>) -> Result<()> {
        match *waiting {
            Some((_, FOREVER)) => {
                wait::pause(FOREVER, self.socket.needs_network()).map_err(Errno::restartable)?
            }
            Some((_, deadline)) => wait::pause(deadline, self.socket.needs_network())?,
            None if self.may_wait() => {
                let timeout = self.socket.timeouts()[usize::from(events != READABLE)];
                let deadline = if timeout == 0 { FOREVER } else { time::after(timeout) };
                *waiting = Some((self.file.watchers.watch(events), deadline));
            }
            None => {
                if self.socket.needs_network() {
                    internet::keep_moving();
                }
                return Err(EAGAIN);
            }
        }
        process::thread().waiter.reset();
        Ok(())
    }
}

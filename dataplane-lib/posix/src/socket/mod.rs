//! TCP and UDP sockets: blocking, flags and errno, over the stack's calls.

mod address;
pub mod calls;
pub mod options;

use crate::edge::{arena::application, machine};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{File, Object, READABLE, WRITABLE};
use crate::network::{Network, State};
use crate::time::{self, MILLISECOND};
use crate::wait::{Waiter, Watchers};
use crate::{process, signal};
use alloc::sync::Arc;
use arrakis_abi::call::FOREVER;
use arrakis_net::{Error, Options, Protocol, Received, SocketId};
use core::net::SocketAddr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use linux_raw_sys::general::{EPOLLIN, EPOLLOUT, EPOLLRDNORM, EPOLLWRNORM, O_NONBLOCK, O_RDWR};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_WAITALL};

/// Replies leave together in bursts of up to this many, so that the peer works while the rest are made.
const BURST: u32 = 16;

pub struct Socket {
    id: SocketId,
    token: usize,
    protocol: Protocol,
    /// `SO_RCVTIMEO` and `SO_SNDTIMEO` in nanoseconds; 0 is none.
    receive_timeout: AtomicU64,
    send_timeout: AtomicU64,
}

#[inline]
fn network() -> &'static Network {
    &application().network
}

/// Adds the bits that Linux reports along with the stack's.
#[inline]
pub fn events(readiness: arrakis_net::Readiness) -> u32 {
    let bits = readiness.bits();
    let twin = |bit: u32, twin: u32| if bits & bit == 0 { 0 } else { twin };
    bits | twin(EPOLLIN, EPOLLRDNORM) | twin(EPOLLOUT, EPOLLWRNORM)
}

impl Socket {
    fn open(
        state: &mut State,
        id: SocketId,
        protocol: Protocol,
        flags: u32,
        timeouts: [u64; 2],
    ) -> Arc<File> {
        let watchers = Arc::<Watchers>::default();
        let token = state.watch(id, watchers.clone());
        let [receive_timeout, send_timeout] = timeouts.map(AtomicU64::new);
        let socket = Self { id, token, protocol, receive_timeout, send_timeout };
        File::new(Object::Socket(socket), O_RDWR | flags & O_NONBLOCK, watchers)
    }

    fn timeouts(&self) -> [u64; 2] {
        [self.receive_timeout.load(Relaxed), self.send_timeout.load(Relaxed)]
    }

    pub fn is_stream(&self) -> bool {
        self.protocol == Protocol::Tcp
    }

    #[inline]
    pub fn readiness(&self) -> u32 {
        events(network().with(|state| state.stack.readiness(self.id)))
    }

    pub fn bytes_readable(&self) -> Result<usize> {
        Ok(network().with(|state| state.stack.bytes_readable(self.id))?)
    }

    /// Makes `attempt`, and waits as the socket's flags and timeouts say while it gives EAGAIN.
    #[inline]
    fn persist<T>(
        &self,
        file: &File,
        events: u32,
        flags: u32,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match attempt() {
            Err(EAGAIN) => self.persist_longer(file, events, flags, &mut attempt),
            outcome => outcome,
        }
    }

    fn persist_longer<T>(
        &self,
        file: &File,
        events: u32,
        flags: u32,
        attempt: &mut dyn FnMut() -> Result<T>,
    ) -> Result<T> {
        if file.has(O_NONBLOCK) || flags & MSG_DONTWAIT != 0 {
            // A program may spin on this call and never wait. What this takes in, the next call finds.
            if process::thread().replies_due.get() <= 1 {
                network().poll();
            }
            return Err(EAGAIN);
        }
        let timeout = if events == READABLE { &self.receive_timeout } else { &self.send_timeout }
            .load(Relaxed);
        file.wait(events, if timeout == 0 { FOREVER } else { time::after(timeout) }, attempt)
    }

    #[inline]
    pub fn receive(&self, file: &File, to: &mut Buffers, flags: u32) -> Result<Received> {
        require(flags & MSG_ERRQUEUE == 0, EAGAIN)?;
        require(flags & MSG_OOB == 0, EINVAL)?;
        let receive = |to: &mut Buffers| {
            self.persist(file, READABLE, flags, || {
                let put = |bytes: &[u8]| to.put(bytes).map_err(|_| Error::Fault);
                Ok(network().with(|state| match flags & MSG_PEEK {
                    0 => state.stack.recv(self.id, put),
                    _ => state.stack.peek(self.id, put),
                })?)
            })
        };
        let mut received = receive(to)?;
        let wants_all =
            flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL && self.protocol == Protocol::Tcp;
        if wants_all && received.len > 0 && to.remaining() > 0 {
            received.len += to.drain(|to| Ok(receive(to)?.len)).unwrap_or(0);
            received.full_len = received.len;
        }
        Ok(received)
    }

    #[inline]
    pub fn send(
        &self,
        file: &File,
        from: &mut Buffers,
        to: Option<SocketAddr>,
        flags: u32,
    ) -> Result<usize> {
        require(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        // A server answers the events of one `epoll_wait` one after another, so the last answer, or any
        // wait, sends them all with one write to the card.
        let replies_due = &process::thread().replies_due;
        replies_due.set(replies_due.get().saturating_sub(1));
        let ends_burst = replies_due.get().is_multiple_of(BURST);
        from.drain(|from| {
            self.persist(file, WRITABLE, flags, || {
                Ok(network().with(|state| {
                    let len = from.remaining();
                    let sent = state
                        .stack
                        .send(self.id, to, len, |bytes| from.take(bytes).map_err(|_| Error::Fault));
                    network().transmit(state, ends_burst || sent != Ok(len));
                    sent
                })?)
            })
        })
    }
}

impl Socket {
    /// Waits, as `SO_LINGER` asks, until the peer has everything that was sent.
    #[cold]
    fn linger(&self, limit: Duration) {
        let deadline = time::after(limit.as_nanos() as u64);
        let is_owed = || {
            network()
                .with_flush(|state| state.stack.unacknowledged(self.id).is_ok_and(|len| len > 0))
        };
        while is_owed() && machine::now() < deadline && !signal::is_held() {
            network().wait(&Waiter::default(), time::after(MILLISECOND));
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Ok(Options { linger: Some(limit), .. }) =
            network().with(|state| state.stack.options(self.id))
        {
            self.linger(limit);
        }
        network().with_flush(|state| state.close(self.id, self.token));
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::WouldBlock => EAGAIN,
            Error::InProgress => EINPROGRESS,
            Error::Already => EALREADY,
            Error::IsConnected => EISCONN,
            Error::NotConnected => ENOTCONN,
            Error::DestinationRequired => EDESTADDRREQ,
            Error::AddressInUse => EADDRINUSE,
            Error::AddressNotAvailable => EADDRNOTAVAIL,
            Error::FamilyNotSupported => EAFNOSUPPORT,
            Error::ConnectionRefused => ECONNREFUSED,
            Error::ConnectionReset => ECONNRESET,
            Error::ConnectionAborted => ECONNABORTED,
            Error::BrokenPipe => EPIPE,
            Error::TimedOut => ETIMEDOUT,
            Error::NetworkUnreachable => ENETUNREACH,
            Error::HostUnreachable => EHOSTUNREACH,
            Error::MessageTooLong => EMSGSIZE,
            Error::AccessDenied => EACCES,
            Error::NoBuffers => ENOBUFS,
            Error::NotSupported => EOPNOTSUPP,
            Error::BadSocket => EBADF,
            Error::Fault => EFAULT,
            _ => EINVAL,
        }
    }
}

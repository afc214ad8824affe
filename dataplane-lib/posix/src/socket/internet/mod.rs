//! TCP and UDP sockets: blocking, flags and errno, over the stack's calls.

mod address;
mod options;

use super::address::Address;
use super::message::{Incoming, Outgoing};
use super::{Call, Endpoint, Family, Identity, Opened};
use crate::edge::{arena::application, machine};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::network::{Network, State};
use crate::time::{self, MILLISECOND};
use crate::wait::{Waiter, Watchers};
use crate::{process, signal};
use alloc::{sync::Arc, vec::Vec};
use arrakis_abi::filter;
use arrakis_net::{Error, Options, Protocol, Shutdown, SocketId};
use core::time::Duration;
use linux_raw_sys::general::{EPOLLIN, EPOLLOUT, EPOLLRDNORM, EPOLLWRNORM};
use linux_raw_sys::net::*;

/// Replies leave together in bursts of up to this many, so that the peer works while the rest are made.
const BURST: u32 = 16;

pub struct Socket {
    id: SocketId,
    token: usize,
    protocol: Protocol,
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

/// A program may spin on a call that gives EAGAIN, and never wait. What this takes in, the next call finds.
pub(super) fn keep_moving() {
    if process::thread().replies_due.get() <= 1 {
        network().poll();
    }
}

/// Has the `count` sends that `work` makes leave together.
pub(super) fn in_one_burst<T>(count: u32, work: impl FnOnce() -> T) -> T {
    let replies_due = &process::thread().replies_due;
    let after = replies_due.replace(count).saturating_sub(1);
    let outcome = work();
    replies_due.set(after);
    network().flush();
    outcome
}

pub(super) fn open(kind: u32, number: u32) -> Result<Opened> {
    let (protocol, own_number) = match kind {
        SOCK_STREAM => (Protocol::Tcp, IPPROTO_TCP),
        SOCK_DGRAM => (Protocol::Udp, IPPROTO_UDP),
        _ => return Err(ESOCKTNOSUPPORT),
    };
    require(number == 0 || number == own_number as u32, EPROTONOSUPPORT)?;
    Ok(network().with(|state| {
        let id = state.stack.socket(protocol);
        Socket::adopt(state, id, protocol)
    }))
}

impl Socket {
    fn adopt(state: &mut State, id: SocketId, protocol: Protocol) -> Opened {
        let watchers = Arc::<Watchers>::default();
        let token = state.watch(id, watchers.clone());
        (Endpoint::Internet(Self { id, token, protocol }), watchers)
    }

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

impl Family for Socket {
    fn identity(&self) -> Identity {
        let (kind, protocol) = match self.protocol {
            Protocol::Tcp => (SOCK_STREAM, IPPROTO_TCP),
            Protocol::Udp => (SOCK_DGRAM, IPPROTO_UDP),
        };
        Identity { domain: AF_INET, kind, protocol: protocol as u32 }
    }

    #[inline]
    fn readiness(&self) -> u32 {
        events(network().with(|state| state.stack.readiness(self.id)))
    }

    fn bytes_readable(&self) -> Result<usize> {
        Ok(network().with(|state| state.stack.bytes_readable(self.id))?)
    }

    fn bind(&self, address: &[u8]) -> Result<()> {
        let local = address::decode(address)?.ok_or(EAFNOSUPPORT)?;
        let protocol = match self.protocol {
            Protocol::Tcp => filter::Protocol::Tcp,
            Protocol::Udp => filter::Protocol::Udp,
        };
        let is_private = local.ip().is_loopback() || local.port() == 0;
        require(is_private || application().grant.allows_port(protocol, local.port()), EACCES)?;
        network().reach(local.ip())?;
        Ok(network().with(|state| state.stack.bind(self.id, local))?)
    }

    fn listen(&self, backlog: u32) -> Result<()> {
        network().reach(network().with(|state| state.stack.local_addr(self.id))?.ip())?;
        Ok(network().with(|state| state.stack.listen(self.id, backlog as usize))?)
    }

    fn accept(&self) -> Result<(Opened, Address)> {
        network().with(|state| {
            let (id, peer) = state.stack.accept(self.id)?;
            Ok((Self::adopt(state, id, Protocol::Tcp), address::encode(peer)))
        })
    }

    fn connect(&self, call: Call, address: &[u8]) -> Result<()> {
        let Some(peer) = address::decode(address)? else {
            return Ok(network().with_flush(|state| state.stack.disconnect(self.id))?);
        };
        network().reach(peer.ip())?;
        let attempt = || {
            network().with_flush(|state| state.stack.connect(self.id, peer)).map_err(Errno::from)
        };
        if !call.may_wait() {
            return attempt();
        }
        let connected = call.persist(WRITABLE, || match attempt() {
            Err(EINPROGRESS | EALREADY) => Err(EAGAIN),
            outcome => outcome,
        });
        if connected == Err(EAGAIN) { Err(EINPROGRESS) } else { connected }
    }

    fn shutdown(&self, read: bool, write: bool) -> Result<()> {
        let how = match (read, write) {
            (true, true) => Shutdown::Both,
            (true, false) => Shutdown::Read,
            (false, _) => Shutdown::Write,
        };
        Ok(network().with_flush(|state| state.stack.shutdown(self.id, how))?)
    }

    fn local_address(&self) -> Result<Address> {
        Ok(address::encode(network().with(|state| state.stack.local_addr(self.id))?))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(address::encode(network().with(|state| state.stack.peer_addr(self.id))?))
    }

    #[inline]
    fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize> {
        require(!call.has(MSG_ERRQUEUE), EAGAIN)?;
        require(!call.has(MSG_OOB), EINVAL)?;
        let receive = |to: &mut Buffers| {
            call.persist(READABLE, || {
                let put = |bytes: &[u8]| to.put(bytes).map_err(|_| Error::Fault);
                Ok(network().with(|state| match call.has(MSG_PEEK) {
                    false => state.stack.recv(self.id, put),
                    true => state.stack.peek(self.id, put),
                })?)
            })
        };
        let received = receive(to)?;
        if let Some(sender) = received.from {
            message.set_sender(|| address::encode(sender))?;
            message.flags |= if received.full_len > received.len { MSG_TRUNC } else { 0 };
            return Ok(if call.has(MSG_TRUNC) { received.full_len } else { received.len });
        }
        let wants_all = call.flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
        if wants_all && received.len > 0 && to.remaining() > 0 {
            return Ok(received.len + to.drain(|to| Ok(receive(to)?.len)).unwrap_or(0));
        }
        Ok(received.len)
    }

    #[inline]
    fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize> {
        require(!call.has(MSG_OOB), EOPNOTSUPP)?;
        require(message.controls().next().is_none(), EINVAL)?;
        let is_addressed = !message.to.is_empty() && self.protocol == Protocol::Udp;
        let to = if is_addressed { address::decode(message.to)? } else { None };
        to.map(|to| network().reach(to.ip())).transpose()?;
        // A server answers the events of one `epoll_wait` one after another, so the last answer, or any
        // wait, sends them all with one write to the card.
        let replies_due = &process::thread().replies_due;
        replies_due.set(replies_due.get().saturating_sub(1));
        let ends_burst = replies_due.get().is_multiple_of(BURST);
        from.drain(|from| {
            call.persist(WRITABLE, || {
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

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        options::set(self, (level, name), value)
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        options::get(self, (level, name))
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

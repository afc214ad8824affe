//! TCP and UDP sockets: blocking, flags and errno, over the stack's calls.

mod address;
mod bursts;
mod datagram;
mod options;
mod stream;

pub(super) use bursts::{in_one_burst, keep_moving};

use super::address::Address;
use super::message::{Incoming, Outgoing};
use super::{Call, Endpoint, Family, Identity, Opened};
use crate::edge::{arena::application, machine};
use crate::errno::*;
use crate::file::WRITABLE;
use crate::file::buffers::Buffers;
use crate::network::{Network, State};
use crate::signal;
use crate::time::{self, MILLISECOND};
use crate::wait::{Waiter, Watchers};
use alloc::{sync::Arc, vec::Vec};
use arrakis_abi::filter;
use arrakis_net::{End, Error, Families, Options, Protocol, Shutdown, SocketId};
use core::time::Duration;
use linux_raw_sys::general::{EPOLLIN, EPOLLOUT, EPOLLRDNORM, EPOLLWRNORM};
use linux_raw_sys::net::*;
use options::Notes;

pub struct Socket {
    id: SocketId,
    token: usize,
    domain: u32,
    protocol: Protocol,
    notes: Notes,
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

pub(super) fn open(domain: u32, kind: u32, number: u32) -> Result<Opened> {
    let (protocol, own_number) = match kind {
        SOCK_STREAM => (Protocol::Tcp, IPPROTO_TCP),
        SOCK_DGRAM => (Protocol::Udp, IPPROTO_UDP),
        _ => return Err(ESOCKTNOSUPPORT),
    };
    require(number == 0 || number == own_number as u32, EPROTONOSUPPORT)?;
    network().with(|state| {
        let id = state.stack.socket(protocol);
        if domain == AF_INET6 {
            let mut options = Options::default();
            options.families = Families::Both;
            state.stack.set_options(id, options)?;
        }
        Ok(Socket::adopt(state, id, domain, protocol, Notes::default()))
    })
}

impl Socket {
    fn adopt(
        state: &mut State,
        id: SocketId,
        domain: u32,
        protocol: Protocol,
        notes: Notes,
    ) -> Opened {
        let watchers = Arc::<Watchers>::default();
        let token = state.watch(id, watchers.clone());
        (Endpoint::Internet(Self { id, token, domain, protocol, notes }), watchers)
    }

    /// As on Linux, an IPv6 datagram socket also takes a peer's `sockaddr_in`.
    #[inline(always)]
    fn peer(&self, bytes: &[u8]) -> Result<Option<End>> {
        let is_ipv4 = self.protocol == Protocol::Udp && super::address::split(bytes)?.0 == AF_INET;
        address::decode(bytes, if is_ipv4 { AF_INET } else { self.domain })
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
            network().wait(&Waiter::default(), machine::now(), time::after(MILLISECOND));
        }
    }
}

impl Family for Socket {
    fn identity(&self) -> Identity {
        let (kind, protocol) = match self.protocol {
            Protocol::Tcp => (SOCK_STREAM, IPPROTO_TCP),
            Protocol::Udp => (SOCK_DGRAM, IPPROTO_UDP),
        };
        Identity { domain: self.domain, kind, protocol: protocol as u32 }
    }

    #[inline]
    fn readiness(&self) -> u32 {
        events(network().with_inlined(|state| state.stack.readiness(self.id)))
    }

    fn bytes_readable(&self) -> Result<usize> {
        Ok(network().with(|state| state.stack.bytes_readable(self.id))?)
    }

    fn bind(&self, address: &[u8]) -> Result<()> {
        let local = address::decode(address, self.domain)?.ok_or(EAFNOSUPPORT)?;
        let protocol = match self.protocol {
            Protocol::Tcp => filter::Protocol::Tcp,
            Protocol::Udp => filter::Protocol::Udp,
        };
        let is_private = local.ip.is_loopback() || local.port == 0;
        require(is_private || application().grant.allows_port(protocol, local.port), EACCES)?;
        network().reach(local.ip)?;
        Ok(network().with(|state| state.stack.bind(self.id, local.into()))?)
    }

    fn listen(&self, backlog: u32) -> Result<()> {
        network().reach(network().with(|state| state.stack.local_addr(self.id))?.ip().into())?;
        Ok(network().with(|state| state.stack.listen(self.id, backlog as usize))?)
    }

    fn accept(&self) -> Result<(Opened, Address)> {
        network().with(|state| {
            let (id, peer) = state.stack.accept(self.id)?;
            let opened = Self::adopt(state, id, self.domain, Protocol::Tcp, self.notes.clone());
            Ok((opened, address::encode(peer.into(), self.domain)))
        })
    }

    fn connect(&self, call: Call, address: &[u8]) -> Result<()> {
        let Some(peer) = self.peer(address)? else {
            return Ok(network().with_flush(|state| state.stack.disconnect(self.id))?);
        };
        network().reach(peer.ip)?;
        let attempt = || {
            network()
                .with_flush(|state| state.stack.connect(self.id, peer.into()))
                .map_err(Errno::from)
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
        Ok(address::encode(
            network().with(|state| state.stack.local_addr(self.id))?.into(),
            self.domain,
        ))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(address::encode(
            network().with(|state| state.stack.peer_addr(self.id))?.into(),
            self.domain,
        ))
    }

    #[inline(always)]
    fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize> {
        require(!call.has(MSG_ERRQUEUE), EAGAIN)?;
        match self.protocol {
            Protocol::Tcp => self.read_stream(call, to),
            Protocol::Udp => self.read_datagram(call, to, message),
        }
    }

    #[inline(always)]
    fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize> {
        match self.protocol {
            Protocol::Tcp => self.write_stream(call, from, message),
            Protocol::Udp => self.write_datagram(call, from, message),
        }
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.set((level, name), value)
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        self.get((level, name))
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
    #[cold]
    #[inline(never)]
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

//! Unix sockets, between the processes of one application.

mod end;
mod names;
mod transfer;

pub use names::Names;

use super::address::{self, Address};
use super::message::{Incoming, Outgoing};
use super::options::{decode, encode};
use super::{Call, Endpoint, Family, Identity, Opened};
use crate::edge::{arena, lock::Lock};
use crate::errno::*;
use crate::file::buffers::Buffers;
use crate::file::{READABLE, WRITABLE};
use crate::process;
use alloc::{boxed::Box, sync::Arc, vec::Vec};
use end::{CAPACITY, End, State};
use linux_raw_sys::net::*;

/// With the name that it holds, if it does.
pub struct Socket(Arc<End>, Box<Lock<Option<names::Key>>>);

fn own_credentials() -> [u32; 3] {
    let own = process::users::credentials();
    [process::current().pid(), own.user.effective, own.group.effective]
}

fn new_end(kind: u32, protocol: u32) -> Result<Arc<End>> {
    require(matches!(protocol, 0 | AF_UNIX), EPROTONOSUPPORT)?;
    require(matches!(kind, SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET), ESOCKTNOSUPPORT)?;
    Ok(End::new(kind, State::default()))
}

pub fn open(kind: u32, protocol: u32) -> Result<Opened> {
    Ok(Socket::new(new_end(kind, protocol)?).opened())
}

pub fn open_pair(kind: u32, protocol: u32) -> Result<[Opened; 2]> {
    let (ends, credentials) =
        ([new_end(kind, protocol)?, new_end(kind, protocol)?], own_credentials());
    for (own, other) in [(0, 1), (1, 0)] {
        let mut state = ends[own].state.lock();
        (state.peer, state.credentials) = (Some(ends[other].clone()), Some(credentials));
    }
    Ok(ends.map(|end| Socket::new(end).opened()))
}

impl Socket {
    fn new(end: Arc<End>) -> Self {
        Self(end, Box::default())
    }

    fn opened(self) -> Opened {
        let watchers = self.0.watchers.clone();
        (Endpoint::Unix(self), watchers)
    }

    /// Queues a connection at `listener`, if there is room.
    fn approach(&self, listener: &End) -> Result<()> {
        arena::has_room()?;
        let credentials = Some(own_credentials());
        let mut state = listener.state.lock();
        require(state.backlog.is_some() && !state.no_input, ECONNREFUSED)?;
        require(state.has_room(&self.0), EAGAIN)?;
        let server = End::new(self.0.kind, State::default());
        let mut accepted = server.state.lock();
        (accepted.name, accepted.peer) = (state.name.clone(), Some(self.0.clone()));
        accepted.credentials = credentials;
        drop(accepted);
        state.connections.push_back(Self::new(server.clone()));
        let credentials = state.credentials;
        drop(state);

        let mut own = self.0.state.lock();
        (own.peer, own.credentials) = (Some(server), credentials);
        drop(own);
        listener.watchers.notify(READABLE);
        self.0.watchers.notify(WRITABLE);
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.1.get_mut().iter().for_each(names::unbind);
        self.0.close();
    }
}

impl Family for Socket {
    fn identity(&self) -> Identity {
        Identity { domain: AF_UNIX, kind: self.0.kind, protocol: 0 }
    }

    fn readiness(&self) -> u32 {
        self.0.readiness()
    }

    fn bytes_readable(&self) -> Result<usize> {
        let state = self.0.state.lock();
        require(state.backlog.is_none(), EINVAL)?;
        let packets =
            state.inbox.iter().take(if self.0.has_connections() { usize::MAX } else { 1 });
        Ok(packets.map(|packet| packet.bytes.len() - packet.taken).sum())
    }

    fn bind(&self, address: &[u8]) -> Result<()> {
        let mut held = self.1.lock();
        require(self.0.state.lock().name.0.is_none(), EINVAL)?;
        let (name, key) = names::bind(&self.0, address)?;
        (self.0.state.lock().name, *held) = (name, Some(key));
        Ok(())
    }

    fn listen(&self, backlog: u32) -> Result<()> {
        require(self.0.has_connections(), EOPNOTSUPP)?;
        let credentials = own_credentials();
        let mut state = self.0.state.lock();
        require(state.name.0.is_some() && state.peer.is_none(), EINVAL)?;
        (state.backlog, state.credentials) = (Some(backlog as usize), Some(credentials));
        state.wake_senders();
        Ok(())
    }

    fn accept(&self) -> Result<(Opened, Address)> {
        require(self.0.has_connections(), EOPNOTSUPP)?;
        let mut state = self.0.state.lock();
        let none = if state.backlog.is_none() || state.no_input { EINVAL } else { EAGAIN };
        let connection = state.connections.pop_front().ok_or(none)?;
        state.wake_senders();
        drop(state);
        let peer = connection.peer_address()?;
        Ok((connection.opened(), peer))
    }

    fn connect(&self, call: Call, address: &[u8]) -> Result<()> {
        if !self.0.has_connections() {
            let parts = address::split(address)?.0 == AF_UNSPEC;
            let peer = (!parts).then(|| names::find(self.0.kind, address)).transpose()?;
            self.0.state.lock().peer = peer;
            return Ok(());
        }
        let listener = names::find(self.0.kind, address)?;
        require(self.0.peer().is_err(), EISCONN)?;
        require(self.0.state.lock().backlog.is_none(), EINVAL)?;
        call.persist(WRITABLE, || self.approach(&listener))
    }

    fn shutdown(&self, read: bool, write: bool) -> Result<()> {
        self.0.shut(read, write, false);
        if let Some(peer) = self.0.peer().ok().filter(|_| self.0.has_connections()) {
            peer.shut(write, read, false);
        }
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(self.0.state.lock().name.address())
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(self.0.peer()?.state.lock().name.address())
    }

    fn send(&self, call: Call, from: &mut Buffers, message: &Outgoing) -> Result<usize> {
        self.0.send(call, from, message)
    }

    fn receive(&self, call: Call, to: &mut Buffers, message: &mut Incoming) -> Result<usize> {
        self.0.receive(call, to, message)
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        require(level == SOL_SOCKET, EOPNOTSUPP)?;
        // Hints, or of no effect on a Unix socket of Linux's either.
        let is_idle =
            matches!(name, SO_REUSEADDR | SO_KEEPALIVE | SO_LINGER | SO_RCVBUF | SO_SNDBUF);
        decode::<u32>(value).and(require(is_idle, ENOPROTOOPT))
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        require(level == SOL_SOCKET, EOPNOTSUPP)?;
        let mut state = self.0.state.lock();
        match name {
            SO_ERROR => encode(u32::from(core::mem::take(&mut state.reset)) * ECONNRESET.0 as u32),
            SO_ACCEPTCONN => encode(u32::from(state.backlog.is_some())),
            SO_PEERCRED => encode(state.credentials.unwrap_or([0, u32::MAX, u32::MAX])),
            SO_RCVBUF | SO_SNDBUF => encode(CAPACITY as u32),
            SO_LINGER => encode([0u32; 2]),
            _ => Err(ENOPROTOOPT),
        }
    }
}

//! Opening, connecting and closing sockets.

use core::net::SocketAddr;
use core::time::Duration;

use arrakis_queue::link::Link;

use super::Stack;
use crate::socket::{Index, Kind};
use crate::tcp::{Connection, Listener, Owner};
use crate::udp::Udp;
use crate::wire::{End, Flow};
use crate::{Error, Memory, Options, Protocol, Result, Shutdown, SocketId};

impl<L: Link, M: Memory> Stack<L, M> {
    pub fn socket(&mut self, protocol: Protocol) -> SocketId {
        let kind = match protocol {
            Protocol::Tcp => Kind::Unconnected,
            Protocol::Udp => Kind::Udp(Udp::default()),
        };
        let index = self.sockets.insert(kind, Options::default());
        self.sockets.id(index)
    }

    /// Starts to listen, or changes the backlog. One above 4,096 is cut to that.
    pub fn listen(&mut self, id: SocketId, backlog: usize) -> Result<()> {
        match self.sockets.get(id)?.kind {
            Kind::Unconnected => {
                let address = self.ensure_bound(id.index)?;
                if self.ports.conflicts(&self.sockets, id.index, address) {
                    return Err(Error::AddressInUse);
                }
                self.sockets[id.index].kind = Kind::Listener(Listener::default());
            }
            Kind::Udp(_) => return Err(Error::NotSupported),
            _ => {}
        }
        self.sockets.listener(id.index).ok_or(Error::Invalid)?.set_backlog(backlog);
        Ok(())
    }

    pub fn is_listening(&self, id: SocketId) -> bool {
        self.sockets.get(id).is_ok_and(|socket| matches!(socket.kind, Kind::Listener(_)))
    }

    /// The oldest connection in the backlog, and its peer.
    pub fn accept(&mut self, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        let index = match &mut self.sockets.get_mut(id)?.kind {
            Kind::Listener(listener) => listener.ready.pop_front().ok_or(Error::WouldBlock)?,
            Kind::Udp(_) => return Err(Error::NotSupported),
            _ => return Err(Error::Invalid),
        };
        let connection = self.sockets.connection(index).ok_or(Error::ConnectionAborted)?;
        connection.owner = Owner::Program;
        let peer = connection.flow.remote.into();
        Ok((self.sockets.id(index), peer))
    }

    /// Sets a UDP socket's peer, or starts a TCP handshake and returns [`Error::InProgress`]. Once the
    /// socket is writable, calling again tells how the handshake went, as does `take_error`.
    pub fn connect(&mut self, id: SocketId, to: SocketAddr) -> Result<()> {
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Udp(_) => {
                let flow = self.datagram_flow(id.index, self.sockets[id.index].end(to)?)?;
                self.set_datagram_peer(id, Some(flow))
            }
            Kind::Unconnected => {
                self.start_handshake(id.index, to)?;
                Err(Error::InProgress)
            }
            Kind::Connection(connection) if connection.owner == Owner::Connector => {
                if connection.is_handshaking() {
                    return Err(Error::Already);
                } else if connection.was_established() {
                    connection.owner = Owner::Program;
                    return Ok(());
                }
                let error = connection.error.unwrap_or(Error::ConnectionAborted);
                self.forget_connection(id.index);
                Err(error)
            }
            _ => Err(Error::IsConnected),
        }
    }

    /// Makes a UDP socket forget its peer. A TCP socket resets its connection, or stops listening, and
    /// can be used again.
    pub fn disconnect(&mut self, id: SocketId) -> Result<()> {
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Udp(_) => return self.set_datagram_peer(id, None),
            Kind::Connection(connection) => {
                connection.reset(Error::ConnectionReset, &mut self.host);
                self.finish(id.index);
                self.forget_connection(id.index);
            }
            _ => self.stop_listening(id.index),
        }
        self.notify_all(id.index);
        self.run_loopback();
        Ok(())
    }

    fn forget_connection(&mut self, index: Index) {
        let kind = core::mem::replace(&mut self.sockets[index].kind, Kind::Unconnected);
        if let Some(region) = kind.into_region() {
            self.host.pool.give(region, self.host.output.now);
        }
    }

    /// Shutting a listener down for reading ends its listening, and resets its backlog.
    pub fn shutdown(&mut self, id: SocketId, how: Shutdown) -> Result<()> {
        let (read, write) = (how != Shutdown::Write, how != Shutdown::Read);
        let mut result = Ok(());
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Listener(_) if read => self.stop_listening(id.index),
            Kind::Listener(_) => return Ok(()),
            Kind::Connection(connection) if connection.is_handshaking() => {
                connection.reset(Error::ConnectionReset, &mut self.host);
                self.finish(id.index);
            }
            Kind::Connection(connection) if !connection.is_finished => {
                if read {
                    connection.close_read();
                }
                if write {
                    connection.close_write(&mut self.host);
                    self.mark_dirty(id.index);
                }
            }
            Kind::Udp(udp) => {
                // Linux wakes the readers of an unconnected socket, and fails all the same.
                udp.read_closed |= read;
                udp.write_closed |= write;
                result = udp.flow.map(drop).ok_or(Error::NotConnected);
            }
            _ => return Err(Error::NotConnected),
        }
        self.notify_all(id.index);
        self.run_loopback();
        result
    }

    /// Returns at once. A connection lives on until it has delivered its data, unless it has unread
    /// data or a linger time of zero: then it is reset.
    pub fn close(&mut self, id: SocketId) -> Result<()> {
        let (index, socket) = (id.index, self.sockets.get_mut(id)?);
        let is_abortive = socket.options.linger == Some(Duration::ZERO);
        self.ports.unbind(index, socket);
        self.sockets.disown(index);
        match self.sockets.connection(index) {
            None => {
                self.stop_listening(index);
                self.free(index);
            }
            Some(connection) if connection.is_finished || connection.is_handshaking() => {
                self.abandon(index);
            }
            Some(connection) if is_abortive || connection.unread() > 0 => {
                // What was written goes first, as it would have without batching.
                self.service(index);
                self.abandon(index);
            }
            Some(connection) => {
                connection.owner = Owner::Nobody;
                connection.close_write(&mut self.host);
                self.mark_dirty(index);
            }
        }
        self.run_loopback();
        Ok(())
    }

    fn set_datagram_peer(&mut self, id: SocketId, flow: Option<Flow>) -> Result<()> {
        let Kind::Udp(udp) = &mut self.sockets.get_mut(id)?.kind else {
            return Err(Error::NotSupported);
        };
        udp.flow = flow;
        Ok(())
    }

    fn start_handshake(&mut self, index: Index, to: SocketAddr) -> Result<()> {
        let socket = &self.sockets[index];
        let to = socket.admit(socket.end(to)?, Error::NetworkUnreachable)?;
        let flow = self.choose_flow(socket.address(), to)?;
        let (socket, host) = (&mut self.sockets[index], &mut self.host);
        let first = host.first_seq(flow);
        let connection = Connection::new(flow, Owner::Connector, &socket.options, first, host);
        socket.kind = Kind::Connection(connection.ok_or(Error::NoBuffers)?);
        self.list(flow, index);
        self.mark_dirty(index);
        self.run_loopback();
        Ok(())
    }

    /// A port that is chosen here is not bound: it may serve again for another peer.
    fn choose_flow(&mut self, bound: End, to: End) -> Result<Flow> {
        let flow = self.route(bound, to)?;
        if to.ip.is_multicast() || self.host.output.routes.is_broadcast(to.ip) {
            return Err(Error::NetworkUnreachable);
        } else if to.port == 0 {
            return Err(Error::ConnectionRefused);
        }
        let is_free = |flow: &Flow| flow.local != flow.remote && !self.flows.contains_key(flow);
        let chosen = if bound.port == 0 {
            let from = |port| Flow { local: End { port, ..flow.local }, ..flow };
            self.ports.unbound(Protocol::Tcp, self.host.random.next()).map(from).find(is_free)
        } else {
            Some(flow).filter(is_free)
        };
        chosen.ok_or(Error::AddressNotAvailable)
    }

    fn stop_listening(&mut self, index: Index) {
        let Some(listener) = self.sockets.listener(index).map(core::mem::take) else { return };
        self.sockets[index].kind = Kind::Unconnected;
        for connection in listener.into_connections() {
            self.abandon(connection);
        }
    }
}

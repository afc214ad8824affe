//! A socket's addresses and options.

use core::net::SocketAddr;

use arrakis_queue::link::Link;

use super::Stack;
use crate::socket::{Index, Kind, Socket};
use crate::wire::{End, Flow, Ip};
use crate::{Error, Families, Memory, Options, Path, Result, SocketId};

impl Socket {
    /// Where it is bound, or its family's wildcard and port zero.
    pub(super) fn address(&self) -> End {
        let ip = if self.options.families == Families::Ipv4 { Ip::v4(0) } else { Ip::ANY };
        self.bound.unwrap_or(End { ip, port: 0 })
    }

    /// An address in the form that flows have. An IPv4 socket takes none of IPv6, mapped or not.
    pub(super) fn end(&self, address: SocketAddr) -> Result<End> {
        let is_foreign = self.options.families == Families::Ipv4 && address.is_ipv6();
        if is_foreign { Err(Error::FamilyNotSupported) } else { Ok(address.into()) }
    }

    /// `refusal` is for a family that the socket excludes.
    #[inline]
    pub(super) fn admit(&self, end: End, refusal: Error) -> Result<End> {
        if self.options.families.include(end.ip) { Ok(end) } else { Err(refusal) }
    }
}

impl<L: Link, M: Memory> Stack<L, M> {
    /// Port zero asks for an ephemeral port.
    pub fn bind(&mut self, id: SocketId, address: SocketAddr) -> Result<()> {
        let socket = self.sockets.get(id)?;
        let address = socket.admit(socket.end(address)?, Error::Invalid)?;
        if self.host.output.routes.is_peer(address.ip) {
            return Err(Error::AddressNotAvailable);
        }
        if socket.bound.is_some() || matches!(socket.kind, Kind::Connection(_)) {
            return Err(Error::Invalid);
        }
        self.bind_to(id.index, address).map(drop)
    }

    pub fn local_addr(&self, id: SocketId) -> Result<SocketAddr> {
        let socket = self.sockets.get(id)?;
        let local = match &socket.kind {
            Kind::Connection(connection) => Some(connection.flow.local),
            Kind::Udp(udp) => udp.flow.map(|flow| flow.local),
            _ => None,
        };
        Ok(local.unwrap_or(socket.address()).into())
    }

    pub fn peer_addr(&self, id: SocketId) -> Result<SocketAddr> {
        let flow = match &self.sockets.get(id)?.kind {
            Kind::Connection(connection) if connection.is_finished => None,
            Kind::Connection(connection) => connection.was_established().then_some(connection.flow),
            Kind::Udp(udp) => udp.flow,
            _ => None,
        };
        flow.map(|flow| flow.remote.into()).ok_or(Error::NotConnected)
    }

    pub fn options(&self, id: SocketId) -> Result<Options> {
        Ok(self.sockets.get(id)?.options)
    }

    /// The hop limit and the three keep-alive figures may not be zero.
    pub fn set_options(&mut self, id: SocketId, options: Options) -> Result<()> {
        let socket = self.sockets.get_mut(id)?;
        let Options { keep_idle, keep_interval, keep_count, hop_limit, .. } = options;
        let is_placed = socket.bound.is_some() || matches!(socket.kind, Kind::Connection(_));
        if [keep_idle, keep_interval, keep_count.into(), hop_limit.into()].contains(&0)
            || is_placed && options.families != socket.options.families
        {
            return Err(Error::Invalid);
        }
        socket.options = options;
        if let Kind::Connection(connection) = &mut socket.kind {
            connection.configure(&options);
            self.mark_dirty(id.index);
            self.run_loopback();
        }
        Ok(())
    }

    /// Only a TCP socket that has tried to connect has one.
    pub fn path(&self, id: SocketId) -> Result<Path> {
        match &self.sockets.get(id)?.kind {
            Kind::Connection(connection) => Ok(connection.path()),
            _ => Err(Error::NotConnected),
        }
    }

    /// SO_ERROR: the error that no call has reported yet.
    pub fn take_error(&mut self, id: SocketId) -> Result<Option<Error>> {
        Ok(match &mut self.sockets.get_mut(id)?.kind {
            Kind::Connection(connection) => connection.error.take(),
            Kind::Udp(udp) => udp.error.take(),
            _ => None,
        })
    }

    fn bind_to(&mut self, index: Index, mut address: End) -> Result<End> {
        if address.port == 0 {
            let (protocol, random) = (self.sockets[index].protocol(), self.host.random.next());
            address.port =
                self.ports.unbound(protocol, random).next().ok_or(Error::AddressInUse)?;
        } else if self.ports.conflicts(&self.sockets, index, address) {
            return Err(Error::AddressInUse);
        }
        self.ports.bind(index, &mut self.sockets[index], address);
        Ok(address)
    }

    #[inline]
    pub(super) fn ensure_bound(&mut self, index: Index) -> Result<End> {
        let socket = &self.sockets[index];
        match socket.bound {
            Some(bound) => Ok(bound),
            None => self.bind_to(index, socket.address()),
        }
    }

    /// The flow that a socket bound to `local` uses to reach `remote`.
    #[inline(always)]
    pub(super) fn route(&self, local: End, mut remote: End) -> Result<Flow> {
        let (output, own) = (&self.host.output, local.ip);
        if remote.ip.is_unspecified() {
            remote.ip = if output.routes.is_local(own) { own } else { remote.ip.localhost() };
        }
        if output.link.is_none() && !output.routes.is_local(remote.ip) {
            return Err(Error::NetworkUnreachable);
        }
        Ok(Flow { local: End { ip: output.routes.source(own, remote.ip)?, ..local }, remote })
    }
}

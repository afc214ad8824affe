//! A socket's addresses and options.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use arrakis_queue::link::Link;

use super::Stack;
use crate::ip::localhost;
use crate::socket::{Index, Kind, Socket};
use crate::wire::Flow;
use crate::{Error, Families, Memory, Options, Path, Result, SocketId};

impl Socket {
    /// Where it is bound, or its family's wildcard and port zero.
    pub(super) fn address(&self) -> SocketAddr {
        let any: IpAddr = match self.options.families {
            Families::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
            Families::Ipv6 | Families::Both => Ipv6Addr::UNSPECIFIED.into(),
        };
        self.bound.unwrap_or((any, 0).into())
    }

    /// An address in the form that flows have. `refusal` is for IPv4 on a socket that excludes it.
    #[inline(always)]
    fn admit(&self, address: SocketAddr, refusal: Error) -> Result<SocketAddr> {
        let ip = address.ip().to_canonical();
        match self.options.families {
            Families::Ipv4 if address.is_ipv6() => Err(Error::FamilyNotSupported),
            families if families.include(ip) => Ok((ip, address.port()).into()),
            _ => Err(refusal),
        }
    }
}

impl<L: Link, M: Memory> Stack<L, M> {
    /// Port zero asks for an ephemeral port.
    pub fn bind(&mut self, id: SocketId, address: SocketAddr) -> Result<()> {
        let socket = self.sockets.get(id)?;
        let address = socket.admit(address, Error::Invalid)?;
        if self.host.output.routes.is_peer(address.ip()) {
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
        Ok(local.unwrap_or(socket.address()))
    }

    pub fn peer_addr(&self, id: SocketId) -> Result<SocketAddr> {
        let flow = match &self.sockets.get(id)?.kind {
            Kind::Connection(connection) if connection.is_finished => None,
            Kind::Connection(connection) => connection.was_established().then_some(connection.flow),
            Kind::Udp(udp) => udp.flow,
            _ => None,
        };
        flow.map(|flow| flow.remote).ok_or(Error::NotConnected)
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

    fn bind_to(&mut self, index: Index, mut address: SocketAddr) -> Result<SocketAddr> {
        if address.port() == 0 {
            let (protocol, random) = (self.sockets[index].protocol(), self.host.random.next());
            address
                .set_port(self.ports.unbound(protocol, random).next().ok_or(Error::AddressInUse)?);
        } else if self.ports.conflicts(&self.sockets, index, address) {
            return Err(Error::AddressInUse);
        }
        self.ports.bind(index, &mut self.sockets[index], address);
        Ok(address)
    }

    #[inline]
    pub(super) fn ensure_bound(&mut self, index: Index) -> Result<SocketAddr> {
        let socket = &self.sockets[index];
        match socket.bound {
            Some(bound) => Ok(bound),
            None => self.bind_to(index, socket.address()),
        }
    }

    /// Checks that the socket at `index` may talk to `to`, and returns that as a flow has it.
    #[inline(always)]
    pub(super) fn destination(&self, index: Index, to: SocketAddr) -> Result<SocketAddr> {
        self.sockets[index].admit(to, Error::NetworkUnreachable)
    }

    /// The flow that a socket bound to `local` uses to reach `remote`.
    #[inline(always)]
    pub(super) fn route(&self, local: SocketAddr, mut remote: SocketAddr) -> Result<Flow> {
        let (output, own) = (&self.host.output, local.ip());
        if remote.ip().is_unspecified() {
            remote.set_ip(if output.routes.is_local(own) { own } else { localhost(remote.ip()) });
        }
        if output.link.is_none() && !output.routes.is_local(remote.ip()) {
            return Err(Error::NetworkUnreachable);
        }
        Ok(Flow { local: (output.routes.source(own, remote.ip())?, local.port()).into(), remote })
    }
}

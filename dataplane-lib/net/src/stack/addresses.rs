//! A socket's addresses and options.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use arrakis_queue::link::Link;

use super::Stack;
use crate::socket::{Index, Kind};
use crate::wire::Flow;
use crate::{Error, Memory, Options, Result, SocketId};

pub(super) const UNBOUND: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

pub(super) fn ipv4(address: SocketAddr) -> Result<SocketAddrV4> {
    match address {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => Err(Error::FamilyNotSupported),
    }
}

impl<L: Link, M: Memory> Stack<L, M> {
    /// Port zero asks for an ephemeral port.
    pub fn bind(&mut self, id: SocketId, address: SocketAddr) -> Result<()> {
        let socket = self.sockets.get(id)?;
        let address = ipv4(address)?;
        let (routes, ip) = (&self.host.output.routes, *address.ip());
        if routes.is_peer(ip) {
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
        Ok(local.or(socket.bound).unwrap_or(UNBOUND).into())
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
        if [keep_idle, keep_interval, keep_count.into(), hop_limit.into()].contains(&0) {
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

    /// SO_ERROR: the error that no call has reported yet.
    pub fn take_error(&mut self, id: SocketId) -> Result<Option<Error>> {
        Ok(match &mut self.sockets.get_mut(id)?.kind {
            Kind::Connection(connection) => connection.error.take(),
            Kind::Udp(udp) => udp.error.take(),
            _ => None,
        })
    }

    fn bind_to(&mut self, index: Index, mut address: SocketAddrV4) -> Result<SocketAddrV4> {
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

    pub(super) fn ensure_bound(&mut self, index: Index) -> Result<SocketAddrV4> {
        self.sockets[index].bound.map_or_else(|| self.bind_to(index, UNBOUND), Ok)
    }

    /// The flow that a socket bound to `local` uses to reach `remote`.
    pub(super) fn route(&self, mut local: SocketAddrV4, mut remote: SocketAddrV4) -> Result<Flow> {
        let output = &self.host.output;
        if remote.ip().is_unspecified() {
            let is_ours = output.routes.is_local(*local.ip());
            remote.set_ip(if is_ours { *local.ip() } else { Ipv4Addr::LOCALHOST });
        }
        if output.link.is_none() && !output.routes.is_local(*remote.ip()) {
            return Err(Error::NetworkUnreachable);
        }
        local.set_ip(output.routes.source(*local.ip(), *remote.ip())?);
        Ok(Flow { local, remote })
    }
}

//! UDP's way through the stack.

use arrakis_queue::link::Link;

use super::Stack;
use crate::ip::icmp::Obstacle;
use crate::socket::{Index, Kind, Socket};
use crate::types::NEVER;
use crate::wire::{End, Flow, IPV4_HEADER, MTU, UDP_HEADER, max_payload};
use crate::{Datagram, Error, Memory, Protocol, Readiness, Result, SocketId};

impl<L: Link, M: Memory> Stack<L, M> {
    /// False if the sender should be told that the port is closed.
    #[inline(always)]
    pub(super) fn receive_datagram(&mut self, flow: Flow, payload: &[u8]) -> bool {
        if self.host.output.routes.is_broadcast(flow.local.ip) {
            self.deliver_to_all(flow, payload);
        } else if let Some(index) = self.ports.find(&self.sockets, Protocol::Udp, flow) {
            self.deliver(index, flow, payload);
        } else {
            self.host.output.counters.no_socket += 1;
            return false;
        }
        true
    }

    #[inline(never)]
    fn deliver_to_all(&mut self, flow: Flow, payload: &[u8]) {
        let mut nth = 0;
        while let Some(&index) = self.ports.holders(Protocol::Udp, flow.local.port).get(nth) {
            if self.sockets[index].receives(flow) {
                self.deliver(index, flow, payload);
            }
            nth += 1;
        }
    }

    #[inline(always)]
    fn deliver(&mut self, index: Index, flow: Flow, payload: &[u8]) {
        let Some(udp) = self.sockets.udp(index) else { return };
        if udp.deliver(flow, payload, self.host.output.now, &mut self.host.pool) {
            self.notify(index, Readiness::READABLE);
        } else {
            self.host.output.counters.no_room += 1;
        }
    }

    /// As on Linux, a socket hears that its datagram did not arrive only if it is connected, or asks.
    pub(super) fn fail_datagram(&mut self, flow: Flow, obstacle: Obstacle) {
        let Some(index) = self.ports.find(&self.sockets, Protocol::Udp, flow) else { return };
        let asks = self.sockets[index].options.reports_errors;
        match (self.sockets.udp(index), obstacle) {
            (Some(udp), Obstacle::Narrow(_)) => udp.has_narrow_path = true,
            (Some(udp), Obstacle::Unreachable(error)) if asks || udp.flow.is_some() => {
                udp.error = Some(error);
                self.notify(index, Readiness::ERROR);
            }
            _ => {}
        }
    }

    /// The flow from the UDP socket at `index` to `to`. Binds the socket if it is not bound.
    pub(super) fn datagram_flow(&mut self, index: Index, to: End) -> Result<Flow> {
        let to = self.sockets[index].admit(to, Error::NetworkUnreachable)?;
        let bound = self.ensure_bound(index)?;
        let flow = self.route(bound, to)?;
        let is_broadcast = self.host.output.routes.is_broadcast(to.ip);
        if is_broadcast && !self.sockets[index].options.broadcast {
            return Err(Error::AccessDenied);
        }
        Ok(flow)
    }

    /// The flow of a datagram of `len` bytes, if it can be sent now.
    fn clear_to_send(&mut self, index: Index, to: Option<End>, len: usize) -> Result<Flow> {
        let flow = match to {
            Some(to) if to.port == 0 => return Err(Error::Invalid),
            Some(to) => Some(self.datagram_flow(index, to)?),
            None => None,
        };
        let udp = self.sockets.udp(index).ok_or(Error::NotSupported)?;
        let flow = flow.or(udp.flow).ok_or(Error::DestinationRequired)?;
        let output = &self.host.output;
        if len > max_payload(flow.remote.ip) - UDP_HEADER {
            Err(Error::MessageTooLong)
        } else if let Some(error) = udp.error.take() {
            Err(error)
        } else if udp.write_closed {
            Err(Error::BrokenPipe)
        } else if output.is_congested() && !output.routes.is_local(flow.remote.ip) {
            udp.is_held_back = true;
            self.held_back.push(index, ());
            Err(Error::WouldBlock)
        } else {
            Ok(flow)
        }
    }

    /// [`send`](Self::send) for a UDP socket. The link cannot take a frame back, so the datagram is whole before
    /// any of it goes there.
    #[inline(never)]
    pub fn gather_datagram(
        &mut self,
        id: SocketId,
        to: Option<End>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let Kind::Udp(_) = self.sockets.get(id)?.kind else { return Err(Error::NotSupported) };
        self.clear_to_send(id.index, to, len)?;
        let mut scratch = core::mem::take(&mut self.host.scratch);
        scratch.resize(scratch.len().max(len), 0);
        let sent = match if len == 0 { Ok(0) } else { fill(&mut scratch[..len]) } {
            Ok(filled) if filled < len => Err(Error::Fault),
            filled => filled.and_then(|_| self.send_datagram(id, to, &scratch[..len])),
        };
        self.host.scratch = scratch;
        sent
    }

    /// Shows `take` a UDP socket's oldest datagram. There is none once it is shut down for reading, and empty.
    #[inline(always)]
    pub fn read_datagram<T>(
        &mut self,
        id: SocketId,
        consume: bool,
        take: impl FnOnce(Datagram) -> T,
    ) -> Result<Option<T>> {
        let Kind::Udp(udp) = &mut self.sockets.get_mut(id)?.kind else {
            return Err(Error::NotSupported);
        };
        let taken = udp.read(consume)?.map(take);
        if udp.shrink_at() != NEVER {
            self.alarms.ring_by(id.index, udp.shrink_at());
        }
        Ok(taken)
    }

    /// Sends a datagram that is whole already.
    #[inline(always)]
    pub fn send_datagram(
        &mut self,
        id: SocketId,
        to: Option<End>,
        payload: &[u8],
    ) -> Result<usize> {
        let Socket { kind: Kind::Udp(udp), options, .. } = self.sockets.get(id)? else {
            return Err(Error::NotSupported);
        };
        match udp.known_flow(to).filter(|_| !self.host.output.is_congested()) {
            Some(flow) if payload.len() <= MTU - IPV4_HEADER - UDP_HEADER => {
                self.host.output.send_udp(flow, options.marks(), payload, false);
                Ok(payload.len())
            }
            _ => self.route_datagram(id.index, to, payload),
        }
    }

    #[inline(never)]
    fn route_datagram(&mut self, index: Index, to: Option<End>, payload: &[u8]) -> Result<usize> {
        let flow = self.clear_to_send(index, to, payload.len())?;
        let (marks, output) = (self.sockets[index].options.marks(), &mut self.host.output);
        let is_local = output.routes.is_local(flow.remote.ip);
        if let Some(udp) = self.sockets.udp(index).filter(|_| !is_local) {
            output.send_udp(flow, marks, payload, udp.has_narrow_path);
            udp.last_sent = Some(flow).filter(|_| !output.routes.is_broadcast(flow.remote.ip));
        }
        if is_local || output.routes.is_broadcast(flow.remote.ip) {
            self.loop_back(flow, payload);
        }
        Ok(payload.len())
    }

    #[inline(never)]
    fn loop_back(&mut self, flow: Flow, payload: &[u8]) {
        if !self.receive_datagram(flow.reversed(), payload) {
            self.fail_datagram(flow, Obstacle::Unreachable(Error::ConnectionRefused));
        }
    }

    pub(super) fn release_held_back(&mut self) {
        while let Some(index) = self.held_back.pop() {
            if let Some(udp) = self.sockets.udp(index) {
                udp.is_held_back = false;
                self.notify(index, Readiness::WRITABLE);
            }
        }
    }
}

//! UDP's way through the stack.

use core::net::{SocketAddr, SocketAddrV4};

use arrakis_queue::link::Link;
use zerocopy::IntoBytes;

use super::Stack;
use super::addresses::ipv4;
use crate::socket::Index;
use crate::udp::MAX_DATAGRAM;
use crate::wire::{Flow, IP_HEADER, IpHeader, MTU, UDP, UDP_HEADER, UdpHeader, put};
use crate::{Error, Memory, Protocol, Readiness, Result};

impl<L: Link, M: Memory> Stack<L, M> {
    /// False if the sender should be told that the port is closed.
    pub(super) fn receive_datagram(&mut self, flow: Flow, payload: &[u8]) -> bool {
        if self.host.output.routes.is_broadcast(*flow.local.ip()) {
            let mut nth = 0;
            while let Some(&index) = self.ports.holders(Protocol::Udp, flow.local.port()).get(nth) {
                if self.sockets[index].receives(flow) {
                    self.deliver(index, flow.remote, payload);
                }
                nth += 1;
            }
        } else if let Some(index) = self.ports.find(&self.sockets, Protocol::Udp, flow) {
            self.deliver(index, flow.remote, payload);
        } else {
            self.host.output.counters.no_socket += 1;
            return false;
        }
        true
    }

    fn deliver(&mut self, index: Index, from: SocketAddrV4, payload: &[u8]) {
        let Some(udp) = self.sockets.udp(index) else { return };
        if udp.deliver(from, payload, self.host.output.now, &mut self.host.pool) {
            self.notify(index, Readiness::READABLE);
        } else {
            self.host.output.counters.no_room += 1;
        }
    }

    /// As on Linux, only a connected socket hears that its datagram did not arrive.
    pub(super) fn fail_datagram(&mut self, flow: Flow, error: Error) {
        if let Some(index) = self.ports.find(&self.sockets, Protocol::Udp, flow)
            && let Some(udp) = self.sockets.udp(index).filter(|udp| udp.flow.is_some())
        {
            udp.error = Some(error);
            self.notify(index, Readiness::ERROR);
        }
    }

    /// The flow from the UDP socket at `index` to `to`. Binds the socket if it is not bound.
    pub(super) fn datagram_flow(&mut self, index: Index, to: SocketAddrV4) -> Result<Flow> {
        let bound = self.ensure_bound(index)?;
        let flow = self.route(bound, to)?;
        let is_broadcast = self.host.output.routes.is_broadcast(*to.ip());
        if is_broadcast && !self.sockets[index].options.broadcast {
            return Err(Error::AccessDenied);
        }
        Ok(flow)
    }

    pub(super) fn send_datagram(
        &mut self,
        index: Index,
        to: Option<SocketAddr>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let flow = match to.map(ipv4).transpose()? {
            Some(to) if to.port() == 0 => return Err(Error::Invalid),
            Some(to) => Some(self.datagram_flow(index, to)?),
            None => None,
        };
        let udp = self.sockets.udp(index).ok_or(Error::NotSupported)?;
        let flow = flow.or(udp.flow).ok_or(Error::DestinationRequired)?;
        let routes = self.host.output.routes;
        let is_local = routes.is_local(*flow.remote.ip());
        if len > MAX_DATAGRAM {
            return Err(Error::MessageTooLong);
        } else if let Some(error) = udp.error.take() {
            return Err(error);
        } else if udp.write_closed {
            return Err(Error::BrokenPipe);
        } else if !is_local && self.host.output.is_congested() {
            udp.is_held_back = true;
            self.held_back.push(index, ());
            return Err(Error::WouldBlock);
        }

        // The link cannot take a frame back, so the datagram is whole before any of it goes there.
        let mut scratch = core::mem::take(&mut self.host.scratch);
        scratch.resize(scratch.len().max(UDP_HEADER + len), 0);
        let datagram = &mut scratch[..UDP_HEADER + len];
        let filled = if len == 0 { Ok(0) } else { fill(&mut datagram[UDP_HEADER..]) };
        let filled =
            filled.and_then(|filled| if filled < len { Err(Error::Fault) } else { Ok(len) });
        if filled.is_ok() {
            if !is_local {
                self.transmit_datagram(flow, self.sockets[index].options.hop_limit, datagram);
            }
            let is_for_us = is_local || routes.is_broadcast(*flow.remote.ip());
            if is_for_us && !self.receive_datagram(flow.reversed(), &datagram[UDP_HEADER..]) {
                self.fail_datagram(flow, Error::ConnectionRefused);
            }
        }
        self.host.scratch = scratch;
        filled
    }

    fn transmit_datagram(&mut self, flow: Flow, hop_limit: u8, datagram: &mut [u8]) {
        let ip = IpHeader::new(*flow.local.ip(), *flow.remote.ip(), UDP, hop_limit, datagram.len());
        let mut header = UdpHeader {
            source_port: flow.local.port().into(),
            destination_port: flow.remote.port().into(),
            len: (datagram.len() as u16).into(),
            checksum: 0.into(),
        };
        put(datagram, header.as_bytes());
        if IP_HEADER + datagram.len() > MTU {
            // The link sums only whole datagrams. Zero would mean that there is no checksum.
            let sum = !ip.transport_sum(datagram);
            header.checksum.set(if sum == 0 { !0 } else { sum });
            put(datagram, header.as_bytes());
        }
        self.host.output.send_datagram(ip, datagram);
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

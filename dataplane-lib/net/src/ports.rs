//! Who has bound which port.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use crate::random::{Map, Random};
use crate::socket::{Index, Kind, Socket, Sockets};
use crate::wire::{End, Flow, Ip};
use crate::{Families, Protocol};

pub struct Ports {
    holders: Map<(Protocol, u16), Vec<Index>>,
    ephemeral: RangeInclusive<u16>,
    lots: Random,
}

impl Ports {
    pub fn new(ephemeral: RangeInclusive<u16>, random: &mut Random) -> Self {
        Self { holders: random.map(), ephemeral, lots: random.fork() }
    }

    #[inline]
    pub fn holders(&self, protocol: Protocol, port: u16) -> &[Index] {
        self.holders.get(&(protocol, port)).map_or(&[], Vec::as_slice)
    }

    pub fn bind(&mut self, index: Index, socket: &mut Socket, address: End) {
        self.holders.entry((socket.protocol(), address.port)).or_default().push(index);
        socket.bound = Some(address);
    }

    pub fn unbind(&mut self, index: Index, socket: &mut Socket) {
        let Some(address) = socket.bound.take() else { return };
        let key = (socket.protocol(), address.port);
        if let Some(holders) = self.holders.get_mut(&key) {
            holders.retain(|&holder| holder != index);
            if holders.is_empty() {
                self.holders.remove(&key);
            }
        }
    }

    /// The ephemeral ports that nobody has bound, from a random one on.
    pub fn unbound(&self, protocol: Protocol, random: u64) -> impl Iterator<Item = u16> {
        let (low, high) = (*self.ephemeral.start(), *self.ephemeral.end());
        let first = low + (random % self.ephemeral.len().max(1) as u64) as u16;
        let ports = (first..=high).chain(low..first);
        ports.filter(move |&port| port != 0 && self.holders(protocol, port).is_empty())
    }

    /// Whether another socket keeps the one at `index` from holding `address`.
    pub fn conflicts(&self, sockets: &Sockets, index: Index, address: End) -> bool {
        let ours = sockets[index].options;
        let claim = (address.ip, ours.families);
        let holders = self.holders(sockets[index].protocol(), address.port);
        holders.iter().filter(|&&holder| holder != index).any(|&holder| {
            let other = &sockets[holder];
            let is_listening = matches!(other.kind, Kind::Listener(_));
            let may_share = ours.reuse_port && other.options.reuse_port
                || ours.reuse_address && other.options.reuse_address && !is_listening;
            let overlaps = |bound: End| {
                covers(claim, bound.ip) || covers((bound.ip, other.options.families), claim.0)
            };
            !may_share && other.bound.is_some_and(overlaps)
        })
    }

    /// The listener or UDP socket that fits `flow` most closely. Sockets that share a port with
    /// `reuse_port` share the flows; among others the newest wins.
    #[inline(always)]
    pub fn find(&self, sockets: &Sockets, protocol: Protocol, flow: Flow) -> Option<Index> {
        match self.holders(protocol, flow.local.port) {
            &[only] => sockets[only].receives(flow).then_some(only),
            holders => self.choose(sockets, holders, flow),
        }
    }

    #[inline(never)]
    fn choose(&self, sockets: &Sockets, holders: &[Index], flow: Flow) -> Option<Index> {
        let holders = holders.iter().copied();
        holders.filter(|&index| sockets[index].receives(flow)).max_by_key(|&index| {
            let socket = &sockets[index];
            let is_connected = matches!(&socket.kind, Kind::Udp(udp) if udp.flow.is_some());
            let is_exact = socket.bound == Some(flow.local);
            let lot = || self.lots.digest((flow, index));
            let is_native =
                socket.bound.is_some_and(|bound| bound.ip.is_ipv4() == flow.local.ip.is_ipv4());
            (is_connected, is_exact, is_native, socket.options.reuse_port.then(lot))
        })
    }
}

/// Whether a socket that is bound to an address gets what is sent to `ip`.
#[inline]
fn covers((bound, families): (Ip, Families), ip: Ip) -> bool {
    bound == ip
        || bound.is_unspecified() && families.include(ip) && (bound.is_ipv6() || ip.is_ipv4())
}

impl Socket {
    /// Whether a holder of the flow's port takes its datagrams or connection requests.
    #[inline(always)]
    pub fn receives(&self, flow: Flow) -> bool {
        self.bound.is_some_and(|bound| covers((bound.ip, self.options.families), flow.local.ip))
            && match &self.kind {
                Kind::Listener(_) => true,
                Kind::Udp(udp) => udp.flow.is_none_or(|connected| connected == flow),
                _ => false,
            }
    }
}

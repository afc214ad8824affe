//! The sockets, as `ss` would list them.

use arrakis_abi::filter::Protocol;
use arrakis_abi::report::{Socket as Listed, State};
use arrakis_queue::link::Link;
use smoltcp::socket::tcp;

use super::Stack;
use crate::socket::{Kind, Socket};
use crate::wire::{End, Flow};
use crate::{Memory, SocketId};

impl<L: Link, M: Memory> Stack<L, M> {
    /// Every socket that listens, is connected or can receive, and then those in TIME-WAIT.
    pub fn sockets(&self) -> impl Iterator<Item = Listed> + Clone {
        let closed = self.time_wait.flows(self.host.output.now);
        let closed = closed.map(|flow| connected(Protocol::Tcp, State::TimeWait, flow, [0, 0]));
        self.sockets.iter().filter_map(describe).chain(closed)
    }

    /// One socket's line of that list, if it has one.
    pub fn describe(&self, id: SocketId) -> Option<Listed> {
        describe(self.sockets.get(id).ok()?)
    }
}

fn describe(socket: &Socket) -> Option<Listed> {
    Some(match &socket.kind {
        Kind::Listener(listener) => {
            let queues = [listener.ready.len(), listener.backlog()];
            bound(Protocol::Tcp, State::Listen, socket.bound?, queues)
        }
        Kind::Connection(connection) if !connection.is_finished => {
            let queues = [connection.unread(), connection.unacknowledged()];
            connected(Protocol::Tcp, state(connection.state())?, connection.flow, queues)
        }
        Kind::Udp(udp) => match udp.flow {
            Some(flow) => connected(Protocol::Udp, State::Established, flow, [udp.unread(), 0]),
            None => bound(Protocol::Udp, State::Unconnected, socket.bound?, [udp.unread(), 0]),
        },
        Kind::Connection(_) | Kind::Unconnected | Kind::Vacant => return None,
    })
}

fn bound(protocol: Protocol, state: State, local: End, queues: [usize; 2]) -> Listed {
    let [receive_queue, send_queue] = queues.map(|len| len as u32);
    Listed { protocol, state, local: local.into(), peer: None, receive_queue, send_queue }
}

fn connected(protocol: Protocol, state: State, flow: Flow, queues: [usize; 2]) -> Listed {
    Listed { peer: Some(flow.remote.into()), ..bound(protocol, state, flow.local, queues) }
}

fn state(state: tcp::State) -> Option<State> {
    Some(match state {
        tcp::State::Closed => return None,
        tcp::State::SynSent => State::SynSent,
        tcp::State::Listen | tcp::State::SynReceived => State::SynReceived,
        tcp::State::Established => State::Established,
        tcp::State::FinWait1 => State::FinWait1,
        tcp::State::FinWait2 => State::FinWait2,
        tcp::State::CloseWait => State::CloseWait,
        tcp::State::Closing => State::Closing,
        tcp::State::LastAck => State::LastAck,
        tcp::State::TimeWait => State::TimeWait,
    })
}

//! The published TCP ports. Each client gets a connection of its own to the guest.
//!
//! Until a port has first answered, one client knocks again and again, and the rest wait in the
//! host's backlog.

use super::link::Link;
use super::splice::Splice;
use super::stack::{ACK_DELAY, Socket, Stack};
use super::{KNOCK_INTERVAL, MOST_AT_ONCE};
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token, event::Event};
use smoltcp::socket::tcp::State;
use smoltcp::wire::{Ipv4Packet, TcpPacket};
use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// The gateway's own ports. Each also serves as its connection's token.
const PORTS: RangeInclusive<u16> = 1024..=u16::MAX;

/// How long a client waits for a server to start.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct TcpPort {
    listener: TcpListener,
    guest: SocketAddrV4,
    pub readable: bool,
    has_answered: bool,
    handshakes: usize,
}

impl TcpPort {
    pub fn new(listener: TcpListener, guest: SocketAddrV4) -> Self {
        Self { listener, guest, readable: false, has_answered: false, handshakes: 0 }
    }

    fn can_accept(&self) -> bool {
        self.readable && self.handshakes < if self.has_answered { MOST_AT_ONCE } else { 1 }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// To knock at this time.
    Waiting(Instant),
    Connecting,
    Open,
    /// To go at this time, when the last acknowledgement has been sent.
    Leaving(Instant),
    Gone,
}

struct Connection {
    splice: Splice,
    socket: Socket,
    /// Its place in [`Tcp::ports`].
    published: usize,
    phase: Phase,
    accepted: Instant,
    /// Its entry in [`Tcp::agenda`].
    due: Option<Instant>,
}

pub struct Tcp {
    pub ports: Vec<TcpPort>,
    stack: Stack,
    connections: HashMap<u16, Connection>,
    /// When each connection next has something to do.
    agenda: BTreeSet<(Instant, u16)>,
    last_port: u16,
}

impl Tcp {
    pub fn new(ports: Vec<TcpPort>, link: &mut Link) -> Self {
        let (connections, agenda) = Default::default();
        Self { ports, stack: Stack::new(link), connections, agenda, last_port: *PORTS.end() }
    }

    /// Notes an event on a client's socket.
    pub fn note(&mut self, port: u16, event: &Event, now: Instant) {
        if let Some(connection) = self.connections.get_mut(&port) {
            connection.splice.readable.note(event);
            connection.schedule(&mut self.agenda, Some(now));
        }
    }

    /// Takes a packet of the guest's if it belongs to one of our connections.
    pub fn claim(&mut self, packet: &Ipv4Packet<&[u8]>, link: &mut Link, now: Instant) -> bool {
        let Ok(segment) = TcpPacket::new_checked(packet.payload()) else { return false };
        let sender = SocketAddrV4::new(packet.src_addr(), segment.src_port());
        let connection = self.connections.get_mut(&segment.dst_port());
        let Some(connection) = connection.filter(|connection| connection.socket.guest == sender)
        else {
            return false;
        };
        self.stack.receive(&mut connection.socket, packet.as_ref(), link, now);
        if connection.phase == Phase::Connecting && connection.socket.tcp().may_send() {
            let port = &mut self.ports[connection.published];
            (port.has_answered, connection.phase) = (true, Phase::Open);
            port.handshakes -= 1;
        }
        connection.schedule(&mut self.agenda, Some(now));
        true
    }

    /// Does all that is due, and returns when more will be.
    pub fn serve(&mut self, registry: &Registry, link: &mut Link, now: Instant) -> Option<Instant> {
        for published in 0..self.ports.len() {
            self.accept(published, registry, now);
        }
        while let Some(&(_, number)) = self.agenda.first().filter(|&&(due, _)| due <= now) {
            let connection =
                self.connections.get_mut(&number).expect("the agenda has only the living");
            let due =
                connection.step(&mut self.ports[connection.published], &mut self.stack, link, now);
            connection
                .schedule(&mut self.agenda, due.map(|due| due.max(now + Duration::from_micros(1))));
            if connection.phase == Phase::Gone {
                self.connections.remove(&number);
            }
        }
        let retry = self.ports.iter().any(TcpPort::can_accept).then(|| now + KNOCK_INTERVAL);
        self.agenda.first().map(|&(due, _)| due).into_iter().chain(retry).min()
    }

    /// Clients that find no descriptor or port free stay in the backlog.
    fn accept(&mut self, published: usize, registry: &Registry, now: Instant) {
        while self.ports[published].can_accept() && self.connections.len() < PORTS.len() {
            match self.ports[published].listener.accept() {
                Ok((client, _)) => self.admit(client, published, registry, now),
                Err(error) => {
                    self.ports[published].readable = error.kind() != ErrorKind::WouldBlock;
                    return;
                }
            }
        }
    }

    fn admit(
        &mut self,
        mut client: TcpStream,
        published: usize,
        registry: &Registry,
        now: Instant,
    ) {
        // Going round leaves the guest the longest time to forget a number's last use.
        let mut numbers = (self.last_port..=*PORTS.end()).skip(1).chain(PORTS);
        let Some(number) = numbers.find(|number| !self.connections.contains_key(number)) else {
            return;
        };
        let watched = registry.register(
            &mut client,
            Token(number.into()),
            Interest::READABLE | Interest::WRITABLE,
        );
        if watched.and_then(|()| client.set_nodelay(true)).is_err() {
            return;
        }
        self.last_port = number;
        self.ports[published].handshakes += 1;
        let mut connection = Connection {
            splice: Splice::new(client),
            socket: Socket::new(number, self.ports[published].guest),
            published,
            phase: Phase::Waiting(now),
            accepted: now,
            due: None,
        };
        connection.schedule(&mut self.agenda, Some(now));
        self.connections.insert(number, connection);
    }

    /// After the machine's end, hands clients what it had sent. Returns whether any is left.
    pub fn drain(&mut self) -> bool {
        self.connections.retain(|_, Connection { splice, socket, .. }| {
            splice.pump_out(socket.tcp()).is_ok() && socket.tcp().can_recv()
        });
        !self.connections.is_empty()
    }
}

impl Connection {
    fn schedule(&mut self, agenda: &mut BTreeSet<(Instant, u16)>, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.due, due) {
            agenda.remove(&(old, self.socket.port));
        }
        agenda.extend(due.map(|due| (due, self.socket.port)));
    }

    /// Returns when the next step is due.
    fn step(
        &mut self,
        port: &mut TcpPort,
        stack: &mut Stack,
        link: &mut Link,
        now: Instant,
    ) -> Option<Instant> {
        let is_knocking = matches!(self.phase, Phase::Waiting(_) | Phase::Connecting);
        let is_refused = self.phase == Phase::Connecting && !self.socket.tcp().is_open();
        self.phase = match self.phase {
            _ if is_refused && port.has_answered
                || is_knocking && now > self.accepted + PATIENCE =>
            {
                port.handshakes -= 1;
                self.abort()
            }
            _ if is_refused => Phase::Waiting(now + KNOCK_INTERVAL),
            Phase::Waiting(time) if now >= time && link.knows(*port.guest.ip()) => {
                stack.connect(&mut self.socket);
                Phase::Connecting
            }
            Phase::Waiting(time) if now >= time => {
                link.ask_for(*port.guest.ip());
                Phase::Waiting(now + KNOCK_INTERVAL)
            }
            Phase::Open => match (self.splice.pump(self.socket.tcp()), self.socket.tcp().state()) {
                (Err(_), _) => self.abort(),
                (_, State::Closed) if self.splice.is_finished() => Phase::Gone,
                (_, State::TimeWait) if self.splice.is_finished() => {
                    Phase::Leaving(now + ACK_DELAY)
                }
                _ => Phase::Open,
            },
            Phase::Leaving(time) if now >= time => Phase::Gone,
            unchanged => unchanged,
        };
        // The end of TIME-WAIT would throw away what a slow client has yet to take.
        if self.socket.tcp().state() == State::TimeWait && self.socket.tcp().can_recv() {
            return None;
        }
        let due = stack.transmit(&mut self.socket, link, now);
        match self.phase {
            Phase::Waiting(time) | Phase::Leaving(time) => Some(time),
            Phase::Connecting | Phase::Open => due,
            Phase::Gone => None,
        }
    }

    fn abort(&mut self) -> Phase {
        if self.socket.tcp().is_open() {
            self.socket.tcp().abort();
        }
        self.splice.reset();
        Phase::Gone
    }
}

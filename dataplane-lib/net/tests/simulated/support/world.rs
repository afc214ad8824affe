//! Hosts on one switch.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::{Index, IndexMut};

use arrakis_net::{
    Config, Error, Families, Ipv4Config, Ipv6Config, Nanos, Options, Protocol, SocketId, Stack,
};
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};
use fastrand::Rng;

use super::frames::Frame;
use super::meters::Paged;

pub const MS: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MS;
/// How long a frame takes, at least.
pub const HOP: Nanos = MS / 10;
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
pub const PORT: u16 = 6379;
const RING: usize = 64;

pub type Host = Stack<Card, Paged>;

pub struct Card {
    host: usize,
    pub incoming: VecDeque<Frame>,
    outgoing: Vec<Frame>,
    announced: usize,
    pub tail_writes: usize,
}

impl Link for Card {
    type Frame = Frame;

    fn mac(&self) -> [u8; 6] {
        [2, 0, 0, 0, (self.host >> 8) as u8, self.host as u8]
    }

    fn receive(&mut self) -> Option<(Frame, Checksums)> {
        Some((self.incoming.pop_front()?, Checksums::Unchecked))
    }

    fn recycle(&mut self, _: Frame) {}

    fn can_transmit(&mut self) -> bool {
        self.outgoing.len() < RING
    }

    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        assert!(self.can_transmit());
        let frame = self.outgoing.push_mut(Frame { bytes: [0xa5; MAX_FRAME], len });
        let result = fill(&mut frame.bytes[..len]);
        frame.offload();
        result
    }

    fn flush(&mut self) {
        self.tail_writes += usize::from(self.announced < self.outgoing.len());
        self.announced = self.outgoing.len();
    }
}

/// Chances for each frame, in percent.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: u8,
    pub duplication: u8,
    pub reordering: u8,
    pub corruption: u8,
}

/// Sees each frame and its sender, may change it, and says whether it goes on.
type Tap = Box<dyn FnMut(usize, &mut Frame) -> bool>;

pub struct World {
    pub now: Nanos,
    pub rng: Rng,
    pub faults: Faults,
    pub memory: Vec<Paged>,
    /// Whether the sockets that it opens take both families, and its addresses are IPv6.
    is_ipv6: bool,
    hosts: Vec<Host>,
    tap: Tap,
    in_flight: Vec<(usize, Frame)>,
}

pub fn ip(host: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + host as u32)
}

fn ipv6(host: usize) -> Ipv6Addr {
    Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1 + host as u16)
}

pub fn address(host: usize, port: u16) -> SocketAddr {
    (ip(host), port).into()
}

pub fn any(port: u16) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, port).into()
}

/// Byte `offset` of every test stream.
pub fn pattern(offset: usize) -> u8 {
    (offset ^ offset >> 8 ^ offset >> 16) as u8
}

impl World {
    pub fn new(hosts: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let memory: Vec<_> = (0..hosts).map(|_| Paged::default()).collect();
        let host = |(host, memory): (usize, &Paged)| {
            let ipv4 = Ipv4Config { address: ip(host), prefix_len: 16, gateway: None };
            let mut config = Config::new(rng.u128(..).to_le_bytes(), Some(ipv4));
            config.ipv6 = Some(Ipv6Config { address: ipv6(host), prefix_len: 64, gateway: None });
            let mut stack = Stack::new(config, memory.clone());
            let (incoming, outgoing) = Default::default();
            stack.attach(Card { host, incoming, outgoing, announced: 0, tail_writes: 0 });
            stack
        };
        let hosts = memory.iter().enumerate().map(host).collect();
        let (faults, tap) = (Faults::default(), Box::new(|_, _: &mut Frame| true));
        Self { now: 0, rng, faults, memory, is_ipv6: false, hosts, tap, in_flight: Vec::new() }
    }

    pub fn pair() -> Self {
        Self::new(2, 1)
    }

    pub fn with_ipv6(self, is_ipv6: bool) -> Self {
        Self { is_ipv6, ..self }
    }

    pub fn address(&self, host: usize, port: u16) -> SocketAddr {
        if self.is_ipv6 { (ipv6(host), port).into() } else { address(host, port) }
    }

    fn socket(&mut self, host: usize, protocol: Protocol) -> SocketId {
        let socket = self[host].socket(protocol);
        if self.is_ipv6 {
            self.configure(host, socket, |options| options.families = Families::Both);
        }
        socket
    }

    fn bound(&mut self, host: usize, protocol: Protocol, port: u16) -> SocketId {
        let socket = self.socket(host, protocol);
        let any = self[host].local_addr(socket).unwrap().ip();
        self[host].bind(socket, (any, port).into()).unwrap();
        socket
    }

    pub fn set_tap(&mut self, tap: impl FnMut(usize, &mut Frame) -> bool + 'static) {
        self.tap = Box::new(tap);
    }

    pub fn card(&mut self, host: usize) -> &mut Card {
        self.hosts[host].link_mut().unwrap()
    }

    /// Flushes every host, carries the frames over, and polls. If all is quiet it sleeps, as a host
    /// would, until the next deadline but no longer than `until`.
    pub fn step(&mut self, until: Nanos) {
        let mut is_busy = !self.in_flight.is_empty();
        for host in 0..self.hosts.len() {
            self.hosts[host].flush(self.now);
            let card = self.hosts[host].link_mut().unwrap();
            is_busy |= card.announced > 0 || !card.incoming.is_empty();
            for mut frame in card.outgoing.drain(..std::mem::take(&mut card.announced)) {
                if (self.tap)(host, &mut frame) && self.rng.u8(..100) >= self.faults.loss {
                    self.in_flight.push((host, frame));
                }
            }
        }
        self.carry();
        let deadline = self.hosts.iter().filter_map(Host::next_deadline).fold(until, Nanos::min);
        self.now = if is_busy { self.now + HOP } else { deadline.max(self.now + HOP) };
        for host in &mut self.hosts {
            host.poll(self.now);
        }
    }

    fn carry(&mut self) {
        let Self { in_flight, hosts, rng, faults, .. } = self;
        in_flight.retain(|(sender, frame)| {
            if rng.u8(..100) < faults.reordering {
                return true;
            }
            let to = usize::from(u16::from_be_bytes([frame[4], frame[5]]));
            let receivers = if frame[0] & 1 != 0 { 0..hosts.len() } else { to..to + 1 };
            let mut frame = frame.clone();
            // Nothing above Ethernet's own check protects ARP.
            if rng.u8(..100) < faults.corruption && !frame.is_arp() {
                frame.bytes[rng.usize(14..frame.len)] ^= 1 << rng.u8(..8);
            }
            for receiver in receivers.filter(|receiver| receiver != sender) {
                if let Some(card) = hosts.get_mut(receiver).and_then(Host::link_mut) {
                    card.incoming.push_back(frame.clone());
                }
            }
            rng.u8(..100) < faults.duplication
        });
    }

    pub fn run(&mut self, time: Nanos) {
        let end = self.now + time;
        while self.now < end {
            self.step(end);
        }
    }

    /// Runs `program` between steps until it is done, and returns how long that took.
    #[track_caller]
    pub fn until(&mut self, limit: Nanos, mut program: impl FnMut(&mut Self) -> bool) -> Nanos {
        let start = self.now;
        while !program(self) {
            assert!(self.now < start + limit, "not done after {} ms", limit / MS);
            self.step(start + limit);
        }
        self.now - start
    }

    pub fn listen(&mut self, host: usize, backlog: usize) -> SocketId {
        let listener = self.bound(host, Protocol::Tcp, PORT);
        self[host].listen(listener, backlog).unwrap();
        listener
    }

    pub fn dial(&mut self, host: usize, to: SocketAddr) -> SocketId {
        let socket = self.socket(host, Protocol::Tcp);
        assert_eq!(self[host].connect(socket, to), Err(Error::InProgress));
        socket
    }

    pub fn accept(&mut self, host: usize, listener: SocketId) -> SocketId {
        self.until(60 * SECOND, |world| !world[host].readiness(listener).is_empty());
        self[host].accept(listener).unwrap().0
    }

    /// The two ends of a connection from `CLIENT` to `server`.
    pub fn connect(&mut self, server: usize) -> (SocketId, SocketId) {
        let listener = self.listen(server, 1);
        let near = self.dial(CLIENT, self.address(server, PORT));
        let far = self.accept(server, listener);
        self[server].close(listener).unwrap();
        (near, far)
    }

    pub fn udp(&mut self, host: usize, port: u16) -> SocketId {
        self.bound(host, Protocol::Udp, port)
    }

    pub fn configure(&mut self, host: usize, socket: SocketId, change: impl FnOnce(&mut Options)) {
        let mut options = self[host].options(socket).unwrap();
        change(&mut options);
        self[host].set_options(socket, options).unwrap();
    }

    pub fn read(&mut self, host: usize, socket: SocketId) -> Result<Vec<u8>, Error> {
        let mut all = Vec::new();
        let take = |bytes: &[u8]| {
            all.extend_from_slice(bytes);
            Ok(bytes.len())
        };
        self[host].recv(socket, take)?;
        Ok(all)
    }
}

impl Index<usize> for World {
    type Output = Host;

    fn index(&self, host: usize) -> &Host {
        &self.hosts[host]
    }
}

impl IndexMut<usize> for World {
    fn index_mut(&mut self, host: usize) -> &mut Host {
        &mut self.hosts[host]
    }
}

/// One direction of a connection, carrying `pattern` in pieces of random lengths.
pub struct Transfer {
    pub from: (usize, SocketId),
    pub to: (usize, SocketId),
    pub len: usize,
    pub sent: usize,
    pub received: usize,
}

impl Transfer {
    pub fn new(from: (usize, SocketId), to: (usize, SocketId), len: usize) -> Self {
        Self { from, to, len, sent: 0, received: 0 }
    }

    pub fn write(&mut self, world: &mut World) {
        while self.sent < self.len {
            let len = piece(&mut world.rng).min(self.len - self.sent);
            let fill = |room: &mut [u8]| {
                for byte in &mut *room {
                    *byte = pattern(self.sent);
                    self.sent += 1;
                }
                Ok(room.len())
            };
            match world[self.from.0].send(self.from.1, None, len, fill) {
                Err(Error::WouldBlock) => return,
                result => assert_ne!(result.unwrap(), 0),
            }
        }
    }

    pub fn read(&mut self, world: &mut World) {
        while self.received < self.len {
            let mut wanted = piece(&mut world.rng);
            let take = |bytes: &[u8]| {
                let len = wanted.min(bytes.len());
                for &byte in &bytes[..len] {
                    assert!(byte == pattern(self.received), "wrong byte at {}", self.received);
                    self.received += 1;
                }
                wanted -= len;
                Ok(len)
            };
            match world[self.to.0].recv(self.to.1, take) {
                Err(Error::WouldBlock) => return,
                result => assert_ne!(result.unwrap().len, 0, "the stream ended early"),
            }
        }
    }

    /// True once everything has arrived.
    pub fn advance(&mut self, world: &mut World) -> bool {
        loop {
            let before = self.received;
            self.write(world);
            self.read(world);
            if self.received == before {
                return self.received == self.len;
            }
        }
    }
}

fn piece(rng: &mut Rng) -> usize {
    let bits = rng.u32(1..16);
    rng.usize(1..1 << bits)
}

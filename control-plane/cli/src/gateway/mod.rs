//! `--publish`: a gateway on the machine's wire that joins ports of the host's loopback to the guests'.
//!
//! ```text
//! client -- 127.0.0.1 -- gateway -- wire -- network card
//!                           |
//!                  QEMU's user network, for all other traffic
//! ```
//!
//! QEMU can forward ports by itself, but it listens with a backlog of one, so a crowd of clients
//! stalls for seconds; it drops a client that comes before the server; and it polls every
//! connection for each packet.

mod link;
mod splice;
mod stack;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod wire;

use crate::plan::{Publish, protocol_name};
use anyhow::{Result, anyhow};
use arrakis_abi::filter::Protocol;
use link::Link;
pub use link::OWN_MAC;
use mio::net::{TcpListener, UdpSocket, UnixStream};
use mio::{Events, Interest, Poll, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use smoltcp::wire::IpProtocol;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use tcp::{Tcp, TcpPort};
use udp::UdpPort;
use wire::{Inbox, Wire};

/// How often to try a guest that is not up yet.
const KNOCK_INTERVAL: Duration = Duration::from_millis(20);
/// The most datagrams or handshakes to put to one port in a burst.
const MOST_AT_ONCE: usize = 64;
/// How long slow clients may take over a machine's last words.
const DRAIN_TIME: Duration = Duration::from_secs(2);

// Tokens below these are connections'.
const CARD: usize = 1 << 16;
const UPLINK: usize = CARD + 1;
const FIRST_TCP_PORT: usize = 2 << 16;
const FIRST_UDP_PORT: usize = 4 << 16;

/// The host's ports, which are taken before the machine starts.
pub struct Ports {
    poll: Poll,
    tcp: Vec<TcpPort>,
    udp: Vec<UdpPort>,
    guests: Vec<Ipv4Addr>,
}

/// The far ends of a gateway's two wires. It works until the card's is closed.
pub struct Wires {
    pub card: OwnedFd,
    pub uplink: OwnedFd,
}

impl Ports {
    pub fn new() -> io::Result<Self> {
        Ok(Self { poll: Poll::new()?, tcp: Vec::new(), udp: Vec::new(), guests: Vec::new() })
    }

    /// Returns where clients should connect.
    pub fn publish(&mut self, publish: Publish, guest: Ipv4Addr) -> Result<SocketAddr> {
        let Publish { protocol, host_port, port } = publish;
        let bound = self.bind(
            protocol,
            (Ipv4Addr::LOCALHOST, host_port).into(),
            SocketAddrV4::new(guest, port),
        );
        bound.map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "is in use".into(),
                ErrorKind::PermissionDenied => "is kept for root".into(),
                _ => format!("cannot be opened: {error}"),
            };
            let protocol = protocol_name(protocol);
            anyhow!(
                "port {host_port}/{protocol} of 127.0.0.1 {cause}; choose another with --publish \
                 HOST_PORT:{port}/{protocol}"
            )
        })
    }

    fn bind(
        &mut self,
        protocol: Protocol,
        host: SocketAddr,
        guest: SocketAddrV4,
    ) -> io::Result<SocketAddr> {
        let registry = self.poll.registry();
        self.guests.push(*guest.ip());
        if protocol == Protocol::Udp {
            let mut socket = UdpSocket::bind(host)?;
            registry.register(
                &mut socket,
                Token(FIRST_UDP_PORT + self.udp.len()),
                Interest::READABLE,
            )?;
            let bound = socket.local_addr();
            self.udp.push(UdpPort::new(socket, guest));
            bound
        } else {
            let mut listener = TcpListener::bind(host)?;
            rustix::net::listen(&listener, i32::MAX)?;
            registry.register(
                &mut listener,
                Token(FIRST_TCP_PORT + self.tcp.len()),
                Interest::READABLE,
            )?;
            let bound = listener.local_addr();
            self.tcp.push(TcpPort::new(listener, guest));
            bound
        }
    }

    pub fn start(self) -> io::Result<(Wires, JoinHandle<()>)> {
        // Each client takes a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let wire = |token| -> io::Result<(Wire, OwnedFd)> {
            let (mut ours, theirs) = UnixStream::pair()?;
            self.poll.registry().register(
                &mut ours,
                Token(token),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            Ok((Wire::new(ours), theirs.into()))
        };
        let ((card, far_card), (uplink, far_uplink)) = (wire(CARD)?, wire(UPLINK)?);
        let mut link = Link::new(card, self.guests.into_iter());
        let tcp = Tcp::new(self.tcp, &mut link);
        let gateway = Gateway { poll: self.poll, link, uplink, tcp, udp: self.udp };
        let thread = thread::Builder::new().name("gateway".into()).spawn(|| gateway.run())?;
        Ok((Wires { card: far_card, uplink: far_uplink }, thread))
    }
}

struct Gateway {
    poll: Poll,
    link: Link,
    uplink: Wire,
    tcp: Tcp,
    udp: Vec<UdpPort>,
}

impl Gateway {
    fn run(mut self) {
        let mut events = Events::with_capacity(1024);
        let (mut from_card, mut from_uplink) = (Inbox::new(), Inbox::new());
        let (mut due, mut has_uplink) = (None::<Instant>, true);
        loop {
            // An interrupted wait is only a wait with no events.
            let _ = self.poll.poll(&mut events, due.map(|due| due.duration_since(Instant::now())));
            let now = Instant::now();
            events.iter().for_each(|event| self.note(event, now));
            if self.link.wire.receive(&mut from_card).is_err() {
                break;
            }
            from_card.drain(|frame| self.route(frame, now));
            if has_uplink && !self.link.wire.is_congested() {
                has_uplink = self.uplink.receive(&mut from_uplink).is_ok();
                from_uplink.drain(|frame| self.link.wire.push(frame.len()).copy_from_slice(frame));
            }
            let tcp_due = self.tcp.serve(self.poll.registry(), &mut self.link, now);
            let udp_due =
                self.udp.iter_mut().filter_map(|port| port.serve(&mut self.link, now)).min();
            self.link.wire.flush();
            self.uplink.flush();
            let has_more = self.link.wire.readable.maybe()
                || has_uplink && self.uplink.readable.maybe() && !self.link.wire.is_congested();
            due = [tcp_due, udp_due, has_more.then_some(now)].into_iter().flatten().min();
        }
        let deadline = Instant::now() + DRAIN_TIME;
        while self.tcp.drain() && Instant::now() < deadline {
            let _ = self.poll.poll(&mut events, Some(KNOCK_INTERVAL));
        }
    }

    fn note(&mut self, event: &mio::event::Event, now: Instant) {
        match event.token().0 {
            CARD => self.link.wire.readable.note(event),
            UPLINK => self.uplink.readable.note(event),
            token @ FIRST_UDP_PORT.. => self.udp[token - FIRST_UDP_PORT].readable = true,
            token @ FIRST_TCP_PORT.. => self.tcp.ports[token - FIRST_TCP_PORT].readable = true,
            token => self.tcp.note(token as u16, event, now),
        }
    }

    fn route(&mut self, frame: &[u8], now: Instant) {
        let is_ours = self.link.inspect(frame).is_some_and(|packet| match packet.next_header() {
            IpProtocol::Tcp => self.tcp.claim(&packet, &mut self.link, now),
            IpProtocol::Udp => self.udp.iter_mut().any(|port| port.claim(&packet)),
            _ => false,
        });
        if !is_ours && !self.uplink.is_congested() {
            self.uplink.push(frame.len()).copy_from_slice(frame);
        }
    }
}

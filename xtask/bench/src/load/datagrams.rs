//! Load over UDP: each flow has a fixed number of requests in flight, and every reply is checked.

use super::Outcome;
use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token, net::UdpSocket};
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const PAYLOAD: usize = 1024;
/// An echo's, with its Ethernet, IP and UDP headers.
pub const FRAME_BITS: f64 = 8.0 * (PAYLOAD + 42) as f64;
const KEYS: usize = 1024;
/// After a request's number, memcached's header says that it is the first of one datagram.
const WHOLE: [u8; 6] = [0, 0, 0, 1, 0, 0];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    /// Asks for some microseconds of work on each datagram.
    Echo { work: u8 },
    /// Nine in ten requests are reads.
    Memcached,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub protocol: Protocol,
    /// Each flow's server, and how long it may be silent before what is in flight counts as lost.
    pub flows: Vec<(SocketAddr, Duration)>,
    pub in_flight: usize,
    /// Ports on which the generator itself echoes, for a middlebox to forward to.
    pub backends: Vec<u16>,
}

impl Traffic {
    pub fn new(
        protocol: Protocol,
        servers: impl IntoIterator<Item = SocketAddr>,
        in_flight: usize,
    ) -> Self {
        let flows =
            servers.into_iter().map(|server| (server, Duration::from_millis(500))).collect();
        Self { protocol, flows, in_flight, backends: Vec::new() }
    }
}

pub(super) struct Clients {
    traffic: Traffic,
    poll: Poll,
    flows: Vec<Flow>,
    backends: Vec<UdpSocket>,
    /// By their numbers, which wrap.
    awaited: Vec<Option<(Request, Instant)>>,
    next: u16,
    random: fastrand::Rng,
}

struct Flow {
    socket: UdpSocket,
    in_flight: usize,
    heard_at: Instant,
    /// What was sent before this no longer counts as in flight.
    written_off_at: Instant,
    is_stored: [bool; KEYS],
}

#[derive(Clone, Copy)]
enum Request {
    Echo(u8),
    Get(usize),
    Set(usize),
}

impl Clients {
    pub fn connect(traffic: Traffic) -> Result<Self> {
        let (poll, mut tokens) = (Poll::new()?, 0..);
        let mut open = |port: u16| {
            let mut socket = UdpSocket::bind(([0; 4], port).into())?;
            let token = Token(tokens.next().unwrap_or_default());
            poll.registry().register(&mut socket, token, Interest::READABLE).and(Ok(socket))
        };
        let mut flows = Vec::new();
        for &(server, _) in &traffic.flows {
            let socket = open(0)?;
            socket.connect(server)?;
            flows.push(Flow {
                socket,
                in_flight: 0,
                heard_at: Instant::now(),
                written_off_at: Instant::now(),
                is_stored: [false; KEYS],
            });
        }
        let backends = traffic.backends.iter().copied().map(open).collect::<Result<_, _>>()?;
        let (awaited, random) = (vec![None; 1 << 16], fastrand::Rng::with_seed(0));
        Ok(Self { traffic, poll, flows, backends, awaited, next: 0, random })
    }

    pub fn run(&mut self, duration: Duration) -> Result<Outcome> {
        let (mut events, mut replies) = (Events::with_capacity(128), vec![0.0; self.flows.len()]);
        let (mut latencies, mut got, mut scratch) = (Vec::new(), [0; 2048], Vec::new());
        let start = Instant::now();
        // The last replies are awaited, so that none is left to widen the next round's window.
        while start.elapsed() < duration || self.flows.iter().any(|flow| flow.in_flight > 0) {
            self.write_off();
            if start.elapsed() < duration {
                self.top_up(&mut scratch)?;
            }
            self.poll.poll(&mut events, Some(Duration::from_millis(2)))?;
            for Token(index) in events.iter().map(|event| event.token()) {
                let Some(flow) = self.flows.get_mut(index) else {
                    let backend = &self.backends[index - self.flows.len()];
                    while let Ok((len, sender)) = backend.recv_from(&mut got) {
                        backend.send_to(&got[..len], sender)?;
                    }
                    continue;
                };
                while let Ok(len) = flow.socket.recv(&mut got) {
                    let number = u16::from_be_bytes([got[0], got[1]]);
                    let awaited = self.awaited[usize::from(number)].take();
                    let (request, sent_at) = awaited.context("a reply has no request")?;
                    request.write_reply(number, &mut scratch)?;
                    ensure!(
                        got[..len] == scratch,
                        "wrong reply: {:.80}",
                        got[..len].escape_ascii().to_string()
                    );
                    if let Request::Set(key) = request {
                        flow.is_stored[key] = true;
                    }
                    flow.in_flight -= usize::from(sent_at > flow.written_off_at);
                    flow.heard_at = Instant::now();
                    if flow.heard_at < start + duration {
                        replies[index] += 1.0;
                        latencies.push(flow.heard_at - sent_at);
                    }
                }
            }
        }
        Ok(Outcome::new(replies, duration, latencies))
    }

    /// Counts what a silent server owes as lost.
    fn write_off(&mut self) {
        let now = Instant::now();
        for (flow, &(_, patience)) in self.flows.iter_mut().zip(&self.traffic.flows) {
            if now - flow.heard_at > patience {
                (flow.in_flight, flow.heard_at, flow.written_off_at) = (0, now, now);
            }
        }
    }

    fn top_up(&mut self, datagram: &mut Vec<u8>) -> Result<()> {
        for flow in &mut self.flows {
            while flow.in_flight < self.traffic.in_flight {
                let request = match (self.traffic.protocol, self.random.usize(..KEYS)) {
                    (Protocol::Echo { work }, _) => Request::Echo(work),
                    (_, key) if flow.is_stored[key] && self.random.u8(..10) > 0 => {
                        Request::Get(key)
                    }
                    (_, key) => Request::Set(key),
                };
                request.write(self.next, datagram)?;
                let sent_at = Instant::now();
                if flow.socket.send(datagram).is_err() {
                    break;
                }
                self.awaited[usize::from(self.next)] = Some((request, sent_at));
                (self.next, flow.in_flight) = (self.next.wrapping_add(1), flow.in_flight + 1);
            }
        }
        Ok(())
    }
}

impl Request {
    fn write(self, number: u16, to: &mut Vec<u8>) -> Result<()> {
        start(number, to);
        match self {
            Self::Echo(work) => {
                to[7] = work;
                to.resize(PAYLOAD, number as u8);
            }
            Self::Get(key) => write!(to, "get key:{key}\r\n")?,
            Self::Set(key) => {
                write!(to, "set key:{key} 0 0 {PAYLOAD}\r\n")?;
                put_value(key, to);
            }
        }
        Ok(())
    }

    fn write_reply(self, number: u16, to: &mut Vec<u8>) -> Result<()> {
        start(number, to);
        match self {
            Self::Echo(_) => self.write(number, to)?,
            Self::Get(key) => {
                write!(to, "VALUE key:{key} 0 {PAYLOAD}\r\n")?;
                put_value(key, to);
                to.extend(b"END\r\n");
            }
            Self::Set(_) => to.extend(b"STORED\r\n"),
        }
        Ok(())
    }
}

fn start(number: u16, datagram: &mut Vec<u8>) {
    datagram.clear();
    datagram.extend(number.to_be_bytes().into_iter().chain(WHOLE));
}

fn put_value(key: usize, to: &mut Vec<u8>) {
    let end = to.len() + PAYLOAD;
    to.extend(key.to_be_bytes());
    to.resize(end, b'.');
    to.extend(b"\r\n");
}

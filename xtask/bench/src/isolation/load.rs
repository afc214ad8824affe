//! Load for echo servers: each has a fixed number of datagrams in flight, and every reply is checked.

use anyhow::{Result, ensure};
use mio::{Events, Interest, Poll, Token, net::UdpSocket};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const PAYLOAD: [u8; 1024] = [0x5a; 1024];
/// With its Ethernet, IP and UDP headers.
pub const FRAME_BITS: f64 = 8.0 * (PAYLOAD.len() + 42) as f64;
const IN_FLIGHT: usize = 32;

pub struct Load {
    poll: Poll,
    pub flows: Vec<Flow>,
}

pub struct Flow {
    socket: UdpSocket,
    /// After this long with no reply, what is in flight counts as lost.
    pub patience: Duration,
    in_flight: usize,
    heard_at: Instant,
}

impl Load {
    pub fn connect(servers: impl Iterator<Item = SocketAddr>) -> Result<Self> {
        let (poll, mut flows) = (Poll::new()?, Vec::new());
        for (token, server) in servers.enumerate() {
            let mut socket = UdpSocket::bind(([0; 4], 0).into())?;
            socket.connect(server)?;
            poll.registry().register(&mut socket, Token(token), Interest::READABLE)?;
            let (patience, heard_at) = (Duration::from_millis(500), Instant::now());
            flows.push(Flow { socket, patience, in_flight: 0, heard_at });
        }
        Ok(Self { poll, flows })
    }

    /// Returns each server's replies a second.
    pub fn run(&mut self, duration: Duration) -> Result<Vec<f64>> {
        let (mut events, mut replies) = (Events::with_capacity(128), vec![0.0; self.flows.len()]);
        let (start, mut reply) = (Instant::now(), [0; 2048]);
        while start.elapsed() < duration {
            self.poll.poll(&mut events, Some(Duration::from_millis(2)))?;
            let now = Instant::now();
            for Token(index) in events.iter().map(|event| event.token()) {
                let flow = &mut self.flows[index];
                while let Ok(len) = flow.socket.recv(&mut reply) {
                    ensure!(reply[..len] == PAYLOAD, "a reply differs from its request");
                    (flow.in_flight, flow.heard_at) = (flow.in_flight.saturating_sub(1), now);
                    replies[index] += 1.0;
                }
            }
            for flow in &mut self.flows {
                if now - flow.heard_at > flow.patience {
                    (flow.in_flight, flow.heard_at) = (0, now);
                }
                while flow.in_flight < IN_FLIGHT && flow.socket.send(&PAYLOAD).is_ok() {
                    flow.in_flight += 1;
                }
            }
        }
        let seconds = start.elapsed().as_secs_f64();
        Ok(replies.into_iter().map(|count| count / seconds).collect())
    }
}

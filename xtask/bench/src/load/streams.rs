//! Load for Redis and memcached: every connection keeps one request in flight, and every byte of a reply is checked.
//!
//! Unlike `redis-benchmark`, it runs for a given time, and leaves connecting out of that time.

use super::{Outcome, Round};
use crate::testbed::PATIENCE;
use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token, net::TcpStream};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub const KEYS: u32 = 65_536;
pub const VALUE_LEN: usize = 1024;
/// A cache has fewer, so that they are soon all stored.
const CACHE_KEYS: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Get,
    Set,
    /// memcached's: nine in ten requests are reads.
    Cache,
}

pub(super) struct Clients {
    operation: Operation,
    /// The work on each request, if the server is a floor.
    floor_nanos: Option<u32>,
    poll: Poll,
    connections: Vec<Connection>,
    keys: fastrand::Rng,
    /// Those that a cache has confirmed.
    stored: Vec<u32>,
}

struct Connection {
    stream: TcpStream,
    /// What is still to come of the reply.
    expected: Vec<u8>,
    /// When its request was due, which a paced one may be before it is sent.
    due: Instant,
    /// The key that it is storing in a cache.
    storing: Option<u32>,
}

impl Clients {
    pub fn connect(
        address: SocketAddr,
        count: usize,
        operation: Operation,
        floor_nanos: Option<u32>,
    ) -> Result<Self> {
        let (poll, mut connections) = (Poll::new()?, Vec::new());
        for token in 0..count {
            let stream = std::net::TcpStream::connect_timeout(&address, PATIENCE)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(token), Interest::READABLE)?;
            let (expected, due) = (Vec::new(), Instant::now());
            connections.push(Connection { stream, expected, due, storing: None });
        }
        Ok(Self {
            operation,
            floor_nanos,
            poll,
            connections,
            keys: fastrand::Rng::with_seed(0),
            stored: Vec::new(),
        })
    }

    /// Sends requests for the round, then awaits the last replies. All of that is timed, so every
    /// request counted was served inside the time.
    pub fn run(&mut self, Round { duration, pace }: Round) -> Result<Outcome> {
        let (mut events, mut buffer, mut latencies) =
            (Events::with_capacity(1024), Vec::new(), Vec::new());
        let mut free: Vec<_> = (0..self.connections.len()).collect();
        let start = Instant::now();
        let mut due = start;
        loop {
            let now = Instant::now();
            due = if pace.is_some() { due } else { now };
            while due <= now
                && due < start + duration
                && let Some(index) = free.pop()
            {
                self.connections[index].due = if pace.is_some() { due } else { Instant::now() };
                self.send(index, &mut buffer)?;
                // Independent arrivals have exponential gaps.
                let gap = pace.map_or(0.0, |rate| -(1.0 - self.keys.f64()).ln() / rate);
                due += Duration::from_secs_f64(gap);
            }
            if free.len() == self.connections.len() && due >= start + duration {
                break;
            } else if free.is_empty() || due >= start + duration {
                self.poll.poll(&mut events, Some(PATIENCE))?;
                ensure!(
                    !events.is_empty(),
                    "{} requests got no reply",
                    self.connections.len() - free.len()
                );
            } else {
                // epoll counts its timeout in milliseconds.
                let timeout = due.saturating_duration_since(Instant::now()).try_into()?;
                rustix::event::poll(
                    &mut [PollFd::new(self.poll.registry(), PollFlags::IN)],
                    Some(&timeout),
                )?;
                self.poll.poll(&mut events, Some(Duration::ZERO))?;
            }
            for Token(index) in events.iter().map(|event| event.token()) {
                let connection = &mut self.connections[index];
                if connection.receive()? {
                    latencies.push(connection.due.elapsed());
                    let is_short = self.stored.len() < CACHE_KEYS as usize;
                    self.stored.extend(connection.storing.take().filter(|_| is_short));
                    free.push(index);
                }
            }
        }
        Ok(Outcome::new(vec![latencies.len() as f64], start.elapsed(), latencies))
    }

    fn send(&mut self, index: usize, request: &mut Vec<u8>) -> Result<()> {
        let (Connection { stream, expected, storing, .. }, keys) =
            (&mut self.connections[index], &mut self.keys);
        request.clear();
        if self.operation != Operation::Cache {
            redis_exchange(self.operation, keys.u32(..KEYS), request, expected)?;
        } else if let Some(&key) = keys.choice(&self.stored).filter(|_| keys.u8(..10) > 0) {
            write!(request, "get key:{key}\r\n")?;
            write!(expected, "VALUE key:{key} 0 {VALUE_LEN}\r\n")?;
            put_value(expected, key)?;
            expected.extend(b"END\r\n");
        } else {
            let key = *storing.insert(keys.u32(..CACHE_KEYS));
            write!(request, "set key:{key} 0 0 {VALUE_LEN}\r\n")?;
            put_value(request, key)?;
            expected.extend(b"STORED\r\n");
        }
        if let Some(nanos) = self.floor_nanos {
            // A floor parses nothing: it is told how many zeros to reply with.
            request[..2].copy_from_slice(&(expected.len() as u16).to_be_bytes());
            request[2..6].copy_from_slice(&nanos.to_be_bytes());
            expected.fill(0);
        }
        stream.write_all(request).context("cannot send a request")
    }
}

fn redis_exchange(
    operation: Operation,
    key: u32,
    request: &mut Vec<u8>,
    reply: &mut Vec<u8>,
) -> Result<()> {
    let start = if operation == Operation::Get { "*2\r\n$3\r\nGET" } else { "*3\r\n$3\r\nSET" };
    write!(request, "{start}\r\n${}\r\nkey:{key}\r\n", 5 + key.checked_ilog10().unwrap_or(0))?;
    let with_value = if operation == Operation::Get {
        reply
    } else {
        reply.extend(b"+OK\r\n");
        request
    };
    write!(with_value, "${VALUE_LEN}\r\n")?;
    put_value(with_value, key)
}

impl Connection {
    /// Returns whether the reply is now whole.
    fn receive(&mut self) -> Result<bool> {
        let mut buffer = [0; 2 * VALUE_LEN];
        let got = match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => &buffer[..result.context("cannot read a reply")?],
        };
        ensure!(!got.is_empty(), "the server closed a connection");
        ensure!(
            self.expected.starts_with(got),
            "wrong reply: {:.80}",
            got.escape_ascii().to_string()
        );
        self.expected.drain(..got.len());
        Ok(self.expected.is_empty())
    }
}

/// The value that `DEBUG POPULATE` gives a key, so SETs and GETs may come in any order.
fn put_value(to: &mut Vec<u8>, key: u32) -> Result<()> {
    let end = to.len() + VALUE_LEN;
    write!(to, "value:{key}")?;
    to.resize(end, 0);
    to.extend(b"\r\n");
    Ok(())
}

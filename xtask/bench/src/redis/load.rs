//! The load: every connection keeps one request in flight, and every byte of a reply is checked.
//!
//! Unlike `redis-benchmark`, it runs for a given time, and leaves connecting out of that time.

use crate::testbed::PATIENCE;
use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token, net::TcpStream};
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub const KEYS: u32 = 65_536;
pub const VALUE_LEN: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Get,
    Set,
}

pub struct Load {
    poll: Poll,
    connections: Vec<Connection>,
    keys: fastrand::Rng,
}

struct Connection {
    stream: TcpStream,
    /// What is still to come of the reply.
    expected: Vec<u8>,
}

pub struct Outcome {
    pub requests: f64,
    pub seconds: f64,
}

impl Load {
    pub fn connect(address: SocketAddr, count: usize) -> Result<Self> {
        let (poll, mut connections) = (Poll::new()?, Vec::new());
        for token in 0..count {
            let stream = std::net::TcpStream::connect_timeout(&address, PATIENCE)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(token), Interest::READABLE)?;
            connections.push(Connection { stream, expected: Vec::new() });
        }
        Ok(Self { poll, connections, keys: fastrand::Rng::with_seed(0) })
    }

    /// Sends requests for `duration`, and at least one on each connection, then awaits the last
    /// replies. All of that is timed, so every request counted was served inside the time.
    pub fn run(&mut self, operation: Operation, duration: Duration) -> Result<Outcome> {
        let mut events = Events::with_capacity(1024);
        let mut buffer = Vec::new();
        let start = Instant::now();
        for connection in &mut self.connections {
            connection.send(operation, self.keys.u32(..KEYS), &mut buffer)?;
        }
        let (mut sent, mut answered) = (self.connections.len(), 0);
        while answered < sent {
            self.poll.poll(&mut events, Some(PATIENCE))?;
            ensure!(!events.is_empty(), "{} requests got no reply", sent - answered);
            let more = start.elapsed() < duration;
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if connection.receive()? {
                    answered += 1;
                    if more {
                        connection.send(operation, self.keys.u32(..KEYS), &mut buffer)?;
                        sent += 1;
                    }
                }
            }
        }
        Ok(Outcome { requests: answered as f64, seconds: start.elapsed().as_secs_f64() })
    }
}

impl Connection {
    fn send(&mut self, operation: Operation, key: u32, request: &mut Vec<u8>) -> Result<()> {
        request.clear();
        let start = if operation == Operation::Get { "*2\r\n$3\r\nGET" } else { "*3\r\n$3\r\nSET" };
        write!(request, "{start}\r\n${}\r\nkey:{key}\r\n", 5 + key.checked_ilog10().unwrap_or(0))?;
        match operation {
            Operation::Get => put_value(&mut self.expected, key)?,
            Operation::Set => {
                put_value(request, key)?;
                self.expected.extend(b"+OK\r\n");
            }
        }
        self.stream.write_all(request).context("cannot send a request")
    }

    /// Returns whether the reply is now whole.
    fn receive(&mut self) -> Result<bool> {
        let mut buffer = [0; 2 * VALUE_LEN];
        let got = match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => &buffer[..result.context("cannot read a reply")?],
        };
        ensure!(!got.is_empty(), "Redis closed a connection");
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
    write!(to, "${VALUE_LEN}\r\n")?;
    let end = to.len() + VALUE_LEN;
    write!(to, "value:{key}")?;
    to.resize(end, 0);
    to.extend(b"\r\n");
    Ok(())
}

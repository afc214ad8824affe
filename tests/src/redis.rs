//! Enough of a Redis client to know exactly which writes were acknowledged.

use crate::{PATIENCE, eventually};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Nil,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        matches!(self, Self::Status(status) if status == "OK")
    }
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects, and waits until the server has loaded its data.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).expect("the port is published");
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut client = Self(BufReader::new(stream));
        eventually("PONG", || {
            (client.call(&["PING"]) == Reply::Status("PONG".into())).then_some(())
        });
        client
    }

    /// Fails if the connection does.
    pub fn try_call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Reply> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words.iter().map(AsRef::as_ref) {
            write!(request, "${}\r\n", word.len())?;
            request.extend_from_slice(word);
            request.extend_from_slice(b"\r\n");
        }
        self.0.get_mut().write_all(&request)?;
        self.read_reply()
    }

    #[track_caller]
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Reply {
        self.try_call(words).expect("Redis answers")
    }

    #[track_caller]
    pub fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        let reply = self.call(&[b"SET", key.as_bytes(), value.as_ref()]);
        assert!(reply.is_ok(), "SET {key}: {reply:?}");
    }

    #[track_caller]
    pub fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        match self.call(&["GET", key]) {
            Reply::Bulk(value) => Some(value),
            Reply::Nil => None,
            other => panic!("GET {key}: {other:?}"),
        }
    }

    /// One field of `INFO`, such as `rdb_bgsave_in_progress`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let Reply::Bulk(text) = self.call(&["INFO"]) else { panic!("INFO gave no text") };
        let text = String::from_utf8(text).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("INFO has the field").into()
    }

    /// The next reply, or a subscriber's next message.
    pub fn read_reply(&mut self) -> io::Result<Reply> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let parts = line.strip_suffix("\r\n").and_then(|line| line.split_at_checked(1));
        let (kind, rest) = parts.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(match (kind, rest.parse::<i64>()) {
            ("+", _) => Reply::Status(rest.into()),
            ("-", _) => Reply::Error(rest.into()),
            (":", Ok(number)) => Reply::Integer(number),
            ("$" | "*", Ok(-1)) => Reply::Nil,
            ("$", Ok(len)) => {
                let mut value = vec![0; len as usize + 2];
                self.0.read_exact(&mut value)?;
                value.truncate(len as usize);
                Reply::Bulk(value)
            }
            ("*", Ok(len)) => {
                Reply::Array((0..len).map(|_| self.read_reply()).collect::<io::Result<_>>()?)
            }
            _ => panic!("Redis sent {line:?}"),
        })
    }
}

//! Ethernet frames on a stream socket, as QEMU carries them: each after its length in four bytes.

use mio::net::UnixStream;
use std::io::{self, ErrorKind, Read, Write};

const PREFIX_LEN: usize = 4;
/// Room for the longest frame that QEMU sends, and a burst besides.
const INBOX_LEN: usize = 256 << 10;
const CONGESTED_LEN: usize = 1 << 20;

/// Frames that have arrived. It is apart from the [`Wire`] so that answers can be queued while it is read.
pub struct Inbox {
    bytes: Box<[u8]>,
    len: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self { bytes: vec![0; INBOX_LEN].into(), len: 0 }
    }

    /// Hands over each whole frame.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        let mut rest = &self.bytes[..self.len];
        while let Some((prefix, after)) = rest.split_first_chunk::<PREFIX_LEN>()
            && let Some((frame, after)) =
                after.split_at_checked(u32::from_be_bytes(*prefix) as usize)
        {
            take(frame);
            rest = after;
        }
        let left = rest.len();
        self.bytes.copy_within(self.len - left..self.len, 0);
        self.len = left;
    }
}

pub struct Wire {
    pub socket: UnixStream,
    pub readable: Readable,
    outbox: Vec<u8>,
}

impl Wire {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, readable: Readable::default(), outbox: Vec::new() }
    }

    /// Fails once the other end has gone.
    pub fn receive(&mut self, inbox: &mut Inbox) -> io::Result<()> {
        match self.readable.read(&self.socket, &mut inbox.bytes[inbox.len..])? {
            Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
            read => inbox.len += read.unwrap_or(0),
        }
        Ok(())
    }

    /// Queues a frame of zeros, to be filled in.
    pub fn push(&mut self, len: usize) -> &mut [u8] {
        self.outbox.extend((len as u32).to_be_bytes());
        let start = self.outbox.len();
        self.outbox.resize(start + len, 0);
        &mut self.outbox[start..]
    }

    /// Whether so much is queued that senders with no flow control of their own should hold off.
    pub fn is_congested(&self) -> bool {
        self.outbox.len() >= CONGESTED_LEN
    }

    /// Sends what the socket has room for. A failure is left for [`Wire::receive`] to find, after
    /// the frames that came before it.
    pub fn flush(&mut self) {
        while !self.outbox.is_empty()
            && let Ok(written @ 1..) = self.socket.write(&self.outbox)
        {
            self.outbox.drain(..written);
        }
    }
}

/// Whether a stream with edge-triggered events may have more to read.
#[derive(Default)]
pub struct Readable {
    maybe: bool,
    /// The end has arrived, and no further event will tell of it.
    ending: bool,
}

impl Readable {
    pub fn note(&mut self, event: &mio::event::Event) {
        self.ending |= event.is_read_closed() || event.is_error();
        self.maybe |= event.is_readable() || self.ending;
    }

    pub fn maybe(&self) -> bool {
        self.maybe
    }

    /// Gives `None` if there is nothing yet. A short read shows that without a second call.
    pub fn read(&mut self, mut stream: impl Read, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if !self.maybe {
            return Ok(None);
        }
        let read = match stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            read => Some(read?),
        };
        self.maybe = self.ending || read == Some(buffer.len());
        Ok(read)
    }
}

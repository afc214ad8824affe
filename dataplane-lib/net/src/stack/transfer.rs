//! Moving the program's bytes.

use core::net::SocketAddr;

use arrakis_queue::link::Link;

use super::Stack;
use crate::socket::Kind;
use crate::{Datagram, End, Error, Memory, Received, Result, SocketId};

impl<L: Link, M: Memory> Stack<L, M> {
    /// Sends up to `len` bytes, which `fill` writes, and returns how many that was.
    ///
    /// `fill` is given one slice after another, and returns how much of each it wrote. A short count
    /// ends the call, and so does an error, which is passed on if nothing has been written. A datagram
    /// is one slice, and is sent whole or not at all. TCP ignores `to`.
    #[inline]
    pub fn send(
        &mut self,
        id: SocketId,
        to: Option<SocketAddr>,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Connection(connection) => {
                let written = connection.write(len, &mut self.host, fill)?;
                if connection.is_loopback {
                    self.dirty_local.push(id.index, ());
                    self.run_loopback();
                } else {
                    self.dirty.push(id.index, ());
                }
                Ok(written)
            }
            Kind::Udp(_) => self.gather_datagram(id, self.destination(id, to)?, len, fill),
            _ => Err(Error::BrokenPipe),
        }
    }

    /// Lets all that a TCP socket has been given go at the next flush, whatever Nagle's algorithm says.
    pub fn push(&mut self, id: SocketId) -> Result<()> {
        if let Kind::Connection(connection) = &mut self.sockets.get_mut(id)?.kind {
            connection.push();
            self.mark_dirty(id.index);
            self.run_loopback();
        }
        Ok(())
    }

    /// Shows `take` what has been received, and consumes as much as it says that it took.
    ///
    /// `take` is given one slice after another, under the same rules as the closure of
    /// [`send`](Self::send). A datagram is one slice, and is consumed whole.
    #[inline]
    pub fn recv(
        &mut self,
        id: SocketId,
        take: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<Received> {
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Connection(connection) => {
                let widens_window = connection.is_window_narrowed();
                let result = connection.read(take);
                if connection.acks_on_read {
                    self.acknowledge(id.index);
                } else if connection.owes_ack() {
                    self.unanswered.push(id.index, ());
                }
                if widens_window {
                    self.mark_dirty(id.index);
                    self.run_loopback();
                }
                result.map(of_stream)
            }
            Kind::Udp(_) => self.offer_datagram(id, true, take),
            _ => Err(Error::NotConnected),
        }
    }

    /// Like [`recv`](Self::recv), but consumes nothing.
    pub fn peek(
        &mut self,
        id: SocketId,
        take: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<Received> {
        match &mut self.sockets.get_mut(id)?.kind {
            Kind::Connection(connection) => {
                connection.peek(&mut self.host.scratch, take).map(of_stream)
            }
            Kind::Udp(_) => self.offer_datagram(id, false, take),
            _ => Err(Error::NotConnected),
        }
    }

    /// [`send`](Self::send), from a slice. A datagram is copied once less.
    #[inline]
    pub fn send_slice(
        &mut self,
        id: SocketId,
        to: Option<SocketAddr>,
        mut bytes: &[u8],
    ) -> Result<usize> {
        if let Kind::Udp(_) = self.sockets.get(id)?.kind {
            return self.send_datagram(id, self.destination(id, to)?, bytes);
        }
        self.send(id, to, bytes.len(), |room| {
            room.copy_from_slice(bytes.split_off(..room.len()).ok_or(Error::Fault)?);
            Ok(room.len())
        })
    }

    /// [`recv`](Self::recv), into a slice.
    pub fn recv_slice(&mut self, id: SocketId, buffer: &mut [u8]) -> Result<Received> {
        let mut filled = 0;
        self.recv(id, |bytes| {
            let len = bytes.len().min(buffer.len() - filled);
            buffer[filled..filled + len].copy_from_slice(&bytes[..len]);
            filled += len;
            Ok(len)
        })
    }

    fn destination(&self, id: SocketId, to: Option<SocketAddr>) -> Result<Option<End>> {
        to.map(|to| self.sockets[id.index].end(to)).transpose()
    }

    #[inline(never)]
    fn offer_datagram(
        &mut self,
        id: SocketId,
        consume: bool,
        take: impl FnOnce(&[u8]) -> Result<usize>,
    ) -> Result<Received> {
        let offer = |Datagram { from, to, payload, more }: Datagram| {
            let full_len = payload.len();
            let len = if full_len == 0 { 0 } else { take(payload)?.min(full_len) };
            Ok(Received { len, full_len, from: Some(from.into()), to: Some(to.into()), more })
        };
        self.read_datagram(id, consume, offer)?.unwrap_or(Ok(Received::default()))
    }

    /// FIONREAD: a stream's unread bytes, or the length of the next datagram.
    pub fn bytes_readable(&self, id: SocketId) -> Result<usize> {
        match &self.sockets.get(id)?.kind {
            Kind::Connection(connection) => Ok(connection.unread()),
            Kind::Udp(udp) => Ok(udp.next_len()),
            Kind::Listener(_) => Err(Error::Invalid),
            _ => Ok(0),
        }
    }

    /// SIOCOUTQ: the bytes that the peer has yet to acknowledge. After a shutdown, the FIN is one.
    pub fn unacknowledged(&self, id: SocketId) -> Result<usize> {
        match &self.sockets.get(id)?.kind {
            Kind::Connection(connection) => Ok(connection.unacknowledged()),
            Kind::Listener(_) => Err(Error::Invalid),
            _ => Ok(0),
        }
    }
}

fn of_stream(len: usize) -> Received {
    Received { len, full_len: len, ..Received::default() }
}

use super::Network;
use super::socket::{Socket, common_methods};
use arrakis_net::Protocol;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};

const BACKLOG: usize = 4096;

/// Accepts connections, of which up to 4,096 may be waiting. Made by [`Network::listen`].
#[derive(Debug)]
pub struct TcpListener(pub(super) Socket);

/// A TCP connection. It does not delay small writes, and dropping it closes it in good order.
#[derive(Debug)]
pub struct TcpStream(pub(super) Socket);

impl TcpListener {
    pub(super) fn new(network: &Network, port: u16) -> io::Result<Self> {
        let socket = Socket::bound(network, Protocol::Tcp, port)?;
        socket.call(|stack, id| stack.listen(id, BACKLOG))?;
        Ok(Self(socket))
    }

    /// The next connection, and its peer.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (id, peer) = self.0.block(|stack, id| stack.accept(id))?;
        Ok((TcpStream(Socket::adopt(&self.0.network, id)?), peer))
    }

    common_methods!();
}

impl TcpStream {
    pub(super) fn new(network: &Network, peer: SocketAddr) -> io::Result<Self> {
        let socket = Socket::bound(network, Protocol::Tcp, 0)?;
        socket.block(|stack, id| stack.connect(id, peer))?;
        Ok(Self(socket))
    }

    /// The other end's address and port.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.0.call(|stack, id| stack.peer_addr(id))
    }

    /// Ends one direction of the connection, or both.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        let how = match how {
            Shutdown::Read => arrakis_net::Shutdown::Read,
            Shutdown::Write => arrakis_net::Shutdown::Write,
            Shutdown::Both => arrakis_net::Shutdown::Both,
        };
        self.0.call(|stack, id| stack.shutdown(id, how))
    }

    common_methods!();
}

impl Read for &TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        Ok(self.0.block(|stack, id| stack.recv_slice(id, buffer))?.len)
    }
}

impl Write for &TcpStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.block(|stack, id| stack.send_slice(id, None, bytes))
    }

    /// Sends at once what would otherwise wait for the end of a run of events.
    fn flush(&mut self) -> io::Result<()> {
        self.0.network.0.flush();
        Ok(())
    }
}

impl Read for TcpStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for TcpStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

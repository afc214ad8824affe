//! Sockets as futures, for any executor. They ignore a socket's timeout, and dropping one loses no data.

use super::socket::Socket;
use super::udp::take_datagram;
use super::{Network, TcpListener, TcpStream, UdpSocket};
use arrakis_net::Protocol;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

impl Network {
    /// [`connect`](Self::connect), as a future.
    pub async fn connect_async(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        let socket = Socket::bound(self, Protocol::Tcp, 0)?;
        poll_fn(|context| socket.poll(context, |stack, id| stack.connect(id, peer))).await?;
        Ok(TcpStream(socket))
    }
}

impl TcpListener {
    /// [`accept`](Self::accept), as a future.
    pub async fn accept_async(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (id, peer) =
            poll_fn(|context| self.0.poll(context, |stack, id| stack.accept(id))).await?;
        Ok((TcpStream(Socket::adopt(&self.0.network, id)?), peer))
    }
}

impl TcpStream {
    /// [`read`](io::Read::read), as a future.
    pub async fn read_async(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|context| self.try_read(context, buffer)).await
    }

    /// [`write`](io::Write::write), as a future.
    pub async fn write_async(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|context| self.try_write(context, bytes)).await
    }

    fn try_read(&self, context: &Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.0.poll(context, |stack, id| Ok(stack.recv_slice(id, buffer)?.len))
    }

    fn try_write(&self, context: &Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll(context, |stack, id| stack.send_slice(id, None, bytes))
    }
}

impl UdpSocket {
    /// [`send_to`](Self::send_to), as a future.
    pub async fn send_to_async(&self, bytes: &[u8], peer: SocketAddr) -> io::Result<()> {
        let send = |context: &mut Context| {
            self.0.poll(context, |stack, id| stack.send_slice(id, Some(peer), bytes).map(drop))
        };
        poll_fn(send).await
    }

    /// [`recv_from`](Self::recv_from), as a future.
    pub async fn recv_from_async(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        poll_fn(|context| self.0.poll(context, |stack, id| take_datagram(stack, id, buffer))).await
    }
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use super::*;
    use std::net::Shutdown;
    use std::pin::Pin;
    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    impl AsyncRead for TcpStream {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context,
            buffer: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            self.try_read(context, buffer.initialize_unfilled()).map_ok(|len| buffer.advance(len))
        }
    }

    impl AsyncWrite for TcpStream {
        fn poll_write(
            self: Pin<&mut Self>,
            context: &mut Context,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.try_write(context, bytes)
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
            Poll::Ready(io::Write::flush(self.get_mut()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
            Poll::Ready(TcpStream::shutdown(&self, Shutdown::Write))
        }
    }
}

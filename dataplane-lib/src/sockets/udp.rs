use super::Network;
use super::driver::Stack;
use super::socket::{Socket, common_methods};
use arrakis_net::{Error, Protocol, SocketId};
use std::io;
use std::net::SocketAddr;

/// Sends and receives datagrams. Made by [`Network::bind`].
#[derive(Debug)]
pub struct UdpSocket(pub(super) Socket);

impl UdpSocket {
    pub(super) fn new(network: &Network, port: u16) -> io::Result<Self> {
        Socket::bound(network, Protocol::Udp, port).map(Self)
    }

    /// Sends one datagram.
    pub fn send_to(&self, bytes: &[u8], peer: SocketAddr) -> io::Result<()> {
        self.0.block(|stack, id| stack.send_slice(id, Some(peer), bytes)).map(drop)
    }

    /// Takes the next datagram, and returns its length and sender. What `buffer` cannot hold is lost.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.block(|stack, id| take_datagram(stack, id, buffer))
    }

    common_methods!();
}

pub(super) fn take_datagram(
    stack: &mut Stack,
    id: SocketId,
    buffer: &mut [u8],
) -> Result<(usize, SocketAddr), Error> {
    let received = stack.recv_slice(id, buffer)?;
    Ok((received.len, received.from.ok_or(Error::NotConnected)?))
}

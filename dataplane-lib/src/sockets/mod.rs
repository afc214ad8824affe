//! UDP and TCP on a queue, with no descriptors.

mod driver;
mod interest;
mod reporter;
mod socket;
mod tasks;
mod tcp;
mod udp;

pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;

use crate::packets::queue::Queue;
use crate::rate::Limit;
use crate::system::random_seed;
use crate::{Enforcer, Refusal};
use arrakis_abi::grant::Rate;
use arrakis_net::{Config, Readiness};
use driver::Driver;
use interest::Key;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// An IP stack that has a queue to itself. Clones share it, and any thread may use it.
///
/// A thread that waits drives the queue. While none does, a thread of the library's keeps ARP,
/// acknowledgements and retransmissions going. The queue's filters still apply, so a program that
/// opens connections needs one whose services are a wildcard.
///
/// Sockets block, as those of [`std::net`] do. To serve many from one thread, `watch` each and take
/// [`next_event`](Self::next_event); replies to a run of events then leave in one burst.
///
/// When the last clone and socket are dropped, the drop waits up to five seconds for peers to
/// acknowledge what was sent.
#[derive(Clone)]
pub struct Network(Arc<Driver>);

/// Something changed on a watched socket. Use the socket until it gives `WouldBlock`: the same state is
/// not reported twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What the socket was watched with.
    pub token: u64,
    /// There is data, a connection, the end of the stream or an error to take.
    pub readable: bool,
    /// There is room to send, or an error to take.
    pub writable: bool,
}

impl Network {
    /// Starts a stack on `queue`, with the addresses and gateways of its VNIC.
    pub fn new(queue: Queue) -> io::Result<Self> {
        let link = queue.link.into_inner();
        let config = Config::granted(random_seed()?, Some(link.rules.address));
        Ok(Self(Arc::new(Driver::start(config, link)?)))
    }

    /// Accepts TCP connections at a port of the grant, or at a free one if `port` is 0.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        TcpListener::new(self, port)
    }

    /// Opens a TCP connection, and waits until the peer has accepted it.
    pub fn connect(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::new(self, peer)
    }

    /// Sends and receives UDP datagrams at a port of the grant, or at a free one if `port` is 0.
    pub fn bind(&self, port: u16) -> io::Result<UdpSocket> {
        UdpSocket::new(self, port)
    }

    /// The next event of a watched socket, or `None` once `timeout` has passed.
    pub fn next_event(&self, timeout: Option<Duration>) -> Option<Event> {
        let (token, readiness) =
            self.0.wait(Key::EVENT, timeout, |state| state.interests.next_event())?;
        let ended = readiness.intersects(Readiness::ERROR | Readiness::HUNG_UP);
        Some(Event {
            token,
            readable: ended || readiness.intersects(Readiness::READABLE | Readiness::READ_CLOSED),
            writable: ended || readiness.contains(Readiness::WRITABLE),
        })
    }
}

impl Limit for Network {
    fn limit(&self, rate: Rate) -> Result<Enforcer, Refusal> {
        self.0.call(|state| state.link().nic.set_rate(rate))
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Network").finish_non_exhaustive()
    }
}

//! The plain values that cross the stack's interface.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::ops::RangeInclusive;
use core::time::Duration;

use arrakis_abi::grant::{Address, EPHEMERAL_PORTS, Ipv6Address};

use crate::wire::{Ip, Marks};

/// Nanoseconds on the caller's monotonic clock.
pub type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;
pub(crate) const NEVER: Nanos = Nanos::MAX;

/// What a stack is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Secret random bytes, from which ports and sequence numbers are drawn.
    pub seed: [u8; 16],
    /// Our places on the link. A family that has none has only loopback.
    pub ipv4: Option<Ipv4Config>,
    pub ipv6: Option<Ipv6Config>,
    /// The ports given to sockets that do not choose their own.
    pub ephemeral_ports: RangeInclusive<u16>,
}

impl Config {
    pub fn new(seed: [u8; 16], ipv4: Option<Ipv4Config>) -> Self {
        Self {
            seed,
            ipv4,
            ipv6: None,
            ephemeral_ports: EPHEMERAL_PORTS.first..=EPHEMERAL_PORTS.last,
        }
    }

    /// For the VNIC of one of a grant's addresses.
    pub fn granted(seed: [u8; 16], granted: Option<Address>) -> Self {
        let v4 = |ip| if let IpAddr::V4(ip) = ip { Some(ip) } else { None };
        let ipv4 = granted.and_then(|Address { ip, prefix_len, gateway, .. }| {
            Some(IpConfig { address: v4(ip)?, prefix_len, gateway: gateway.and_then(v4) })
        });
        let ipv6 = granted.and_then(|granted| granted.ipv6);
        let ipv6 = ipv6.map(|Ipv6Address { ip, prefix_len, gateway }| IpConfig {
            address: ip,
            prefix_len,
            gateway,
        });
        Self { ipv6, ..Self::new(seed, ipv4) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpConfig<Address> {
    pub address: Address,
    pub prefix_len: u8,
    pub gateway: Option<Address>,
}

pub type Ipv4Config = IpConfig<Ipv4Addr>;
pub type Ipv6Config = IpConfig<Ipv6Addr>;

/// Names a socket until it is closed. After that, calls fail with [`BadSocket`](crate::Error::BadSocket).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SocketId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// The addresses that a socket may use. An IPv4-mapped address counts as the IPv4 one that it holds,
/// and is never reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Families {
    Ipv4,
    Ipv6,
    /// Bound to `::`, it takes IPv4 too.
    Both,
}

impl Families {
    #[inline]
    pub(crate) fn include(self, ip: Ip) -> bool {
        self != if ip.is_ipv4() { Self::Ipv6 } else { Self::Ipv4 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    Read,
    Write,
    Both,
}

bitflags::bitflags! {
    /// What a socket is ready for. The bits are those of Linux's `poll` and `epoll`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Readiness: u32 {
        const READABLE = 0x1;
        const WRITABLE = 0x4;
        const ERROR = 0x8;
        const HUNG_UP = 0x10;
        const READ_CLOSED = 0x2000;
    }
}

/// A socket's options. An accepted socket starts with its listener's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The domain, and IPV6_V6ONLY. It cannot change once the socket is bound.
    pub families: Families,
    /// SO_REUSEADDR
    pub reuse_address: bool,
    /// SO_REUSEPORT. Peers are spread over the sockets that share a port.
    pub reuse_port: bool,
    /// SO_BROADCAST
    pub broadcast: bool,
    /// TCP_NODELAY
    pub no_delay: bool,
    /// SO_KEEPALIVE
    pub keep_alive: bool,
    /// TCP_KEEPIDLE, in seconds.
    pub keep_idle: u16,
    /// TCP_KEEPINTVL, in seconds.
    pub keep_interval: u16,
    /// TCP_KEEPCNT
    pub keep_count: u8,
    /// IP_TTL and IPV6_UNICAST_HOPS
    pub hop_limit: u8,
    /// IP_TOS and IPV6_TCLASS
    pub traffic_class: u8,
    /// IP_RECVERR: a UDP socket hears that a datagram did not arrive even if it is not connected.
    pub reports_errors: bool,
    /// TCP_MAXSEG, for the connections that are made afterwards. Segments may be shorter still, but
    /// are not cut below 536 bytes.
    pub max_segment: Option<u16>,
    /// SO_LINGER. Zero makes `close` reset the connection. Any other wait is the caller's, who
    /// shuts down and watches [`unacknowledged`](crate::Stack::unacknowledged).
    pub linger: Option<Duration>,
    /// TCP_USER_TIMEOUT: how long a peer that owes an answer may stay silent.
    pub user_timeout: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            families: Families::Ipv4,
            reuse_address: false,
            reuse_port: false,
            broadcast: false,
            no_delay: false,
            keep_alive: false,
            keep_idle: 7200,
            keep_interval: 75,
            keep_count: 9,
            hop_limit: Marks::USUAL.hop_limit,
            traffic_class: 0,
            reports_errors: false,
            max_segment: None,
            linger: None,
            user_timeout: None,
        }
    }
}

impl Options {
    pub(crate) fn marks(&self) -> Marks {
        Marks { hop_limit: self.hop_limit, class: self.traffic_class }
    }
}

/// What a connection has learnt of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The most data that one of our segments carries.
    pub segment_size: usize,
    /// Zero until some data has been acknowledged.
    pub round_trip: Duration,
    pub retransmissions: u32,
}

/// What `recv` or `peek` found. At the end of a stream, both lengths are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The bytes that the closure took.
    pub len: usize,
    /// The datagram's whole length. For TCP it equals `len`.
    pub full_len: usize,
    /// A datagram's sender, and the address that it was sent to.
    pub from: Option<SocketAddr>,
    pub to: Option<IpAddr>,
    /// How many more datagrams wait.
    pub more: usize,
}

/// Totals since the stack was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub frames_received: u64,
    pub frames_sent: u64,
    /// Frames with a bad length, checksum, header or source address.
    pub malformed: u64,
    /// Sound frames for another host, or of a protocol that we do not speak.
    pub ignored: u64,
    /// Packets for a port that nobody has bound.
    pub no_socket: u64,
    /// Packets dropped, coming or going, for lack of memory or of room in a queue.
    pub no_room: u64,
    /// Connection requests dropped because a listener's backlog was full.
    pub backlog_overflows: u64,
    /// Connection requests answered with a SYN cookie.
    pub cookies: u64,
    pub retransmissions: u64,
}

impl Counters {
    /// Fills in the packet counts that the operator sees.
    pub fn report(&self, report: &mut arrakis_abi::report::Counters) {
        report.packets_received = self.frames_received;
        report.packets_sent = self.frames_sent;
        report.packets_malformed = self.malformed;
        report.packets_dropped =
            self.ignored + self.no_socket + self.no_room + self.backlog_overflows;
    }
}

//! Driving smoltcp, one socket and one packet at a time.
//!
//! It never sees a real address. To it every connection is the same IPv4 one, and the headers that it
//! writes are replaced on their way out.

use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};

use arrakis_queue::link::Link;
use smoltcp::iface::{Config, Context, Interface, PollResult, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, TcpSeqNumber};

use super::Connection;
use super::sequence::Sequence;
use crate::Memory;
use crate::buffers::Pool;
use crate::ip::{Output, Routes};
use crate::random::Random;
use crate::types::{MILLISECOND, NEVER, Nanos};
use crate::wire::{End, Flow, IPV4_HEADER, Ip, Marks, Segment, TCP, TCP_HEADER, header_len, put};

/// The least retransmission timeout. smoltcp's is fixed at a million ticks, so its clock runs fast.
pub const LEAST_TIMEOUT: Nanos = 200 * MILLISECOND;
const NANOS_PER_TICK: Nanos = LEAST_TIMEOUT / 1_000_000;
/// As on Linux.
const NANOS_PER_SEQ: Nanos = 64;
/// A delay that never ends, for smoltcp's ACK timer: we keep our own.
pub const FOREVER: smoltcp::time::Duration = smoltcp::time::Duration::from_micros(1 << 60);

pub const INNER_LOCAL: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 1);
pub const INNER_REMOTE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 2);
/// The way of a segment that goes to smoltcp.
const INWARD: Flow = Flow { local: end(INNER_REMOTE), remote: end(INNER_LOCAL) };

const fn end(address: SocketAddrV4) -> End {
    End { ip: Ip::v4(address.ip().to_bits()), port: address.port() }
}

/// For loopback, IPv4, IPv6, and ever narrower paths.
const SEGMENT_SIZES: [u16; 8] = [16 << 10, 1460, 1440, 1400, 1360, 1300, 1220, 536];

/// The longest segment that a connection sends; a greater gauge is narrower. smoltcp fixes the length
/// for an interface, so each gauge has one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gauge(u8);

impl Gauge {
    /// The widest whose segments are no longer than `size`, or else the narrowest.
    pub fn within(size: usize) -> Self {
        let wider = SEGMENT_SIZES.iter().filter(|&&other| usize::from(other) > size).count();
        Self(wider.min(SEGMENT_SIZES.len() - 1) as u8)
    }

    /// For packets of up to `mtu` bytes on their way to `ip`.
    pub fn of_path(ip: Ip, mtu: usize) -> Self {
        Self::within(mtu.saturating_sub(header_len(ip) + TCP_HEADER))
    }

    #[inline]
    pub fn segment_size(self) -> usize {
        SEGMENT_SIZES[self.index()].into()
    }

    #[inline]
    fn index(self) -> usize {
        self.0.into()
    }
}

/// What all sockets share.
pub struct Host<L, M: Memory> {
    pub output: Output<L>,
    pub pool: Pool<M>,
    pub random: Random,
    /// By gauge. They hold only an MTU.
    interfaces: Vec<Interface>,
    /// Room to put a packet or a datagram together.
    pub scratch: Vec<u8>,
}

impl<L: Link, M: Memory> Host<L, M> {
    pub fn new(seed: &[u8; 16], routes: Routes, memory: M) -> Self {
        let mut random = Random::new(seed);
        let mut output = Output::new(routes, &mut random);
        let interfaces = (0..SEGMENT_SIZES.len() as u8)
            .map(|gauge| interface(&mut output, Gauge(gauge)))
            .collect();
        Self { output, pool: Pool::new(memory), random, interfaces, scratch: Vec::new() }
    }

    /// A flow's first sequence number. It is a secret, and grows with time, so that a peer in TIME-WAIT knows a new
    /// connection from the last (RFC 6528).
    pub fn first_seq(&self, flow: Flow) -> TcpSeqNumber {
        TcpSeqNumber(self.random.digest(flow).wrapping_add(self.output.now / NANOS_PER_SEQ) as i32)
    }

    pub(super) fn context(&mut self, gauge: Gauge) -> &mut Context {
        self.interfaces[gauge.index()].context()
    }

    /// Hands smoltcp a segment, and sends its answer if it has one.
    #[inline]
    pub(super) fn feed(&mut self, connection: &mut Connection, segment: Segment) {
        let segment = connection.sequence.to_inner(segment);
        let len = IPV4_HEADER + segment.wire_len();
        if self.scratch.len() < len {
            self.scratch.resize(len, 0);
        }
        let ip = INWARD.envelope(TCP, Marks::USUAL);
        segment.emit(INWARD, ip.write(&mut self.scratch[..len], segment.wire_len(), None));
        let (now, interface) = (self.now(), connection.gauge.index());
        let (mut port, set) = Port::new(&mut self.output, connection, &self.scratch[..len]);
        self.interfaces[interface].poll_ingress_single(now, &mut port, set);
    }

    /// Lets smoltcp run the connection's timers and send one segment. True if it sent one.
    #[inline]
    pub(super) fn dispatch(&mut self, connection: &mut Connection) -> bool {
        let (now, interface) = (self.now(), connection.gauge.index());
        let (mut port, set) = Port::new(&mut self.output, connection, &[]);
        self.interfaces[interface].poll_egress(now, &mut port, set) != PollResult::None
    }

    /// The same, for a segment that the peer has had already. It is noted, and goes nowhere.
    pub(super) fn dispatch_to_nowhere(&mut self, connection: &mut Connection) {
        connection.is_muted = true;
        self.dispatch(connection);
        connection.is_muted = false;
    }

    /// When smoltcp next wants to be dispatched.
    #[inline]
    pub(super) fn dispatch_at(&mut self, connection: &mut Connection) -> Nanos {
        let (now, interface) = (self.now(), connection.gauge.index());
        let time = self.interfaces[interface].poll_at(now, connection.stream.set());
        time.map_or(NEVER, |time| (time.total_micros() as Nanos).saturating_mul(NANOS_PER_TICK))
    }

    #[inline]
    fn now(&self) -> Instant {
        Instant::from_micros((self.output.now / NANOS_PER_TICK) as i64)
    }
}

fn interface(output: &mut Output<impl Link>, gauge: Gauge) -> Interface {
    let config = Config::new(HardwareAddress::Ip);
    let sequence = &mut Sequence::default();
    let sender = Sender { output, sequence, flow: &INWARD, marks: Marks::USUAL, is_muted: true };
    let mut port = Port { incoming: &[], gauge, sender };
    let mut interface = Interface::new(config, &mut port, Instant::ZERO);
    interface.set_any_ip(true);
    interface
}

/// The device that smoltcp sees: one packet in, and one connection's way out.
struct Port<'a, L> {
    incoming: &'a [u8],
    gauge: Gauge,
    sender: Sender<'a, L>,
}

struct Sender<'a, L> {
    output: &'a mut Output<L>,
    sequence: &'a mut Sequence,
    flow: &'a Flow,
    marks: Marks,
    is_muted: bool,
}

struct Incoming<'a>(&'a [u8]);

impl<'a, L> Port<'a, L> {
    #[inline]
    fn new(
        output: &'a mut Output<L>,
        connection: &'a mut Connection,
        incoming: &'a [u8],
    ) -> (Self, &'a mut SocketSet<'static>) {
        let Connection { sequence, stream, flow, gauge, marks, is_muted, .. } = connection;
        let sender = Sender { output, sequence, flow, marks: *marks, is_muted: *is_muted };
        (Self { incoming, gauge: *gauge, sender }, stream.set())
    }
}

impl<'a, L: Link> phy::Device for Port<'a, L> {
    type RxToken<'t>
        = Incoming<'t>
    where
        Self: 't;
    type TxToken<'t>
        = &'t mut Sender<'a, L>
    where
        Self: 't;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Self::TxToken<'_>)> {
        Some((Incoming(self.incoming), &mut self.sender))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
        Some(&mut self.sender)
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = IPV4_HEADER + TCP_HEADER + self.gauge.segment_size();
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<L: Link> phy::TxToken for &mut Sender<'_, L> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let (flow, now) = (self.flow, self.output.now);
        let (ip, len) = (flow.envelope(TCP, self.marks), len - IPV4_HEADER);
        let fill = |packet: &mut [u8]| {
            let inner = packet.len() - len - IPV4_HEADER;
            let result = write(&mut packet[inner..]);
            let segment = ip.write(packet, len, None);
            put(put(segment, &flow.local.port.to_be_bytes()), &flow.remote.port.to_be_bytes());
            (result, self.sequence.on_transmit(segment, now))
        };
        let (result, is_repeat) = match self.is_muted {
            false => self.output.send_segment(&ip, len, fill),
            true => fill(self.output.nowhere(header_len(ip.to) + len)),
        };
        self.output.counters.retransmissions += u64::from(is_repeat);
        result
    }
}

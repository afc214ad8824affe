//! Driving smoltcp, one socket and one packet at a time.

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use arrakis_queue::link::Link;
use smoltcp::iface::{Config, Context, Interface, PollResult, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::HardwareAddress;

use super::Connection;
use super::sequence::Sequence;
use crate::buffers::Pool;
use crate::ip::Output;
use crate::random::Random;
use crate::types::{MILLISECOND, NEVER, Nanos};
use crate::wire::{IP_HEADER, MTU, Segment, TCP_HEADER};
use crate::{Ipv4Config, Memory};

/// The least retransmission timeout. smoltcp's is fixed at a million ticks, so its clock runs fast.
pub const LEAST_TIMEOUT: Nanos = 200 * MILLISECOND;
const NANOS_PER_TICK: Nanos = LEAST_TIMEOUT / 1_000_000;
/// A delay that never ends, for smoltcp's ACK timer: we keep our own.
pub const FOREVER: smoltcp::time::Duration = smoltcp::time::Duration::from_micros(1 << 60);
const LOOPBACK_MTU: usize = IP_HEADER + TCP_HEADER + (16 << 10);

/// What all sockets share.
pub struct Host<L, M: Memory> {
    pub output: Output<L>,
    pub pool: Pool<M>,
    pub random: Random,
    /// For the link and for loopback. They hold only an MTU and a random number generator.
    interfaces: [Interface; 2],
    /// Room to put a packet or a datagram together.
    pub scratch: Vec<u8>,
}

impl<L: Link, M: Memory> Host<L, M> {
    pub fn new(seed: &[u8; 16], ipv4: Option<Ipv4Config>, memory: M) -> Self {
        let mut random = Random::new(seed);
        let mut output = Output::new(ipv4, &mut random);
        let interfaces = [false, true].map(|is_loopback| interface(&mut output, is_loopback, 0));
        Self { output, pool: Pool::new(memory), random, interfaces, scratch: Vec::new() }
    }

    /// Makes the next initial sequence number unpredictable, which smoltcp's own generator is not.
    pub(super) fn reseed(&mut self, is_loopback: bool) -> &mut Context {
        let slot = &mut self.interfaces[usize::from(is_loopback)];
        *slot = interface(&mut self.output, is_loopback, self.random.next());
        slot.context()
    }

    /// Hands smoltcp a segment, and sends its answer if it has one.
    #[inline]
    pub(super) fn feed(&mut self, connection: &mut Connection, mut segment: Segment) {
        segment.seq = connection.sequence.to_inner(segment.seq);
        let len = segment.packet_len();
        if self.scratch.len() < len {
            self.scratch.resize(len, 0);
        }
        let packet = &mut self.scratch[..len];
        segment.emit(connection.flow.reversed(), packet);
        let (now, interface) = (self.now(), usize::from(connection.is_loopback));
        let (mut port, set) = Port::new(&mut self.output, connection, &self.scratch[..len]);
        self.interfaces[interface].poll_ingress_single(now, &mut port, set);
    }

    /// Lets smoltcp run the connection's timers and send one segment. True if it sent one.
    #[inline]
    pub(super) fn dispatch(&mut self, connection: &mut Connection) -> bool {
        let (now, interface) = (self.now(), usize::from(connection.is_loopback));
        let (mut port, set) = Port::new(&mut self.output, connection, &[]);
        self.interfaces[interface].poll_egress(now, &mut port, set) != PollResult::None
    }

    /// When smoltcp next wants to be dispatched.
    #[inline]
    pub(super) fn dispatch_at(&mut self, connection: &mut Connection) -> Nanos {
        let (now, interface) = (self.now(), usize::from(connection.is_loopback));
        let time = self.interfaces[interface].poll_at(now, connection.stream.set());
        time.map_or(NEVER, |time| (time.total_micros() as Nanos).saturating_mul(NANOS_PER_TICK))
    }

    #[inline]
    fn now(&self) -> Instant {
        Instant::from_micros((self.output.now / NANOS_PER_TICK) as i64)
    }
}

fn interface(output: &mut Output<impl Link>, is_loopback: bool, seed: u64) -> Interface {
    let mut config = Config::new(HardwareAddress::Ip);
    config.random_seed = seed;
    let (sequence, to) = (&mut Sequence::default(), Ipv4Addr::UNSPECIFIED);
    let mut port = Port { incoming: &[], is_loopback, sender: Sender { output, sequence, to } };
    let mut interface = Interface::new(config, &mut port, Instant::ZERO);
    // The demultiplexer has already checked the address.
    interface.set_any_ip(true);
    interface
}

/// The device that smoltcp sees: one packet in, and one connection's way out.
struct Port<'a, L> {
    incoming: &'a [u8],
    is_loopback: bool,
    sender: Sender<'a, L>,
}

struct Sender<'a, L> {
    output: &'a mut Output<L>,
    sequence: &'a mut Sequence,
    to: Ipv4Addr,
}

struct Incoming<'a>(&'a [u8]);

impl<'a, L> Port<'a, L> {
    #[inline]
    fn new(
        output: &'a mut Output<L>,
        connection: &'a mut Connection,
        incoming: &'a [u8],
    ) -> (Self, &'a mut SocketSet<'static>) {
        let Connection { sequence, stream, flow, is_loopback, .. } = connection;
        let sender = Sender { output, sequence, to: *flow.remote.ip() };
        (Self { incoming, is_loopback: *is_loopback, sender }, stream.set())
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
        capabilities.max_transmission_unit = if self.is_loopback { LOOPBACK_MTU } else { MTU };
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
        let (result, is_repeat) = self
            .output
            .send(self.to, len, |packet| (write(packet), self.sequence.on_transmit(packet)));
        self.output.counters.retransmissions += u64::from(is_repeat);
        result
    }
}

//! smoltcp, driven one socket at a time so that no step costs more as connections multiply.

use super::link::{Link, MTU};
use crate::plan::GATEWAY;
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::tcp;
use smoltcp::time::Instant as Tick;
use smoltcp::wire::{HardwareAddress, IpCidr};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant, SystemTime};

/// smoltcp never retransmits in under a second, so its clock runs this much faster than ours.
const CLOCK_RATE: u32 = 10;
/// Long enough for a client's next request to carry the acknowledgement of the last reply.
pub const ACK_DELAY: Duration = Duration::from_millis(5);
const BUFFER_LEN: usize = 128 << 10;

pub struct Stack {
    interface: Interface,
    epoch: Instant,
}

/// The gateway's end of one connection to a guest.
pub struct Socket {
    set: SocketSet<'static>,
    handle: SocketHandle,
    pub port: u16,
    pub guest: SocketAddrV4,
}

impl Socket {
    pub fn new(port: u16, guest: SocketAddrV4) -> Self {
        let buffer = || tcp::SocketBuffer::new(vec![0; BUFFER_LEN]);
        let mut set = SocketSet::new(Vec::new());
        let handle = set.add(tcp::Socket::new(buffer(), buffer()));
        Self { set, handle, port, guest }
    }

    pub fn tcp(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }
}

impl Stack {
    pub fn new(link: &mut Link) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let mut interface =
            Interface::new(config, &mut Device { link, guest: GATEWAY, packet: None }, Tick::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(GATEWAY.into(), 0)]));
        Self { interface, epoch: Instant::now() }
    }

    pub fn connect(&mut self, socket: &mut Socket) {
        let (guest, port) = (socket.guest, socket.port);
        let tcp = socket.tcp();
        tcp.set_nagle_enabled(false);
        tcp.set_ack_delay(Some((ACK_DELAY * CLOCK_RATE).into()));
        tcp.connect(self.interface.context(), guest, port)
            .expect("it is closed, and has both ports");
    }

    pub fn receive(&mut self, socket: &mut Socket, packet: &[u8], link: &mut Link, now: Instant) {
        let mut device = Device { link, guest: *socket.guest.ip(), packet: Some(packet) };
        self.interface.poll_ingress_single(self.tick(now), &mut device, &mut socket.set);
    }

    /// Sends all that is due, and returns when more will be.
    pub fn transmit(
        &mut self,
        socket: &mut Socket,
        link: &mut Link,
        now: Instant,
    ) -> Option<Instant> {
        let (mut device, tick) =
            (Device { link, guest: *socket.guest.ip(), packet: None }, self.tick(now));
        while self.interface.poll_egress(tick, &mut device, &mut socket.set) != PollResult::None {}
        Some(now + Duration::from(self.interface.poll_delay(tick, &socket.set)?) / CLOCK_RATE)
    }

    fn tick(&self, now: Instant) -> Tick {
        Tick::ZERO + ((now - self.epoch) * CLOCK_RATE).into()
    }
}

struct Device<'a> {
    link: &'a mut Link,
    guest: Ipv4Addr,
    packet: Option<&'a [u8]>,
}

struct Received<'a>(&'a [u8]);
struct Sending<'a>(&'a mut Link, Ipv4Addr);

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Sending<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Tick) -> Option<(Received<'_>, Sending<'_>)> {
        Some((Received(self.packet.take()?), Sending(self.link, self.guest)))
    }

    fn transmit(&mut self, _: Tick) -> Option<Sending<'_>> {
        Some(Sending(self.link, self.guest))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Sending<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        write(self.0.push_packet(self.1, len))
    }
}

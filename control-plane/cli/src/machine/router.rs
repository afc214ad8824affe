//! The rest of the built-in network on the Linux host, which leads nowhere.
//!
//! It answers ARP and pings for the gateway, and refuses connections at once so that no program is left waiting.

use crate::gateway::OWN_MAC;
use crate::plan::{GATEWAY, NAME_SERVER};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{ArpPacket, EthernetFrame, EthernetProtocol, IpCidr, Ipv4Packet};
use std::io::{self, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

/// One frame that has come, and the way back.
struct Exchange<'a>(Option<&'a [u8]>, &'a UnixStream);

struct Arrival<'a>(&'a [u8]);
struct Departure<'a>(&'a UnixStream);

/// It works until the other end of `wire` is closed.
pub fn start(wire: UnixStream) -> io::Result<()> {
    wire.set_nonblocking(false)?;
    std::thread::Builder::new().name("router".into()).spawn(move || serve(&wire)).map(drop)
}

fn serve(wire: &UnixStream) -> io::Result<()> {
    let started = std::time::Instant::now();
    let now = || Instant::ZERO + started.elapsed().into();
    let mut interface =
        Interface::new(Config::new(OWN_MAC.into()), &mut Exchange(None, wire), now());
    interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(GATEWAY.into(), 24)]));
    interface.set_any_ip(true);
    interface.routes_mut().add_default_ipv4_route(GATEWAY).expect("there is room for one");
    let (mut reader, mut sockets, mut has_said) =
        (BufReader::new(wire), SocketSet::new(Vec::new()), false);
    loop {
        let mut len = [0; 4];
        reader.read_exact(&mut len)?;
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        reader.read_exact(&mut frame)?;
        let Some(to) = sought(&frame) else { continue };
        if to != GATEWAY && !std::mem::replace(&mut has_said, true) {
            crate::say(format_args!(
                "{to} cannot be reached: on Linux the built-in network carries only published ports; \
                 --tap joins a real one"
            ));
        }
        interface.poll_ingress_single(now(), &mut Exchange(Some(&frame), wire), &mut sockets);
    }
}

/// The address that a frame is for, if that is the router's business.
fn sought(frame: &[u8]) -> Option<Ipv4Addr> {
    let frame = EthernetFrame::new_checked(frame).ok()?;
    match frame.ethertype() {
        EthernetProtocol::Arp => {
            let target =
                ArpPacket::new_checked(frame.payload()).ok()?.target_protocol_addr().try_into();
            let target: [u8; 4] = target.ok()?;
            [GATEWAY, NAME_SERVER].contains(&target.into()).then_some(GATEWAY)
        }
        EthernetProtocol::Ipv4 if frame.dst_addr() == OWN_MAC => {
            Some(Ipv4Packet::new_checked(frame.payload()).ok()?.dst_addr())
        }
        _ => None,
    }
}

impl phy::Device for Exchange<'_> {
    type RxToken<'a>
        = Arrival<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Departure<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Arrival<'_>, Departure<'_>)> {
        Some((Arrival(self.0.take()?), Departure(self.1)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Departure<'_>> {
        Some(Departure(self.1))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ethernet, 1514);
        capabilities
    }
}

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Departure<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, len: usize, fill: F) -> R {
        let mut record = [&(len as u32).to_be_bytes()[..], &vec![0; len]].concat();
        let result = fill(&mut record[4..]);
        // The next read finds that the other end has gone.
        let _ = self.0.write_all(&record);
        result
    }
}

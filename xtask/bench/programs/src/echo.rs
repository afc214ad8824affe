//! UDP echo servers that work on each datagram for as many microseconds as its eighth byte says.

use anyhow::Result;
use arrakis_examples::{HEADERS, Reply, Station};
use dataplane_lib::*;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

const PORT: u16 = 7;

pub fn run(api: &str, address: Ipv4Addr) -> Result<()> {
    if api == "native" { native(address) } else { posix() }
}

#[inline]
pub fn spin(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {}
}

#[inline]
fn work_on(payload: &[u8]) {
    if let Some(&micros @ 1..) = payload.get(7) {
        spin(Duration::from_micros(micros.into()));
    }
}

fn posix() -> Result<()> {
    let (socket, mut datagram) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT))?, [0; 2048]);
    loop {
        let (len, sender) = socket.recv_from(&mut datagram)?;
        work_on(&datagram[..len]);
        socket.send_to(&datagram[..len], sender)?;
    }
}

#[inline]
pub fn answer(station: Station, frame: &mut [u8], verified: bool) -> bool {
    let reply = station.turn_round(frame, verified);
    if let Some(Reply::Datagram(len)) = reply {
        work_on(&frame[HEADERS..][..len]);
    }
    reply.is_some()
}

fn native(address: Ipv4Addr) -> Result<()> {
    let mut vnic = create_vnic()?;
    let (station, queue) = (Station { mac: vnic.mac(), address }, vnic.queue(0)?);
    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP;
    assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(PORT)])?)?;
    let doorbell = create_doorbell(&queue);
    loop {
        doorbell.wait(None);
        let replies = receive_packets(&queue).filter_map(|mut packet| {
            let verified = packet.checksums_verified();
            packet.keep_checksums();
            answer(station, &mut packet, verified).then_some([packet])
        });
        send_packets(&queue, replies);
    }
}

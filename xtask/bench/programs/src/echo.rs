//! UDP echo servers that work on each datagram for as many microseconds as its eighth byte says.

use anyhow::{Context, Result};
use arrakis_drivers::hal::Clock;
use arrakis_examples::{HEADERS, Reply, Station};
use arrakis_queue::Nic;
use arrakis_queue::link::{Checksums, Link};
use arrakis_queue::memory::PlainMapper;
use caladan_log::{Device, blocking};
use dataplane_lib::*;
use rustix::time::{ClockId, clock_gettime};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

/// As many as `receive_packets` takes.
const BURST: usize = 32;
const PORT: u16 = 7;
/// Some milliseconds, after which the turn has passed to another server.
const LOOKS_BEFORE_SLEEP: u32 = 1 << 16;

pub fn run(api: &str, address: Ipv4Addr) -> Result<()> {
    match api {
        "native" => native(address),
        "driver" => driver(address),
        "durable" => durable(address, crate::open_vsa()?),
        _ => posix(),
    }
}

#[inline]
fn work_on(payload: &[u8]) {
    if let Some(&micros @ 1..) = payload.get(7) {
        let end = Instant::now() + Duration::from_micros(micros.into());
        while Instant::now() < end {}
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
fn answer(station: Station, frame: &mut [u8], verified: bool) -> bool {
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

#[derive(Default)]
struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }
}

fn open(address: Ipv4Addr) -> Result<(Nic, Station)> {
    let nic =
        Nic::open(address.into(), &mut PlainMapper, &Monotonic).context("there is no VNIC")?;
    let station = Station { mac: nic.mac(), address };
    Ok((nic, station))
}

#[inline]
fn await_frames(nic: &mut Nic) -> Result<()> {
    if !(0..LOOKS_BEFORE_SLEEP).any(|_| nic.has_frames()) {
        nic.arm();
        if !nic.has_frames() {
            arrakis_queue::host::wait(&[nic.doorbell()], None, None)?;
        }
        nic.disarm();
    }
    Ok(())
}

/// The floor: the queues themselves, polled with no clock, no filter and no accounts.
fn driver(address: Ipv4Addr) -> Result<()> {
    let (mut nic, station) = open(address)?;
    loop {
        await_frames(&mut nic)?;
        for _ in 0..BURST {
            let Some((mut frame, checksums)) = nic.receive() else { break };
            let verified = checksums == Checksums::Good;
            match answer(station, &mut frame, verified) {
                true if verified => _ = nic.send_summed(frame),
                true => _ = nic.send_one(frame),
                false => nic.recycle(frame),
            }
        }
        nic.flush();
    }
}

/// The same for a server that stores its requests: one raw write and flush for all that have come.
fn durable(address: Ipv4Addr, mut disk: Volume) -> Result<()> {
    let ((mut nic, station), mut replies) = (open(address)?, Vec::new());
    // A sector that has been written before is the quickest to write.
    let (bytes, mut offset) = (vec![1; disk.size() as usize], 0);
    blocking::write(&mut disk, 0, &bytes)?;
    loop {
        await_frames(&mut nic)?;
        while let Some((mut frame, checksums)) = nic.receive() {
            match answer(station, &mut frame, checksums == Checksums::Good) {
                true => replies.push(frame),
                false => nic.recycle(frame),
            }
        }
        let len: usize = replies.iter().map(|frame| frame.len()).sum();
        if len > 0 {
            let len = len.next_multiple_of(disk.sector_size());
            offset = if offset + 2 * len > bytes.len() { 0 } else { offset + len };
            blocking::write(&mut disk, offset as u64, &bytes[..len])?;
            blocking::flush(&mut disk)?;
        }
        replies.drain(..).for_each(|frame| _ = nic.send_one(frame));
        nic.flush();
    }
}

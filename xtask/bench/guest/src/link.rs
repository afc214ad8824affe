//! The native benchmark's clients and servers. Each client answers `=` and one figure.

use crate::repeated;
use anyhow::{Result, bail, ensure};
use dataplane_lib::*;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

const PORT: u16 = 7;
const CLIENT_PORT: u16 = 40_000;
const HEADERS: usize = 42;
/// With the headers, the shortest frame that Ethernet carries.
const SMALL: usize = 64 - HEADERS;
/// Reading the clock costs about as much as a call.
const BATCH: usize = 1000;
const WARM_UP: Duration = Duration::from_millis(200);

pub fn run(words: &[&str]) -> Result<()> {
    let time = |millis: &str| millis.parse().map(Duration::from_millis);
    let figure = match *words {
        ["server", waiting] => return serve(waiting == "spin"),
        ["sockets", waiting, server, millis] => sockets(waiting == "spin", server, time(millis)?)?,
        ["packets", len, window, server, millis] => {
            packets(len.parse()?, window.parse()?, server.parse()?, time(millis)?)?
        }
        ["getpid", millis] => {
            1e3 * each(time(millis)?, || Ok(_ = std::hint::black_box(std::process::id())))?
        }
        ["write", millis] => {
            let mut null = File::create("/dev/null")?;
            1e3 * each(time(millis)?, || Ok(null.write_all(b".")?))?
        }
        _ => bail!("cannot do `{}`", words.join(" ")),
    };
    println!("= {figure}");
    Ok(())
}

/// Microseconds.
fn each(duration: Duration, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut batch = || (0..BATCH).try_for_each(|_| operation());
    repeated(WARM_UP, &mut batch)?;
    Ok(repeated(duration, batch)? / BATCH as f64)
}

fn patiently<T>(mut attempt: impl FnMut() -> std::io::Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return Ok(outcome?),
        }
    }
}

fn serve(spins: bool) -> Result<()> {
    let (socket, mut datagram) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT))?, [0; 2048]);
    socket.set_nonblocking(spins)?;
    loop {
        let (len, sender) = patiently(|| socket.recv_from(&mut datagram))?;
        socket.send_to(&datagram[..len], sender)?;
    }
}

/// The microseconds of a round trip.
fn sockets(spins: bool, server: &str, duration: Duration) -> Result<f64> {
    let (socket, mut reply) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?, [0; 2048]);
    socket.connect((server, PORT))?;
    socket.set_read_timeout(Some(WARM_UP))?;
    while socket.send(b"?").and_then(|_| socket.recv(&mut reply)).is_err() {}
    while socket.recv(&mut reply).is_ok() {}
    socket.set_read_timeout(None)?;
    socket.set_nonblocking(spins)?;
    let mut number = 0u64;
    each(duration, || {
        let mut request = [0; SMALL];
        number += 1;
        request[..8].copy_from_slice(&number.to_le_bytes());
        socket.send(&request)?;
        let len = patiently(|| socket.recv(&mut reply))?;
        ensure!(reply[..len] == request, "a reply is wrong");
        Ok(())
    })
}

/// The microseconds for each frame of `len` bytes that comes back, with `window` of them going round.
fn packets(len: usize, window: usize, server: Ipv4Addr, duration: Duration) -> Result<f64> {
    let mut vnic = create_vnic()?;
    let IpAddr::V4(own) = vnic.address() else { bail!("there is no IPv4 address") };
    let (mac, queue) = (vnic.mac(), &vnic.queue(0)?);
    let filter = create_filter(
        Flags::RECEIVE | Flags::TRANSMIT | Flags::UDP,
        &[],
        &[Endpoint::port(CLIENT_PORT)],
    )?;
    assign_filter(queue, &filter)?;
    let doorbell = create_doorbell(queue);

    let words =
        |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let ip = words(&[0x0800, 0x4500, len as u16 - 14, 0, 0, 0x4011, 0]);
    let udp = words(&[CLIENT_PORT, PORT, len as u16 - 34, 0]);
    let mut frame = [&[0xff; 6][..], &mac, &ip, &own.octets(), &server.octets(), &udp].concat();
    frame.resize(len, 0x5a);
    let send = |frame: &[u8]| {
        let mut packet = allocate_packet(queue, len)?;
        packet.copy_from_slice(frame);
        send_packet(queue, [packet])
    };
    // The first reply says where the server is.
    while frame[0] == 0xff {
        send(&frame)?;
        while doorbell.wait(Some(WARM_UP)) {
            receive_packets(queue).for_each(|reply| frame[..6].copy_from_slice(&reply[6..12]));
        }
    }
    (0..window).try_for_each(|_| send(&frame))?;

    let circulate = |duration: Duration| {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < duration {
            for _ in 0..BATCH {
                ensure!(doorbell.wait(Some(Duration::from_secs(10))), "the frames are lost");
                let mut are_whole = true;
                let again = receive_packets(queue).map(|mut packet| {
                    are_whole &= packet.len() == len && packet[len - 1] == 0x5a;
                    packet[..HEADERS].copy_from_slice(&frame[..HEADERS]);
                    [packet]
                });
                count += send_packets(queue, again);
                ensure!(are_whole, "a reply is wrong");
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
    };
    circulate(WARM_UP)?;
    circulate(duration)
}

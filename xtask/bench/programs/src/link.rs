//! The native benchmark's clients and servers. Each client answers `=` and one figure.

use crate::repeated;
use anyhow::{Result, bail, ensure};
use dataplane_lib::*;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering::*, compiler_fence};
use std::time::{Duration, Instant};

const PORT: u16 = 7;
const CLIENT_PORT: u16 = 40_000;
const HEADERS: usize = 42;
/// Reading the clock costs about as much as a call.
const BATCH: usize = 1000;
const WARM_UP: Duration = Duration::from_millis(200);

pub fn run(words: &[&str]) -> Result<()> {
    let time = |millis: &str| millis.parse().map(Duration::from_millis);
    let figure = match *words {
        ["server", waiting] => return serve(waiting == "spin"),
        ["sockets", waiting, len, window, server, millis] => {
            sockets(waiting == "spin", len.parse()?, window.parse()?, server, time(millis)?)?
        }
        ["packets", len, window, server, millis] => {
            packets(len.parse()?, window.parse()?, server.parse()?, time(millis)?)?
        }
        ["line", first, second, millis] => line([first.parse()?, second.parse()?], time(millis)?)?,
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
    typical(duration, || (0..BATCH).try_for_each(|_| operation()).and(Ok(BATCH)))
}

/// The microseconds for an operation in the median batch, of which `batch` says how many it did.
fn typical(duration: Duration, mut batch: impl FnMut() -> Result<usize>) -> Result<f64> {
    repeated(WARM_UP, || batch().map(drop))?;
    let mut times = Vec::new();
    repeated(duration, || {
        let (start, count) = (Instant::now(), batch()?);
        times.push(start.elapsed().as_secs_f64() * 1e6 / count as f64);
        Ok(())
    })?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// The microseconds for one word to go to another core and back, which no link can beat.
fn line(cores: [usize; 2], duration: Duration) -> Result<f64> {
    #[repr(align(128))]
    struct Line(AtomicU64);
    static THERE: Line = Line(AtomicU64::new(0));
    static BACK: Line = Line(AtomicU64::new(0));
    let move_to = |core| {
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only)
    };
    move_to(cores[0])?;
    std::thread::spawn(|| {
        loop {
            BACK.0.store(THERE.0.load(Relaxed), Relaxed);
        }
    });
    move_to(cores[1])?;
    let mut number = 0;
    each(duration, || {
        number += 1;
        THERE.0.store(number, Relaxed);
        while BACK.0.load(Relaxed) != number {
            compiler_fence(SeqCst);
        }
        Ok(())
    })
}

fn patiently<T>(mut attempt: impl FnMut() -> std::io::Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// Its buffer holds a whole window.
fn bind(port: u16) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 1 << 20)?;
    Ok(socket)
}

fn serve(spins: bool) -> Result<()> {
    let (socket, mut datagram) = (bind(PORT)?, [0; 2048]);
    socket.set_nonblocking(spins)?;
    loop {
        let (len, sender) = patiently(|| socket.recv_from(&mut datagram))?;
        socket.send_to(&datagram[..len], sender)?;
    }
}

/// Like [`packets`], through the calls of any Linux program.
fn sockets(spins: bool, len: usize, window: u64, server: &str, duration: Duration) -> Result<f64> {
    let (socket, mut reply) = (bind(0)?, [0; 2048]);
    socket.connect((server, PORT))?;
    socket.set_read_timeout(Some(WARM_UP))?;
    while socket.send(b"?").and_then(|_| socket.recv(&mut reply)).is_err() {}
    while socket.recv(&mut reply).is_ok() {}
    socket.set_read_timeout(None)?;
    socket.set_nonblocking(spins)?;
    let (mut request, mut sent) = (vec![0x5a; len - HEADERS], 0u64);
    let mut send = || {
        sent += 1;
        request[..8].copy_from_slice(&sent.to_le_bytes());
        socket.send(&request).and(Ok(sent))
    };
    (1..window).try_for_each(|_| send().map(drop))?;
    each(duration, || {
        let oldest = send()? + 1 - window;
        let got = patiently(|| socket.recv(&mut reply))?;
        let is_whole = got == len - HEADERS && reply[got - 1] == 0x5a;
        ensure!(is_whole && reply[..8] == oldest.to_le_bytes(), "a reply is wrong");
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

    typical(duration, || {
        let mut count = 0;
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
        Ok(count)
    })
}

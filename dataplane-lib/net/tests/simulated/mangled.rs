//! No frame makes the stack panic, or touch memory that it has not reserved.

use std::sync::mpsc::channel;

use arrakis_net::{Error, Shutdown};
use fastrand::Rng;

use crate::streams::seeds;
use crate::support::frames::Frame;
use crate::support::*;

#[test]
fn each_kind_of_malformed_frame_is_counted_and_dropped() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let (frames, captured) = channel();
    world.set_tap(move |_, frame| frames.send(frame.clone()).is_err());
    world[CLIENT].send_slice(near, None, b"payload").unwrap();
    world.run(MS);
    let sound = captured.recv().unwrap();

    type Spoil = fn(&mut Frame);
    let cases: [(&str, Spoil); 12] = [
        ("no Ethernet header", |frame| frame.len = 13),
        ("no IP header", |frame| frame.len = 20),
        ("cut short", |frame| frame.len -= 1),
        ("IP version", |frame| frame.bytes[14] = 0x65),
        ("IP header length", |frame| frame.bytes[14] = 0x44),
        ("loopback source", |frame| frame.bytes[26] = 127),
        ("multicast source", |frame| frame.bytes[26] = 224),
        ("ragged fragment", |frame| frame.bytes[20] = 0x20),
        ("fragment past 64 KiB", |frame| frame.bytes[20..22].copy_from_slice(&[0x1f, 0xff])),
        ("TCP header length", |frame| frame.bytes[46] = 0xf0),
        ("SYN with FIN", |frame| frame.bytes[47] = 0x13),
        ("not ARP", |frame| frame.bytes[13] = 6),
    ];
    let resealed = cases.map(|(name, spoil)| {
        let mut frame = sound.clone();
        spoil(&mut frame);
        frame.fill_checksums();
        (name, frame)
    });
    let flipped = [("IP checksum", 22), ("TCP checksum", 56)].map(|(name, at)| {
        let mut frame = sound.clone();
        frame.bytes[at] ^= 1;
        (name, frame)
    });
    for ((name, frame), count) in resealed.into_iter().chain(flipped).zip(1..) {
        world.card(SERVER).incoming.push_back(frame);
        world.run(MS);
        assert_eq!(world[SERVER].counters().malformed, count, "{name}");
        assert_eq!(world.read(SERVER, far), Err(Error::WouldBlock), "{name}");
    }
    world.card(SERVER).incoming.push_back(sound);
    world.run(MS);
    assert_eq!(world.read(SERVER, far), Ok(b"payload".to_vec()));
}

/// Changes a header field in a way that is likely to get past the first checks.
fn mangle(frame: &mut Frame, rng: &mut Rng) {
    let bits = rng.u32(..32);
    let nudge = rng.i32(-1 << bits..=(1i32 << bits).wrapping_sub(1));
    let (_, tcp) = frame.layout();
    let is_tcp = frame.len >= tcp + 20 && frame.tcp().is_some();
    match rng.u8(..8) {
        0 => frame.len = rng.usize(14..=frame.len),
        1 | 2 if is_tcp => {
            let field = &mut frame.bytes[tcp + 4 + 4 * rng.usize(..2)..][..4];
            let number = i32::from_be_bytes(field.try_into().unwrap());
            field.copy_from_slice(&number.wrapping_add(nudge).to_be_bytes());
        }
        3 if is_tcp => frame.bytes[tcp + 13] ^= 1 << rng.u8(..5),
        4 if is_tcp => frame.tcp_mut().set_window_len(nudge.max(0) as u16),
        _ => frame.bytes[rng.usize(12..tcp + 32)] = rng.u8(..),
    }
    frame.fill_checksums();
}

#[test]
fn mangled_traffic_leaves_the_stack_working() {
    // With 101, two closed connections answer each other for ever.
    for seed in seeds(12).chain([101]) {
        let mut world = World::new(2, seed).with_ipv6(seed % 3 == 2);
        let listener = world.listen(SERVER, 4);
        let udp = [CLIENT, SERVER].map(|host| world.udp(host, PORT));
        let (mut rng, rarity) = (world.rng.fork(), world.rng.u8(2..30));
        world.set_tap(move |_, frame| {
            while rng.u8(..rarity) == 0 {
                mangle(frame, &mut rng);
            }
            true
        });
        world.faults = Faults { loss: 2, duplication: 20, reordering: 20, corruption: 0 };

        let mut open = Vec::new();
        for _ in 0..1000 {
            if open.len() < 4 {
                open.push((CLIENT, world.dial(CLIENT, world.address(SERVER, PORT))));
            }
            open.extend(world[SERVER].accept(listener).map(|(socket, _)| (SERVER, socket)));
            let (pick, bits) = (world.rng.usize(..open.len()), world.rng.u32(..18));
            let ((host, socket), bytes) = (open[pick], vec![0; world.rng.usize(..1 << bits)]);
            let port = PORT + world.rng.u16(..2);
            let elsewhere = Some(world.address(1 - host, port));
            // Any call may fail here; none may panic.
            let _ = match world.rng.u8(..40) {
                0 | 1 => world[host].close(open.swap_remove(pick).1).is_ok(),
                2 => world[host].shutdown(socket, Shutdown::Write).is_ok(),
                3..6 => world[host].send_slice(udp[host], elsewhere, &bytes).is_ok(),
                6..14 => world.read(host, socket).is_ok(),
                _ => world[host].send_slice(socket, None, &bytes).is_ok(),
            };
            let pause = if world.rng.u8(..20) == 0 { 2 * SECOND } else { 3 * HOP };
            world.step(world.now + pause);
            world.step(world.now);
        }

        world.set_tap(|_, _| true);
        world.faults = Faults::default();
        let datagram_sockets = udp.into_iter().enumerate();
        for (host, socket) in open.into_iter().chain(datagram_sockets).chain([(SERVER, listener)]) {
            world[host].close(socket).unwrap();
        }
        world.run(300 * SECOND);
        assert!(world.memory.iter().all(|memory| memory.resident() == 0));
        let (near, far) = world.connect(SERVER);
        let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 10_000);
        world.until(SECOND, |world| transfer.advance(world));
    }
}

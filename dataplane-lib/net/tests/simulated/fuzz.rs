//! The demultiplexer, fed mutations of every kind of frame that it knows.

use std::sync::mpsc::channel;

use fastrand::Rng;

use crate::streams::seeds;
use crate::support::frames::Frame;
use crate::support::*;

/// Real traffic, and errors and echoes made from it. The sockets are left open, to be hit.
fn corpus(world: &mut World) -> Vec<Frame> {
    let (frames, captured) = channel();
    world.set_tap(move |_, frame| frames.send(frame.clone()).is_ok());
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 8000);
    world.until(SECOND, |world| transfer.advance(world));
    let (socket, _) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    for (port, len) in [(PORT, 0), (PORT, 100), (PORT, 4000), (PORT + 1, 10)] {
        let to = Some(world.address(SERVER, port));
        world[CLIENT].send_slice(socket, to, &vec![7; len]).unwrap();
    }
    world.run(MS);
    world.set_tap(|_, _| true);
    let mut corpus: Vec<_> = captured.try_iter().collect();
    for frame in corpus.clone().iter().filter(|frame| !frame.is_arp()) {
        let kinds =
            if frame.is_ipv6() { [[1, 4], [2, 0], [128, 0]] } else { [[3, 3], [3, 4], [8, 0]] };
        let [kind, code] = kinds[world.rng.usize(..3)];
        corpus.push(frame.answer([kind, code, 0, 0, 0, 0, 5, 0], &frame[14..frame.len.min(90)]));
    }
    corpus
}

fn mutate(frame: &mut Frame, other: &Frame, rng: &mut Rng) {
    let at = rng.usize(12..110);
    match rng.u8(..6) {
        0 => frame.len = rng.usize(..=frame.bytes.len()),
        1 => frame.len = at,
        2 => frame.bytes[at] ^= 1 << rng.u8(..8),
        3 => {
            frame.bytes[at] = *rng.choice(&[0, 1, 2, 6, 8, 17, 44, 58, 127, 135, 136, 255]).unwrap()
        }
        4 => frame.bytes[at..][..2].copy_from_slice(&rng.u16(..).to_be_bytes()),
        _ => frame.bytes[at..].copy_from_slice(&other.bytes[at..]),
    }
}

#[test]
fn no_frame_harms_the_stack() {
    for seed in seeds(4) {
        let mut world = World::new(2, seed).with_ipv6(seed % 2 == 1);
        let (corpus, mut rng) = (corpus(&mut world), world.rng.fork());
        let listener = world.listen(SERVER, 2);
        for _ in 0..10_000 {
            let mut frame = corpus[rng.usize(..corpus.len())].clone();
            for _ in 0..rng.u8(1..4) {
                mutate(&mut frame, &corpus[rng.usize(..corpus.len())], &mut rng);
            }
            frame.fill_checksums();
            for host in [CLIENT, SERVER] {
                world.card(host).incoming.push_back(frame.clone());
            }
            world.step(world.now);
            world.now += rng.u64(..10 * MS);
        }
        let counters = world[SERVER].counters();
        assert!(counters.malformed > 500 && counters.no_socket > 20, "{counters:?}");

        // Long enough for a forged neighbour to be doubted, and for the true one to answer.
        world[SERVER].close(listener).unwrap();
        world.run(300 * SECOND);
        let (near, far) = world.connect(SERVER);
        let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 10_000);
        world.until(SECOND, |world| transfer.advance(world));
    }
}

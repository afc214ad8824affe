//! Streams arrive whole, whatever the wire does.

use std::cell::Cell;
use std::rc::Rc;

use arrakis_net::{Error, RECEIVE_BUFFER, Readiness, SEND_BUFFER, Shutdown};

use crate::support::*;

pub fn is_long() -> bool {
    std::env::var_os("ARRAKIS_LONG").is_some()
}

pub fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    (0..if is_long() { 100 * usual } else { usual }).inspect(|seed| println!("seed {seed}"))
}

#[test]
fn both_directions_survive_a_bad_wire() {
    for seed in seeds(12) {
        let mut world = World::new(2, seed).with_ipv6(seed % 3 == 2);
        let [loss, duplication, reordering, corruption] =
            [10, 20, 30, 4].map(|n| world.rng.u8(..n));
        world.faults = Faults { loss, duplication, reordering, corruption };
        let (near, far) = world.connect(SERVER);
        world.configure(CLIENT, near, |options| options.no_delay = seed % 2 == 0);
        let ends = [(CLIENT, near), (SERVER, far)];
        let mut transfers = [0, 1].map(|end| Transfer::new(ends[end], ends[1 - end], 0));
        for _ in 0..12 {
            for transfer in &mut transfers {
                let bits = world.rng.u32(..19);
                transfer.len += world.rng.usize(..1 << bits);
                transfer.write(&mut world);
            }
            let pause = world.rng.u64(..1500 * MS);
            world.run(pause);
            world.until(600 * SECOND, |world| {
                transfers[0].advance(world) & transfers[1].advance(world)
            });
        }
        for (host, socket) in ends {
            world[host].shutdown(socket, Shutdown::Write).unwrap();
        }
        for (host, socket) in ends {
            world.until(600 * SECOND, |world| world.read(host, socket) == Ok(vec![]));
        }
        for (host, socket) in ends {
            world[host].close(socket).unwrap();
        }
        world.run(100 * SECOND);
        assert!(world.memory.iter().all(|memory| memory.resident() == 0));
        assert!(world[CLIENT].is_drained() && world[SERVER].is_drained());
    }
}

#[test]
fn bulk_data_keeps_the_wire_busy() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 4 << 20);
    // A wait for any timer would take longer than this alone.
    world.until(39 * MS, |world| transfer.advance(world));
    assert_eq!(world[CLIENT].counters().retransmissions, 0);
}

#[test]
fn one_percent_loss_is_mostly_mended_without_timeouts() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world.faults.loss = 1;
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 10_000_000);
    // Some 70 segments are lost, and a timeout for each would take 14 s.
    world.until(2 * SECOND, |world| transfer.advance(world));
}

#[test]
fn loopback_needs_no_polling() {
    let mut world = World::pair();
    let (near, far) = world.connect(CLIENT);
    assert!(Transfer::new((CLIENT, near), (CLIENT, far), 3 << 20).advance(&mut world));
    assert_eq!((world.now, world[CLIENT].counters().frames_sent), (0, 0));
}

#[test]
fn a_lost_window_update_does_not_stall() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 1 << 20);
    for _ in 0..10 {
        transfer.write(&mut world);
        world.run(100 * SECOND);
    }
    assert!(world[SERVER].bytes_readable(far).unwrap() >= RECEIVE_BUFFER - 4);
    assert_eq!(world[CLIENT].unacknowledged(near), Ok(SEND_BUFFER));
    assert!(!world[CLIENT].readiness(near).contains(Readiness::WRITABLE));

    world[CLIENT].set_token(near, 7).unwrap();
    world.faults.loss = 100;
    transfer.read(&mut world);
    world.run(SECOND);
    world.faults.loss = 0;
    world.until(20 * SECOND, |world| world[CLIENT].has_events());
    assert_eq!(world[CLIENT].next_event(), Some((7, Readiness::WRITABLE)));
    world.until(SECOND, |world| transfer.advance(world));
}

#[test]
fn a_window_that_is_taken_back_does_not_stall() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    // The client's data is lost, and the server's closes the window that it was sent into.
    world.set_tap(|host, frame| {
        frame.tcp_mut().set_window_len(0);
        frame.fill_checksums();
        host == SERVER
    });
    world[CLIENT].send_slice(near, None, b"request").unwrap();
    world[SERVER].send_slice(far, None, b"!").unwrap();
    world.run(2 * MS);
    world.faults.loss = 100;
    world.run(SECOND);
    world.set_tap(|_, _| true);
    world.faults.loss = 0;
    world.until(30 * SECOND, |world| world[SERVER].bytes_readable(far) == Ok(7));
}

#[test]
fn a_lost_fin_is_repeated_despite_duplicate_acks() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let last_ack = Rc::new(Cell::new(None));
    let seen = last_ack.clone();
    world.set_tap(move |host, frame| {
        if host == SERVER {
            seen.set(Some(frame.clone()));
        }
        !frame.tcp().unwrap().fin()
    });
    world[CLIENT].send_slice(near, None, b"x").unwrap();
    world.run(100 * MS);
    world[CLIENT].close(near).unwrap();
    world.run(MS);
    world.card(CLIENT).incoming.extend(std::iter::repeat_n(last_ack.take().unwrap(), 4));
    world.run(MS);
    world.set_tap(|_, _| true);
    world.until(SECOND, |world| world[SERVER].readiness(far).contains(Readiness::READ_CLOSED));
}

#[test]
fn a_closed_socket_delivers_its_data() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world.faults.loss = 10;
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 100_000);
    transfer.write(&mut world);
    world[CLIENT].close(near).unwrap();
    assert!(!world[CLIENT].is_drained());
    world.until(60 * SECOND, |world| world[CLIENT].is_drained());
    transfer.read(&mut world);
    assert_eq!((transfer.received, world.read(SERVER, far)), (100_000, Ok(vec![])));
}

#[test]
fn data_outlasts_the_end_of_a_half_closed_connection() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world[CLIENT].shutdown(near, Shutdown::Write).unwrap();
    world.run(MS);
    let mut transfer = Transfer::new((SERVER, far), (CLIENT, near), 50_000);
    transfer.write(&mut world);
    world[SERVER].close(far).unwrap();
    world.run(300 * SECOND);
    assert!(transfer.advance(&mut world));
    assert_eq!(world.read(CLIENT, near), Ok(vec![]));
}

#[test]
fn peeking_shows_everything_even_across_the_end_of_the_ring() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 0);
    for _ in 0..4 {
        transfer.len += 50_000;
        transfer.write(&mut world);
        world.run(100 * MS);
        let mut seen = Vec::new();
        let take = |bytes: &[u8]| {
            seen.extend_from_slice(bytes);
            Ok(bytes.len())
        };
        assert_eq!(world[SERVER].peek(far, take).unwrap().len, 50_000);
        assert!(seen.into_iter().eq((transfer.received..transfer.len).map(pattern)));
        transfer.read(&mut world);
    }
}

#[test]
fn sixteen_hundred_clients_connect_at_once_and_are_served() {
    let mut world = World::pair();
    let listener = world.listen(SERVER, 511);
    let mut clients: Vec<_> =
        (0..1600).map(|_| world.dial(CLIENT, address(SERVER, PORT))).collect();
    let (mut unsent, mut accepted) = (clients.clone(), Vec::new());
    world.until(10 * SECOND, |world| {
        while let Ok((socket, peer)) = world[SERVER].accept(listener) {
            world[SERVER].set_token(socket, accepted.len() as u64).unwrap();
            assert_eq!(peer.ip(), ip(CLIENT));
            accepted.push(socket);
            echo(world, socket);
        }
        while let Some((token, _)) = world[SERVER].next_event() {
            echo(world, accepted[token as usize]);
        }
        let name = |world: &World, client| world[CLIENT].local_addr(client).unwrap().to_string();
        unsent.retain(|&client| {
            let name = name(world, client);
            world[CLIENT].send_slice(client, None, name.as_bytes()) == Err(Error::WouldBlock)
        });
        clients.retain(|&client| match world.read(CLIENT, client) {
            Err(Error::WouldBlock) => true,
            reply => {
                assert_eq!(reply, Ok(name(world, client).into_bytes()));
                false
            }
        });
        clients.is_empty()
    });
}

fn echo(world: &mut World, socket: arrakis_net::SocketId) {
    if let Ok(request) = world.read(SERVER, socket) {
        world[SERVER].send_slice(socket, None, &request).unwrap();
    }
}

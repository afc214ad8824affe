//! Floods, forgeries, narrow paths and long lives.

use std::sync::mpsc::channel;

use arrakis_net::{Error, Readiness};

use crate::streams::is_long;
use crate::support::frames::Frame;
use crate::support::*;

/// The frames that `host` sends during `act`, of which none arrives.
fn intercept(world: &mut World, host: usize, act: impl FnOnce(&mut World)) -> Vec<Frame> {
    let (frames, captured) = channel();
    world.set_tap(move |from, frame| from != host || frames.send(frame.clone()).is_err());
    act(world);
    world.run(MS);
    world.set_tap(|_, _| true);
    captured.try_iter().collect()
}

#[test]
fn a_syn_flood_takes_bounded_memory_and_keeps_nobody_out() {
    for is_ipv6 in [false, true] {
        let mut world = World::new(3, 1).with_ipv6(is_ipv6);
        let to = world.address(SERVER, PORT);
        world.dial(2, to);
        world.run(MS);
        let listener = world.listen(SERVER, 15);
        let mut syn = intercept(&mut world, 2, |world| _ = world.dial(2, to)).remove(0);
        world.set_tap(|host, _| host != 2);
        let mut flood = |world: &mut World| {
            for _ in 0..10 {
                syn.tcp_mut().set_src_port(world.rng.u16(1..));
                syn.fill_checksums();
                world.card(SERVER).incoming.push_back(syn.clone());
            }
            world.run(5 * MS);
            // The backlog, the clients, and one that is being answered.
            assert!(world.memory[SERVER].resident() <= (16 + 10 + 1) * 4096);
        };
        (0..110).for_each(|_| flood(&mut world));
        let pairs = [(); 10].map(|()| {
            let near = world.dial(CLIENT, to);
            flood(&mut world);
            (near, world[SERVER].accept(listener).unwrap().0)
        });
        let counters = world[SERVER].counters();
        assert!(counters.cookies > 100 && counters.frames_sent < counters.frames_received);
        for (near, far) in pairs {
            let ends = [(CLIENT, near), (SERVER, far)];
            let mut both = [0, 1].map(|end| Transfer::new(ends[end], ends[1 - end], 100_000));
            world.until(SECOND, |world| both[0].advance(world) & both[1].advance(world));
        }
    }
}

#[test]
fn a_cookie_cannot_be_guessed_or_kept() {
    let mut world = World::pair();
    world.connect(SERVER);
    let listener = world.listen(SERVER, 0);
    let ack_to = |world: &mut World| {
        let (acks, ack) = channel();
        world.set_tap(move |host, frame| {
            host == SERVER
                || frame.tcp().is_none_or(|tcp| tcp.syn())
                || acks.send(frame.clone()).is_err()
        });
        let socket = world.dial(CLIENT, address(SERVER, PORT));
        world.run(600 * MS);
        let port = world[CLIENT].local_addr(socket).unwrap().port();
        ack.try_iter().find(|ack| ack.tcp().unwrap().src_port() == port).unwrap()
    };
    let opens = |world: &mut World, ack: &Frame| {
        world.card(SERVER).incoming.push_back(ack.clone());
        world.run(MS);
        world[SERVER].accept(listener).is_ok()
    };
    // The first fills the backlog.
    let [_, fresh, stale] = [(); 3].map(|()| ack_to(&mut world));
    world.set_tap(|_, _| false);
    for step in 1..200 {
        let mut guess = fresh.clone();
        guess.tcp_mut().set_ack_number(fresh.tcp().unwrap().ack_number() + step);
        guess.fill_checksums();
        assert!(!opens(&mut world, &guess));
    }
    assert!(opens(&mut world, &fresh));
    world.run(70 * SECOND);
    let [_, fresh] = [(); 2].map(|()| ack_to(&mut world));
    assert!(!opens(&mut world, &stale) && opens(&mut world, &fresh));
}

#[test]
fn a_reset_counts_only_with_the_exact_sequence_number() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let send = |world: &mut World| _ = world[CLIENT].send_slice(near, None, b"lost");
    let mut forged = intercept(&mut world, CLIENT, send).remove(0);
    let seq = forged.tcp().unwrap().seq_number();
    forged.tcp_mut().set_rst(true);
    forged.tcp_mut().set_seq_number(seq + 1000);
    forged.fill_checksums();
    world.card(SERVER).incoming.push_back(forged);
    world.run(MS);
    assert_eq!(world.read(SERVER, far), Err(Error::WouldBlock));

    // The peer's own reset is ahead too, by the lost bytes. It is asked, and repeats it exactly.
    world[CLIENT].disconnect(near).unwrap();
    world.run(MS);
    assert_eq!(world.read(SERVER, far), Err(Error::ConnectionReset));
}

#[test]
fn segments_shrink_to_fit_a_narrow_path() {
    for (is_ipv6, header, fitting) in
        [(false, [3, 4, 0, 0, 0, 0, 5, 140], 1360), (true, [2, 0, 0, 0, 0, 0, 5, 140], 1360)]
    {
        let mut world = World::pair().with_ipv6(is_ipv6);
        let (near, far) = world.connect(SERVER);
        let (errors, error) = channel();
        world.set_tap(move |_, frame| {
            frame.len <= 14 + 1420 || errors.send(frame.answer(header, &frame[14..62])).is_err()
        });
        let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 0);
        world[CLIENT]
            .send(near, None, 5000, |room| {
                room.iter_mut().zip(0..).for_each(|(byte, offset)| *byte = pattern(offset));
                Ok(room.len())
            })
            .unwrap();
        (transfer.sent, transfer.len) = (5000, 500_000);
        world.until(100 * MS, |world| {
            world.card(CLIENT).incoming.extend(error.try_iter());
            transfer.advance(world)
        });
        assert_eq!(world[CLIENT].path(near).unwrap().segment_size, fitting);
    }
}

#[test]
fn a_lost_tail_is_repeated_long_before_the_timeout() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 100_000);
    world.until(SECOND, |world| transfer.advance(world));
    world.run(100 * MS);
    transfer.len += 5000;
    intercept(&mut world, CLIENT, |world| transfer.write(world));
    world.until(100 * MS, |world| transfer.advance(world));
}

#[test]
fn two_hundred_clients_in_one_instant_are_all_accepted() {
    let mut world = World::new(201, 1);
    let listener = world.listen(200, 200);
    let clients: Vec<_> = (0..200).map(|host| world.dial(host, address(200, PORT))).collect();
    world.run(10 * MS);
    for (host, client) in clients.into_iter().enumerate() {
        assert_eq!(world[host].readiness(client), Readiness::WRITABLE);
        world[200].accept(listener).unwrap();
    }
}

#[test]
fn many_connections_on_a_lossy_wire_leave_nothing_behind() {
    let mut world = World::pair();
    let listener = world.listen(SERVER, 128);
    world.faults.loss = 1;
    let (mut left, mut open) = (if is_long() { 1_000_000 } else { 3000 }, Vec::new());
    while left > 0 || !open.is_empty() {
        while left > 0 && open.len() < 100 {
            open.push(world.dial(CLIENT, address(SERVER, PORT)));
            left -= 1;
        }
        world.step(world.now + SECOND);
        while let Ok((far, _)) = world[SERVER].accept(listener) {
            // A repeated ACK may bring back a connection that is over.
            _ = world[SERVER].send_slice(far, None, b"hello");
            world[SERVER].close(far).unwrap();
        }
        open.retain(|&near| {
            if !world[CLIENT].readiness(near).contains(Readiness::READ_CLOSED) {
                return true;
            }
            assert_eq!(world.read(CLIENT, near), Ok(b"hello".to_vec()));
            world[CLIENT].close(near).is_err()
        });
    }
    world.run(200 * SECOND);
    assert_eq!([CLIENT, SERVER].map(|host| world.memory[host].resident()), [0, 0]);
    assert_eq!([CLIENT, SERVER].map(|host| world[host].sockets().count()), [0, 1]);
}

//! When segments are sent, and how many.

use std::time::Duration;

use arrakis_net::{Error, Readiness, SocketId};

use crate::support::*;

fn wait_for_data(world: &mut World, host: usize, socket: SocketId) -> u64 {
    world.until(SECOND, |world| world.read(host, socket).is_ok())
}

#[test]
fn a_request_and_its_reply_are_one_frame_each() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let sent = |world: &World| [CLIENT, SERVER].map(|host| world[host].counters().frames_sent);
    let before = sent(&world);
    for round in 0..2000 {
        world[CLIENT].send_slice(near, None, &[1; 1100][..1 + round % 1100]).unwrap();
        wait_for_data(&mut world, SERVER, far);
        world.run(MS);
        world[SERVER].send_slice(far, None, &[2; 1033]).unwrap();
        wait_for_data(&mut world, CLIENT, near);
    }
    assert_eq!(sent(&world), before.map(|frames| frames + 2000));
}

#[test]
fn pipelined_requests_are_not_taken_for_duplicate_acks() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world.configure(CLIENT, near, |options| options.no_delay = true);
    world[SERVER].send_slice(far, None, b"in flight").unwrap();
    let now = world.now;
    for _ in 0..10 {
        world[CLIENT].send_slice(near, None, b"x").unwrap();
        world[CLIENT].flush(now);
    }
    world.run(SECOND);
    assert_eq!(world.read(SERVER, far).unwrap().len(), 10);
    assert_eq!(world[SERVER].counters().retransmissions, 0);
}

#[test]
fn a_flush_writes_the_tail_once() {
    let mut world = World::pair();
    let sockets: Vec<_> = (0..20).map(|_| world.connect(SERVER).0).collect();
    let (now, before) = (world.now, world.card(CLIENT).tail_writes);
    for socket in sockets {
        world[CLIENT].send_slice(socket, None, b"x").unwrap();
    }
    assert!(world[CLIENT].has_unsent());
    world[CLIENT].flush(now);
    assert!(!world[CLIENT].has_unsent());
    assert_eq!(world.card(CLIENT).tail_writes, before + 1);
}

#[test]
fn a_nagle_peer_is_answered_as_soon_as_the_program_waits() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world[CLIENT].send_slice(near, None, b"header").unwrap();
    wait_for_data(&mut world, SERVER, far);
    world[CLIENT].send_slice(near, None, b"body").unwrap();
    let now = world.now;
    world[SERVER].idle(now);
    assert!(wait_for_data(&mut world, SERVER, far) < MS);
}

#[test]
fn nagle_holds_neither_the_end_of_a_long_reply_nor_what_is_pushed() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world.set_tap(|host, _| host == SERVER);
    world[SERVER].send_slice(far, None, &[1; 1500]).unwrap();
    world.run(MS);
    world[SERVER].send_slice(far, None, b"more").unwrap();
    world.run(MS);
    assert_eq!(world[CLIENT].bytes_readable(near), Ok(1500));
    world[SERVER].push(far).unwrap();
    world.run(MS);
    assert_eq!(world[CLIENT].bytes_readable(near), Ok(1504));
}

#[test]
fn a_one_way_nagle_stream_waits_for_a_delayed_ack_only_once() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    for _ in 0..50 {
        world[CLIENT].send_slice(near, None, b"line").unwrap();
        wait_for_data(&mut world, SERVER, far);
    }
    assert!(world.now < 60 * MS, "{} ms", world.now / MS);
}

#[test]
fn a_lost_segment_is_repeated_after_200_ms() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world.faults.loss = 100;
    world[CLIENT].send_slice(near, None, b"x").unwrap();
    world.run(MS);
    world.faults.loss = 0;
    assert!((198 * MS..202 * MS).contains(&wait_for_data(&mut world, SERVER, far)));
}

#[test]
fn an_idle_stack_has_no_deadline() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 100_000);
    world.until(SECOND, |world| transfer.advance(world));
    world.run(3 * SECOND);
    assert_eq!([world[CLIENT].next_deadline(), world[SERVER].next_deadline()], [None; 2]);
    assert!(!world[CLIENT].poll(10 * SECOND));
}

fn seconds_to_time_out(world: &mut World, socket: SocketId) -> u64 {
    world.faults.loss = 100;
    let has_failed = |world: &mut World| world[CLIENT].readiness(socket).contains(Readiness::ERROR);
    let time = world.until(1000 * SECOND, has_failed);
    assert_eq!(world[CLIENT].take_error(socket), Ok(Some(Error::TimedOut)));
    time / SECOND
}

#[test]
fn a_silent_peer_is_given_up() {
    for (timeout, expected) in [(None, 924), (Some(Duration::from_secs(5)), 5)] {
        let mut world = World::pair();
        let (near, _) = world.connect(SERVER);
        world.configure(CLIENT, near, |options| options.user_timeout = timeout);
        world.run(2000 * SECOND);
        world[CLIENT].send_slice(near, None, b"x").unwrap();
        assert_eq!(seconds_to_time_out(&mut world, near), expected);
    }
}

#[test]
fn an_unanswered_connect_is_given_up() {
    let mut world = World::pair();
    world.set_tap(|_, frame| frame.is_arp());
    let socket = world.dial(CLIENT, address(SERVER, PORT));
    world.until(128 * SECOND, |world| !world[CLIENT].readiness(socket).is_empty());
    assert!(world.now > 127 * SECOND);
    assert_eq!(world[CLIENT].connect(socket, address(SERVER, PORT)), Err(Error::TimedOut));
}

#[test]
fn keep_alive_spares_a_live_peer_and_finds_a_dead_one() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world[CLIENT].send_slice(near, None, b"x").unwrap();
    world.configure(CLIENT, near, |options| {
        options.keep_alive = true;
        (options.keep_idle, options.keep_interval, options.keep_count) = (10, 2, 3);
    });
    world.run(101 * SECOND);
    assert_eq!(world[CLIENT].readiness(near), Readiness::WRITABLE);
    assert_eq!(world.read(SERVER, far), Ok(b"x".to_vec()));
    assert_eq!(seconds_to_time_out(&mut world, near), 9 + 2 * 3);
}

#[test]
fn a_repeated_fin_is_acknowledged_after_the_connection_is_gone() {
    let mut world = World::pair();
    let (near, far) = world.connect(SERVER);
    world[CLIENT].close(near).unwrap();
    world.run(MS);
    world.set_tap(|host, _| host == SERVER);
    world[SERVER].shutdown(far, arrakis_net::Shutdown::Write).unwrap();
    world.run(5 * SECOND);
    assert_eq!(world.memory[CLIENT].resident(), 0);
    world.set_tap(|_, _| true);
    world.until(10 * SECOND, |world| world[SERVER].unacknowledged(far) == Ok(0));
    assert_eq!(world[SERVER].take_error(far), Ok(None));
}

//! IPv6, and sockets that take both families.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc::channel;

use arrakis_net::{Error, Families, Protocol, Readiness};

use crate::support::frames::{ICMPV6, UDP};
use crate::support::*;

fn pair() -> World {
    World::pair().with_ipv6(true)
}

#[test]
fn a_listener_on_both_families_takes_both() {
    let mut world = pair();
    let listener = world.listen(SERVER, 4);
    let mapped = (ip(SERVER).to_ipv6_mapped(), PORT).into();
    for (to, from) in [
        (world.address(SERVER, PORT), world.address(CLIENT, 0).ip()),
        (address(SERVER, PORT), ip(CLIENT).into()),
        (mapped, ip(CLIENT).into()),
    ] {
        let near = world.dial(CLIENT, to);
        let far = world.accept(SERVER, listener);
        assert_eq!(world[SERVER].peer_addr(far).unwrap().ip(), from);
        let mut transfer = Transfer::new((CLIENT, near), (SERVER, far), 300_000);
        world.until(SECOND, |world| transfer.advance(world));
        let path = world[CLIENT].path(near).unwrap();
        assert_eq!(path.segment_size, if from.is_ipv4() { 1460 } else { 1440 });
    }
}

#[test]
fn the_two_wildcards_share_a_port_only_if_one_excludes_ipv4() {
    let any_6 = SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT));
    let mut world = World::pair();
    let four = world.listen(SERVER, 4);
    let six = world[SERVER].socket(Protocol::Tcp);
    assert_eq!(world[SERVER].bind(six, any_6), Err(Error::FamilyNotSupported));
    world.configure(SERVER, six, |options| options.families = Families::Both);
    assert_eq!(world[SERVER].bind(six, any_6), Err(Error::AddressInUse));
    world.configure(SERVER, six, |options| options.families = Families::Ipv6);
    let mapped = (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 1).into();
    assert_eq!(world[SERVER].bind(six, mapped), Err(Error::Invalid));
    assert_eq!(world[SERVER].connect(six, mapped), Err(Error::NetworkUnreachable));
    world[SERVER].bind(six, any_6).unwrap();
    world[SERVER].listen(six, 4).unwrap();

    world.dial(CLIENT, address(SERVER, PORT));
    world.accept(SERVER, four);
    world[SERVER].close(four).unwrap();
    let refused = world.dial(CLIENT, address(SERVER, PORT));
    let mut world = world.with_ipv6(true);
    world.dial(CLIENT, world.address(SERVER, PORT));
    world.accept(SERVER, six);
    assert_eq!(world[CLIENT].take_error(refused), Ok(Some(Error::ConnectionRefused)));
}

#[test]
fn datagrams_of_every_size_arrive_and_a_closed_port_is_reported() {
    let mut world = pair();
    world.faults.reordering = 20;
    let (near, far) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    let to = world.address(SERVER, PORT);
    world[CLIENT].connect(near, to).unwrap();
    for len in [0, 1, 1452, 1453, 2896, 65_527] {
        let bytes: Vec<_> = (0..len).map(pattern).collect();
        assert_eq!(world[CLIENT].send_slice(near, None, &bytes), Ok(len));
        world.run(10 * MS);
        assert_eq!(world.read(SERVER, far), Ok(bytes));
    }
    assert_eq!(world[CLIENT].send_slice(near, None, &[0; 65_528]), Err(Error::MessageTooLong));
    world[SERVER].close(far).unwrap();
    world[CLIENT].send_slice(near, None, b"anyone?").unwrap();
    world.run(10 * MS);
    assert_eq!(world.read(CLIENT, near), Err(Error::ConnectionRefused));
}

#[test]
fn a_lost_advertisement_only_delays_and_a_missing_host_is_named() {
    let mut world = pair();
    let mut to_lose = 2;
    world.set_tap(move |host, frame| {
        to_lose -= i32::from(host == SERVER && frame.carries(ICMPV6));
        host == CLIENT || to_lose < 0
    });
    world.connect(SERVER);
    assert!((400 * MS..SECOND).contains(&world.now));

    let nobody = world.address(9, PORT);
    let socket = world.dial(CLIENT, nobody);
    world.until(4 * SECOND, |world| world[CLIENT].readiness(socket).contains(Readiness::ERROR));
    assert_eq!(world[CLIENT].connect(socket, nobody), Err(Error::HostUnreachable));
    let far_away = "[2001:db8::1]:80".parse().unwrap();
    assert_eq!(world[CLIENT].connect(socket, far_away), Err(Error::NetworkUnreachable));
}

#[test]
fn discovery_that_has_crossed_a_router_is_refused() {
    let mut world = pair();
    world.set_tap(|_, frame| {
        frame.bytes[21] -= 1;
        true
    });
    world.dial(CLIENT, world.address(SERVER, PORT));
    world.run(100 * MS);
    let counters = world[SERVER].counters();
    assert_eq!((counters.malformed, counters.frames_sent), (1, 0));
}

#[test]
fn datagrams_shrink_to_fit_a_narrow_path() {
    let mut world = pair();
    let (errors, error) = channel();
    world.set_tap(move |_, frame| {
        let fits = frame.len <= 14 + 1300;
        if !fits && frame.carries(UDP) {
            errors.send(frame.answer([2, 0, 0, 0, 0, 0, 5, 20], &frame[14..100])).unwrap();
        }
        fits
    });
    let (near, far) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    let to = Some(world.address(SERVER, PORT));
    for byte in [1, 2] {
        world[CLIENT].send_slice(near, to, &[byte; 1400]).unwrap();
        world.run(MS);
        world.card(CLIENT).incoming.extend(error.try_iter());
        world.run(MS);
    }
    assert_eq!(world.read(SERVER, far), Ok(vec![2; 1400]));
}

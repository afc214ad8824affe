//! Ports, routes and neighbours.

use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::mpsc::channel;

use arrakis_net::{Config, Error, Heap, Ipv4Config, Protocol, Readiness, Stack};

use crate::support::*;

#[test]
fn loopback_works_without_a_link() {
    let ipv4 = Ipv4Config { address: ip(CLIENT), prefix_len: 24, gateway: None };
    let mut stack = Stack::<Card>::new(Config::new([1; 16], Some(ipv4)), Heap);
    let listener = stack.socket(Protocol::Tcp);
    stack.listen(listener, 1).unwrap();
    let port = stack.local_addr(listener).unwrap().port();
    for to in [
        ([127, 0, 0, 1], port).into(),
        ([127, 9, 9, 9], port).into(),
        address(CLIENT, port),
        any(port),
    ] {
        let near = stack.socket(Protocol::Tcp);
        assert_eq!(stack.connect(near, to), Err(Error::InProgress));
        let (far, peer) = stack.accept(listener).unwrap();
        assert_eq!(
            (Ok(peer), stack.local_addr(far)),
            (stack.local_addr(near), stack.peer_addr(near))
        );
        stack.send_slice(near, None, b"hello").unwrap();
        assert_eq!(stack.bytes_readable(far), Ok(5));
    }
    let socket = stack.socket(Protocol::Tcp);
    assert_eq!(stack.connect(socket, address(SERVER, PORT)), Err(Error::NetworkUnreachable));
}

#[test]
fn ports_are_shared_only_as_linux_allows() {
    let mut world = World::pair();
    let mut bind = |address: SocketAddr, reuse_address| {
        let socket = world[CLIENT].socket(Protocol::Tcp);
        world.configure(CLIENT, socket, |options| options.reuse_address = reuse_address);
        world[CLIENT].bind(socket, address).map(|()| socket)
    };
    bind(address(CLIENT, 80), false).unwrap();
    bind(([127, 0, 0, 1], 80).into(), false).unwrap();
    assert_eq!(bind(any(80), true), Err(Error::AddressInUse));
    assert_eq!(bind(address(SERVER, 80), false), Err(Error::AddressNotAvailable));
    assert_eq!(bind((Ipv6Addr::LOCALHOST, 80).into(), false), Err(Error::FamilyNotSupported));
    let [first, second] = [(); 2].map(|()| bind(any(81), true).unwrap());
    let host = &mut world[CLIENT];
    assert_eq!(host.bind(first, any(82)), Err(Error::Invalid));
    host.listen(first, 1).unwrap();
    assert_eq!(host.listen(second, 1), Err(Error::AddressInUse));
    host.close(first).unwrap();
    host.listen(second, 1).unwrap();
    world.udp(CLIENT, 81);
}

#[test]
fn listeners_that_share_a_port_share_its_clients() {
    let mut world = World::pair();
    let listeners = [(); 2].map(|()| {
        let socket = world[SERVER].socket(Protocol::Tcp);
        world.configure(SERVER, socket, |options| options.reuse_port = true);
        world[SERVER].bind(socket, any(PORT)).unwrap();
        world[SERVER].listen(socket, 100).unwrap();
        socket
    });
    for _ in 0..100 {
        world.dial(CLIENT, address(SERVER, PORT));
    }
    world.run(10 * MS);
    let shares = listeners.map(|id| (0..).take_while(|_| world[SERVER].accept(id).is_ok()).count());
    assert!(shares[0] + shares[1] == 100 && shares.iter().all(|&share| share > 25), "{shares:?}");
}

#[test]
fn running_out_of_ports_is_an_error() {
    let mut config = Config::new([1; 16], None);
    config.ephemeral_ports = 5000..=5001;
    let mut stack = Stack::<Card>::new(config, Heap);
    let results = [(); 3].map(|()| {
        let socket = stack.socket(Protocol::Tcp);
        stack.listen(socket, 1)
    });
    assert_eq!(results, [Ok(()), Ok(()), Err(Error::AddressInUse)]);
    let socket = stack.socket(Protocol::Tcp);
    assert_eq!(stack.connect(socket, any(5000)), Err(Error::AddressNotAvailable));
}

#[test]
fn ports_and_sequence_numbers_follow_no_stride_and_depend_on_the_seed() {
    let (syns, seen) = channel();
    for seed in 0..2 {
        let (mut world, syns) = (World::new(2, seed), syns.clone());
        world.set_tap(move |_, frame| {
            let syn = frame.tcp().filter(|tcp| tcp.syn());
            syn.is_none_or(|syn| syns.send((syn.src_port(), syn.seq_number().0)).is_ok())
        });
        for _ in 0..20 {
            world.dial(CLIENT, address(SERVER, PORT));
        }
        world.run(MS);
    }
    let seen: Vec<_> = seen.try_iter().collect();
    let steps = seen.windows(2).map(|w| (w[1].0.wrapping_sub(w[0].0), w[1].1.wrapping_sub(w[0].1)));
    let (ports, numbers): (BTreeSet<_>, BTreeSet<_>) = steps.unzip();
    assert_eq!((ports.len(), numbers.len()), (39, 39));
}

#[test]
fn five_hundred_neighbours_talk_at_once() {
    for is_ipv6 in [false, true] {
        let mut world = World::new(501, 1).with_ipv6(is_ipv6);
        let server = world.udp(500, PORT);
        let clients: Vec<_> = (0..500).map(|host| world.udp(host, PORT)).collect();
        for host in 0..500 {
            let to = Some(world.address(host, PORT));
            world.until(SECOND, |world| world[500].send_slice(server, to, b"ping").is_ok());
        }
        world.run(10 * MS);
        for (host, client) in clients.into_iter().enumerate() {
            assert_eq!(world.read(host, client), Ok(b"ping".to_vec()), "host {host}");
        }
    }
}

#[test]
fn a_lost_arp_reply_only_delays() {
    let mut world = World::pair();
    let mut to_lose = 2;
    world.set_tap(move |host, frame| {
        to_lose -= i32::from(host == SERVER && frame.is_arp());
        host == CLIENT || to_lose < 0
    });
    let (near, far) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    world[CLIENT].send_slice(near, Some(address(SERVER, PORT)), b"kept").unwrap();
    assert!(world.until(SECOND, |world| world.read(SERVER, far).is_ok()) >= 400 * MS);
}

#[test]
fn a_missing_host_or_route_is_named() {
    let mut world = World::pair();
    let socket = world.dial(CLIENT, address(9, PORT));
    world.until(4 * SECOND, |world| world[CLIENT].readiness(socket).contains(Readiness::ERROR));
    let host = &mut world[CLIENT];
    assert_eq!(host.connect(socket, address(9, PORT)), Err(Error::HostUnreachable));
    assert_eq!(host.connect(socket, ([192, 0, 2, 1], PORT).into()), Err(Error::NetworkUnreachable));
}

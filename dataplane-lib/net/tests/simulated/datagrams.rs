//! UDP and ICMP.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::mpsc::channel;

use arrakis_net::{Error, Protocol, Readiness};
use smoltcp::wire::Icmpv4Packet;

use crate::support::*;

fn datagram(len: usize) -> Vec<u8> {
    (len..2 * len).map(pattern).collect()
}

#[test]
fn datagrams_of_every_size_arrive_whole() {
    for server in [SERVER, CLIENT] {
        let mut world = World::pair();
        world.faults.reordering = 20;
        let (near, far) = (world.udp(CLIENT, 0), world.udp(server, PORT));
        let to = Some(address(server, PORT));
        for len in [0, 1, 1472, 1473, 2952, 9000, 65_507] {
            assert_eq!(world[CLIENT].send_slice(near, to, &datagram(len)), Ok(len));
            world.run(10 * MS);
            assert_eq!(world[server].bytes_readable(far), Ok(len));
            assert_eq!(world.read(server, far), Ok(datagram(len)));
        }
        assert_eq!(world[CLIENT].send_slice(near, to, &[0; 65_508]), Err(Error::MessageTooLong));
        assert_eq!(world.read(server, far), Err(Error::WouldBlock));
        world.run(2 * SECOND);
        assert_eq!(world.memory[server].resident(), 4096);
    }
}

#[test]
fn a_bad_wire_loses_datagrams_but_never_changes_them() {
    let mut world = World::pair();
    world.faults = Faults { loss: 5, duplication: 10, reordering: 30, corruption: 5 };
    let (near, far) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    let mut arrived = 0;
    for len in (100..8000).step_by(37) {
        world[CLIENT].send_slice(near, Some(address(SERVER, PORT)), &datagram(len)).unwrap();
        world.run(10 * MS);
        while let Ok(bytes) = world.read(SERVER, far) {
            assert!(bytes.len() % 37 == 100 % 37 && bytes == datagram(bytes.len()));
            arrived += 1;
        }
    }
    assert!(arrived > 100);
}

#[test]
fn the_queue_keeps_order_and_drops_what_does_not_fit() {
    let mut world = World::pair();
    let (socket, mut model) = (world.udp(CLIENT, PORT), VecDeque::new());
    for _ in 0..3000 {
        if world.rng.u8(..5) < 3 {
            let len = if world.rng.bool() { 0 } else { world.rng.usize(..9000) };
            let dropped = world[CLIENT].counters().no_room;
            world[CLIENT].send_slice(socket, Some(address(CLIENT, PORT)), &datagram(len)).unwrap();
            if world[CLIENT].counters().no_room == dropped {
                model.push_back(len);
            } else {
                assert!(model.iter().sum::<usize>() > 212_992 || model.len() == 1024);
            }
        } else {
            assert_eq!(world.read(CLIENT, socket).ok(), model.pop_front().map(datagram));
        }
    }
    assert!(world[CLIENT].counters().no_room > 0);
}

#[test]
fn a_short_buffer_truncates_and_a_peek_keeps() {
    let mut world = World::pair();
    let socket = world.udp(CLIENT, PORT);
    let (host, to) = (&mut world[CLIENT], (Ipv4Addr::LOCALHOST, PORT).into());
    assert_eq!(host.send_slice(socket, None, b"x"), Err(Error::DestinationRequired));
    assert_eq!(host.send(socket, Some(to), 5, |_| Ok(4)), Err(Error::Fault));
    host.send_slice(socket, Some(to), b"hello").unwrap();
    let peeked = host.peek(socket, |_| Ok(2)).unwrap();
    assert_eq!((peeked.len, peeked.full_len, peeked.from), (2, 5, Some(to)));
    assert_eq!(host.recv_slice(socket, &mut [0; 2]), Ok(peeked));
    assert_eq!(host.readiness(socket), Readiness::WRITABLE);
}

#[test]
fn a_connected_socket_hears_only_its_peer_and_learns_of_a_closed_port() {
    for server in [SERVER, CLIENT] {
        let mut world = World::pair();
        let (near, stranger) = (world.udp(CLIENT, 1000), world.udp(server, 1001));
        world[CLIENT].connect(near, address(server, PORT)).unwrap();
        world[CLIENT].send_slice(near, None, b"anyone?").unwrap();
        world[server].send_slice(stranger, Some(address(CLIENT, 1000)), b"me").unwrap();
        world.run(MS);
        assert_eq!(world[CLIENT].readiness(near), Readiness::WRITABLE | Readiness::ERROR);
        assert_eq!(world.read(CLIENT, near), Err(Error::ConnectionRefused));
        assert_eq!(world.read(CLIENT, near), Err(Error::WouldBlock));
        assert_eq!(world[server].take_error(stranger), Ok(None));

        world[CLIENT].disconnect(near).unwrap();
        world[server].send_slice(stranger, Some(address(CLIENT, 1000)), b"me").unwrap();
        world.run(MS);
        assert_eq!(world.read(CLIENT, near), Ok(b"me".to_vec()));
    }
}

#[test]
fn a_full_link_holds_a_sender_back_and_loses_nothing() {
    let mut world = World::pair();
    world.connect(SERVER);
    let (near, far) = (world.udp(CLIENT, 0), world.udp(SERVER, PORT));
    world[CLIENT].set_token(near, 3).unwrap();
    let send = |_: &_| world[CLIENT].send_slice(near, Some(address(SERVER, PORT)), b"x").is_ok();
    let sent = (0..1000).take_while(send).count();
    assert!(sent < 1000 && world[CLIENT].readiness(near).is_empty());
    let now = world.now;
    world[CLIENT].flush(now);
    assert!(world[CLIENT].next_deadline().is_some_and(|deadline| deadline < now + MS));
    world.run(10 * MS);
    assert_eq!(world[CLIENT].next_event(), Some((3, Readiness::WRITABLE)));
    assert_eq!((0..).take_while(|_| world.read(SERVER, far).is_ok()).count(), sent);
}

#[test]
fn a_broadcast_needs_leave_and_reaches_everyone() {
    let mut world = World::new(3, 1);
    let receivers = [0, 1, 2].map(|host| (host, world.udp(host, PORT)));
    let (sender, to) =
        (world[CLIENT].socket(Protocol::Udp), Some(([10, 0, 255, 255], PORT).into()));
    assert_eq!(world[CLIENT].send_slice(sender, to, b"all"), Err(Error::AccessDenied));
    world.configure(CLIENT, sender, |options| options.broadcast = true);
    world[CLIENT].send_slice(sender, to, b"all").unwrap();
    world.run(MS);
    for (host, socket) in receivers {
        assert_eq!(world.read(host, socket), Ok(b"all".to_vec()));
    }
}

#[test]
fn a_ping_is_answered() {
    let mut world = World::pair();
    let (replies, reply) = channel();
    // The wire turns a datagram into an echo request, whose header is as long.
    world.set_tap(move |host, frame| {
        if host == CLIENT && !frame.is_arp() {
            frame.bytes[23] = 1;
            frame.bytes[34..42].copy_from_slice(&[8, 0, 0, 0, 1, 2, 3, 4]);
            Icmpv4Packet::new_unchecked(&mut frame.bytes[34..frame.len]).fill_checksum();
            frame.fill_checksums();
        } else if !frame.is_arp() {
            replies.send(frame[34..].to_vec()).unwrap();
        }
        true
    });
    let socket = world.udp(CLIENT, 0);
    world[CLIENT].send_slice(socket, Some(address(SERVER, PORT)), b"odd").unwrap();
    world.run(MS);
    let reply = reply.try_recv().unwrap();
    assert!(Icmpv4Packet::new_unchecked(&reply).verify_checksum());
    assert_eq!((reply[0], &reply[4..]), (0, &b"\x01\x02\x03\x04odd"[..]));
}

#[test]
fn reports_of_closed_ports_are_rationed() {
    let mut world = World::pair();
    world.connect(SERVER);
    let (socket, before) = (world.udp(CLIENT, 0), world[SERVER].counters().frames_sent);
    for _ in 0..150 {
        world[CLIENT].send_slice(socket, Some(address(SERVER, PORT)), b"x").unwrap();
    }
    world.run(10 * MS);
    let counters = world[SERVER].counters();
    assert_eq!((counters.no_socket, counters.frames_sent - before), (150, 50));
}

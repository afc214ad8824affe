//! TCP's calls give what Linux's give, on the wire and on loopback alike.

use std::time::Duration;

use arrakis_net::{Config, Error, Heap, Protocol, Readiness as R, Shutdown, SocketId, Stack};

use crate::support::*;

const DEAD: R = R::READABLE.union(R::WRITABLE).union(R::HUNG_UP).union(R::READ_CLOSED);

fn both_ways(test: impl Fn(&mut World, usize)) {
    for server in [SERVER, CLIENT] {
        test(&mut World::pair(), server);
    }
}

fn connected(test: impl Fn(&mut World, SocketId, usize, SocketId)) {
    both_ways(|world, server| {
        let (near, far) = world.connect(server);
        test(world, near, server, far);
    });
}

#[test]
fn a_stack_can_move_between_threads() {
    let mut stack = Stack::<Card>::new(Config::new([1; 16], None), Heap);
    let socket = stack.socket(Protocol::Tcp);
    assert_eq!(stack.connect(socket, any(PORT)), Err(Error::InProgress));
    let elsewhere = std::thread::spawn(move || stack.take_error(socket));
    assert_eq!(elsewhere.join().unwrap(), Ok(Some(Error::ConnectionRefused)));
}

#[test]
fn a_refusal_is_reported_once_and_the_socket_can_try_again() {
    both_ways(|world, server| {
        let to = address(server, PORT);
        let socket = world.dial(CLIENT, to);
        world.run(MS);
        assert_eq!(world[CLIENT].readiness(socket), DEAD | R::ERROR);
        assert_eq!(world[CLIENT].take_error(socket), Ok(Some(Error::ConnectionRefused)));
        assert_eq!(world[CLIENT].take_error(socket), Ok(None));
        assert_eq!(world[CLIENT].connect(socket, to), Err(Error::ConnectionAborted));

        world.listen(server, 1);
        assert_eq!(world[CLIENT].connect(socket, to), Err(Error::InProgress));
        world.run(MS);
        assert_eq!(world[CLIENT].readiness(socket), R::WRITABLE);
        assert_eq!(world[CLIENT].connect(socket, to), Ok(()));
        assert_eq!(world[CLIENT].connect(socket, to), Err(Error::IsConnected));
        assert_eq!(world[CLIENT].peer_addr(socket), Ok(to));
    });
}

#[test]
fn an_unconnected_socket_refuses_traffic() {
    let mut world = World::pair();
    let host = &mut world[CLIENT];
    let socket = host.socket(Protocol::Tcp);
    assert_eq!(host.readiness(socket), R::WRITABLE | R::HUNG_UP);
    assert_eq!(host.send_slice(socket, None, b"x"), Err(Error::BrokenPipe));
    assert_eq!(host.recv_slice(socket, &mut [0]), Err(Error::NotConnected));
    assert_eq!(host.shutdown(socket, Shutdown::Both), Err(Error::NotConnected));
    assert_eq!(host.accept(socket), Err(Error::Invalid));
    assert_eq!(host.connect(socket, address(SERVER, 1)), Err(Error::InProgress));
    assert_eq!(host.connect(socket, address(SERVER, 1)), Err(Error::Already));
    assert_eq!(host.send_slice(socket, None, b"x"), Err(Error::WouldBlock));
    assert_eq!(host.peer_addr(socket), Err(Error::NotConnected));
    host.close(socket).unwrap();
    host.socket(Protocol::Tcp);
    assert_eq!(host.close(socket), Err(Error::BadSocket));
}

#[test]
fn data_comes_before_the_end_of_the_stream() {
    connected(|world, near, server, far| {
        world[server].set_token(far, 9).unwrap();
        world[CLIENT].send_slice(near, None, b"last words").unwrap();
        world[CLIENT].close(near).unwrap();
        world.run(MS);
        let (token, happened) = world[server].next_event().unwrap();
        assert!(token == 9 && happened.contains(R::READABLE | R::READ_CLOSED));
        assert_eq!(world[server].readiness(far), R::READABLE | R::WRITABLE | R::READ_CLOSED);
        assert_eq!(world.read(server, far), Ok(b"last words".to_vec()));
        assert_eq!(world.read(server, far), Ok(vec![]));

        assert_eq!(world[server].send_slice(far, None, b"too late"), Ok(8));
        world.run(MS);
        assert_eq!(world[server].readiness(far), DEAD | R::ERROR);
        assert_eq!(world[server].send_slice(far, None, b"again"), Err(Error::BrokenPipe));
    });
}

#[test]
fn a_half_closed_connection_carries_the_answer() {
    connected(|world, near, server, far| {
        world[CLIENT].shutdown(near, Shutdown::Write).unwrap();
        assert_eq!(world[CLIENT].send_slice(near, None, b"x"), Err(Error::BrokenPipe));
        world.run(100 * SECOND);
        assert_eq!(world.read(server, far), Ok(vec![]));
        world[server].send_slice(far, None, b"answer").unwrap();
        world[server].close(far).unwrap();
        world.run(MS);
        assert_eq!(world[CLIENT].readiness(near), DEAD);
        assert_eq!(world.read(CLIENT, near), Ok(b"answer".to_vec()));
        assert!(world[server].is_drained());
    });
}

#[test]
fn closing_with_unread_data_or_no_linger_resets() {
    for has_unread in [true, false] {
        connected(|world, near, server, far| {
            if has_unread {
                world[CLIENT].send_slice(near, None, b"unread").unwrap();
                world.run(MS);
            } else {
                world.configure(server, far, |options| options.linger = Some(Duration::ZERO));
            }
            world[server].send_slice(far, None, b"sorry").unwrap();
            world[server].close(far).unwrap();
            world.run(MS);
            assert_eq!(world.read(CLIENT, near), Ok(b"sorry".to_vec()));
            assert_eq!(world.read(CLIENT, near), Err(Error::ConnectionReset));
            assert_eq!(world.read(CLIENT, near), Ok(vec![]));
        });
    }
}

#[test]
fn shutdown_wakes_readers_and_acceptors() {
    connected(|world, near, server, _| {
        world[CLIENT].set_token(near, 1).unwrap();
        world[CLIENT].shutdown(near, Shutdown::Read).unwrap();
        assert!(world[CLIENT].next_event().unwrap().1.contains(R::READABLE));
        assert_eq!(world.read(CLIENT, near), Ok(vec![]));

        let listener = world.listen(server, 1);
        let queued = world.dial(CLIENT, address(server, PORT));
        world.run(MS);
        world[server].set_token(listener, 2).unwrap();
        world[server].shutdown(listener, Shutdown::Both).unwrap();
        assert_eq!(world[server].next_event(), Some((2, R::WRITABLE | R::HUNG_UP)));
        assert_eq!(world[server].accept(listener), Err(Error::Invalid));
        world.run(MS);
        assert_eq!(world.read(CLIENT, queued), Err(Error::ConnectionReset));
    });
}

#[test]
fn every_arrival_is_an_event() {
    connected(|world, near, server, far| {
        world[server].set_token(far, 5).unwrap();
        for _ in 0..3 {
            world[CLIENT].send_slice(near, None, b"x").unwrap();
            world.run(100 * MS);
            assert_eq!(world[server].next_event(), Some((5, R::READABLE)));
            assert_eq!(world[server].next_event(), None);
        }
        assert_eq!(world[server].bytes_readable(far), Ok(3));
    });
}

#[test]
fn a_failed_copy_moves_nothing() {
    connected(|world, near, server, far| {
        assert_eq!(world[CLIENT].send(near, None, 9, |_| Err(Error::Fault)), Err(Error::Fault));
        let fill = |room: &mut [u8]| {
            room.fill(b'a');
            Ok(2)
        };
        assert_eq!(world[CLIENT].send(near, None, 9, fill), Ok(2));
        world.run(MS);
        assert_eq!(world[server].recv(far, |_| Err(Error::Fault)), Err(Error::Fault));
        assert_eq!(world.read(server, far), Ok(b"aa".to_vec()));
    });
}

#[test]
fn a_full_backlog_makes_clients_wait_and_resets_none() {
    both_ways(|world, server| {
        let listener = world.listen(server, 199);
        let clients: Vec<_> = (0..230).map(|_| world.dial(CLIENT, address(server, PORT))).collect();
        let connected = |world: &World| {
            clients.iter().filter(|&&client| world[CLIENT].readiness(client) == R::WRITABLE).count()
        };
        world.run(10 * MS);
        assert_eq!(connected(world), 200);
        world.run(3 * SECOND);
        assert_eq!(connected(world), 200);
        assert!(world[server].counters().backlog_overflows >= 30);
        for _ in 0..230 {
            world.accept(server, listener);
        }
        assert_eq!(connected(world), 230);
    });
}

#[test]
fn unfinished_handshakes_are_bounded_and_give_way() {
    let mut world = World::new(3, 1);
    let listener = world.listen(SERVER, 15);
    world.set_tap(|host, frame| host != 2 || frame.tcp().is_none_or(|tcp| tcp.syn()));
    for _ in 0..200 {
        world.dial(2, address(SERVER, PORT));
    }
    world.run(10 * MS);
    assert_eq!(world.memory[SERVER].resident(), 16 * 4096);
    world.set_tap(|host, _| host != 2);
    let client = world.dial(CLIENT, address(SERVER, PORT));
    world.until(SECOND, |world| world[SERVER].accept(listener).is_ok());
    assert_eq!(world[CLIENT].readiness(client), R::WRITABLE);
    world.run(70 * SECOND);
    assert_eq!(world.memory[SERVER].resident(), 4096);
}

#[test]
fn two_sockets_may_connect_to_each_other_at_once() {
    let mut world = World::pair();
    let sockets = [CLIENT, SERVER].map(|host| {
        let socket = world[host].socket(Protocol::Tcp);
        world[host].bind(socket, any(PORT)).unwrap();
        assert_eq!(world[host].connect(socket, address(1 - host, PORT)), Err(Error::InProgress));
        (host, socket)
    });
    let mut transfer = Transfer::new(sockets[0], sockets[1], 10_000);
    world.until(SECOND, |world| transfer.advance(world));
}

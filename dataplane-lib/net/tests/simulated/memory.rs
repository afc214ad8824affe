//! What connections cost, and what happens when there is no more.

use arrakis_net::{Error, Protocol, SocketId};

use crate::support::meters::allocations;
use crate::support::*;

const PAGE: usize = 4096;

fn exchange(world: &mut World, (near, far): (SocketId, SocketId), request: usize, reply: usize) {
    for (from, to, len) in
        [((CLIENT, near), (SERVER, far), request), ((SERVER, far), (CLIENT, near), reply)]
    {
        let mut transfer = Transfer::new(from, to, len);
        world.until(SECOND, |world| transfer.advance(world));
    }
}

#[test]
fn requests_stay_on_one_page_and_allocate_nothing() {
    let mut world = World::pair();
    let connections: Vec<_> = (0..10).map(|_| world.connect(SERVER)).collect();
    let round = |world: &mut World| {
        for &connection in &connections {
            exchange(world, connection, 1070, 5);
            exchange(world, connection, 40, 1033);
        }
    };
    (0..50).for_each(|_| round(&mut world));
    let before = (allocations(), world.memory[SERVER].calls());
    (0..50).for_each(|_| round(&mut world));
    assert_eq!((allocations(), world.memory[SERVER].calls()), before);
    assert_eq!(world.memory[SERVER].resident(), 10 * PAGE);
}

#[test]
fn an_idle_connection_shrinks_to_one_page_and_grows_again() {
    let mut world = World::pair();
    let connection = world.connect(SERVER);
    for _ in 0..2 {
        exchange(&mut world, connection, 1 << 20, 1 << 20);
        world.run(900 * MS);
        assert!(world.memory.iter().all(|memory| memory.resident() > 32 * PAGE));
        world.run(200 * MS);
        assert!(world.memory.iter().all(|memory| memory.resident() == PAGE));
    }
}

#[test]
fn short_connections_reuse_their_buffers() {
    let mut world = World::pair();
    let listener = world.listen(SERVER, 8);
    for _ in 0..5000 {
        let near = world.dial(CLIENT, address(SERVER, PORT));
        let far = world.accept(SERVER, listener);
        exchange(&mut world, (near, far), 10, 10);
        world[SERVER].close(far).unwrap();
        world.until(MS, |world| world.read(CLIENT, near) == Ok(vec![]));
        world[CLIENT].close(near).unwrap();
    }
    assert!(world.memory.iter().all(|memory| memory.calls() < 10));
    world.run(2 * SECOND);
    assert!(world.memory.iter().all(|memory| memory.resident() == 0));
}

#[test]
fn streams_still_arrive_when_pages_run_out() {
    for server in [SERVER, CLIENT] {
        let mut world = World::pair();
        let (near, far) = world.connect(server);
        world.memory[server].set_limit(Some(6 * PAGE));
        let mut up = Transfer::new((CLIENT, near), (server, far), 200_000);
        let mut down = Transfer::new((server, far), (CLIENT, near), 200_000);
        world.until(2 * SECOND, |world| up.advance(world) & down.advance(world));
    }
}

#[test]
fn connections_wait_or_fail_without_memory_and_then_recover() {
    let mut world = World::pair();
    let listener = world.listen(SERVER, 8);
    world.memory[SERVER].set_limit(Some(0));
    let socket = world[SERVER].socket(Protocol::Tcp);
    assert_eq!(world[SERVER].connect(socket, address(CLIENT, PORT)), Err(Error::NoBuffers));
    world.dial(CLIENT, address(SERVER, PORT));
    world.run(SECOND);
    assert_eq!(world[SERVER].accept(listener), Err(Error::WouldBlock));
    assert!(world[SERVER].counters().no_room > 0);
    world.memory[SERVER].set_limit(None);
    world.accept(SERVER, listener);
}

#[test]
fn a_dropped_stack_frees_everything() {
    let mut world = World::pair();
    let connection = world.connect(SERVER);
    exchange(&mut world, connection, 50_000, 1);
    let memory = world.memory[SERVER].clone();
    drop(world);
    assert_eq!(memory.resident(), 0);
}

//! Long runs of short requests and replies, which take the shortcut past smoltcp, and all that interrupts them.

use std::sync::mpsc::channel;

use arrakis_net::{Error, Shutdown, SocketId};

use crate::streams::is_long;
use crate::support::*;

/// Both directions of a connection.
struct Conversation([Transfer; 2]);

impl Conversation {
    /// One that has gone on for long enough to take the shortcut.
    fn warm(world: &mut World) -> (Self, SocketId, SocketId) {
        let (near, far) = world.connect(SERVER);
        let ends = [(CLIENT, near), (SERVER, far)];
        let mut talk = Self([0, 1].map(|end| Transfer::new(ends[end], ends[1 - end], 0)));
        (0..40).for_each(|turn| _ = talk.say(world, turn % 2, 100));
        (talk, near, far)
    }

    /// Returns how long the bytes took to arrive.
    fn say(&mut self, world: &mut World, speaker: usize, len: usize) -> u64 {
        self.0[speaker].len += len;
        world.until(600 * SECOND, |world| self.0[speaker].advance(world))
    }
}

#[test]
fn every_byte_of_a_conversation_survives_a_bad_network() {
    for seed in 0..if is_long() { 3000 } else { 60 } {
        let mut world = World::new(2, seed).with_ipv6(seed % 3 == 0);
        let (mut talk, near, far) = Conversation::warm(&mut world);
        let [loss, duplication, reordering, corruption] = [(); 4].map(|()| world.rng.u8(..6));
        world.faults = Faults { loss, duplication, reordering, corruption };
        for turn in 0..200 {
            let most = [100, 1460, 1460, 1460, 3000, 200_000]
                [world.rng.usize(..6).min(world.rng.usize(..9))];
            let len = world.rng.usize(1..=most);
            match world.rng.u8(..20) {
                0 => _ = talk.say(&mut world, 1 - turn % 2, len),
                // Both speak at once.
                1 => {
                    talk.0[1 - turn % 2].len += len;
                    talk.0[1 - turn % 2].write(&mut world);
                }
                2 => world.run(len as u64 % 500 * MS),
                _ => {}
            }
            talk.say(&mut world, turn % 2, len);
        }
        talk.say(&mut world, CLIENT, 1);
        talk.0[SERVER].len += 700;
        talk.0[SERVER].write(&mut world);
        world.run(seed % 3 * HOP);
        world[SERVER].close(far).unwrap();
        talk.say(&mut world, SERVER, 0);
        world.until(600 * SECOND, |world| world.read(CLIENT, near) == Ok(vec![]));
    }
}

#[test]
fn nothing_is_repeated_on_a_good_network() {
    let mut world = World::pair();
    let (mut talk, ..) = Conversation::warm(&mut world);
    for turn in 0..600 {
        let (len, speaker) = (world.rng.usize(1..2000), turn % 2);
        if world.rng.bool() {
            // A second write, while the first is in flight.
            talk.0[speaker].len += 10;
            talk.0[speaker].write(&mut world);
            world.run(HOP);
        }
        talk.say(&mut world, speaker, len);
    }
    world.run(SECOND);
    assert_eq!([CLIENT, SERVER].map(|host| world[host].counters().retransmissions), [0; 2]);
}

#[test]
fn a_lost_reply_is_repeated_on_time_and_then_less_often() {
    let mut world = World::pair();
    let (mut talk, _, far) = Conversation::warm(&mut world);
    talk.say(&mut world, CLIENT, 10);
    world.set_tap(|host, _| host == CLIENT);
    world[SERVER].send_slice(far, None, b"reply").unwrap();
    assert_eq!(world[SERVER].unacknowledged(far), Ok(5));
    let start = world.now;
    for (repeats, due) in [(1, 200), (2, 600), (3, 1400)] {
        world.until(SECOND, |world| world[SERVER].counters().retransmissions == repeats);
        let took = (world.now - start) / MS;
        assert!((due..due + 100).contains(&took), "repeat {repeats} after {took} ms");
    }
}

#[test]
fn one_loss_does_not_slow_the_recovery_from_the_next() {
    let mut world = World::pair();
    let (mut talk, ..) = Conversation::warm(&mut world);
    for loss in 0..5 {
        talk.say(&mut world, CLIENT, 10);
        let mut is_first = true;
        world.set_tap(move |host, _| host == CLIENT || !std::mem::take(&mut is_first));
        let took = talk.say(&mut world, SERVER, 10) / MS;
        assert!((200..300).contains(&took), "loss {loss} took {took} ms");
        (0..100).for_each(|turn| _ = talk.say(&mut world, turn % 2, 100));
    }
}

#[test]
fn a_reply_keeps_within_the_window_of_a_peer_that_does_not_read() {
    let mut world = World::pair();
    let (mut talk, near, _) = Conversation::warm(&mut world);
    for _ in 0..200 {
        talk.0[SERVER].len += 1000;
        talk.0[SERVER].write(&mut world);
        world.run(50 * MS);
    }
    assert!(world[CLIENT].bytes_readable(near).unwrap() < 140_000);
    assert_eq!(world[CLIENT].counters().no_room, 0);
    talk.say(&mut world, SERVER, 0);
}

#[test]
fn a_reply_goes_before_a_shutdown_and_a_reset_ends_the_conversation() {
    let mut world = World::pair();
    let (mut talk, near, far) = Conversation::warm(&mut world);
    talk.say(&mut world, CLIENT, 10);
    world[SERVER].send_slice(far, None, b"last").unwrap();
    world[SERVER].shutdown(far, Shutdown::Write).unwrap();
    assert_eq!(world[SERVER].send_slice(far, None, b"more"), Err(Error::BrokenPipe));
    world.run(MS);
    assert_eq!([(); 2].map(|()| world.read(CLIENT, near).unwrap()), [&b"last"[..], b""]);

    let (_, near, far) = Conversation::warm(&mut world);
    world[CLIENT].disconnect(near).unwrap();
    world.run(MS);
    assert_eq!(world[SERVER].send_slice(far, None, b"late"), Err(Error::ConnectionReset));
}

#[test]
fn a_slow_server_soon_stops_acknowledging_apart_from_its_replies() {
    let mut world = World::pair();
    let (mut talk, ..) = Conversation::warm(&mut world);
    let before = world[SERVER].counters().frames_sent;
    for _ in 0..20 {
        talk.say(&mut world, CLIENT, 100);
        world.run(100 * MS);
        talk.say(&mut world, SERVER, 100);
    }
    assert_eq!(world[SERVER].counters().frames_sent - before, 21);
    // A peer that waits for an ACK loses the long delay only once.
    talk.say(&mut world, CLIENT, 100);
    assert!((120 * MS..170 * MS).contains(&talk.say(&mut world, CLIENT, 100)));
    talk.say(&mut world, SERVER, 100);
    talk.say(&mut world, CLIENT, 100);
    assert!(talk.say(&mut world, CLIENT, 100) < 61 * MS);
}

#[test]
fn a_new_connection_between_the_same_ports_starts_past_the_last() {
    let mut world = World::pair();
    let (numbers, sent) = channel();
    world.set_tap(move |host, frame| {
        let syn = frame.tcp().filter(|tcp| host == CLIENT && tcp.syn());
        syn.is_none_or(|syn| numbers.send(syn.seq_number()).is_ok())
    });
    for _ in 0..20 {
        let socket = world[CLIENT].socket(arrakis_net::Protocol::Tcp);
        world[CLIENT].bind(socket, any(5000)).unwrap();
        assert_eq!(world[CLIENT].connect(socket, address(SERVER, PORT)), Err(Error::InProgress));
        world.run(10 * MS);
        world[CLIENT].close(socket).unwrap();
    }
    let firsts: Vec<_> = sent.try_iter().collect();
    assert!(firsts.len() == 20 && firsts.is_sorted_by(|a, b| *a + 100_000 < *b), "{firsts:?}");
}

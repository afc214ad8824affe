//! What a server spends in the stack on a 40-byte request and its 1 KiB reply, on a link in memory.
//!
//! `cargo bench -p arrakis-net --profile bare` prints times. Under `valgrind --tool=callgrind
//! --toggle-collect='request::measured'`, with a number of connections as the argument, the total
//! is the instructions for `REQUESTS` requests.

use std::collections::VecDeque;
use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use arrakis_net::{Config, Heap, Ipv4Config, Nanos, Protocol, SocketId, Stack};
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};

const REQUESTS: usize = 32_000;
/// The simulated time that a request takes, which decides how often timers run.
const REQUEST_TIME: Nanos = 30_000;
const BATCH: usize = 50;

#[derive(Default)]
struct Card {
    incoming: VecDeque<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Link for Card {
    type Frame = Vec<u8>;

    fn mac(&self) -> [u8; 6] {
        [2; 6]
    }

    fn receive(&mut self) -> Option<(Vec<u8>, Checksums)> {
        Some((self.incoming.pop_front()?, Checksums::Good))
    }

    fn recycle(&mut self, frame: Vec<u8>) {
        self.spare.push(frame);
    }

    fn can_transmit(&mut self) -> bool {
        true
    }

    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let frame = self.outgoing.push_mut(self.spare.pop().unwrap_or_default());
        frame.resize(len, 0);
        fill(frame)
    }

    fn flush(&mut self) {}
}

fn host(number: u8) -> Stack<Card> {
    let ipv4 =
        Ipv4Config { address: Ipv4Addr::new(10, 0, 0, number), prefix_len: 24, gateway: None };
    let mut stack = Stack::new(Config::new([number; 16], Some(ipv4)), Heap);
    stack.attach(Card::default());
    stack
}

fn carry(from: &mut Stack<Card>, to: &mut Stack<Card>) {
    let (from, to) = (from.link_mut().unwrap(), to.link_mut().unwrap());
    to.incoming.extend(from.outgoing.drain(..));
    // So that no buffer has to grow while it is being measured.
    from.spare.iter_mut().for_each(|frame| frame.resize(MAX_FRAME, 0));
    from.spare.resize_with(2 * BATCH, || vec![0; MAX_FRAME]);
}

#[inline(never)]
fn measured(server: &mut Stack<Card>, sockets: &[SocketId], now: Nanos) {
    let mut request = [0; 64];
    while !server.link_mut().unwrap().incoming.is_empty() {
        server.poll(now);
    }
    while let Some((token, _)) = server.next_event() {
        let socket = sockets[token as usize];
        assert_eq!(server.recv_slice(socket, &mut request).unwrap().len, 40);
        server.send_slice(socket, None, black_box(&[1; 1033])).unwrap();
    }
    server.flush(now);
}

fn time_per_request(connections: usize) -> Duration {
    let (mut client, mut server) = (host(1), host(2));
    let (listener, address) = (server.socket(Protocol::Tcp), ([10, 0, 0, 2], 6379).into());
    server.bind(listener, address).unwrap();
    server.listen(listener, 1).unwrap();
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for token in 0..connections as u64 {
        let socket = *near.push_mut(client.socket(Protocol::Tcp));
        client.connect(socket, address).unwrap_err();
        while server.readiness(listener).is_empty() {
            client.poll(0);
            client.flush(0);
            carry(&mut client, &mut server);
            server.poll(0);
            server.flush(0);
            carry(&mut server, &mut client);
        }
        let socket = *far.push_mut(server.accept(listener).unwrap().0);
        server.set_token(socket, token).unwrap();
    }

    let (mut now, mut spent) = (0, Duration::ZERO);
    for batch in near.chunks(BATCH).cycle().take(REQUESTS / connections.min(BATCH)) {
        now += batch.len() as Nanos * REQUEST_TIME;
        for &socket in batch {
            client.send_slice(socket, None, &[0; 40]).unwrap();
        }
        client.flush(now);
        carry(&mut client, &mut server);
        let start = Instant::now();
        measured(&mut server, &far, now);
        spent += start.elapsed();
        carry(&mut server, &mut client);
        while client.poll(now) {}
        for &socket in batch {
            assert_eq!(client.recv(socket, |reply| Ok(reply.len())).unwrap().len, 1033);
        }
    }
    spent / REQUESTS as u32
}

fn main() {
    let asked = std::env::args().find_map(|argument| argument.parse().ok());
    for connections in asked.map_or(vec![1, 50, 1600], |count| vec![count]) {
        println!("{connections:>6} connections: {:?} a request", time_per_request(connections));
    }
}

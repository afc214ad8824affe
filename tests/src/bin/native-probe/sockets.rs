//! UDP and TCP at port 7.

use crate::Outcome;
use dataplane_lib::*;
use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

const LISTENER: u64 = 0;
const DATAGRAMS: u64 = 1;

pub fn network() -> Result<Network, Box<dyn std::error::Error>> {
    let queue = create_vnic()?.queue(0)?;
    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::TCP | Flags::UDP;
    assign_filter(&queue, &create_filter(flags, &[], &[])?)?;
    Ok(Network::new(queue)?)
}

/// Echoes on both protocols from one thread.
pub fn echo() -> Outcome {
    let network = network()?;
    let (mut listener, mut datagrams) = (network.listen(7)?, network.bind(7)?);
    listener.watch(LISTENER);
    datagrams.watch(DATAGRAMS);
    println!("serving");

    let (mut clients, mut last_token) = (HashMap::new(), DATAGRAMS);
    let mut buffer = [0; 16 << 10];
    while let Some(event) = network.next_event(None) {
        match event.token {
            LISTENER => {
                while let Ok((mut stream, _)) = listener.accept() {
                    last_token += 1;
                    stream.watch(last_token);
                    clients.insert(last_token, (stream, Vec::new()));
                }
            }
            DATAGRAMS => {
                while let Ok((len, peer)) = datagrams.recv_from(&mut buffer) {
                    datagrams.send_to(&buffer[..len], peer)?;
                }
            }
            token => {
                let Some((stream, unsent)) = clients.get_mut(&token) else { continue };
                let outcome = relay(stream, unsent, &mut buffer);
                if !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    clients.remove(&token);
                }
            }
        }
    }
    Err("a wait with no timeout ended".into())
}

fn relay(stream: &mut TcpStream, unsent: &mut Vec<u8>, buffer: &mut [u8]) -> io::Result<()> {
    loop {
        while !unsent.is_empty() {
            unsent.drain(..stream.write(unsent)?);
        }
        match stream.read(buffer)? {
            0 => return Ok(()),
            len => unsent.extend(&buffer[..len]),
        }
    }
}

/// Writes until every buffer on the way is full, says how much, and never calls the library again.
pub fn write_and_doze() -> Outcome {
    let listener = network()?.listen(7)?;
    println!("serving");
    let (mut stream, _) = listener.accept()?;
    stream.set_timeout(Some(Duration::from_millis(500)));
    let written: usize = std::iter::from_fn(|| stream.write(&[b'z'; 16 << 10]).ok()).sum();
    stream.shutdown(Shutdown::Write)?;
    println!("{written} bytes written");
    loop {
        thread::park();
    }
}

/// Blocking sockets in several threads, which must wake one another.
pub fn talk_to_self() -> Outcome {
    let network = network()?;
    let address = SocketAddr::from(([10, 0, 2, 15], 7));
    assert_eq!(network.listen(8).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(network.connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let mut listener = network.listen(7)?;
    assert_eq!(network.listen(7).unwrap_err().kind(), ErrorKind::AddrInUse);
    listener.set_timeout(Some(Duration::from_millis(20)));
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    listener.set_timeout(None);

    let message: Vec<u8> = (0..400_000u32).map(|index| (index % 251) as u8).collect();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| network.connect(address).unwrap().write_all(&message).unwrap());
            scope.spawn(|| {
                let mut heard = Vec::new();
                listener.accept().unwrap().0.read_to_end(&mut heard).unwrap();
                assert!(heard == message);
            });
        }
    });
    Ok(())
}

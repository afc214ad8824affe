//! The server behind haproxy: a thread of the host's, which answers one request on each connection.

use super::cases::PAGE;
use anyhow::Result;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;

const LISTENER: Token = Token(0);

/// Serves port 80 of the run's own network, until the run ends.
pub fn start() -> Result<()> {
    let (poll, mut listener) =
        (Poll::new()?, TcpListener::bind((Ipv4Addr::UNSPECIFIED, 80).into())?);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    std::thread::spawn(move || serve(poll, &listener).expect("the back end can wait"));
    Ok(())
}

fn serve(mut poll: Poll, listener: &TcpListener) -> io::Result<()> {
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{PAGE}", PAGE.len());
    let (mut events, mut clients, mut count) = (Events::with_capacity(256), HashMap::new(), 0);
    loop {
        match poll.poll(&mut events, None) {
            // Pausing a guest sends SIGCHLD.
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for token in events.iter().map(|event| event.token()) {
            while token == LISTENER
                && let Ok((mut client, _)) = listener.accept()
            {
                count += 1;
                poll.registry().register(&mut client, Token(count), Interest::READABLE)?;
                clients.insert(Token(count), client);
            }
            let Some(client) = clients.get_mut(&token) else { continue };
            // A request is one segment. A reply that fails here fails the run at wrk.
            match client.read(&mut [0; 1024]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(1..) => _ = client.write_all(reply.as_bytes()),
                _ => {}
            }
            clients.remove(&token);
        }
    }
}

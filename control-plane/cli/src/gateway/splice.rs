//! Moves bytes, and their end, between a client's socket and a connection to a guest.

use super::wire::Readable;
use mio::net::TcpStream;
use smoltcp::socket::tcp::{RecvError, Socket, State};
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::time::Duration;

pub struct Splice {
    client: TcpStream,
    pub readable: Readable,
    client_finished: bool,
    guest_finished: bool,
}

impl Splice {
    pub fn new(client: TcpStream) -> Self {
        Self {
            client,
            readable: Readable::default(),
            client_finished: false,
            guest_finished: false,
        }
    }

    /// Moves all that can move. An error means that one side has reset.
    pub fn pump(&mut self, guest: &mut Socket) -> io::Result<()> {
        self.pump_out(guest)?;
        while !self.client_finished && self.readable.maybe() && guest.can_send() {
            let read = guest.send(|room| {
                let read = self.readable.read(&self.client, room);
                (if let Ok(Some(len)) = read { len } else { 0 }, read)
            });
            if read.map_err(|_| ErrorKind::ConnectionReset)?? == Some(0) {
                self.client_finished = true;
                guest.close();
            }
        }
        let was_reset =
            guest.state() == State::Closed && !self.client_finished && !guest.can_recv();
        if was_reset { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    /// Moves what the guest has sent. Returns with some left only if the client has no room.
    pub fn pump_out(&mut self, guest: &mut Socket) -> io::Result<()> {
        while !self.guest_finished {
            let written = guest.recv(|bytes| {
                let written = if bytes.is_empty() { Ok(0) } else { self.client.write(bytes) };
                (*written.as_ref().unwrap_or(&0), written)
            });
            match written {
                Ok(Ok(1..)) => {}
                Ok(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Ok(_) => break,
                Err(RecvError::Finished) => {
                    self.guest_finished = true;
                    self.client.shutdown(Shutdown::Write)?;
                }
                Err(RecvError::InvalidState) => return Err(ErrorKind::ConnectionReset.into()),
            }
        }
        Ok(())
    }

    /// Whether both sides have closed, and the client has all its bytes.
    pub fn is_finished(&self) -> bool {
        self.client_finished && self.guest_finished
    }

    /// Makes the coming close a reset, so that the client cannot take it for the end of the data.
    pub fn reset(&self) {
        let _ = rustix::net::sockopt::set_socket_linger(&self.client, Some(Duration::ZERO));
    }
}

//! The card as devices for QEMU's `vfio-user-pci`, with a thread for each function and two for the wire.
//!
//! No thread waits for QEMU while it holds the card: QEMU stands still until a register read is answered.

mod function;
mod host;
mod memory;

pub use host::Host;

use crate::card::{Board, Card, Defect, Function};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

const POISONED: &str = "the model does not panic";
/// No frame is longer, so a greater length means that the stream is out of step.
const LONGEST_FRAME: usize = 1 << 17;

#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    card: Mutex<Card<Host>>,
    /// Wakes the thread that sends.
    work: Condvar,
}

impl Server {
    /// Each frame on `wire` follows its length in 4 big-endian bytes. `listener` hears each
    /// [complaint](Board::complain) once.
    pub fn start(
        vfs: usize,
        mac: [u8; 6],
        defect: Option<Defect>,
        wire: UnixStream,
        listener: impl FnMut(Function, &'static str) + Send + 'static,
    ) -> io::Result<Self> {
        let card = Mutex::new(Card::new(Host::new(Box::new(listener)), vfs, mac, defect));
        let server = Self(Arc::new(Shared { card, work: Condvar::new() }));
        let (receiver, sender, incoming) = (server.clone(), server.clone(), wire.try_clone()?);
        // Both end when the wire is closed.
        thread::spawn(move || receiver.receive(incoming));
        thread::spawn(move || sender.send(wire));
        Ok(server)
    }

    /// Offers a function to the first client of `listener`.
    pub fn offer(&self, function: Function, listener: UnixListener) {
        let server = self.clone();
        thread::spawn(move || function::serve(server, function, listener));
    }

    /// Works on the card, as a driver outside the guest might.
    pub fn with<T>(&self, work: impl FnOnce(&mut Card<Host>) -> T) -> T {
        let mut card = self.0.card.lock().expect(POISONED);
        let release = card.next_release();
        let outcome = work(&mut card);
        if !card.board.outgoing.is_empty() || card.next_release() != release {
            self.0.work.notify_one();
        }
        outcome
    }

    fn receive(&self, wire: UnixStream) -> io::Result<()> {
        let (mut wire, mut buffer) = (BufReader::new(wire), vec![0; LONGEST_FRAME]);
        loop {
            let mut len = [0; 4];
            wire.read_exact(&mut len)?;
            let frame = buffer
                .get_mut(..u32::from_be_bytes(len) as usize)
                .ok_or(io::ErrorKind::InvalidData)?;
            wire.read_exact(frame)?;
            self.with(|card| card.receive(frame));
        }
    }

    fn send(&self, mut wire: UnixStream) -> io::Result<()> {
        loop {
            let mut card = self.0.card.lock().expect(POISONED);
            card.transmit();
            if card.board.outgoing.is_empty() {
                let now = card.board.now();
                let idle = card.next_release().map_or(Duration::MAX, |at| at.saturating_sub(now));
                card = self.0.work.wait_timeout(card, idle).expect(POISONED).0;
            }
            let frames = std::mem::take(&mut card.board.outgoing);
            drop(card);
            wire.write_all(&frames)?;
        }
    }
}

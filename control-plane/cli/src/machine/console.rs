//! Our end of the serial port, and the standard streams that it carries.

use super::Event;
use arrakis_abi::console::{FromMachine, MAX_CHUNK, Status, Stream, ToMachine};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{ChildStdin, ChildStdout};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

/// Far above any real message, so that a confused kernel cannot use up our memory.
const MOST_FRAME_LEN: u64 = 1 << 20;

pub struct Console {
    port: Mutex<ChildStdin>,
    awaiting_status: Mutex<Vec<Sender<Status>>>,
}

impl Console {
    /// Serves the standard streams, and passes what else the kernel says on to `events`.
    pub(super) fn start(to: ChildStdin, from: ChildStdout, events: Sender<Event>) -> Arc<Self> {
        let console = Arc::new(Self { port: Mutex::new(to), awaiting_status: Mutex::default() });
        let listener = console.clone();
        thread::spawn(move || {
            listener.listen(from, &events);
            let _ = events.send(Event::Disconnected);
        });
        console
    }

    /// A machine that has gone is noticed by the listener, so failure is not reported here.
    pub fn send(&self, message: &ToMachine) {
        let frame = postcard::to_allocvec_cobs(message).expect("every message can be encoded");
        let _ = self.port.lock().unwrap().write_all(&frame);
    }

    pub fn status(&self, patience: Duration) -> Option<Status> {
        let (sender, answer) = mpsc::channel();
        self.awaiting_status.lock().unwrap().push(sender);
        self.send(&ToMachine::Status);
        answer.recv_timeout(patience).ok()
    }

    fn listen(self: &Arc<Self>, port: ChildStdout, events: &Sender<Event>) {
        let want_input = self.clone().start_input(events.clone());
        let mut port = BufReader::new(port);
        let mut closed = HashSet::new();
        let mut frame = Vec::new();
        loop {
            frame.clear();
            if !matches!(port.by_ref().take(MOST_FRAME_LEN).read_until(0, &mut frame), Ok(1..)) {
                return;
            }
            // What does not decode is the firmware's talk, or a message that a crash cut short.
            let Ok(message) = postcard::from_bytes_cobs(&mut frame) else { continue };
            match message {
                FromMachine::Hello => {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    self.send(&ToMachine::Time(now.as_nanos() as u64));
                    if !self.awaiting_status.lock().unwrap().is_empty() {
                        self.send(&ToMachine::Status);
                    }
                }
                FromMachine::Log(line) => crate::say(format_args!("kernel: {}", line.trim_end())),
                FromMachine::Warning(line) => crate::say(line.trim_end()),
                FromMachine::Output { app, stream, bytes } => {
                    if !deliver(stream, &bytes) && closed.insert((app, stream as u8)) {
                        self.send(&ToMachine::Closed { app, stream });
                    }
                }
                FromMachine::WantInput { app: 0 } => _ = want_input.send(()),
                FromMachine::WantInput { app } => {
                    self.send(&ToMachine::Input { app, bytes: Vec::new() })
                }
                FromMachine::Status(status) => {
                    for waiter in self.awaiting_status.lock().unwrap().drain(..) {
                        let _ = waiter.send(status.clone());
                    }
                }
                message => _ = events.send(Event::Said(message)),
            }
        }
    }

    /// Standard input is read only on demand, so a program that wants none leaves it for the next.
    fn start_input(self: Arc<Self>, events: Sender<Event>) -> Sender<()> {
        let (sender, demands) = mpsc::channel();
        thread::spawn(move || {
            let (stdin, mut buffer) = (io::stdin(), [0; MAX_CHUNK]);
            for () in demands {
                let read = when_ready(stdin.as_fd(), PollFlags::IN, |fd| {
                    rustix::io::read(fd, &mut buffer)
                });
                self.send(&ToMachine::Input { app: 0, bytes: buffer[..read.unwrap_or(0)].into() });
                let _ = events.send(Event::InputTaken);
            }
        });
        sender
    }
}

/// Returns whether the stream still has a reader.
fn deliver(stream: Stream, bytes: &[u8]) -> bool {
    let written = match stream {
        Stream::Output => write_all(io::stdout().as_fd(), bytes),
        Stream::Error => write_all(io::stderr().as_fd(), bytes),
        Stream::Log => {
            String::from_utf8_lossy(bytes).lines().for_each(crate::say);
            Ok(())
        }
    };
    if let Some(error) = written.err().filter(|&error| error != Errno::PIPE) {
        crate::say(format_args!("cannot write the program's output: {error}"));
    }
    written.is_ok()
}

fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = &bytes[when_ready(file, PollFlags::OUT, |file| rustix::io::write(file, bytes))?..];
    }
    Ok(())
}

/// Waits even on a stream that whoever shares it has made non-blocking.
fn when_ready(
    file: BorrowedFd,
    readiness: PollFlags,
    mut transfer: impl FnMut(BorrowedFd) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match transfer(file) {
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&file, readiness)], None),
            done => return done,
        }
    }
}

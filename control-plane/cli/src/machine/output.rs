//! Applications' output, on our own standard streams.
//!
//! One application's passes through untouched. With several, each line is labelled.

use arrakis_abi::console::Stream;
use arrakis_policy::terminal::{Lines, STREAMS};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

const MOST_LINE_LEN: usize = 64 << 10;

/// What one application writes.
pub struct Output(Lines);

impl Output {
    pub fn new(label: Option<String>) -> Self {
        Self(Lines::new(label, MOST_LINE_LEN))
    }

    /// Returns whether the stream still has a reader.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> bool {
        match stream {
            Stream::Output | Stream::Error if !self.0.has_label() => deliver(stream, bytes),
            _ => deliver(stream, self.0.add(stream, bytes).as_bytes()),
        }
    }

    /// Ends the lines that are unfinished: the application has ended, or waits at a prompt.
    pub fn finish(&mut self) {
        STREAMS
            .into_iter()
            .for_each(|stream| _ = deliver(stream, self.0.finish(stream).as_bytes()));
    }
}

fn deliver(stream: Stream, bytes: &[u8]) -> bool {
    let written = match stream {
        Stream::Output => write_all(io::stdout().as_fd(), bytes),
        Stream::Error | Stream::Log => write_all(io::stderr().as_fd(), bytes),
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
pub fn when_ready(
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

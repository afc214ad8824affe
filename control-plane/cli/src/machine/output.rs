//! Applications' output, on our own standard streams.
//!
//! One application's passes through untouched. With several, each line is labelled, and is written whole
//! and without control characters, so that none can pass its lines off as another's.

use arrakis_abi::console::Stream;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// A longer line is broken, so that it cannot use up our memory.
const MOST_LINE_LEN: usize = 64 << 10;
const STREAMS: [Stream; 3] = [Stream::Output, Stream::Error, Stream::Log];

/// What one application writes.
pub struct Output {
    label: Option<String>,
    unfinished: [Vec<u8>; STREAMS.len()],
}

impl Output {
    pub fn new(label: Option<String>) -> Self {
        Self { label, unfinished: Default::default() }
    }

    /// Returns whether the stream still has a reader.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> bool {
        match (&self.label, stream) {
            (None, Stream::Output | Stream::Error) => deliver(stream, bytes),
            _ => deliver(stream, &self.lines(stream, bytes)),
        }
    }

    /// Ends the lines that are unfinished: the application has ended, or waits at a prompt.
    pub fn finish(&mut self) {
        for stream in STREAMS {
            if !self.unfinished[stream as usize - 1].is_empty() {
                self.write(stream, b"\n");
            }
        }
    }

    /// The lines that `bytes` completes, labelled.
    fn lines(&mut self, stream: Stream, bytes: &[u8]) -> Vec<u8> {
        let lead = match (&self.label, stream) {
            (Some(name), Stream::Log) => format!("arrakis: {name} | "),
            (Some(name), _) => format!("{name} | "),
            (None, _) => "arrakis: ".into(),
        };
        let (line, mut lines) = (&mut self.unfinished[stream as usize - 1], Vec::new());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if line.ends_with(b"\n") || line.len() >= MOST_LINE_LEN {
                let text = line.strip_suffix(b"\n").unwrap_or(line);
                lines.extend(lead.as_bytes());
                lines.extend(harmless(text.strip_suffix(b"\r").unwrap_or(text)).as_bytes());
                lines.push(b'\n');
                line.clear();
            }
        }
        lines
    }
}

/// Spells out what could move a terminal's cursor, and what is not UTF-8.
fn harmless(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() && character != '\t' {
                true => text += &format!("\\x{:02x}", u32::from(character)),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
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

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(pieces: &[&[u8]]) -> String {
        let mut output = Output::new(Some("web".into()));
        let lines = pieces.iter().flat_map(|piece| output.lines(Stream::Output, piece));
        String::from_utf8(lines.collect()).unwrap()
    }

    #[test]
    fn lines_are_labelled_whole_however_they_arrive() {
        assert_eq!(
            labelled(&[b"caf\xc3", b"\xa9\r\n\na\tb", b"\nheld"]),
            "web | café\nweb | \nweb | a\tb\n"
        );
    }

    #[test]
    fn no_line_can_wipe_out_its_label() {
        assert_eq!(
            labelled(&[b"\r\x1b[2K\xc2\x9b\x9bcache | lost\n"]),
            "web | \\x0d\\x1b[2K\\x9b\\x9bcache | lost\n"
        );
    }

    #[test]
    fn an_endless_line_is_broken() {
        let text = labelled(&[&[b'x'; 1024][..]; 128]);
        assert_eq!(text.lines().map(str::len).collect::<Vec<_>>(), [MOST_LINE_LEN + 6; 2]);
    }
}

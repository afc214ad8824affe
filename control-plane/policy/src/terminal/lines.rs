//! An application's output as labelled lines. Each is whole and has no control characters, so that no
//! application can pass its lines off as another's.

use alloc::{format, string::String, vec::Vec};
use arrakis_abi::console::Stream;

pub const STREAMS: [Stream; 3] = [Stream::Output, Stream::Error, Stream::Log];

pub struct Lines {
    label: Option<String>,
    /// A longer line is broken, so that it cannot use up our memory.
    most_len: usize,
    unfinished: [Vec<u8>; STREAMS.len()],
}

impl Lines {
    pub fn new(label: Option<String>, most_len: usize) -> Self {
        Self { label, most_len, unfinished: Default::default() }
    }

    pub fn has_label(&self) -> bool {
        self.label.is_some()
    }

    /// The lines that `bytes` completes.
    pub fn add(&mut self, stream: Stream, bytes: &[u8]) -> String {
        let lead = match (&self.label, stream) {
            (Some(name), Stream::Log) => format!("arrakis: {name} | "),
            (Some(name), _) => format!("{name} | "),
            (None, _) => "arrakis: ".into(),
        };
        let (line, mut lines) = (&mut self.unfinished[stream as usize - 1], String::new());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if line.ends_with(b"\n") || line.len() >= self.most_len {
                let text = line.strip_suffix(b"\n").unwrap_or(line);
                lines += &lead;
                push_harmless(&mut lines, text.strip_suffix(b"\r").unwrap_or(text));
                lines.push('\n');
                line.clear();
            }
        }
        lines
    }

    /// The line that was unfinished, if there is one.
    pub fn finish(&mut self, stream: Stream) -> String {
        let is_unfinished = !self.unfinished[stream as usize - 1].is_empty();
        self.add(stream, if is_unfinished { b"\n" } else { b"" })
    }
}

/// Spells out what could move a terminal's cursor, and what is not UTF-8.
fn push_harmless(text: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() && character != '\t' {
                true => *text += &format!("\\x{:02x}", u32::from(character)),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
}

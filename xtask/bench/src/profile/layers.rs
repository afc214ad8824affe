//! From a sample's addresses to the layer that was at work, through the loader's line tables.

use super::sampler::Sample;
use crate::testbed::output;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Program,
    Posix,
    Stack,
    Files,
    Driver,
    Kernel,
    Wait,
}

use Layer::*;

impl Layer {
    pub const ALL: [Self; 7] = [Program, Posix, Stack, Files, Driver, Kernel, Wait];

    pub fn title(self) -> &'static str {
        [
            "program",
            "POSIX layer",
            "network stack",
            "file system and log",
            "driver, with its register writes",
            "kernel",
            "waiting for a device",
        ][self as usize]
    }
}

/// Code from anywhere else, such as `core`, belongs to its caller.
const FOLDERS: [(&str, Layer); 7] = [
    ("dataplane-lib/posix/", Posix),
    ("dataplane-lib/net/", Stack),
    ("/smoltcp-", Stack),
    ("dataplane-lib/fs/", Files),
    ("caladan-log/", Files),
    ("dataplane-lib/queue/", Driver),
    ("drivers/src/", Driver),
];
/// The files whose `wait` polls a device, and what such a poll calls only when it has found work.
const WAITS: [&str; 2] = ["posix/src/network/waiting.rs", "posix/src/vfs/store.rs"];
const WORK: [&str; 5] = ["receive_frame", "service", "tell_card", "notify", "submit"];

pub struct Place {
    pub layer: Layer,
    /// In the library, unless it was waiting.
    pub function: Option<String>,
}

struct Frame {
    function: String,
    file: String,
}

pub struct Symbols {
    loader: PathBuf,
    /// For each address, the functions that are inlined there, the innermost first.
    known: BTreeMap<u64, Vec<Frame>>,
}

impl Symbols {
    pub fn new(loader: PathBuf) -> Self {
        Self { loader, known: BTreeMap::new() }
    }

    pub fn place(&mut self, samples: &[Sample]) -> Result<Vec<Place>> {
        self.look_up(samples.iter().flat_map(addresses).collect())?;
        let place = |sample: &Sample| {
            let layer = match sample {
                Sample::Halted => Wait,
                Sample::Kernel => Kernel,
                Sample::Outside(_) if sample.is_in_program() => Program,
                Sample::Outside(_) => Posix,
                Sample::Loader { .. } => {
                    let mut stack: Vec<_> =
                        addresses(sample).iter().map(|address| &self.known[address]).collect();
                    if stack[0].iter().any(|frame| frame.file.ends_with(".rs")) {
                        stack.remove(1);
                    }
                    return classify(&stack.into_iter().flatten().collect::<Vec<_>>());
                }
            };
            Place { layer, function: None }
        };
        Ok(samples.iter().map(place).collect())
    }

    fn look_up(&mut self, mut wanted: BTreeSet<u64>) -> Result<()> {
        wanted.retain(|address| !self.known.contains_key(address));
        let mut command = Command::new("addr2line");
        command
            .args(["--addresses", "--functions", "--inlines", "--demangle", "--exe"])
            .arg(&self.loader);
        let text = String::from_utf8(output(
            command.args(wanted.iter().map(|address| format!("{address:#x}"))),
        )?)?;
        for (address, record) in wanted.into_iter().zip(text.split("\n0x")) {
            let lines: Vec<_> = record.lines().skip(1).collect();
            let frame = |[path, place]: &[&str; 2]| Frame {
                function: last_name(path),
                file: place.split(':').next().unwrap_or_default().into(),
            };
            self.known.insert(address, lines.as_chunks().0.iter().map(frame).collect());
        }
        Ok(())
    }
}

/// A function's own name, without its path or any generic arguments.
fn last_name(path: &str) -> String {
    let mut depth = 0;
    let outside = path.chars().filter(|&letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0 && letter != '>'
    });
    let outside: String = outside.collect();
    outside.rsplit("::").find(|name| !name.is_empty()).unwrap_or_default().into()
}

/// A return address is just past its call, and may belong to the next line.
fn addresses(sample: &Sample) -> Vec<u64> {
    let Sample::Loader { at, top_of_stack, callers } = sample else { return Vec::new() };
    let calls = [top_of_stack].into_iter().chain(callers).map(|address| address.saturating_sub(1));
    [*at].into_iter().chain(calls).collect()
}

fn classify(frames: &[&Frame]) -> Place {
    let waits = |frame: &&Frame| {
        frame.function == "wait" && WAITS.iter().any(|file| frame.file.ends_with(file))
    };
    if frames.iter().any(waits) && !frames.iter().any(|frame| WORK.contains(&&*frame.function)) {
        return Place { layer: Wait, function: None };
    }
    let place = |frame: &&Frame| {
        let &(_, layer) = FOLDERS.iter().find(|(folder, _)| frame.file.contains(folder))?;
        let file = frame.file.rsplit("src/").next()?;
        Some(Place { layer, function: Some(format!("{file}: {}", frame.function)) })
    };
    frames
        .iter()
        .find_map(place)
        .unwrap_or(Place { layer: Posix, function: Some("the entry and exit".into()) })
}

#[test]
fn a_poll_is_waiting_until_it_finds_work() {
    let frame = |file: &str, function: &str| Frame { file: file.into(), function: function.into() };
    let copy = frame("library/core/src/ptr/mod.rs", "copy");
    let look = frame("drivers/src/intel/receive.rs", "next");
    let work = frame("dataplane-lib/net/src/stack/input.rs", "receive_frame");
    let wait = frame("dataplane-lib/posix/src/network/waiting.rs", "wait");
    assert_eq!(classify(&[&look, &wait]).layer, Wait);
    assert_eq!(classify(&[&copy, &work, &wait]).layer, Stack);
    assert_eq!(classify(&[&copy, &look]).layer, Driver);
}

#[test]
fn a_function_is_named_without_its_generics() {
    for path in
        ["a::Ring<b::M>::flush", "a::<impl b::Ring<M>>::flush", "flush<a::B<C>>", "flush::<T>"]
    {
        assert_eq!(last_name(path), "flush");
    }
}

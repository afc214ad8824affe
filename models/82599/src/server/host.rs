//! The board that a virtual machine makes.

use super::memory::{Files, Space};
use crate::card::{Board, Function};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

/// How many bytes may wait for the wire, as in the card's transmit buffer.
const WIRE_BUFFER: usize = 160 << 10;

pub(super) type Listener = Box<dyn FnMut(Function, &'static str) + Send>;

/// Guest memory, interrupts by eventfd, and a queue of frames for the wire.
pub struct Host {
    start: Instant,
    pub(super) files: Files,
    pub(super) spaces: BTreeMap<Function, Space>,
    eventfds: BTreeMap<(Function, usize), File>,
    /// QEMU gives a vector no eventfd until it is first unmasked.
    pending: BTreeSet<(Function, usize)>,
    /// Frames, each after its length in 4 big-endian bytes.
    pub(super) outgoing: Vec<u8>,
    complaints: BTreeSet<(Function, &'static str)>,
    listener: Listener,
}

impl Host {
    pub(super) fn new(listener: Listener) -> Self {
        Self {
            start: Instant::now(),
            files: Files::default(),
            spaces: BTreeMap::new(),
            eventfds: BTreeMap::new(),
            pending: BTreeSet::new(),
            outgoing: Vec::new(),
            complaints: BTreeSet::new(),
            listener,
        }
    }

    pub(super) fn connect(&mut self, function: Function, vector: usize, eventfd: Option<File>) {
        self.eventfds.remove(&(function, vector));
        self.eventfds.extend(eventfd.map(|eventfd| ((function, vector), eventfd)));
        if self.pending.remove(&(function, vector)) {
            self.interrupt(function, vector);
        }
    }
}

impl Board for Host {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn read(&mut self, function: Function, address: u64, bytes: &mut [u8]) -> bool {
        self.spaces.get(&function).and_then(|space| space.read(address, bytes)).is_some()
    }

    fn write(&mut self, function: Function, address: u64, bytes: &[u8]) {
        self.spaces.get(&function).and_then(|space| space.write(address, bytes));
    }

    fn interrupt(&mut self, function: Function, vector: usize) {
        match self.eventfds.get(&(function, vector)) {
            // It fails only if the count is too high to need another.
            Some(mut eventfd) => _ = eventfd.write(&1u64.to_ne_bytes()),
            None => _ = self.pending.insert((function, vector)),
        }
    }

    fn wire_has_room(&self) -> bool {
        self.outgoing.len() < WIRE_BUFFER
    }

    fn send(&mut self, frame: Vec<u8>) {
        self.outgoing.extend((frame.len() as u32).to_be_bytes());
        self.outgoing.extend(frame);
    }

    fn complain(&mut self, function: Function, offence: &'static str) {
        if self.complaints.insert((function, offence)) {
            (self.listener)(function, offence);
        }
    }
}

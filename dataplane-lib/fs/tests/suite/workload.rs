//! Seeded sequences of calls, each with the state that it leads to.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use arrakis_fs::*;
use caladan_log::sim::SimDisk;
use fastrand::Rng;

use crate::model::{Floors, Names, Node, State};
use crate::support::*;

const DISK: u64 = 2 * MIB;
const MAX_FILE: usize = 280_000;
/// This many of the largest files nearly fill the disk.
const MAX_FILES: usize = 5;

type Place = (Ino, String);

enum Call {
    Create(Place, Ino, Node),
    Link(Ino, Place),
    Remove(Place, Kind),
    Rename(Place, Place),
    Chmod(Ino, u16),
    Retain(Ino),
    Release(Ino),
    Write(Ino, usize, Vec<u8>),
    Truncate(Ino, usize),
    Fallocate(Ino, usize, usize, Allocate),
    Compare(Ino),
    Sync { ino: Option<Ino>, wait: bool },
    Tick(i64),
}

pub struct Workload {
    seed: u64,
    calls: Vec<Call>,
    /// One more than there are calls.
    pub history: Vec<State>,
}

/// How a run ended.
pub struct Outcome {
    pub floors: Floors,
    /// The last state that it may have reached.
    pub reached: usize,
    pub error: Option<Error>,
}

impl Workload {
    pub fn new(seed: u64, len: usize) -> Self {
        let root = Node { kind: Kind::Directory, mode: 0o755, target: Vec::new() };
        let names = Rc::new(Names { nodes: [(ROOT, root)].into(), ..Names::default() });
        let state = State { names, ..State::default() };
        let mut workload = Self { seed, calls: Vec::new(), history: vec![state.clone()] };
        let mut author = Author {
            rng: Rng::with_seed(seed),
            state,
            held: BTreeSet::new(),
            next_ino: ROOT + 1,
            clock: 0,
        };
        while workload.calls.len() < len {
            if let Some(call) = author.choose() {
                author.apply(&call);
                workload.calls.push(call);
                workload.history.push(author.state.clone());
            }
        }
        workload
    }

    /// A formatted disk, of a shape that depends on the seed.
    pub fn start(&self) -> (SimDisk, Fs) {
        let (depth, max_transfer) =
            [(32, 128 << 10), (1, 64 << 10), (4, 16 << 10)][self.seed as usize % 3];
        let disk = SimDisk::new(DISK, self.seed).with_limits(depth, max_transfer);
        let disk = disk.with_sector_size(if self.seed % 4 == 3 { 4096 } else { 512 });
        let fs = mount(&disk, self.options());
        (disk, fs)
    }

    pub fn options(&self) -> Options {
        if self.seed % 5 == 4 { Options::default() } else { TINY }
    }

    /// Stops at the first error.
    pub fn run(&self, fs: &mut Fs) -> Outcome {
        let mut outcome = Outcome { floors: Floors::default(), reached: 0, error: None };
        let mut tickets = VecDeque::new();
        while outcome.error.is_none() && outcome.reached < self.calls.len() {
            outcome.error = self.call(fs, outcome.reached, &mut tickets).err();
            outcome.reached += 1;
            if outcome.reached.is_multiple_of(3) {
                fs.poll();
            }
            while let Some((_, ino, state)) =
                tickets.pop_front_if(|(ticket, ..)| fs.is_durable(*ticket) == Ok(true))
            {
                outcome.floors.acknowledge(ino, state);
            }
        }
        outcome
    }

    fn call(
        &self,
        fs: &mut Fs,
        step: usize,
        tickets: &mut VecDeque<(Ticket, Option<Ino>, usize)>,
    ) -> Result<()> {
        match self.calls[step] {
            Call::Create((dir, ref name), ino, ref node) => {
                let new = match node.kind {
                    Kind::File => New::File,
                    Kind::Socket => New::Socket,
                    Kind::Fifo => New::Fifo,
                    Kind::Directory => New::Directory,
                    Kind::Symlink => New::Symlink(&node.target),
                };
                assert_eq!(fs.make(dir, name, new)?, ino);
            }
            Call::Link(ino, (dir, ref name)) => {
                fs.blocking(|fs| fs.link(ino, dir, name.as_bytes(), NOW))?
            }
            Call::Remove((dir, ref name), Kind::Directory) => {
                fs.blocking(|fs| fs.rmdir(dir, name.as_bytes(), NOW))?
            }
            Call::Remove((dir, ref name), _) => {
                fs.blocking(|fs| fs.unlink(dir, name.as_bytes(), NOW))?
            }
            Call::Rename(ref from, ref to) => {
                let (from, to) = ((from.0, from.1.as_bytes()), (to.0, to.1.as_bytes()));
                fs.blocking(|fs| fs.rename(from, to, Rename::Replace, NOW))?;
            }
            Call::Chmod(ino, mode) => {
                let attributes = Attributes { mode: Some(mode), ..Attributes::default() };
                fs.blocking(|fs| fs.set_attributes(ino, attributes, NOW))?;
            }
            Call::Retain(ino) => fs.retain(ino),
            Call::Release(ino) => fs.release(ino),
            Call::Write(ino, at, ref data) => fs.write_all(ino, at as u64, data)?,
            Call::Truncate(ino, size) => fs.blocking(|fs| fs.truncate(ino, size as u64, NOW))?,
            Call::Fallocate(ino, at, len, how) => {
                fs.blocking(|fs| fs.fallocate(ino, at as u64, len as u64, how, NOW))?
            }
            Call::Compare(ino) => {
                let same = fs.contents(ino)? == *self.history[step].data[&ino];
                assert!(same, "seed {}: file {ino} differs at step {step}", self.seed);
            }
            Call::Sync { ino, wait } => {
                let ticket = fs.sync(ino)?;
                tickets.push_back((ticket, ino, step));
                if wait {
                    fs.blocking(|fs| fs.require_durable(ticket))?;
                }
            }
            Call::Tick(seconds) => fs.tick(Time { seconds, nanos: 0 }),
        }
        Ok(())
    }
}

/// Chooses calls that succeed, and keeps the model.
struct Author {
    rng: Rng,
    state: State,
    held: BTreeSet<Ino>,
    next_ino: Ino,
    clock: i64,
}

impl Author {
    fn choose(&mut self) -> Option<Call> {
        match self.rng.u8(..100) {
            0..30 => self.choose_naming(),
            30..78 => self.choose_writing(),
            78..96 => {
                let ino = self
                    .rng
                    .choice(self.state.data.keys().copied())
                    .filter(|_| self.rng.u8(..6) > 0);
                Some(Call::Sync { ino, wait: self.rng.u8(..3) > 0 })
            }
            _ => {
                self.clock += self.rng.i64(0..4);
                Some(Call::Tick(self.clock))
            }
        }
    }

    fn choose_naming(&mut self) -> Option<Call> {
        let (rng, names) = (&mut self.rng, &self.state.names);
        let kind_of = |ino: &Ino| names.nodes[ino].kind;
        let directories: Vec<Ino> =
            names.nodes.keys().copied().filter(|ino| kind_of(ino) == Kind::Directory).collect();
        let name = rng.alphabetic().to_string().repeat([1, 20, MAX_NAME][rng.usize(..3)]);
        let vacant = Some((rng.choice(directories)?, name))
            .filter(|place| !names.entries.contains_key(place));
        let mut entry = || rng.choice(&names.entries).map(|(place, &ino)| (place.clone(), ino));
        let (some, other) = (entry(), entry());
        let is_empty = |ino| names.entries.keys().all(|place| place.0 != ino);
        let parent =
            |&ino: &Ino| names.entries.iter().find(|entry| *entry.1 == ino).map(|entry| entry.0.0);
        let choice = rng.u8(..16);
        Some(match choice {
            0..7 => {
                let (kind, target) = match choice {
                    0..4 if self.state.data.len() < MAX_FILES => (Kind::File, Vec::new()),
                    4 => (Kind::Directory, Vec::new()),
                    _ => (Kind::Symlink, pattern(rng.u64(..), rng.usize(1..=1500))),
                };
                Call::Create(vacant?, self.next_ino, Node { kind, mode: ACCESS.mode, target })
            }
            7 => Call::Link(some.filter(|(_, ino)| kind_of(ino) != Kind::Directory)?.1, vacant?),
            8..11 => some
                .filter(|&(_, ino)| is_empty(ino))
                .map(|(place, ino)| Call::Remove(place, kind_of(&ino)))?,
            11..14 => {
                let (from, ino) = some?;
                let is_directory = |ino| kind_of(&ino) == Kind::Directory;
                let replaceable = |&(_, old): &_| {
                    old != ino && is_directory(old) == is_directory(ino) && is_empty(old)
                };
                let to = other.filter(replaceable).map(|(place, _)| place).or(vacant)?;
                let acyclic =
                    std::iter::successors(Some(to.0), parent).all(|ancestor| ancestor != ino);
                acyclic.then_some(Call::Rename(from, to))?
            }
            14 => Call::Chmod(some?.1, rng.u16(..0o10000)),
            _ => match rng.choice(self.state.data.keys().copied())? {
                ino if self.held.contains(&ino) => Call::Release(ino),
                ino => Call::Retain(ino),
            },
        })
    }

    fn choose_writing(&mut self) -> Option<Call> {
        let rng = &mut self.rng;
        let (&ino, data) = rng.choice(&self.state.data)?;
        let longest = [100, 3000, 3000, 20_000, 20_000, 200_000][rng.usize(..6)];
        let (len, mut at) = (rng.usize(1..longest), rng.usize(..data.len() + 10_000));
        let choice = rng.u8(..20);
        match (choice, rng.u8(..4)) {
            (0..8, _) => at = data.len(),
            (_, 0) => at -= at % BLOCK_SIZE,
            _ => {}
        }
        Some(match choice {
            _ if at + len > MAX_FILE => Call::Truncate(ino, at.min(MAX_FILE) / 2),
            0..13 => Call::Write(ino, at, pattern(rng.u64(..), len)),
            13..15 => Call::Truncate(ino, at),
            15..18 => {
                let how =
                    [Allocate::Extend, Allocate::KeepSize, Allocate::PunchHole][rng.usize(..3)];
                Call::Fallocate(ino, at, len, how)
            }
            _ => Call::Compare(ino),
        })
    }

    fn apply(&mut self, call: &Call) {
        let State { names, data } = &mut self.state;
        match *call {
            Call::Create(ref place, ino, ref node) => {
                self.next_ino += 1;
                Rc::make_mut(names).entries.insert(place.clone(), ino);
                Rc::make_mut(names).nodes.insert(ino, node.clone());
                data.extend((node.kind == Kind::File).then(|| (ino, Rc::default())));
            }
            Call::Link(ino, ref place) => {
                Rc::make_mut(names).entries.insert(place.clone(), ino);
            }
            Call::Remove(ref place, _) => _ = Rc::make_mut(names).entries.remove(place),
            Call::Rename(ref from, ref to) => {
                let entries = &mut Rc::make_mut(names).entries;
                let ino = entries.remove(from).unwrap();
                entries.insert(to.clone(), ino);
            }
            Call::Chmod(ino, mode) => Rc::make_mut(names).nodes.get_mut(&ino).unwrap().mode = mode,
            Call::Retain(ino) => _ = self.held.insert(ino),
            Call::Release(ino) => _ = self.held.remove(&ino),
            Call::Write(ino, at, ref bytes) => {
                let file = Rc::make_mut(data.get_mut(&ino).unwrap());
                file.resize(file.len().max(at + bytes.len()), 0);
                file[at..at + bytes.len()].copy_from_slice(bytes);
            }
            Call::Truncate(ino, size) => Rc::make_mut(data.get_mut(&ino).unwrap()).resize(size, 0),
            Call::Fallocate(ino, at, len, how) => {
                let file = Rc::make_mut(data.get_mut(&ino).unwrap());
                match how {
                    Allocate::Extend => file.resize(file.len().max(at + len), 0),
                    Allocate::PunchHole => {
                        file.iter_mut().skip(at).take(len).for_each(|byte| *byte = 0)
                    }
                    Allocate::KeepSize => {}
                }
            }
            Call::Compare(_) | Call::Sync { .. } | Call::Tick(_) => {}
        }
        let named: BTreeSet<Ino> = names.entries.values().copied().chain([ROOT]).collect();
        if named.len() < names.nodes.len() {
            Rc::make_mut(names).nodes.retain(|ino, _| named.contains(ino));
        }
        data.retain(|ino, _| named.contains(ino) || self.held.contains(ino));
    }
}

//! What a file system should hold, and what it may hold after a crash.

use std::collections::BTreeMap;
use std::rc::Rc;

use arrakis_fs::*;

use crate::support::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    pub mode: u16,
    pub target: Vec<u8>,
}

/// Everything but the contents of files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub entries: BTreeMap<(Ino, String), Ino>,
    /// Only those that have a name, and the root.
    pub nodes: BTreeMap<Ino, Node>,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub names: Rc<Names>,
    pub data: BTreeMap<Ino, Rc<Vec<u8>>>,
}

impl State {
    /// Reads a whole file system.
    pub fn of(fs: &mut Fs) -> Result<Self> {
        let (mut names, mut data, mut unread) = (Names::default(), BTreeMap::new(), vec![ROOT]);
        while let Some(ino) = unread.pop() {
            let Stat { kind, mode, .. } = fs.blocking(|fs| fs.stat(ino))?;
            let mut target = Vec::new();
            match kind {
                Kind::Socket | Kind::Fifo => {}
                Kind::File => _ = data.insert(ino, Rc::new(fs.contents(ino)?)),
                Kind::Symlink => target = fs.blocking(|fs| fs.readlink(ino))?,
                Kind::Directory => {
                    for entry in fs.list(ino)? {
                        names
                            .entries
                            .insert((ino, String::from_utf8(entry.name).unwrap()), entry.ino);
                        unread.push(entry.ino);
                    }
                }
            }
            names.nodes.insert(ino, Node { kind, mode, target });
        }
        Ok(Self { names: Rc::new(names), data })
    }
}

/// The first state that a crash may still go back to, by acknowledged syncs.
#[derive(Default)]
pub struct Floors {
    names: usize,
    all_files: usize,
    files: BTreeMap<Ino, usize>,
}

impl Floors {
    pub fn acknowledge(&mut self, ino: Option<Ino>, state: usize) {
        self.names = state;
        *ino.map_or(&mut self.all_files, |ino| self.files.entry(ino).or_default()) = state;
    }

    /// The names must be those of one moment. A file's size must lie between sizes it had, and each
    /// byte must be one that it had there.
    pub fn allow(&self, history: &[State], found: &State) -> Result<(), String> {
        if !history[self.names..].iter().any(|state| state.names == found.names) {
            return Err(format!("the names are of no moment since step {}", self.names));
        }
        for (ino, data) in &found.data {
            let floor = self.all_files.max(self.files.get(ino).copied().unwrap_or(0));
            let mut versions: Vec<_> =
                history[floor..].iter().filter_map(|state| state.data.get(ino)).collect();
            versions.dedup_by(|a, b| Rc::ptr_eq(a, b));
            if versions.iter().all(|version| version.len() > data.len()) {
                return Err(format!("file {ino} shrank to {} bytes", data.len()));
            }
            let known = |at: usize, bytes: &[u8]| {
                versions.iter().any(|old| old.get(at..at + bytes.len()) == Some(bytes))
            };
            let mixed =
                (0..).step_by(512).zip(data.chunks(512)).filter(|(at, bytes)| !known(*at, bytes));
            let mut bytes = mixed.flat_map(|(at, bytes)| (at..).zip(bytes));
            if let Some((at, byte)) = bytes.find(|&(at, &byte)| !known(at, &[byte])) {
                return Err(format!("file {ino} has not had {byte:#x} at {at} since step {floor}"));
            }
        }
        Ok(())
    }
}

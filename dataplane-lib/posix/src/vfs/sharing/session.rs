//! One importer's requests, confined to the export and to its grant.

use super::{receive, send};
use crate::edge::arena::has_room;
use crate::edge::channel::{Channel, View};
use crate::errno::*;
use crate::vfs::{Inode, Node, Volume, path, vfs};
use alloc::{collections::BTreeMap, string::String, sync::Arc};
use arrakis_fs::remote::*;
use arrakis_fs::{Access, Attributes, DirEntry, Ino, Kind, New, ROOT, Stat};
use core::cell::Cell;
use core::sync::atomic::Ordering::*;

/// An importer cannot make a file that runs with its owner's rights.
const PERMISSIONS: u16 = 0o1777;

pub struct Session {
    pub peer: String,
    channel: Channel,
    writable: bool,
    answered: u32,
    held: BTreeMap<Ino, Arc<Inode>>,
    /// What the export's path led to, after this many names had been removed.
    top: Cell<Option<(u64, (Node, Kind))>>,
}

impl Session {
    pub fn new(peer: String, channel: Channel, writable: bool) -> Self {
        Self { peer, channel, writable, answered: 0, held: BTreeMap::new(), top: Cell::new(None) }
    }

    /// Answers a request for the export at `path` if one is waiting, and says whether one was. An error
    /// ends the session. `buffer` holds [`MAX_DATA`] bytes.
    pub fn serve(&mut self, path: &[u8], buffer: &mut [u8]) -> Result<bool> {
        let view = self.channel.view()?;
        require(!view.is_closed(), EPIPE)?;
        view.word(ACCEPTED).store(1, Release);
        let asked = view.word(ASKED).load(Acquire);
        if core::mem::replace(&mut self.answered, asked) == asked {
            return Ok(false);
        }
        let message = receive(&view);
        let answer = postcard::from_bytes(&message).map_err(|_| EINVAL).and_then(|request| {
            let Request { released, call } = request;
            released.iter().for_each(|ino| drop(self.held.remove(ino)));
            require(self.writable || !matches!(call, Some(Call::Change(_))), EROFS)?;
            let removals = vfs().names_removed.load(SeqCst);
            self.top.update(|top| top.filter(|&(then, _)| then == removals));
            let mut scope =
                Scope { path, top: &self.top, removals, held: &mut self.held, view: &view };
            call.map_or(Ok(Reply::Done), |call| scope.answer(call, buffer))
        });
        send(&view, &answer.map_err(|Errno(code)| code as u16), ANSWERED, asked).and(Ok(true))
    }

    /// Closes the files that are held for the importer.
    pub fn let_go(&mut self) {
        self.held.clear();
    }

    pub fn say_farewell(&mut self) {
        if let Ok(view) = self.channel.view() {
            view.word(FAREWELL).store(1, Release);
        }
    }
}

/// The owner would follow a symbolic link from wherever the importer put it.
fn may_move(stat: Stat) -> Result<()> {
    require(stat.kind != Kind::Symlink, EPERM)
}

/// What one request can reach.
struct Scope<'a> {
    path: &'a [u8],
    top: &'a Cell<Option<(u64, (Node, Kind))>>,
    removals: u64,
    held: &'a mut BTreeMap<Ino, Arc<Inode>>,
    view: &'a View<'a>,
}

impl Scope<'_> {
    /// The owner may replace what it exports, but only by removing a name.
    fn top(&self) -> Result<(Node, Kind)> {
        let top =
            self.top.get().map_or_else(|| path::resolve_in_store(self.path), |(_, top)| Ok(top))?;
        self.top.set(Some((self.removals, top)));
        Ok(top)
    }

    fn volume(&self) -> Result<&'static dyn Volume> {
        Ok(self.top()?.0.volume())
    }

    /// The number by which the importer knows an inode.
    fn number(&self, ino: Ino) -> Ino {
        let is_top = |(top, kind): (Node, Kind)| kind == Kind::Directory && top.ino == ino;
        if self.top().is_ok_and(is_top) { ROOT } else { ino }
    }

    fn describe(&self, stat: Stat) -> Reply {
        let ino = if stat.kind == Kind::Directory { self.number(stat.ino) } else { stat.ino };
        Reply::Stat(Stat { ino, ..stat })
    }

    /// Refuses any but the exported directory and those below it, as if they did not exist.
    fn directory(&self, number: Ino) -> Result<Node> {
        let (top, kind) = self.top()?;
        require(kind == Kind::Directory, ENOENT)?;
        let start = if number == ROOT { top.ino } else { number };
        let mut ino = start;
        for _ in 0..=MAX_DEPTH {
            if ino == top.ino {
                return Ok(Node { ino: start, ..top });
            }
            require(ino != ROOT, ENOENT)?;
            let parent = top.volume().lookup(ino, b"..");
            ino = parent.map_err(|errno| if errno == ENOTDIR { ENOENT } else { errno })?.ino;
        }
        Err(ENAMETOOLONG)
    }

    fn name<'n>(&self, (directory, name): Name<'n>) -> Result<Name<'n>> {
        require(!name.is_empty() && !name.iter().any(|byte| matches!(byte, b'/' | 0)), EINVAL)?;
        let directory = self.directory(directory)?.ino;
        let leaves = name == b".." && directory == self.top()?.0.ino;
        Ok((directory, if leaves { b"." } else { name }))
    }

    fn lookup(&self, name: Name) -> Result<Stat> {
        let (directory, name) = self.name(name)?;
        self.volume()?.lookup(directory, name)
    }

    fn open(&mut self, Target { ino, found, hold }: Target) -> Result<Arc<Inode>> {
        if let Some(inode) = self.held.get(&ino) {
            return Ok(inode.clone());
        }
        let (top, kind) = self.top()?;
        let named = match kind {
            Kind::Directory if found.1.is_empty() => None,
            Kind::Directory => Some(self.lookup(found)?).map(|stat| (stat.ino, stat.kind)),
            _ => Some((top.ino, kind)),
        };
        // A directory is never held, since the owner may move it out of the export.
        let Some((named, Kind::File | Kind::Symlink | Kind::Socket | Kind::Fifo)) = named else {
            return Ok(self.directory(ino)?.open());
        };
        require(named == ino, ENOENT)?;
        let inode = Node { ino, ..top }.open();
        if hold {
            require(self.held.len() < MAX_HELD, ENFILE)?;
            has_room()?;
            self.held.insert(ino, inode.clone());
        }
        Ok(inode)
    }

    fn give(&self, bytes: &[u8]) -> Reply {
        self.view.write(DATA, bytes);
        Reply::Data(bytes.len() as u32)
    }

    fn answer(&mut self, call: Call, buffer: &mut [u8]) -> Result<Reply> {
        Ok(match call {
            Call::Top => self.describe(self.top()?.0.stat()?),
            Call::Lookup(name) => self.describe(self.lookup(name)?),
            Call::Readdir(number, cookie) => {
                let directory = self.directory(number)?;
                let is_top = self.number(directory.ino) == ROOT;
                Reply::Entry(self.volume()?.readdir(directory.ino, cookie)?.map(|entry| {
                    let leaves = is_top && entry.name == b"..";
                    DirEntry { ino: if leaves { ROOT } else { self.number(entry.ino) }, ..entry }
                }))
            }
            Call::Stat(target) => {
                let stat = self.open(target)?.node().stat()?;
                self.describe(stat)
            }
            Call::Readlink(link) => {
                let link = self.open(link)?.node();
                self.give(&link.volume().readlink(link.ino)?)
            }
            Call::Read { file, offset, len } => {
                let buffer = buffer.get_mut(..len as usize).ok_or(EINVAL)?;
                require(offset < 1 << 63, EINVAL)?;
                let len = self.open(file)?.read(offset, buffer)?;
                self.give(&buffer[..len])
            }
            Call::Sync => path::store_of(self.path)?.sync(None).and(Ok(Reply::Done))?,
            Call::Statfs => Reply::Space(path::store_of(self.path)?.statfs()?),
            Call::Change(change) => self.change(change, buffer)?,
        })
    }

    fn change(&mut self, change: Change, buffer: &mut [u8]) -> Result<Reply> {
        match change {
            Change::Create { name, is_directory, access } => {
                let (directory, name) = self.name(name)?;
                let new = if is_directory { New::Directory } else { New::File };
                let access = Access { mode: access.mode & PERMISSIONS, ..access };
                return Ok(self.describe(self.volume()?.create(directory, name, new, access)?));
            }
            Change::Write { file, offset, len } => {
                let data = buffer.get_mut(..len as usize).ok_or(EINVAL)?;
                require(offset.is_none_or(|offset| offset < 1 << 63), EINVAL)?;
                self.view.read(DATA, data);
                let (written, end) = self.open(file)?.write(offset, data)?;
                return Ok(Reply::Written(written as u32, end));
            }
            Change::SetAttributes(target, attributes) => {
                let times = [attributes.atime, attributes.mtime];
                require(times.iter().flatten().all(|time| time.nanos < 1_000_000_000), EINVAL)?;
                let mode = attributes.mode.map(|mode| mode & PERMISSIONS);
                let node = self.open(target)?.node();
                node.volume().set_attributes(node.ino, Attributes { mode, ..attributes })
            }
            Change::Link(target, name) => {
                let (inode, (directory, name)) = (self.open(target)?, self.name(name)?);
                may_move(inode.node().stat()?)?;
                self.volume()?.link(inode.node().ino, directory, name)
            }
            Change::Unlink(name) => {
                let (directory, name) = self.name(name)?;
                self.volume()?.unlink(directory, name)
            }
            Change::Rmdir(name) => {
                let (directory, name) = self.name(name)?;
                self.volume()?.rmdir(directory, name)
            }
            Change::Rename(from, to, how) => {
                may_move(self.lookup(from)?)?;
                self.volume()?.rename(self.name(from)?, self.name(to)?, how)
            }
            Change::Truncate(file, size) => self.open(file)?.truncate(size),
            Change::Fallocate { file, offset, len, how } => {
                require(
                    len > 0 && offset.checked_add(len).is_some_and(|end| end < 1 << 63),
                    EINVAL,
                )?;
                self.open(file)?.fallocate(offset, len, how)
            }
        }
        .and(Ok(Reply::Done))
    }
}

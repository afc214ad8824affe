//! Walking a path, and naming a directory.

use super::sharing::import::Import;
use super::{Inode, Kind, Mounted, Node, Volume, permission};
use crate::edge::user;
use crate::errno::*;
use crate::file::{self, Object};
use crate::process::{self, users::Credentials};
use alloc::{borrow::Cow, sync::Arc, vec::Vec};
use linux_raw_sys::general::{AT_FDCWD, X_OK};

/// Linux's limits.
pub const MAX_PATH: usize = 4096;
const MAX_SYMLINKS: u32 = 40;
/// How often a name that changes under a call is looked up. Only a lying owner of an import gets this far.
pub const MAX_LOOKS: u32 = 10_000;
/// An import's owner has nothing under the exported name. Unlike a missing name, it cannot be created.
const NOT_EXPORTED: Errno = Errno(514);

/// Whether a symbolic link at the end of the path is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    Yes,
    /// Only if the path ends with a slash.
    No,
    /// Only if the path does not end with a slash, which no file to be created may.
    ToCreate,
    /// The call is about the name itself.
    Never,
}

/// The last name of a path, and what it leads to if anything.
pub struct Found {
    pub parent: Node,
    pub name: Vec<u8>,
    pub target: Option<(Node, Kind)>,
    pub ends_with_slash: bool,
}

impl Found {
    pub fn node(&self) -> Result<Node> {
        let (node, kind) = self.target.ok_or(ENOENT)?;
        require(kind == Kind::Directory || !self.ends_with_slash, ENOTDIR).and(Ok(node))
    }

    /// `None` if the file has gone since it was found. Its name may lead to another by now.
    pub fn open(&self) -> Result<Option<Arc<Inode>>> {
        let inode = self.node()?.open();
        // An imported file is mounted, and yet its owner can replace it.
        let may_go = !self.is_fixed() || matches!(self.target, Some((_, Kind::File)));
        Ok((!may_go || inode.node().stat().err() != Some(ENOENT)).then_some(inode))
    }

    pub fn directory(&self) -> Result<Node> {
        let (node, kind) = self.target.ok_or(ENOENT)?;
        require(kind == Kind::Directory, ENOTDIR).and(Ok(node))
    }

    /// Whether the name is `.`, `..`, the root or a mount point, none of which can be removed or replaced.
    pub fn is_fixed(&self) -> bool {
        matches!(&self.name[..], b"" | b"." | b"..")
            || self.target.is_some_and(|(node, _)| node.volume != self.parent.volume)
    }

    pub fn location(&self) -> Result<Vec<u8>> {
        let parent = self.parent.location()?;
        Ok([parent.strip_suffix(b"/").unwrap_or(&parent), &self.name].join(&b'/'))
    }
}

pub fn read(address: u64) -> Result<Vec<u8>> {
    user::read_string(address, MAX_PATH)
}

fn node_or_root(inode: &Option<Arc<Inode>>) -> Node {
    inode.as_ref().map_or(Node::ROOT, |inode| inode.node())
}

pub fn working_directory() -> Node {
    node_or_root(&process::current().settings.lock().directory)
}

pub fn resolve_at(directory: i32, address: u64, follow: Follow) -> Result<Found> {
    resolve(directory, &read(address)?, follow)
}

pub fn resolve(directory: i32, path: &[u8], follow: Follow) -> Result<Found> {
    let settings = process::current().settings.lock();
    let [root, working] = [&settings.root, &settings.directory].map(node_or_root);
    let who = (!settings.credentials.is_root()).then(|| settings.credentials.clone());
    drop(settings);
    let start = match (path.first().ok_or(ENOENT)?, directory) {
        (b'/', _) => root,
        (_, AT_FDCWD) => working,
        _ => match &file::get_any(directory)?.object {
            Object::Node(open) if open.kind == Kind::Directory => open.inode.node(),
            _ => return Err(ENOTDIR),
        },
    };
    walk(start, path.into(), follow, root, who)
}

/// Holds what a path leads to. A name that `rename` replaces meanwhile is never missing.
pub fn open(directory: i32, path: &[u8], follow: Follow) -> Result<(Arc<Inode>, Found)> {
    for _ in 0..MAX_LOOKS {
        let found = resolve(directory, path, follow)?;
        if let Some(inode) = found.open()? {
            return Ok((inode, found));
        }
    }
    Err(EIO)
}

/// `who` is `None` for root, who may search any directory.
fn walk(
    mut parent: Node,
    mut path: Cow<[u8]>,
    follow: Follow,
    root: Node,
    who: Option<Credentials>,
) -> Result<Found> {
    let (mut at, mut symlinks) = (0, 0);
    loop {
        at += path[at..].iter().take_while(|&&byte| byte == b'/').count();
        let end = at + path[at..].iter().take_while(|&&byte| byte != b'/').count();
        let (name, rest) = (&path[at..end], &path[end..]);
        let is_last = rest.iter().all(|&byte| byte == b'/');
        let follows = match follow {
            Follow::Yes => true,
            Follow::No => !rest.is_empty(),
            Follow::ToCreate => !is_last || rest.is_empty(),
            Follow::Never => !is_last,
        };
        if let Some(who) = who.as_ref().filter(|_| !name.is_empty()) {
            require(permission::allows(who, &parent.stat()?, X_OK), EACCES)?;
        }
        match parent.child(if parent == root && name == b".." { b"." } else { name }) {
            Ok((link, Kind::Symlink)) if follows => {
                symlinks += 1;
                require(symlinks <= MAX_SYMLINKS, ELOOP)?;
                let target = match link.volume().readlink(link.ino) {
                    // The link has just been replaced or removed.
                    Err(ENOENT) => continue,
                    target => target?,
                };
                (path, at) = ([&target, rest].concat().into(), 0);
                if path.starts_with(b"/") {
                    parent = root;
                }
            }
            Ok((child, Kind::Directory)) if !is_last => (parent, at) = (child, end),
            Ok(_) if !is_last => return Err(ENOTDIR),
            Err(NOT_EXPORTED) => return Err(ENOENT),
            Err(errno) if !is_last || errno != ENOENT => return Err(errno),
            target => {
                return Ok(Found {
                    parent,
                    name: name.to_vec(),
                    target: target.ok(),
                    ends_with_slash: !rest.is_empty(),
                });
            }
        }
    }
}

/// The steps of an export's path, which follows no symbolic link.
fn steps(path: &[u8]) -> impl Iterator<Item = Result<(Node, Kind)>> {
    path.split(|&byte| byte == b'/').scan(Node::ROOT, |at, name| {
        Some(at.child(name).and_then(|(node, kind)| {
            *at = node;
            require(kind != Kind::Symlink, ELOOP).and(Ok((node, kind)))
        }))
    })
}

pub(super) fn resolve_in_store(path: &[u8]) -> Result<(Node, Kind)> {
    let (node, kind) = steps(path).try_fold((Node::ROOT, Kind::Directory), |_, step| step)?;
    require(matches!(node.mounted(), Some(Mounted::Store(_))), ENOENT).and(Ok((node, kind)))
}

/// The store that an export's path leads into, even if nothing is at its end.
pub(super) fn store_of(path: &[u8]) -> Result<&'static dyn Volume> {
    let last = steps(path).map_while(Result::ok).last();
    last.filter(|(node, _)| node.volume > 0).map(|(node, _)| node.volume()).ok_or(ENOENT)
}

impl Node {
    fn child(self, name: &[u8]) -> Result<(Node, Kind)> {
        let directory = match name {
            b"" | b"." => return Ok((self, Kind::Directory)),
            b".." => self.leave(),
            _ => self,
        };
        let stat = directory.volume().lookup(directory.ino, name)?;
        let child = Node { ino: stat.ino, ..directory };
        let Some(root) = child.enter() else { return Ok((child, stat.kind)) };
        match root.import().map(Import::top) {
            None => Ok((root, Kind::Directory)),
            Some(Err(ENOENT)) => Err(NOT_EXPORTED),
            Some(top) => top.map(|top| (Node { ino: top.ino, ..root }, top.kind)),
        }
    }

    /// A directory's absolute path.
    pub fn location(self) -> Result<Vec<u8>> {
        let root = node_or_root(&process::current().settings.lock().root).leave();
        let (mut node, mut path) = (self.leave(), Vec::new());
        while node != Node::ROOT && node != root {
            let (parent, mut cookie) = (node.child(b"..")?.0, 0);
            let name = loop {
                let entry = parent.volume().readdir(parent.ino, cookie)?.ok_or(ENOENT)?;
                if entry.ino == node.ino {
                    break entry.name;
                }
                cookie = entry.next;
            };
            path = [b"/", &name[..], &path].concat();
            require(path.len() < MAX_PATH, ENAMETOOLONG)?;
            node = parent.leave();
        }
        Ok(if path.is_empty() { b"/".to_vec() } else { path })
    }
}

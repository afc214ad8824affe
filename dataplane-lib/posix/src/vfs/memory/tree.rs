//! The inodes and directories of the memory volume.

use super::data::Data;
use crate::errno::*;
use crate::file::device::Device;
use crate::time::file_time;
use crate::vfs::proc::Generator;
use alloc::{collections::BTreeMap, vec::Vec};
use arrakis_fs::{Access, BLOCK_SIZE, Ino, Kind, MAX_NAME, ROOT, Rename, Stat};

pub struct Tree {
    nodes: BTreeMap<Ino, Item>,
    /// Numbers inodes, and orders directory entries.
    counter: u64,
    /// Blocks that files may still take.
    pub room: u64,
}

pub struct Item {
    pub stat: Stat,
    pub content: Content,
    /// New items take it from their directory.
    pub writable: bool,
    pub retained: u32,
}

pub enum Content {
    Directory(Directory),
    File(Data),
    Symlink(Vec<u8>),
    Socket,
    Fifo,
    /// These are files by kind; opening one gives something else.
    Special(Special),
    GeneratedLink(Generator),
}

#[derive(Clone, Copy)]
pub enum Special {
    Device(Device),
    Generated(Generator),
    Descriptor(i32),
    /// By its place in [`names`](crate::file::doorbell::names).
    Doorbell(usize),
}

#[derive(Default)]
pub struct Directory {
    pub parent: Ino,
    /// Each name's inode and cookie.
    names: BTreeMap<Vec<u8>, (Ino, u64)>,
    pub by_cookie: BTreeMap<u64, Vec<u8>>,
}

impl Tree {
    pub fn new(room: u64) -> Self {
        let mut tree = Self { nodes: BTreeMap::new(), counter: ROOT, room };
        let root = Content::Directory(Directory { parent: ROOT, ..Directory::default() });
        tree.make(ROOT, root, Access { mode: 0o755, ..Access::default() }, false).stat.links = 2;
        tree
    }

    fn make(&mut self, ino: Ino, content: Content, access: Access, writable: bool) -> &mut Item {
        let (kind, size) = match &content {
            Content::Directory(_) => (Kind::Directory, BLOCK_SIZE),
            Content::File(data) => (Kind::File, data.image.len()),
            Content::Symlink(target) => (Kind::Symlink, target.len()),
            Content::Socket => (Kind::Socket, 0),
            Content::Fifo => (Kind::Fifo, 0),
            Content::Special(_) => (Kind::File, 0),
            Content::GeneratedLink(_) => (Kind::Symlink, 0),
        };
        let (Access { mode, uid, gid }, now) = (access, file_time());
        let links = u32::from(kind == Kind::Directory);
        let stat = Stat {
            ino,
            kind,
            mode,
            uid,
            gid,
            links,
            size: size as u64,
            blocks: 0,
            atime: now,
            mtime: now,
            ctime: now,
        };
        self.nodes.entry(ino).or_insert(Item { stat, content, writable, retained: 0 })
    }

    pub fn item(&mut self, ino: Ino) -> Result<&mut Item> {
        self.nodes.get_mut(&ino).ok_or(ENOENT)
    }

    pub fn writable(&mut self, ino: Ino) -> Result<&mut Item> {
        self.item(ino).and_then(|item| require(item.writable, EROFS).and(Ok(item)))
    }

    /// A writable file's attributes and contents, and the room that is left.
    pub fn file(&mut self, ino: Ino) -> Result<(&mut Stat, &mut Data, &mut u64)> {
        let item = self.nodes.get_mut(&ino).ok_or(ENOENT)?;
        match &mut item.content {
            Content::File(data) => {
                require(item.writable, EROFS).and(Ok((&mut item.stat, data, &mut self.room)))
            }
            Content::Directory(_) => Err(EISDIR),
            _ => Err(EINVAL),
        }
    }

    pub fn directory(&mut self, ino: Ino) -> Result<&mut Directory> {
        match &mut self.item(ino)?.content {
            Content::Directory(directory) => Ok(directory),
            _ => Err(ENOTDIR),
        }
    }

    pub fn find(&mut self, ino: Ino, name: &[u8]) -> Result<Ino> {
        let directory = self.directory(ino)?;
        require(name.len() <= MAX_NAME, ENAMETOOLONG)?;
        match name {
            b"." => Ok(ino),
            b".." => Ok(directory.parent),
            _ => directory.names.get(name).map(|&(found, _)| found).ok_or(ENOENT),
        }
    }

    /// Checks that `name` can be added to a directory.
    pub fn check_new(&mut self, directory: Ino, name: &[u8]) -> Result<()> {
        match self.find(directory, name) {
            Err(ENOENT) => require(self.writable(directory)?.stat.links > 0, ENOENT),
            found => found.and(Err(EEXIST)),
        }
    }

    pub fn add(
        &mut self,
        directory: Ino,
        name: &[u8],
        content: Content,
        access: Access,
    ) -> Result<&mut Item> {
        self.counter += 1;
        let (ino, writable) = (self.counter, self.item(directory)?.writable);
        self.make(ino, content, access, writable);
        self.attach(directory, name, ino)?;
        self.item(ino)
    }

    pub fn add_nameless(&mut self, access: Access) -> Ino {
        self.counter += 1;
        self.make(self.counter, Content::File(Data::default()), access, true).stat.ino
    }

    pub fn attach(&mut self, parent: Ino, name: &[u8], ino: Ino) -> Result<()> {
        self.counter += 1;
        let (cookie, directory) = (self.counter, self.directory(parent)?);
        directory.names.insert(name.to_vec(), (ino, cookie));
        directory.by_cookie.insert(cookie, name.to_vec());
        if let Ok(child) = self.directory(ino) {
            child.parent = parent;
        }
        self.count_link(parent, ino, 1)
    }

    fn detach(&mut self, parent: Ino, name: &[u8]) -> Result<Ino> {
        let directory = self.directory(parent)?;
        let (ino, cookie) = directory.names.remove(name).ok_or(ENOENT)?;
        directory.by_cookie.remove(&cookie);
        self.count_link(parent, ino, -1).and(Ok(ino))
    }

    fn count_link(&mut self, parent: Ino, ino: Ino, change: i32) -> Result<()> {
        let (now, child) = (file_time(), &mut self.item(ino)?.stat);
        (child.links, child.ctime) = (child.links.wrapping_add_signed(change), now);
        let change = if child.kind == Kind::Directory { change } else { 0 };
        let parent = &mut self.item(parent)?.stat;
        (parent.links, parent.mtime, parent.ctime) =
            (parent.links.wrapping_add_signed(change), now, now);
        Ok(())
    }

    /// Removes a name, which must be an empty directory's if `is_directory`, and otherwise not a directory's.
    pub fn remove(&mut self, parent: Ino, name: &[u8], is_directory: bool) -> Result<()> {
        let ino = self.find(parent, name)?;
        self.writable(parent)?;
        match self.directory(ino) {
            Ok(_) if !is_directory => return Err(EISDIR),
            Ok(directory) => require(directory.names.is_empty(), ENOTEMPTY)?,
            Err(errno) => require(!is_directory, errno)?,
        }
        self.detach(parent, name)?;
        self.item(ino)?.stat.links -= u32::from(is_directory);
        self.collect(ino);
        Ok(())
    }

    /// Frees an inode that nothing names or holds.
    pub fn collect(&mut self, ino: Ino) {
        if self.item(ino).is_ok_and(|item| item.stat.links == 0 && item.retained == 0)
            && let Some(Item { content: Content::File(data), .. }) = self.nodes.remove(&ino)
        {
            self.room += data.held();
        }
    }

    /// Whether `ino` is `ancestor` or lies under it.
    fn is_within(&mut self, mut ino: Ino, ancestor: Ino) -> Result<bool> {
        while ino != ancestor && ino != ROOT {
            ino = self.directory(ino)?.parent;
        }
        Ok(ino == ancestor)
    }

    pub fn rename(&mut self, from: (Ino, &[u8]), to: (Ino, &[u8]), how: Rename) -> Result<()> {
        let ino = self.find(from.0, from.1)?;
        let replaced = match self.check_new(to.0, to.1) {
            Err(EEXIST) if how == Rename::Replace => Some(self.find(to.0, to.1)?),
            checked => checked.and(Ok(None))?,
        };
        self.writable(from.0)?;
        require(!self.is_within(to.0, ino)?, EINVAL)?;
        if let Some(replaced) = replaced {
            require(!self.is_within(from.0, replaced)?, ENOTEMPTY)?;
            if replaced == ino {
                return Ok(());
            }
            let is_directory = self.directory(ino).is_ok();
            self.remove(to.0, to.1, is_directory)?;
        }
        self.detach(from.0, from.1)?;
        self.attach(to.0, to.1, ino)
    }
}

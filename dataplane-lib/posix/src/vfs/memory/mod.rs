//! The memory volume: the root image, `/dev` and `/proc`, and the writable directories.

pub mod data;
pub mod tree;

use super::{Ino, Kind, Stat, Volume};
use crate::edge::arena::{self, application};
use crate::edge::layout::ROOT_IMAGE;
use crate::edge::lock::Lock;
use crate::errno::*;
use crate::time::file_time;
use alloc::vec::Vec;
use arrakis_fs::{
    Access, Allocate, Attributes, BLOCK_SIZE, DirEntry, MAX_FILE_SIZE, New, Rename, StatFs,
};
use tree::{Content, Directory, Item, Special, Tree};

pub struct MemoryVolume(Lock<Tree>);

/// Files in memory may take half of the grant, as Linux's tmpfs may of a machine.
pub fn capacity(granted_memory: u64) -> u64 {
    granted_memory / 2 / BLOCK_SIZE as u64
}

/// Bytes from `offset` to the end of its block.
fn block_rest(offset: u64) -> usize {
    BLOCK_SIZE - offset as usize % BLOCK_SIZE
}

fn describe(item: &mut Item) -> Stat {
    let blocks = match &item.content {
        Content::File(data) => data.held().max(data.image.len().div_ceil(BLOCK_SIZE) as u64),
        _ => 0,
    };
    Stat { blocks, ..item.stat }
}

fn changed(stat: &mut Stat, size: u64) {
    let now = file_time();
    (stat.size, stat.mtime, stat.ctime) = (size, now, now);
}

impl MemoryVolume {
    pub fn new(tree: Tree) -> Self {
        Self(Lock::new(tree))
    }

    pub fn special(&self, ino: Ino) -> Option<Special> {
        match self.0.lock().item(ino).ok()?.content {
            Content::Special(special) => Some(special),
            _ => None,
        }
    }

    /// A file that lasts from when it is retained until it is released.
    pub fn create_nameless(&self, access: Access) -> Ino {
        self.0.lock().add_nameless(access)
    }

    pub fn check_writable(&self, ino: Ino) -> Result<()> {
        self.0.lock().writable(ino).map(drop)
    }

    pub fn image_offset(&self, ino: Ino) -> Option<u64> {
        match self.0.lock().item(ino).ok()? {
            Item { content: Content::File(data), writable: false, .. } => {
                (data.image.as_ptr().addr() as u64).checked_sub(ROOT_IMAGE)
            }
            _ => None,
        }
    }
}

impl Volume for MemoryVolume {
    fn lookup(&self, directory: Ino, name: &[u8]) -> Result<Stat> {
        let mut tree = self.0.lock();
        let ino = tree.find(directory, name)?;
        tree.item(ino).map(describe)
    }

    fn stat(&self, ino: Ino) -> Result<Stat> {
        self.0.lock().item(ino).map(describe)
    }

    fn set_attributes(&self, ino: Ino, new: Attributes) -> Result<()> {
        let mut tree = self.0.lock();
        let stat = &mut tree.writable(ino)?.stat;
        stat.mode = new.mode.unwrap_or(stat.mode);
        stat.uid = new.uid.unwrap_or(stat.uid);
        stat.gid = new.gid.unwrap_or(stat.gid);
        stat.atime = new.atime.unwrap_or(stat.atime);
        stat.mtime = new.mtime.unwrap_or(stat.mtime);
        stat.ctime = file_time();
        Ok(())
    }

    fn create(&self, directory: Ino, name: &[u8], new: New, access: Access) -> Result<Stat> {
        let mut tree = self.0.lock();
        tree.check_new(directory, name)?;
        arena::has_room().map_err(|_| ENOSPC)?;
        let content = match new {
            New::File => Content::File(Default::default()),
            New::Directory => Content::Directory(Directory::default()),
            New::Socket => Content::Socket,
            New::Fifo => Content::Fifo,
            New::Symlink(target) => Content::Symlink(target.to_vec()),
        };
        tree.add(directory, name, content, access).map(describe)
    }

    fn readlink(&self, ino: Ino) -> Result<Vec<u8>> {
        let generate = match &self.0.lock().item(ino)?.content {
            Content::Symlink(target) => return Ok(target.clone()),
            Content::GeneratedLink(generate) => *generate,
            _ => return Err(EINVAL),
        };
        Ok(generate())
    }

    fn link(&self, ino: Ino, directory: Ino, name: &[u8]) -> Result<()> {
        let mut tree = self.0.lock();
        tree.check_new(directory, name)?;
        arena::has_room().map_err(|_| ENOSPC)?;
        let item = tree.item(ino)?;
        require(item.writable, EXDEV)?;
        require(item.stat.kind != Kind::Directory, EPERM)?;
        require(item.stat.links > 0, ENOENT)?;
        tree.attach(directory, name, ino)
    }

    fn unlink(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.0.lock().remove(directory, name, false)
    }

    fn rmdir(&self, directory: Ino, name: &[u8]) -> Result<()> {
        self.0.lock().remove(directory, name, true)
    }

    fn rename(&self, from: (Ino, &[u8]), to: (Ino, &[u8]), how: Rename) -> Result<()> {
        self.0.lock().rename(from, to, how).inspect(super::count_removal)
    }

    fn readdir(&self, directory: Ino, cookie: u64) -> Result<Option<DirEntry>> {
        let mut tree = self.0.lock();
        let (at, name) = match (cookie, tree.directory(directory)?.by_cookie.range(cookie..).next())
        {
            (0, _) => (0, b".".to_vec()),
            (1, _) => (1, b"..".to_vec()),
            (_, Some((&at, name))) => (at, name.clone()),
            (_, None) => return Ok(None),
        };
        let ino = tree.find(directory, &name)?;
        Ok(Some(DirEntry { name, ino, kind: tree.item(ino)?.stat.kind, next: at + 1 }))
    }

    fn retain(&self, ino: Ino) {
        _ = self.0.lock().item(ino).map(|item| item.retained += 1);
    }

    fn release(&self, ino: Ino) {
        let mut tree = self.0.lock();
        _ = tree.item(ino).map(|item| item.retained -= 1);
        tree.collect(ino);
    }

    fn read(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut tree = self.0.lock();
        let item = tree.item(ino)?;
        let Content::File(data) = &item.content else { return Err(EISDIR) };
        let len = (item.stat.size.saturating_sub(offset) as usize)
            .min(buffer.len())
            .min(block_rest(offset));
        data.read(offset, &mut buffer[..len]);
        Ok(len)
    }

    fn write(&self, ino: Ino, offset: Option<u64>, bytes: &[u8]) -> Result<(usize, u64)> {
        let mut tree = self.0.lock();
        let (stat, data, room) = tree.file(ino)?;
        let offset = offset.unwrap_or(stat.size);
        require(offset < MAX_FILE_SIZE, EFBIG)?;
        let len = bytes.len().min(block_rest(offset));
        data.block(offset, room)?[..len].copy_from_slice(&bytes[..len]);
        let end = offset + len as u64;
        changed(stat, stat.size.max(end));
        Ok((len, end))
    }

    fn truncate(&self, ino: Ino, size: u64) -> Result<()> {
        let mut tree = self.0.lock();
        let (stat, data, room) = tree.file(ino)?;
        require(size <= MAX_FILE_SIZE, EFBIG)?;
        data.clear(size..MAX_FILE_SIZE, room)?;
        changed(stat, size);
        Ok(())
    }

    fn fallocate(&self, ino: Ino, offset: u64, len: u64, how: Allocate) -> Result<()> {
        let mut tree = self.0.lock();
        let ((stat, data, room), end) = (tree.file(ino)?, offset + len);
        require(end <= MAX_FILE_SIZE, EFBIG)?;
        if how == Allocate::PunchHole {
            data.clear(offset..end, room)?;
        } else {
            require(len / BLOCK_SIZE as u64 <= *room + data.held(), ENOSPC)?;
            (offset..end)
                .step_by(BLOCK_SIZE)
                .chain([end - 1])
                .try_for_each(|at| data.block(at, room).map(drop))?;
        }
        changed(stat, if how == Allocate::Extend { stat.size.max(end) } else { stat.size });
        Ok(())
    }

    /// Memory is as durable as it will ever be.
    fn sync(&self, _: Option<Ino>) -> Result<()> {
        Ok(())
    }

    fn statfs(&self) -> Result<StatFs> {
        Ok(StatFs {
            blocks: capacity(application().grant.memory),
            free_blocks: self.0.lock().room,
            inodes: 0,
        })
    }
}

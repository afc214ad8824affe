//! An inode in use: what its descriptors and mappings share, in every process.

use super::locks::Locks;
use super::shared::Pages;
use super::{Node, vfs};
use crate::edge::lock::Lock;
use crate::errno::Result;
use crate::file::pipe::Fifo;
use crate::process::limits;
use alloc::sync::Arc;
use arrakis_fs::{Allocate, ROOT};

pub struct Inode {
    node: Node,
    /// Held through each change to the contents, which makes a long write atomic.
    pub(super) pages: Lock<Pages>,
    pub locks: Locks,
    pub fifo: Fifo,
}

impl Node {
    pub fn open(self) -> Arc<Inode> {
        let mut inodes = vfs().inodes.lock();
        if let Some(inode) = inodes.get(&self).and_then(|known| known.upgrade()) {
            return inode;
        }
        // A root cannot be removed, and leaving it alone lets a working directory leave its store unopened.
        if self.ino != ROOT {
            self.volume().retain(self.ino);
        }
        let inode = Arc::new(Inode {
            node: self,
            pages: Lock::default(),
            locks: Locks::default(),
            fifo: Fifo::default(),
        });
        inodes.insert(self, Arc::downgrade(&inode));
        inode
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        let mut inodes = vfs().inodes.lock();
        if inodes.get(&self.node).is_some_and(|known| known.strong_count() == 0) {
            inodes.remove(&self.node);
        }
        drop(inodes);
        if self.node.ino != ROOT {
            self.node.volume().release(self.node.ino);
        }
    }
}

impl Node {
    /// Fills `buffer`, unless the file ends or fails first.
    pub(super) fn read(self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.volume().read(self.ino, offset + done as u64, &mut buffer[done..]) {
                Ok(0) => break,
                Err(_) if done > 0 => break,
                read => done += read?,
            }
        }
        Ok(done)
    }
}

impl Inode {
    pub fn node(&self) -> Node {
        self.node
    }

    /// Where its bytes are in the root image, if they are there for good.
    pub fn image_offset(&self) -> Option<u64> {
        (self.node.volume == 0).then(|| vfs().memory.image_offset(self.node.ino))?
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let read = self.node.read(offset, buffer)?;
        self.pages.lock().overlay(offset, &mut buffer[..read]);
        Ok(read)
    }

    /// One step of [`Volume::write`](super::Volume::write).
    pub fn write(&self, offset: Option<u64>, data: &[u8]) -> Result<(usize, u64)> {
        self.pages.lock().write(self.node, offset, data)
    }

    /// Whether the caller's limit lets the file become `size` long.
    pub fn check_growth(&self, size: u64) -> Result<()> {
        let grows = limits::file_size().is_some() && size > self.node.stat()?.size;
        if grows { limits::check_file_size(size) } else { Ok(()) }
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        let pages = self.pages.lock();
        self.node.volume().truncate(self.node.ino, size)?;
        pages.clear(size..u64::MAX);
        Ok(())
    }

    pub fn fallocate(&self, offset: u64, len: u64, how: Allocate) -> Result<()> {
        let pages = self.pages.lock();
        self.node.volume().fallocate(self.node.ino, offset, len, how)?;
        if how == Allocate::PunchHole {
            pages.clear(offset..offset + len);
        }
        Ok(())
    }

    /// Puts what was stored through shared mappings into the file.
    pub fn write_back(&self) -> Result<()> {
        self.pages.lock().write_back(self.node)
    }

    pub fn sync(&self) -> Result<()> {
        self.write_back()?;
        self.node.volume().sync(Some(self.node.ino))
    }
}

//! A POSIX file system that journals through Caladan.
//!
//! No method blocks, except `mount`, `blocking` and `check`. One that needs the device starts the I/O and
//! returns [`Error::Pending`]; the caller waits for a completion, calls `poll` and tries again.

#![no_std]
#![allow(unused_variables)]

extern crate alloc;

mod error;
mod types;

use alloc::{string::String, vec::Vec};
use caladan_log::device::Device;
pub use error::{Error, MountError, Result};
pub use types::*;

pub struct FileSystem<D> {
    device: D,
}

impl<D: Device> FileSystem<D> {
    /// Recovers the file system on `device`, or formats it if it is blank. Blocks.
    pub fn mount(device: D, options: Options, now: Time) -> Result<Self, MountError> {
        Err(MountError::Foreign)
    }
    pub fn device_mut(&mut self) -> &mut D {
        &mut self.device
    }
    /// Handles completions, and returns whether there were any.
    pub fn poll(&mut self) -> bool {
        false
    }
    /// Call about once a second while `has_work`.
    pub fn tick(&mut self, now: Time) {}
    /// Whether anything is unwritten or in flight.
    pub fn has_work(&self) -> bool {
        false
    }
    /// Retries `operation`, waiting for the device, until it is no longer pending.
    pub fn blocking<T>(&mut self, mut operation: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        operation(self)
    }
    pub fn counters(&self) -> Counters {
        Counters::default()
    }
    pub fn statfs(&self) -> StatFs {
        StatFs { blocks: 0, free_blocks: 0, inodes: 0 }
    }
    /// The least size in bytes that the device can be shrunk to.
    pub fn min_size(&self) -> u64 {
        0
    }

    /// Also knows `.` and `..`.
    pub fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Stat> {
        Err(Error::Invalid)
    }
    pub fn stat(&mut self, ino: Ino) -> Result<Stat> {
        Err(Error::Invalid)
    }
    pub fn set_attributes(&mut self, ino: Ino, attributes: Attributes, now: Time) -> Result<()> {
        Err(Error::Invalid)
    }
    pub fn create(
        &mut self,
        dir: Ino,
        name: &[u8],
        new: New<'_>,
        access: Access,
        now: Time,
    ) -> Result<Stat> {
        Err(Error::Invalid)
    }
    pub fn readlink(&mut self, ino: Ino) -> Result<Vec<u8>> {
        Err(Error::Invalid)
    }
    pub fn link(&mut self, ino: Ino, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        Err(Error::Invalid)
    }
    pub fn unlink(&mut self, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        Err(Error::Invalid)
    }
    pub fn rmdir(&mut self, dir: Ino, name: &[u8], now: Time) -> Result<()> {
        Err(Error::Invalid)
    }
    pub fn rename(
        &mut self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        how: Rename,
        now: Time,
    ) -> Result<()> {
        Err(Error::Invalid)
    }
    /// The entry at or after `cookie`. Cookie 0 starts with `.` and `..`.
    pub fn readdir(&mut self, dir: Ino, cookie: u64) -> Result<Option<DirEntry>> {
        Err(Error::Invalid)
    }
    /// Keeps an inode after its last name is gone, until as many calls of `release`.
    pub fn retain(&mut self, ino: Ino) {}
    pub fn release(&mut self, ino: Ino) {}

    /// May be short anywhere; only 0 means the end of the file.
    pub fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        Err(Error::Invalid)
    }
    /// May be short, but is never 0 for data that is not empty.
    pub fn write(&mut self, ino: Ino, offset: u64, data: &[u8], now: Time) -> Result<usize> {
        Err(Error::Invalid)
    }
    /// Writes at the end; returns the count and the new size.
    pub fn append(&mut self, ino: Ino, data: &[u8], now: Time) -> Result<(usize, u64)> {
        Err(Error::Invalid)
    }
    pub fn truncate(&mut self, ino: Ino, size: u64, now: Time) -> Result<()> {
        Err(Error::Invalid)
    }
    pub fn fallocate(
        &mut self,
        ino: Ino,
        offset: u64,
        len: u64,
        how: Allocate,
        now: Time,
    ) -> Result<()> {
        Err(Error::Invalid)
    }

    /// Starts making every change so far to `ino`, or to everything, durable.
    pub fn sync(&mut self, ino: Option<Ino>) -> Result<Ticket> {
        Err(Error::Invalid)
    }
    /// While this is `Ok(false)`, a request is in flight.
    pub fn is_durable(&self, ticket: Ticket) -> Result<bool> {
        Ok(ticket.0 == 0)
    }
}

/// Reads a whole stopped file system, changes nothing, and names what is damaged.
pub fn check<D: Device>(device: D) -> Result<Report, MountError> {
    Err(MountError::Foreign)
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One line for each damaged thing.
    pub damage: Vec<String>,
    /// The least size in bytes that the device can be shrunk to.
    pub min_size: u64,
}

//! Memory objects, which are nameless files.

#![allow(unsafe_code)]

use arrakis_drivers::hal::Window;
use arrakis_queue::ring::Shared;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::rc::Rc;

/// A part of a file.
#[derive(Clone)]
pub struct Piece {
    pub file: Rc<File>,
    pub offset: u64,
    pub len: u64,
}

/// What an application can map: pieces, end to end.
#[derive(Clone, Default)]
pub struct Memory(pub Vec<Piece>);

impl Piece {
    /// A new file of zeros, whose length nobody can change.
    pub fn new(name: &str, len: u64) -> io::Result<Self> {
        let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(len)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { file: file.into(), offset: 0, len })
    }

    /// The same bytes, by a descriptor through which they cannot be written.
    pub fn read_only(&self) -> io::Result<Self> {
        let file = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        Ok(Self { file: file.into(), ..*self })
    }
}

impl From<Piece> for Memory {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl Memory {
    /// What lies from `offset` to the end of its piece.
    pub fn rest_at(&self, mut offset: u64) -> Option<Piece> {
        for Piece { file, offset: start, len } in &self.0 {
            if offset < *len {
                return Some(Piece {
                    file: file.clone(),
                    offset: start + offset,
                    len: len - offset,
                });
            }
            offset -= len;
        }
        None
    }
}

/// A piece in the control plane's own address space.
pub struct Mapped {
    pub piece: Piece,
    base: NonNull<u8>,
    bytes: Shared,
}

impl Mapped {
    pub fn new(piece: Piece) -> io::Result<Self> {
        let (base, bytes) = Self::map(&piece)?;
        Ok(Self { piece, base, bytes })
    }

    /// Maps a piece for as long as the process lives.
    pub fn for_good(piece: &Piece) -> io::Result<Shared> {
        Ok(Self::map(piece)?.1)
    }

    /// The same, for registers or for what a device reads and writes.
    pub fn window(piece: &Piece) -> io::Result<Window> {
        // SAFETY: the range is never unmapped, and no other view of it is kept.
        Ok(unsafe { Window::new(Self::map(piece)?.0, piece.len as usize) })
    }

    fn map(piece: &Piece) -> io::Result<(NonNull<u8>, Shared)> {
        let (len, protection) = (piece.len as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: Linux picks an unused range, and the seals keep the file from ending within it. The
        // range is unmapped only with the `Mapped` that keeps this view to itself.
        unsafe {
            let base = mmap(
                std::ptr::null_mut(),
                len,
                protection,
                MapFlags::SHARED,
                &piece.file,
                piece.offset,
            )?;
            let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
            Ok((base, Shared::new(base, len)))
        }
    }

    pub fn u32(&self, offset: usize) -> &std::sync::atomic::AtomicU32 {
        self.bytes.u32(offset)
    }

    pub fn u64(&self, offset: usize) -> &std::sync::atomic::AtomicU64 {
        self.bytes.u64(offset)
    }

    pub fn address(&self) -> u64 {
        self.base.as_ptr().expose_provenance() as u64
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.bytes.read(offset, bytes);
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.bytes.write(offset, bytes);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: every reference into the range borrows `self`.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.piece.len as usize) };
    }
}

//! Registers and pinned memory, mapped wherever the caller needs them.

#![allow(unsafe_code)]

use crate::host::{self, OwnedHandle};
use arrakis_abi::control::{Reply, Request, earlier};
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::{Dma, Mmio, Window};
use core::ptr::NonNull;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Decides where a VIC's registers and memory appear.
///
/// # Safety
/// `map` must return `len` bytes of the handle, shared, readable and writable. They must stay at that
/// address, in every process that uses the VIC, and nothing else may touch them.
pub unsafe trait Mapper {
    /// Whether dropping the VIC unmaps the range, in the process that drops it.
    const UNMAP_ON_DROP: bool = false;

    fn map(&mut self, handle: Handle, len: usize) -> Result<NonNull<u8>, Error>;
}

/// Maps anywhere, for a VIC that one process uses.
#[derive(Clone, Copy, Debug)]
pub struct PlainMapper;

// SAFETY: the control plane picks an unused range, which stays until the VIC unmaps it.
unsafe impl Mapper for PlainMapper {
    const UNMAP_ON_DROP: bool = true;

    fn map(&mut self, handle: Handle, len: usize) -> Result<NonNull<u8>, Error> {
        const READ_WRITE: u32 = 0b11;
        const SHARED: u32 = 1;
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        unsafe { host::map(0, len, READ_WRITE, SHARED, handle, 0) }
    }
}

/// An object, and its place in the address space.
#[derive(Debug)]
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    unmap: bool,
    object: OwnedHandle,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: sharing it gives no access to the bytes.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new<M: Mapper>(object: OwnedHandle, len: usize, mapper: &mut M) -> Result<Self, Error> {
        Ok(Self { base: mapper.map(object.handle(), len)?, len, unmap: M::UNMAP_ON_DROP, object })
    }

    pub fn handle(&self) -> Handle {
        self.object.handle()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// # Safety
    /// The window must not be used once the mapping is dropped, and no reference may cover its range.
    pub unsafe fn window(&self, offset: usize, len: usize) -> Window {
        assert!(offset + len <= self.len);
        // SAFETY: the range is within the mapping; the caller answers for the rest.
        unsafe { Window::new(self.base.add(offset), len) }
    }

    /// Leaves the range mapped after the drop, for the sake of pointers that outlive it.
    pub fn keep(&mut self) {
        self.unmap = false;
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.unmap {
            // SAFETY: whoever took a pointer or a window has finished with it, or called `keep`.
            unsafe { host::unmap(self.base, self.len) };
        }
    }
}

/// Zeroed memory that the application's devices can reach.
#[derive(Debug)]
pub(crate) struct Pinned {
    pub mapping: Mapping,
    pub device_address: u64,
}

impl Pinned {
    pub fn new(len: usize, mapper: &mut impl Mapper) -> Result<Self, Error> {
        let requests = [Request::CreateMemory { len: len as u64 }, Request::PinMemory(earlier(0))];
        let [Reply::Handle(object), Reply::Pinned(device_address)] = host::batch(&requests)?[..]
        else {
            return Err(Error::Unsupported);
        };
        Ok(Self { mapping: Mapping::new(OwnedHandle::new(object), len, mapper)?, device_address })
    }

    /// Memory for a backend that copies, which no device reaches. Its device addresses are offsets.
    pub fn without_device(len: usize, mapper: &mut impl Mapper) -> Result<Self, Error> {
        const MADVISE: u64 = 28;
        const POPULATE_WRITE: u64 = 23;
        let mapping = Mapping::new(host::create_memory(len as u64)?, len, mapper)?;
        let arguments = [mapping.base.as_ptr() as u64, len as u64, POPULATE_WRITE, 0, 0, 0];
        // SAFETY: this only reserves the pages, so that the data path cannot run out of them.
        match unsafe { host::syscall(MADVISE, arguments) } {
            0 => Ok(Self { mapping, device_address: 0 }),
            _ => Err(Error::NoMemory),
        }
    }

    /// # Safety
    /// As for [`Mapping::window`].
    pub unsafe fn region(&self, offset: usize, len: usize) -> Region {
        // SAFETY: the caller's promise is the same.
        let window = unsafe { self.mapping.window(offset, len) };
        Region { window, device_address: self.device_address + offset as u64 }
    }
}

/// A part of some [`Pinned`] memory that holds a ring or a list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    window: Window,
    device_address: u64,
}

impl Mmio for Region {
    #[inline]
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.window.read(offset)
    }

    #[inline]
    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.window.write(offset, value);
    }
}

impl Dma for Region {
    fn device_address(&self) -> u64 {
        self.device_address
    }
}

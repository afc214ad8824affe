//! Reading and writing a program's memory.
//!
//! The kernel translates each address itself and goes through its own map of RAM. It therefore never
//! faults, never lifts SMAP, and can reach an address space that is not loaded.

#![allow(unsafe_code)]

use super::table::{ACCESSED, UNCACHED, USER, WRITABLE};
use super::{Access, AddressSpace, PAGE, page_of, physical};
use crate::errno::{EFAULT, EINVAL, Errno};
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use zerocopy::{FromBytes, Immutable, IntoBytes};

impl AddressSpace {
    fn translate(&self, address: u64, access: Access) -> Result<*mut u8, Errno> {
        let needed = USER | ACCESSED | if access == Access::Write { WRITABLE } else { 0 };
        let mut entry = self.table.entry(address);
        if !entry.has(needed) {
            entry = self.touch(page_of(address), access).map_err(|_| EFAULT)?;
        }
        if entry.has(UNCACHED) {
            return Err(EFAULT);
        }
        Ok(physical::pointer(entry.address() + address % PAGE))
    }

    /// Gives `visit` each piece of a buffer that lies in one page, with its place in the buffer.
    fn pieces(
        &self,
        address: u64,
        len: usize,
        access: Access,
        mut visit: impl FnMut(*mut u8, Range<usize>),
    ) -> Result<(), Errno> {
        let mut done = 0;
        while done < len {
            let at = address.checked_add(done as u64).ok_or(EFAULT)?;
            let end = len.min(done + (PAGE - at % PAGE) as usize);
            visit(self.translate(at, access)?, done..end);
            done = end;
        }
        Ok(())
    }

    pub fn read_bytes(&self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        self.pieces(address, bytes.len(), Access::Read, |source, part| {
            // SAFETY: the piece lies in a page of RAM that the program may read.
            unsafe { source.copy_to_nonoverlapping(bytes[part.clone()].as_mut_ptr(), part.len()) }
        })
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Errno> {
        let mut value = T::new_zeroed();
        self.read_bytes(address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Reads an argument that may be null.
    pub fn read_optional<T: FromBytes + IntoBytes>(
        &self,
        address: u64,
    ) -> Result<Option<T>, Errno> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(
        &self,
        address: u64,
        value: &T,
    ) -> Result<(), Errno> {
        let bytes = value.as_bytes();
        self.pieces(address, bytes.len(), Access::Write, |target, part| {
            // SAFETY: the piece lies in a page of RAM that the program may write.
            unsafe { target.copy_from_nonoverlapping(bytes[part.clone()].as_ptr(), part.len()) }
        })
    }

    /// Writes a result that the caller may have declined with a null pointer.
    pub fn write_optional<T: IntoBytes + Immutable>(
        &self,
        address: u64,
        value: &T,
    ) -> Result<(), Errno> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    /// Makes sure that a later write cannot fail.
    pub fn prepare_write(&self, address: u64, len: usize) -> Result<(), Errno> {
        self.pieces(address, len, Access::Write, |_, _| {})
    }

    pub fn load_word(&self, address: u64) -> Result<u32, Errno> {
        self.with_word(address, Access::Read, |word| word.load(SeqCst))
    }

    /// Changes a word atomically, unless `change` declines, and returns what it was.
    pub fn update_word(
        &self,
        address: u64,
        change: impl Fn(u32) -> Option<u32>,
    ) -> Result<u32, Errno> {
        self.with_word(address, Access::Write, |word| {
            word.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old)
        })
    }

    fn with_word(
        &self,
        address: u64,
        access: Access,
        action: impl FnOnce(&AtomicU32) -> u32,
    ) -> Result<u32, Errno> {
        if !address.is_multiple_of(4) {
            return Err(EINVAL);
        }
        // SAFETY: the word is aligned, and its page stays while the space is borrowed.
        Ok(action(unsafe { &*self.translate(address, access)?.cast() }))
    }
}

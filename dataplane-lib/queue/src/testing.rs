//! Stand-ins for what the control plane provides. On Linux, closing their handles does nothing.

#![allow(unsafe_code)]

use crate::host::OwnedHandle;
use crate::memory::{Mapper, Mapping, Pinned};
use alloc::{alloc::alloc_zeroed, rc::Rc, vec::Vec};
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::{Clock, Mmio, Window};
use core::{alloc::Layout, cell::Cell, ptr::NonNull, time::Duration};

struct Leak;

// SAFETY: the memory is new, and never freed.
unsafe impl Mapper for Leak {
    fn map(&mut self, _: Handle, len: usize) -> Result<NonNull<u8>, Error> {
        // SAFETY: no test asks for zero bytes.
        let base = unsafe { alloc_zeroed(Layout::from_size_align(len, PAGE_SIZE).unwrap()) };
        NonNull::new(base).ok_or(Error::NoMemory)
    }
}

pub fn handle() -> OwnedHandle {
    OwnedHandle(Handle(0))
}

/// Memory whose device addresses start at `device_address`, and the device's view of it.
pub fn pinned(len: usize, device_address: u64) -> (Pinned, Window) {
    let mapping = Mapping::new(handle(), len, &mut Leak).unwrap();
    // SAFETY: the memory is never freed, and a test plays the device only between the driver's calls.
    let window = unsafe { mapping.window(0, len) };
    (Pinned { mapping, device_address }, window)
}

#[derive(Clone, Default)]
pub struct ManualClock(pub Rc<Cell<Duration>>);

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        self.0.get()
    }
}

/// Each buffer's address and length, and whether it is to be written.
type Chain = Vec<(u64, usize, bool)>;

/// A device's side of a split virtqueue whose parts follow each other.
pub struct VirtioRings {
    memory: Window,
    start: usize,
    entries: usize,
    taken: u16,
    used: u16,
}

impl VirtioRings {
    pub fn new(memory: Window, start: usize, entries: usize) -> Self {
        Self { memory, start, entries, taken: 0, used: 0 }
    }

    /// The next chain, and its token.
    pub fn take(&mut self) -> Option<(u32, Chain)> {
        let available = self.start + 16 * self.entries;
        if self.memory.read::<u16>(available + 2) == self.taken {
            return None;
        }
        let head: u16 =
            self.memory.read(available + 4 + usize::from(self.taken) % self.entries * 2);
        self.taken = self.taken.wrapping_add(1);
        let (mut next, mut chain) = (Some(head), Vec::new());
        while let Some(index) = next {
            let at = self.start + 16 * usize::from(index);
            let [flags, link]: [u16; 2] = self.memory.read(at + 12);
            let len: u32 = self.memory.read(at + 8);
            chain.push((self.memory.read(at), len as usize, flags & 2 != 0));
            next = (flags & 1 != 0).then_some(link);
        }
        Some((head.into(), chain))
    }

    pub fn give_back(&mut self, token: u32, written: u32) {
        let used = self.start + (18 * self.entries + 6).next_multiple_of(PAGE_SIZE);
        self.memory.write(used + 4 + usize::from(self.used) % self.entries * 8, [token, written]);
        self.used = self.used.wrapping_add(1);
        self.memory.write(used + 2, self.used);
    }
}

//! Stand-ins for what the control plane provides. On Linux, closing their handles does nothing.

#![allow(unsafe_code)]

use crate::host::OwnedHandle;
use crate::memory::{Mapper, Mapping, Pinned};
use alloc::{alloc::alloc_zeroed, rc::Rc};
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::{Clock, Window};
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

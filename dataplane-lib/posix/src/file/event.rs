//! `eventfd`.

use super::buffers::Buffers;
use super::{File, Object, READABLE, WRITABLE};
use crate::errno::{EAGAIN, EINVAL, Result, require};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use linux_raw_sys::general::*;

const FULL: u64 = u64::MAX - 1;

pub struct Counter {
    value: AtomicU64,
    is_semaphore: bool,
}

impl Counter {
    pub fn readiness(&self) -> u32 {
        match self.value.load(SeqCst) {
            0 => WRITABLE,
            FULL => READABLE,
            _ => READABLE | WRITABLE,
        }
    }

    pub fn read(&self, file: &File, to: &mut Buffers) -> Result<usize> {
        require(to.remaining() >= 8, EINVAL)?;
        let taken = |value: u64| if self.is_semaphore { 1 } else { value };
        let before = self
            .value
            .try_update(SeqCst, SeqCst, |value| (value > 0).then(|| value - taken(value)));
        let taken = taken(before.map_err(|_| EAGAIN)?);
        file.watchers.notify(WRITABLE);
        to.put(&taken.to_le_bytes())
    }

    pub fn write(&self, file: &File, mut from: Buffers) -> Result<usize> {
        let mut bytes = [0; 8];
        require(from.take(&mut bytes)? == 8 && bytes != [0xff; 8], EINVAL)?;
        let add =
            |value: u64| value.checked_add(u64::from_le_bytes(bytes)).filter(|&sum| sum <= FULL);
        self.value.try_update(SeqCst, SeqCst, add).map_err(|_| EAGAIN)?;
        file.watchers.notify(READABLE);
        Ok(8)
    }
}

pub fn eventfd(initial: u32) -> Result {
    eventfd2(initial, 0)
}

pub fn eventfd2(initial: u32, flags: u32) -> Result {
    require(flags & !(EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE) == 0, EINVAL)?;
    let counter =
        Counter { value: AtomicU64::new(initial.into()), is_semaphore: flags & EFD_SEMAPHORE != 0 };
    super::install(flags, || {
        Ok(File::new(Object::Event(counter), O_RDWR | flags & O_NONBLOCK, Arc::default()))
    })
}

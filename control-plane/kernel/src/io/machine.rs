//! The kernel, as the drivers see it.

#![allow(unsafe_code)]

use crate::clock::Tsc;
use crate::memory::{Account, Frame, map_registers, physical};
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::platform::{Error, PAGE, Platform};
use core::arch::x86_64::{_mm_clflush, _mm_mfence};
use core::{ops::Range, time::Duration};

const CACHE_LINE: usize = 64;

/// Charges the pages that it gives out to one account.
#[derive(Clone)]
pub struct Machine(pub Account);

impl Machine {
    pub const KERNEL: Self = Self(Account::KERNEL);
}

impl Clock for Machine {
    fn now(&self) -> Duration {
        Tsc.now()
    }
}

impl Platform for Machine {
    type Registers = Window;
    type Page = Frame;

    fn registers(&self, physical: Range<u64>) -> Window {
        map_registers(physical.start, (physical.end - physical.start) as usize)
    }

    fn page(&self) -> Result<Frame, Error> {
        Frame::new(&self.0).map_err(|_| Error::NoMemory)
    }

    fn write_back(&self, page: &Frame, bytes: Range<usize>) {
        let start = physical::pointer::<u8>(page.address());
        for line in (bytes.start & !(CACHE_LINE - 1)..bytes.end.min(PAGE)).step_by(CACHE_LINE) {
            // SAFETY: the line is inside a live frame, and flushing it changes no contents.
            unsafe { _mm_clflush(start.wrapping_add(line)) };
        }
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_mfence() };
    }
}

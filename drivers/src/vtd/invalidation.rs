//! The queue through which a unit is told to forget what it has cached.

use crate::hal::{Dma, Mmio};
use crate::pci::Address;
use crate::platform::{Error, PAGE, Platform};
use core::time::Duration;

const HEAD: usize = 0x80;
const TAIL: usize = 0x88;
const ADDRESS: usize = 0x90;

const DESCRIPTOR_SIZE: usize = 16;
const GLOBAL: u64 = 1 << 4;
const ONE_DOMAIN: u64 = 2 << 4;
const ONE_DEVICE: u64 = 3 << 4;
/// Also waits for the reads and writes that were translated before. A unit that cannot ignores it.
const DRAIN: u64 = 0b11 << 6;
const WAIT_AND_WRITE_STATUS: u64 = 5 | 1 << 5;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Cache {
    Contexts,
    /// `domain` is the one that the device was in, or 0.
    Context {
        device: Address,
        domain: u16,
    },
    AllTranslations,
    Translations {
        domain: u16,
    },
    Interrupts,
}

/// Gives the queue of whoever had the unit before some time to finish.
pub fn drain<P: Platform>(platform: &P, registers: &P::Registers) {
    let is_empty = || registers.read::<u32>(HEAD) == registers.read::<u32>(TAIL);
    platform.wait_for(PATIENCE, || is_empty().then_some(()));
}

pub struct Queue<P: Platform> {
    ring: P::Page,
    status: P::Page,
    tail: usize,
    /// What the unit writes to `status` when it has finished the latest batch.
    batch: u32,
}

impl<P: Platform> Queue<P> {
    /// The unit's queue must be off.
    pub fn new(platform: &P, registers: &P::Registers) -> Result<Self, Error> {
        let queue = Self { ring: platform.page()?, status: platform.page()?, tail: 0, batch: 0 };
        registers.write(TAIL, 0u64);
        registers.write(ADDRESS, queue.ring.device_address());
        Ok(queue)
    }

    /// Returns once the unit has invalidated the caches, in order.
    pub fn invalidate(
        &mut self,
        platform: &P,
        registers: &P::Registers,
        caches: &[Cache],
    ) -> Result<(), Error> {
        for cache in caches {
            let descriptor = match *cache {
                Cache::Contexts => 1 | GLOBAL,
                Cache::Context { device, domain } => {
                    1 | ONE_DEVICE | u64::from(domain) << 16 | u64::from(device.0) << 32
                }
                Cache::AllTranslations => 2 | GLOBAL | DRAIN,
                Cache::Translations { domain } => 2 | ONE_DOMAIN | DRAIN | u64::from(domain) << 16,
                Cache::Interrupts => 4,
            };
            self.push([descriptor, 0]);
        }
        self.batch = self.batch.wrapping_add(1);
        self.push([
            WAIT_AND_WRITE_STATUS | u64::from(self.batch) << 32,
            self.status.device_address(),
        ]);
        registers.write(TAIL, self.tail as u32);
        let done = || (self.status.read::<u32>(0) == self.batch).then_some(());
        platform.wait_for(PATIENCE, done).ok_or(Error::Timeout("invalidate its caches"))
    }

    fn push(&mut self, descriptor: [u64; 2]) {
        self.ring.write(self.tail, descriptor);
        self.tail = (self.tail + DESCRIPTOR_SIZE) % PAGE;
    }
}

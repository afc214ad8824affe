//! What both physical functions do with their registers.

use crate::hal::{Clock, Mmio};
use crate::platform::Error;
use core::time::Duration;

pub const STATUS: usize = 0x08;

/// Of a semaphore. Reading the first takes it, from other drivers; the second is taken from firmware.
const SWSM_DRIVERS: u32 = 1;
const SWSM_FIRMWARE: u32 = 1 << 1;

/// A part of the card that firmware and the other ports' drivers also use.
pub struct Lock {
    pub what: &'static str,
    /// SWSM, which guards `claims`.
    pub semaphore: usize,
    pub claims: usize,
    /// Bits of `claims`.
    pub ours: u32,
    pub firmwares: u32,
}

/// For anything that the card does by itself.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Registers<R>(pub R);

impl<R: Mmio> Registers<R> {
    pub fn read(&self, register: usize) -> u32 {
        self.0.read(register)
    }

    pub fn write(&self, register: usize, value: u32) {
        self.0.write(register, value);
    }

    pub fn replace(&self, register: usize, field: u32, value: u32) {
        self.write(register, self.read(register) & !field | value);
    }

    pub fn set_bits(&self, register: usize, bits: u32, on: bool) {
        self.replace(register, bits, if on { bits } else { 0 });
    }

    /// Changes a pool's bit in a pair of registers.
    pub fn set_pool(&self, pair: usize, pool: usize, on: bool) {
        self.set_bits(pair + pool / 32 * 4, 1 << (pool % 32), on);
    }

    pub fn clear(&self, first: usize, count: usize) {
        (0..count).for_each(|index| self.write(first + 4 * index, 0));
    }

    /// Returns once earlier writes have reached the card.
    pub fn flush(&self) {
        self.read(STATUS);
    }

    pub fn is_present(&self) -> Result<(), Error> {
        if self.read(STATUS) == u32::MAX { Err(Error::Vanished) } else { Ok(()) }
    }

    pub fn wait(
        &self,
        clock: &impl Clock,
        what: &'static str,
        register: usize,
        is_done: impl Fn(u32) -> bool,
    ) -> Result<(), Error> {
        let done = clock.wait_for(PATIENCE, || is_done(self.read(register)).then_some(()));
        self.is_present().and(done.ok_or(Error::Timeout(what)))
    }

    pub fn holding(
        &self,
        lock: &Lock,
        clock: &impl Clock,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.wait(clock, lock.what, lock.claims, |held| held & lock.firmwares == 0)?;
        self.claim(lock, clock, true)?;
        let outcome = work();
        self.claim(lock, clock, false).and(outcome)
    }

    fn claim(&self, lock: &Lock, clock: &impl Clock, take: bool) -> Result<(), Error> {
        let &Lock { what, semaphore, claims, ours, firmwares } = lock;
        self.wait(clock, what, semaphore, |held| held & SWSM_DRIVERS == 0)?;
        self.set_bits(semaphore, SWSM_FIRMWARE, true);
        let outcome = self.wait(clock, what, semaphore, |held| {
            self.write(semaphore, held | SWSM_FIRMWARE);
            held & SWSM_FIRMWARE != 0
        });
        let is_free = !take || self.read(claims) & firmwares == 0;
        if outcome.is_ok() && is_free {
            self.set_bits(claims, ours, take);
        }
        self.set_bits(semaphore, SWSM_DRIVERS | SWSM_FIRMWARE, false);
        outcome.and(is_free.then_some(()).ok_or(Error::Timeout(what)))
    }
}

pub fn pause(clock: &impl Clock, time: Duration) {
    clock.wait_for(time, || None::<()>);
}

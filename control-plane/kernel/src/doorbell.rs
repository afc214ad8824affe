//! Waiting for doorbells, and the device interrupts that ring them.
//!
//! A queue's vector is unmasked only from a wait until its next interrupt, so an application that
//! polls causes no entry into the kernel and none can cause a storm.

use crate::calls::Outcome;
use crate::clock;
use crate::kernel::Kernel;
use crate::task::{Id, Key, OnSignal, Sleep, Timer};
use arrakis_abi::call::MAX_DOORBELLS;
use arrakis_abi::{Error, Handle};
use arrakis_policy::plane::{App, Doorbells, Event};
use zerocopy::IntoBytes;

/// Every error code has more bits set than this.
const MAX_RINGS: u32 = 51;
/// The IOMMU is silent until its records are read, so reading them no more often than this stops a storm.
const FAULT_PACE: u64 = 2_000_000;

pub struct Doorbell {
    is_rung: bool,
}

impl Doorbells for Kernel {
    type Doorbell = Doorbell;

    fn create_doorbell(&mut self, _: App) -> Result<Doorbell, Error> {
        Ok(Doorbell { is_rung: false })
    }

    fn ring(&mut self, app: App, handle: Handle, doorbell: &mut Doorbell) {
        let first = |kernel: &Self| kernel.sleepers.on(Key::Doorbell(app, handle.0)).next();
        match first(self) {
            Some((thread, index)) => self.complete(thread, 1 << index),
            None => doorbell.is_rung = true,
        }
        // An interrupt masks its vector. The next waiter's call is served again, which unmasks it.
        if let Some((next, _)) = first(self) {
            self.wake(next);
        }
    }

    fn close_doorbell(&mut self, app: App, handle: Handle, _: Doorbell) {
        self.wake_all(Key::Doorbell(app, handle.0));
    }
}

impl Kernel {
    pub fn ring_console(&mut self, app: App) {
        self.plane.borrow_mut().raise(self, app, Event::Console);
    }

    pub fn device_interrupt(&mut self, vector: u8) {
        match self.io.interrupt(vector.into()) {
            Some((app, line)) => self.plane.borrow_mut().raise(self, app, Event::Interrupt(line)),
            None => {
                let due = clock::now().next_multiple_of(FAULT_PACE);
                self.sleepers.timers.insert((due, Timer::DmaFaults));
                self.tend_nic_soon();
            }
        }
    }

    /// Serves [`WAIT`](arrakis_abi::call::WAIT).
    pub fn wait(
        &mut self,
        id: Id,
        [list, count, word, expected, deadline, watchdog]: [u64; 6],
    ) -> Outcome {
        self.threads[id].call_mut().watchdog = (watchdog != 0).then_some((watchdog, deadline));
        let deadline = deadline.min(self.space(id).read_optional(watchdog)?.unwrap_or(deadline));
        let mut handles = [Handle(0); MAX_DOORBELLS];
        let handles = handles.get_mut(..count as usize).ok_or(Error::Invalid)?;
        self.space(id).read_bytes(list, handles.as_mut_bytes())?;
        let futex = (word != 0).then(|| self.futex_key(id, word, false)).transpose()?;
        let changed = word != 0 && self.space(id).load_word(word)? != expected as u32;

        let mut plane = self.plane.borrow_mut();
        handles.iter().try_for_each(|&handle| plane.doorbell(id.app, handle).map(drop))?;
        let mut rung = 0u64;
        for (index, &handle) in handles.iter().enumerate() {
            if rung.count_ones() < MAX_RINGS {
                let is_rung = core::mem::take(&mut plane.doorbell(id.app, handle)?.is_rung);
                rung |= u64::from(is_rung) << index;
            }
        }
        if rung != 0 || changed {
            return Ok(rung);
        }
        let lines = handles.iter().flat_map(|&handle| plane.lines(id.app, handle));
        lines.for_each(|line| self.io.arm(line));
        if self.is_past(deadline) {
            return Err(Error::TimedOut.into());
        }
        if handles.len() >= Sleep::FREE_KEYS {
            self.charge_call(id, handles.len() * Sleep::KEY_COST)?;
        }
        let doorbells = handles.iter().map(|handle| Key::Doorbell(id.app, handle.0)).zip(0..);
        let keys = doorbells.chain(futex.map(|key| (key, u32::MAX)));
        Err(self.sleep(id, keys, deadline, OnSignal::Refuse))
    }
}

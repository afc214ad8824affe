//! The control calls, whose meaning is the [`Plane`](arrakis_policy::plane::Plane)'s.

use super::{Outcome, Stop};
use crate::clock;
use crate::kernel::Kernel;
use crate::memory::{Dispatch, USER_END};
use crate::task::{Id, Key, OnSignal};
use alloc::vec;
use arrakis_abi::Error;
use arrakis_abi::call::{FOREVER, MAX_MESSAGE};
use arrakis_policy::plane::{Batch, Host, Progress, Refusal};

/// How long a batch that must wait for a device sleeps between looks.
const PAUSE: u64 = 2_000_000;

impl Host for Kernel {
    fn should_pause(&mut self) -> bool {
        self.has_held_long()
    }

    fn resume(&mut self, app: u16) {
        self.wake_all(Key::Chore(app));
    }
}

impl Kernel {
    /// Serves [`CONTROL`](arrakis_abi::call::CONTROL).
    pub(super) fn control(
        &mut self,
        id: Id,
        address: u64,
        len: u64,
        reply: u64,
        capacity: u64,
    ) -> Outcome {
        if len > MAX_MESSAGE as u64 || capacity < MAX_MESSAGE as u64 {
            return Err(Error::Invalid.into());
        }
        // A request must not take effect if its reply cannot be given.
        let prepared = self.space(id).prepare_write(reply, MAX_MESSAGE);
        prepared.inspect_err(|_| self.abandon_batch(id))?;
        let batch = match self.threads[id].call_mut().batch.take() {
            Some(paused) => Ok(paused),
            None => {
                let mut requests = vec![0; len as usize];
                self.space(id).read_bytes(address, &mut requests)?;
                Batch::new(requests)
            }
        };
        match batch.and_then(|batch| self.plane.borrow_mut().serve(self, id.app, batch)) {
            Ok(Progress::Done(replies)) => {
                self.space(id).write(reply, &replies[..])?;
                Ok(replies.len() as u64)
            }
            Ok(Progress::Paused(batch)) => Err(self.pause_batch(id, batch)),
            Err(Refusal { index, error }) => {
                self.space(id).write(reply, &(index as u8))?;
                Err(error.into())
            }
        }
    }

    fn pause_batch(&mut self, id: Id, batch: Batch) -> Stop {
        let size = batch.size();
        self.threads[id].call_mut().batch = Some(batch);
        if let Err(error) = self.charge_call(id, size) {
            self.abandon_batch(id);
            return error.into();
        }
        if self.has_held_long() {
            return self.breathe(id);
        }
        if self.plane.borrow().awaits_mediator(id.app) {
            return self.sleep(id, [(Key::Chore(id.app), 0)], FOREVER, OnSignal::Defer);
        }
        self.sleep(id, [], clock::now() + PAUSE, OnSignal::Defer)
    }

    /// Undoes what a thread's paused batch has done, if it has one.
    pub fn abandon_batch(&mut self, id: Id) {
        if let Some(batch) = self.threads[id].call.as_mut().and_then(|call| call.batch.take()) {
            self.plane.borrow_mut().abandon(self, id.app, batch);
        }
    }

    /// Serves [`DISPATCH`](arrakis_abi::call::DISPATCH).
    pub(super) fn set_dispatch(&mut self, id: Id, start: u64, len: u64, entry: u64) -> Outcome {
        let end = start.checked_add(len).filter(|_| entry < USER_END).ok_or(Error::Invalid)?;
        self.threads[id].space.borrow_mut().dispatch =
            Some(Dispatch { library: start..end, entry });
        Ok(0)
    }
}

//! Software VNICs and VSICs. The mediator has one real VIC of each kind, and shares them out.
//!
//! Its clients are untrusted, and may write to their rings at any moment, so each frame and each request
//! is copied before it is checked. It keeps no state that it cannot ask for again. Time and devices are
//! passed in through [`edge`]; `docs/mediator.md` has the whole picture.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod board;
pub mod edge;
mod network;
mod rota;
mod storage;

use arrakis_abi::Error;
use arrakis_abi::call::FOREVER;
use arrakis_abi::mediator::{Notice, Slot};
use arrakis_queue::ring::Shared;
use board::Board;
use edge::{Control, Drive, Wire};
use network::Network;
use storage::Storage;

/// Why the mediator must start again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("a control call failed: {0}")]
    Control(#[from] Error),
    #[error("the drive has stopped answering")]
    SilentDrive,
}

/// What a step leaves to do. Times are monotonic nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    /// Nothing, until a ring has work or this time comes.
    At(u64),
}

pub struct Mediator<C, W, D> {
    pub control: C,
    board: Board,
    network: Option<Network<W>>,
    storage: Option<Storage<D>>,
}

impl<C: Control, W: Wire, D: Drive> Mediator<C, W, D> {
    pub fn new(control: C, board: Shared, wire: Option<W>, drive: Option<D>, now: u64) -> Self {
        let (network, storage) =
            (wire.map(Network::new), drive.map(|drive| Storage::new(drive, now)));
        Self { control, board: Board(board), network, storage }
    }

    pub fn wire(&mut self) -> Option<&mut W> {
        self.network.as_mut().map(|network| &mut network.wire)
    }

    pub fn drive(&mut self) -> Option<&mut D> {
        self.storage.as_mut().map(Storage::drive)
    }

    /// Does a bounded amount of work for everyone who has some.
    #[inline]
    pub fn step(&mut self, now: u64) -> Result<Next, Failure> {
        let Self { control, board, network, storage } = self;
        if let Some(storage) = storage {
            storage.take_chore(control)?;
        }
        // A notice can set a ring being watched again, which must not be slept on.
        let mut is_busy = false;
        for notice in board.take() {
            is_busy = true;
            match notice {
                Notice::Change(slot) => refresh(control, network, storage, slot, now)?,
                Notice::Knock(slot) => {
                    network.iter_mut().for_each(|network| network.rota.watch(slot, now));
                    storage.iter_mut().for_each(|storage| storage.rota.watch(slot, now));
                }
                Notice::Chore => match storage {
                    Some(storage) => storage.has_chores = true,
                    None => fail_chores(control)?,
                },
            }
        }
        let rounds = [
            network.as_mut().map(|network| network.step(control, board, now)),
            storage.as_mut().map(|storage| storage.step(control, board, now)).transpose()?,
        ];
        let mut wake_at = FOREVER;
        for round in rounds.into_iter().flatten() {
            is_busy |= round.is_busy;
            wake_at = wake_at.min(round.wake_at);
        }
        Ok(if is_busy { Next::Now } else { Next::At(wake_at) })
    }

    /// Has every client knock when it next has work. If one more step then finds none, the mediator may sleep.
    pub fn rest(&mut self) {
        self.network.iter_mut().for_each(|network| network.rota.rest());
        self.storage.iter_mut().for_each(|storage| storage.rota.rest());
    }
}

/// Lets those go who would wait for a mediator that has no drive.
#[cold]
pub fn fail_chores(control: &mut impl Control) -> Result<(), Error> {
    while let Some(chore) = control.next_chore()? {
        control.finish_chore(chore.id, false)?;
    }
    Ok(())
}

#[cold]
fn refresh(
    control: &mut impl Control,
    network: &mut Option<Network<impl Wire>>,
    storage: &mut Option<Storage<impl Drive>>,
    slot: Slot,
    now: u64,
) -> Result<(), Error> {
    let Some(vic) = control.describe(slot)? else {
        network.iter_mut().for_each(|network| network.close(slot));
        storage.iter_mut().for_each(|storage| storage.close(slot));
        return Ok(());
    };
    network.iter_mut().try_for_each(|network| network.update(control, slot, &vic, now))?;
    storage.iter_mut().try_for_each(|storage| storage.update(control, slot, &vic, now))
}

#[cfg(test)]
mod tests;

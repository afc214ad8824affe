//! Mediated VSICs: their requests are checked, translated, and passed to the mediator's own VSIC.
//!
//! A request is answered only when the drive has answered, so the mediator holds nothing that could be lost.

mod jobs;
mod vsic;
mod zeroing;

use crate::Failure;
use crate::board::Board;
use crate::edge::{Control, Drive};
use crate::rota::{Rota, Round, Served, entry};
use alloc::{collections::BTreeSet, vec::Vec};
use arrakis_abi::control::Extent;
use arrakis_abi::mediator::{Reach, Slot, Vic};
use arrakis_abi::{Error, Handle, extents};
use arrakis_queue::disk::{Operation, Run};
use arrakis_queue::ring::blocks::{Request, Server};
use caladan_log::device::DeviceError;
use jobs::{Job, Jobs, Owner};
use vsic::Vsic;
use zeroing::Zeroing;

/// The most jobs of one application, which bounds the queue that another's request finds.
const JOBS_EACH: usize = 32;
/// How long the drive may be silent. It is half of a client's patience, which leaves time for a restart.
const PATIENCE: u64 = 30_000_000_000;

pub struct Storage<D> {
    pub rota: Rota<Vsic>,
    /// Whether the control plane may have a chore.
    pub has_chores: bool,
    jobs: Jobs<D>,
    /// By application.
    tenants: Vec<Tenant>,
    reached: BTreeSet<u32>,
    zeroing: Option<Zeroing>,
    /// Rung at the end of a step, so that each wakes to all of its answers and not to the first.
    sleepers: Vec<Handle>,
    /// When the drive last answered, or had nothing to answer.
    heard_at: u64,
}

#[derive(Default)]
struct Tenant {
    jobs: usize,
    /// One of its VSICs has changed, and its jobs from before that must finish before any other starts.
    /// Otherwise a write by a VSA's last holder could land on top of the next one's.
    is_draining: bool,
}

impl<D: Drive> Storage<D> {
    pub fn new(drive: D, now: u64) -> Self {
        Self {
            rota: Rota::new(),
            has_chores: true,
            jobs: Jobs::new(drive),
            tenants: Vec::new(),
            reached: BTreeSet::new(),
            zeroing: None,
            sleepers: Vec::new(),
            heard_at: now,
        }
    }

    pub fn drive(&mut self) -> &mut D {
        &mut self.jobs.drive
    }

    pub fn update(
        &mut self,
        control: &mut impl Control,
        slot: Slot,
        vic: &Vic,
        now: u64,
    ) -> Result<(), Error> {
        let Reach::Storage(vsas) = &vic.reach else { return Ok(()) };
        if let Some((memory, len)) = vic.memory {
            self.close(slot);
            let ring = Server::new(control.map(memory, len)?);
            self.rota.open(slot, vic.app, Vsic { app: vic.app, ring, memory, vsas: Vec::new() });
            // An earlier mediator may have died just before it rang.
            control.ring(memory);
        }
        vsas.iter().try_for_each(|vsa| self.reach(&vsa.extents))?;
        if let Some(vsic) = self.rota.lane(slot) {
            vsic.vsas.clone_from(vsas);
        }
        self.drain(vic.app);
        self.rota.update(slot, vic, now);
        Ok(())
    }

    pub fn close(&mut self, slot: Slot) {
        if let Some(vsic) = self.rota.close(slot) {
            self.jobs.disown(slot);
            self.drain(vsic.app);
        }
    }

    /// Takes on a chore if one is wanted. The board must be read between this and the next step, so that
    /// every change that freed the chore's space is known.
    #[inline]
    pub fn take_chore(&mut self, control: &mut impl Control) -> Result<(), Error> {
        if self.has_chores && self.zeroing.is_none() {
            let chore = control.next_chore()?;
            self.has_chores = chore.is_some();
            chore.iter().try_for_each(|chore| self.reach(&chore.extents))?;
            self.zeroing = chore.map(Zeroing::new);
        }
        Ok(())
    }

    #[inline]
    pub fn step(
        &mut self,
        control: &mut impl Control,
        board: &Board,
        now: u64,
    ) -> Result<Round, Failure> {
        let has_finished = !self.jobs.is_idle() && self.finish(now);
        if has_finished || self.jobs.is_idle() {
            self.heard_at = now;
        } else if now > self.heard_at + PATIENCE {
            return Err(Failure::SilentDrive);
        }
        if self.zeroing.is_some() {
            self.zero(control)?;
        }
        let Self { rota, jobs, tenants, sleepers, .. } = self;
        let mut round = rota.round(now, control, board, |slot, vsic| {
            let tenant = &mut tenants[usize::from(vsic.app)];
            if tenant.is_draining || tenant.jobs == JOBS_EACH {
                return Served::Nothing;
            }
            let Some((place, request)) = vsic.ring.take() else { return Served::Nothing };
            let request = request.ok_or(DeviceError::OutOfRange);
            match request.and_then(|request| start(jobs, slot, place, vsic, request)) {
                Ok(Served::Full) => {
                    vsic.ring.put_back(place);
                    Served::Full
                }
                Ok(served) => {
                    tenant.jobs += 1;
                    served
                }
                Err(error) => {
                    board.refuse(slot);
                    sleepers.extend(vsic.answer(place, Err(error)));
                    Served::Bytes(0)
                }
            }
        });
        round.is_busy |= has_finished || self.has_chores && self.zeroing.is_none();
        if !self.jobs.is_idle() {
            self.jobs.start();
            round.wake_at = round.wake_at.min(self.heard_at + PATIENCE + 1);
        }
        self.sleepers.drain(..).for_each(|memory| control.ring(memory));
        Ok(round)
    }

    fn drain(&mut self, app: u16) {
        let tenant = entry(&mut self.tenants, app);
        tenant.is_draining = tenant.jobs > 0;
    }

    fn reach(&mut self, extents: &[Extent]) -> Result<(), Error> {
        let mut new = extents::namespaces(extents).filter(|&id| self.reached.insert(id));
        new.try_for_each(|id| self.jobs.drive.reach(id))
    }

    /// Answers the requests that the drive has finished, and says whether there were any.
    #[inline]
    fn finish(&mut self, now: u64) -> bool {
        let mut has_finished = false;
        while let Some(Job { owner, app, data, error, .. }) = self.jobs.poll() {
            has_finished = true;
            match (owner, &mut self.zeroing) {
                (Owner::Client { slot, place, copy_to }, _) => {
                    let vsic = self.rota.lane(slot).expect("closing it disowns its jobs");
                    if let (Some(offset), None) = (copy_to, error) {
                        vsic.ring.data().write(offset, self.jobs.drive.bytes(data));
                    }
                    self.sleepers.extend(vsic.answer(place, error.map_or(Ok(()), Err)));
                    // The next request is likely to follow.
                    self.rota.watch(slot, now);
                }
                (Owner::Chore, Some(zeroing)) => {
                    (zeroing.has_job, zeroing.has_failed) = (false, error.is_some());
                }
                _ => {}
            }
            self.jobs.drive.release(data);
            if let Some(app) = app {
                let tenant = &mut self.tenants[usize::from(app)];
                tenant.jobs -= 1;
                tenant.is_draining &= tenant.jobs > 0;
            }
        }
        has_finished
    }

    fn zero(&mut self, control: &mut impl Control) -> Result<(), Error> {
        if let Some(over) = self.zeroing.take_if(|zeroing| zeroing.is_over()) {
            control.finish_chore(over.chore.id, !over.has_failed)?;
        }
        if let Some(zeroing) = &mut self.zeroing {
            let blockers =
                zeroing.blockers.get_or_insert_with(|| (0..self.tenants.len() as u16).collect());
            blockers.retain(|&app| self.tenants[usize::from(app)].is_draining);
            zeroing.advance(&mut self.jobs);
        }
        Ok(())
    }
}

/// Checks the copy of a request, and makes a job of it.
#[inline]
fn start<D: Drive>(
    jobs: &mut Jobs<D>,
    slot: Slot,
    place: usize,
    vsic: &Vsic,
    request: Request,
) -> Result<Served, DeviceError> {
    let vsa = vsic.check(&request)?;
    let Request { operation, offset, len, staged, .. } = request;
    let most = jobs.drive.max_transfer() as u64;
    let parts = extents::locate(&vsa.extents, offset, len.into()).flat_map(|extent| {
        let part = move |at| Extent {
            offset: extent.offset + at,
            len: most.min(extent.len - at),
            ..extent
        };
        (0..extent.len).step_by(most as usize).map(part)
    });
    if !jobs.has_room(parts.clone().count()) {
        return Ok(Served::Full);
    }
    let copy_to = (operation == Operation::Read).then_some(staged as usize);
    let job = |data| Job::new(Owner::Client { slot, place, copy_to }, Some(vsic.app), data);
    if operation == Operation::Flush {
        jobs.flush(job(Run::default()), extents::namespaces(&vsa.extents));
        return Ok(Served::Bytes(0));
    }
    let Some(data) = jobs.drive.allocate(len as usize) else { return Ok(Served::Full) };
    if operation == Operation::Write {
        vsic.ring.data().read(staged as usize, jobs.drive.bytes(data));
    }
    jobs.submit(job(data), operation, vsa.sector_size, parts);
    Ok(Served::Bytes(len))
}

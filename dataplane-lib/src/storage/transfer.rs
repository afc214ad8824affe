//! One request to the device, on behalf of a run of neighbouring requests or a piece of a long one.

use super::request::{Kind, Requests};
use caladan_log::device::{Busy, Device, DeviceError};
use std::ops::Range;

/// The device requests of a transfer. A write that covers only part of its first or last sector reads
/// that sector beforehand, to keep the rest of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    ReadFirst,
    ReadLast,
    Main,
}

impl Step {
    pub const ALL: [Self; 3] = [Self::ReadFirst, Self::ReadLast, Self::Main];
}

/// What a transfer covers.
#[derive(Clone, Debug)]
pub struct Plan {
    pub kind: Kind,
    pub requests: Range<u64>,
    pub bytes: Range<u64>,
    /// `bytes`, widened to whole sectors.
    pub sectors: Range<u64>,
}

impl Plan {
    /// The longest transfer that starts with what is left of request number `first`.
    pub fn new(requests: &mut Requests, first: u64, device: &impl Device) -> Option<Self> {
        let sector = device.sector_size() as u64;
        let (kind, start) = requests.get(first).map(|request| (request.kind, request.next))?;
        let first_sector = start - start % sector;
        let limit = first_sector + device.max_transfer() as u64;
        let (mut end, mut next) = (start, first);
        while end < limit
            && let Some(request) = requests.get(next)
            && (request.kind, request.next) == (kind, end)
        {
            end = request.bytes.end.min(limit);
            next += 1;
        }
        let sectors = first_sector..end.next_multiple_of(sector);
        Some(Self { kind, requests: first..next, bytes: start..end, sectors })
    }

    /// Whether this must wait until an `earlier` transfer has finished.
    pub fn follows(&self, earlier: &Self) -> bool {
        match (earlier.kind, self.kind) {
            // The second case lets a failed flush fail the next.
            (Kind::Write | Kind::Flush, Kind::Flush) => true,
            (Kind::Flush, _) | (_, Kind::Flush) | (Kind::Read, Kind::Read) => false,
            _ => {
                self.sectors.start < earlier.sectors.end && earlier.sectors.start < self.sectors.end
            }
        }
    }

    /// How many bytes of the sectors lie before and after `bytes`.
    fn margins(&self) -> (usize, usize) {
        (
            (self.bytes.start - self.sectors.start) as usize,
            (self.sectors.end - self.bytes.end) as usize,
        )
    }
}

/// A place for one transfer, which keeps its buffers for the next.
#[derive(Debug, Default)]
pub struct Transfer {
    pub plan: Option<Plan>,
    /// By step.
    unsent: [bool; 3],
    in_flight: usize,
    error: Option<DeviceError>,
    /// The old bytes on either side of a write.
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Transfer {
    pub fn begin(&mut self, plan: Plan, sector: usize) {
        let (before, after) = if plan.kind == Kind::Write { plan.margins() } else { (0, 0) };
        let one_sector = plan.sectors.end - plan.sectors.start == sector as u64;
        self.unsent = [before > 0, after > 0 && !(one_sector && before > 0), true];
        self.before.resize(before, 0);
        self.after.resize(after, 0);
        self.error = None;
        self.plan = Some(plan);
    }

    /// Gives the device the steps that are due. `scratch` gathers a write that has several buffers.
    pub fn advance(
        &mut self,
        tag: impl Fn(Step) -> u64,
        device: &mut impl Device,
        requests: &mut Requests,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Busy> {
        let Some(plan) = &self.plan else { return Ok(()) };
        let (sector, Range { start, end }) = (device.sector_size(), plan.sectors.clone());
        for step in Step::ALL {
            if !self.unsent[step as usize] || step == Step::Main && self.in_flight > 0 {
                continue;
            }
            match (step, plan.kind) {
                (Step::ReadFirst, _) => device.read(tag(step), start, sector)?,
                (Step::ReadLast, _) => device.read(tag(step), end - sector as u64, sector)?,
                (Step::Main, Kind::Read) => {
                    device.read(tag(step), start, (end - start) as usize)?
                }
                (Step::Main, Kind::Flush) => device.flush(tag(step))?,
                (Step::Main, Kind::Write) => {
                    let bytes = gather(plan, requests, scratch);
                    device.write(tag(step), start, &[&self.before, bytes, &self.after])?;
                }
            }
            self.unsent[step as usize] = false;
            self.in_flight += 1;
        }
        Ok(())
    }

    /// Takes a step's result. Returns the plan and its outcome if that ended the transfer.
    pub fn complete(
        &mut self,
        step: Step,
        result: Result<&[u8], DeviceError>,
        requests: &mut Requests,
    ) -> Option<(Plan, Result<(), DeviceError>)> {
        let plan = self.plan.as_ref()?;
        self.in_flight -= 1;
        match (step, result) {
            (_, Err(error)) => {
                self.error.get_or_insert(error);
                self.unsent = [false; 3];
            }
            (Step::Main, Ok(bytes)) if plan.kind == Kind::Read => scatter(plan, requests, bytes),
            (Step::Main, Ok(_)) => {}
            (_, Ok(sector)) => {
                if step == Step::ReadFirst {
                    self.before.copy_from_slice(&sector[..plan.margins().0]);
                }
                if step == Step::ReadLast
                    || plan.sectors.start + sector.len() as u64 == plan.sectors.end
                {
                    self.after.copy_from_slice(&sector[sector.len() - plan.margins().1..]);
                }
            }
        }
        let ended = self.in_flight == 0 && self.unsent == [false; 3];
        self.plan.take_if(|_| ended).map(|plan| (plan, self.error.map_or(Ok(()), Err)))
    }
}

/// A write's bytes in one slice: the program's own, if they lie in one buffer.
fn gather<'a>(plan: &Plan, requests: &'a mut Requests, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    let requests = requests.range(plan.requests.clone());
    for (_, part) in requests.flat_map(|request| request.within(plan.bytes.clone())) {
        if part.len() as u64 == plan.bytes.end - plan.bytes.start {
            return part;
        }
        scratch.extend_from_slice(part);
    }
    scratch
}

fn scatter(plan: &Plan, requests: &mut Requests, sectors: &[u8]) {
    let bytes = &sectors[plan.margins().0..];
    let requests = requests.range(plan.requests.clone());
    for (offset, part) in requests.flat_map(|request| request.within(plan.bytes.clone())) {
        part.copy_from_slice(&bytes[offset..][..part.len()]);
    }
}

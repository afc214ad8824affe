//! A UDP socket's state, and its queue of received datagrams.

use alloc::collections::VecDeque;
use core::ops::Range;

use crate::buffers::{IDLE, Pool, REGION, Region};
use crate::types::NEVER;
use crate::wire::{End, Flow, Ip};
use crate::{Error, Memory, Nanos, Readiness, Result};

const MAX_QUEUED: usize = 1024;
const NOBODY: End = End { ip: Ip::ANY, port: 0 };
const VACANT: (Flow, Range<usize>) = (Flow { local: NOBODY, remote: NOBODY }, 0..0);

pub struct Datagram<'a> {
    pub from: End,
    pub to: Ip,
    pub payload: &'a [u8],
    /// How many more wait.
    pub more: usize,
}

#[derive(Default)]
pub struct Udp {
    /// Set by `connect`.
    pub flow: Option<Flow>,
    pub error: Option<Error>,
    pub read_closed: bool,
    pub write_closed: bool,
    /// A send found the link congested, and it has not recovered yet.
    pub is_held_back: bool,
    /// A router has found one of its packets too long.
    pub has_narrow_path: bool,
    /// That of its last datagram, if the link alone carried it.
    pub last_sent: Option<Flow>,
    /// Payloads lie here, each in one piece, in a ring that restarts whenever it is empty.
    region: Option<Region>,
    queue: VecDeque<(Flow, Range<usize>)>,
    last_arrival: Nanos,
}

impl Udp {
    /// The flow to `to`, if that is an IPv4 host whose route is known, and nothing stands in the way.
    #[inline(always)]
    pub fn known_flow(&self, to: Option<End>) -> Option<Flow> {
        let last = self.last_sent.as_ref()?;
        let remote = match to {
            Some(to) => to,
            None => self.flow.as_ref()?.remote,
        };
        let is_clear = remote.port != 0 && self.error.is_none() && !self.write_closed;
        // Made anew, the addresses tell the compiler their family.
        let short = |end: End| End { ip: Ip::v4(end.ip.0 as u32), ..end };
        let flow = Flow { local: short(last.local), remote: short(remote) };
        (is_clear && remote.ip == last.remote.ip && remote.ip.is_ipv4()).then_some(flow)
    }

    /// Queues a datagram, if there is room and memory for it.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        flow: Flow,
        payload: &[u8],
        now: Nanos,
        pool: &mut Pool<impl Memory>,
    ) -> bool {
        let Some(start) = self.place(payload.len()) else { return false };
        if self.region.is_none() {
            self.region = pool.take();
        }
        let Some(region) = &mut self.region else { return false };
        let range = start..start + payload.len();
        if region.reserve(range.clone(), pool) < payload.len() {
            return false;
        }
        if !payload.is_empty() {
            region.bytes(range.clone()).copy_from_slice(payload);
        }
        // Written in its place, it is not read back from the stack in wider pieces than it was stored in.
        *self.queue.push_back_mut(VACANT) = (flow, range);
        self.last_arrival = now;
        true
    }

    #[inline(always)]
    fn place(&self, len: usize) -> Option<usize> {
        let (Some((_, oldest)), Some((_, newest))) = (self.queue.front(), self.queue.back()) else {
            return Some(0);
        };
        // A wrapped ring keeps a byte free, so that it never looks unwrapped.
        if self.queue.len() == MAX_QUEUED {
            None
        } else if newest.start < oldest.start {
            (newest.end + len < oldest.start).then_some(newest.end)
        } else if newest.end + len <= REGION {
            Some(newest.end)
        } else {
            (len < oldest.start).then_some(0)
        }
    }

    #[inline(always)]
    pub fn read(&mut self, consume: bool) -> Result<Option<Datagram<'_>>> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let next = if consume { self.queue.pop_front() } else { self.queue.front().cloned() };
        let (Some((flow, range)), Some(region)) = (next, &mut self.region) else {
            return if self.read_closed { Ok(None) } else { Err(Error::WouldBlock) };
        };
        let payload = if range.is_empty() { &[][..] } else { region.bytes(range) };
        let more = self.queue.len() - usize::from(!consume);
        Ok(Some(Datagram { from: flow.remote, to: flow.local.ip, payload, more }))
    }

    pub fn unread(&self) -> usize {
        self.queue.iter().map(|(_, range)| range.len()).sum()
    }

    pub fn next_len(&self) -> usize {
        self.queue.front().map_or(0, |(_, range)| range.len())
    }

    pub fn readiness(&self) -> Readiness {
        let mut ready = Readiness::empty();
        ready.set(Readiness::READABLE, !self.queue.is_empty() || self.read_closed);
        ready.set(Readiness::WRITABLE, !self.is_held_back);
        ready.set(Readiness::ERROR, self.error.is_some());
        ready.set(Readiness::READ_CLOSED, self.read_closed);
        ready.set(Readiness::HUNG_UP, self.read_closed && self.write_closed);
        ready
    }

    /// When there will be memory to give back.
    #[inline]
    pub fn shrink_at(&self) -> Nanos {
        let has_spare =
            self.queue.is_empty() && self.region.as_ref().is_some_and(Region::has_chunks);
        if has_spare { self.last_arrival + IDLE } else { NEVER }
    }

    pub fn shrink(&mut self, now: Nanos, pool: &mut Pool<impl Memory>) {
        if self.shrink_at() <= now
            && let Some(region) = &mut self.region
        {
            region.shrink(pool);
        }
    }

    pub fn into_region(self) -> Option<Region> {
        self.region
    }
}

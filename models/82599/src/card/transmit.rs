//! The transmit queues: descriptors, rates and write-back.

use super::offload::{self, CHECK_CONTEXT, Descriptor, SEGMENT, SUM_TRANSPORT};
use super::port::{BYTES_A_SECOND, DMATXCTL, HLREG0, PFDTXGSWC, VFTE};
use super::queue::{DESCRIPTOR, Direction::Transmit, ON_CHIP};
use super::{Board, Card, QUEUES, QUEUES_PER_POOL, bit, field};
use std::time::Duration;

const END_OF_PACKET: u32 = bit(24);
const INSERT_FCS: u32 = bit(25);
const REPORT_STATUS: u32 = bit(27);
const ADVANCED: u32 = bit(29);
const CONTEXT_TYPE: usize = 2;
const DATA_TYPE: usize = 3;

const SHORTEST: usize = 17;
const PADDED: usize = 60;
const LONGEST: usize = 9728;
const LONGEST_TO_SEGMENT: usize = 256 << 10;
/// How much lost time a limited queue may make up for. The card's is a few frames, but its timer is never late.
const COMPENSATION: Duration = Duration::from_millis(20);

/// Why a queue stops for good.
enum Halt {
    Aborted,
    Offence(&'static str),
}

fn check(holds: bool, offence: &'static str) -> Result<(), Halt> {
    if holds { Ok(()) } else { Err(Halt::Offence(offence)) }
}

impl<B: Board> Card<B> {
    /// Sends all that may be sent now, a frame from each queue in turn.
    pub fn transmit(&mut self) {
        self.next_release = None;
        let mut waiting: Vec<_> =
            (0..QUEUES).filter(|&index| self.queue(Transmit, index).available() > 0).collect();
        while !waiting.is_empty() {
            waiting.retain(|&index| self.may_send(index) && self.send_next(index));
        }
    }

    /// When to [`transmit`](Self::transmit) again, because of a rate.
    pub fn next_release(&self) -> Option<Duration> {
        self.next_release
    }

    fn may_send(&mut self, index: usize) -> bool {
        let port = &self.port;
        let is_open = port.has_link
            && port[DMATXCTL] & 1 != 0
            && port.stalled_by.is_empty()
            && (!port.has_pools() || port.pools(VFTE) >> (index / QUEUES_PER_POOL) & 1 != 0)
            && !self.has_vanished()
            && self.board.wire_has_room()
            && self.endpoint(self.owner(index)).config.is_bus_master()
            && self.queue(Transmit, index).available() > 0;
        let queue = self.queue(Transmit, index);
        match queue.slowdown.map(|_| queue.free_at) {
            Some(free_at) if is_open && free_at > self.board.now() => {
                self.next_release =
                    Some(self.next_release.map_or(free_at, |other| other.min(free_at)));
                false
            }
            _ => is_open,
        }
    }

    /// Returns whether the queue can go on.
    fn send_next(&mut self, index: usize) -> bool {
        let Err(halt) = self.process(index) else { return true };
        self.queue(Transmit, index).hang();
        if let Halt::Offence(offence) = halt {
            self.board.complain(self.owner(index), offence);
        }
        false
    }

    fn descriptor(&mut self, index: usize, ahead: usize) -> Result<Descriptor, Halt> {
        let queue = self.queue(Transmit, index);
        check(ahead < queue.available(), "moved a transmit tail to the middle of a frame")?;
        let (address, mut bytes) = (queue.descriptor(ahead), [0; DESCRIPTOR]);
        self.fetch(self.owner(index), address, &mut bytes).ok_or(Halt::Aborted)?;
        let (words, _) = bytes.as_chunks();
        let descriptor: Descriptor = std::array::from_fn(|word| u32::from_le_bytes(words[word]));
        let kind = field(descriptor[2], 20, 4);
        let is_known = descriptor[2] & ADVANCED != 0
            && (kind == DATA_TYPE || kind == CONTEXT_TYPE && ahead == 0);
        check(
            is_known,
            "gave a descriptor that is not advanced data, or a context between frames",
        )?;
        Ok(descriptor)
    }

    /// Takes a context, or one frame.
    fn process(&mut self, index: usize) -> Result<(), Halt> {
        let first = self.descriptor(index, 0)?;
        let slot = field(first[3], 4, 3);
        check(slot < 2, "named a context other than 0 or 1")?;
        if field(first[2], 20, 4) == CONTEXT_TYPE {
            let queue = self.queue(Transmit, index);
            queue.contexts[slot] = Some(first.into());
            queue.advance(1);
            return Ok(());
        }
        let (context, is_checked) =
            (self.queue(Transmit, index).contexts[slot], first[3] & CHECK_CONTEXT != 0);
        let (needs_context, is_switched) =
            (offload::needs_context(first), self.port[PFDTXGSWC] & 1 != 0);
        let may_lack = !(needs_context || is_checked && is_switched);
        check(context.is_some() || may_lack, "used a context that it never set")?;
        check(first[2] & INSERT_FCS != 0, "did not ask for a check sequence")?;

        let (data, count, last) = self.gather(index, first)?;
        let frames = offload::apply(first, context, data).map_err(Halt::Offence)?;
        check(
            frames.iter().all(|frame| frame.len() <= LONGEST),
            "gave a frame of over 9728 bytes",
        )?;
        let usage = &mut self.endpoint(self.owner(index)).usage;
        usage.summed += u64::from(first[3] & SUM_TRANSPORT != 0);
        usage.segmented += u64::from(frames.len() > 1);
        usage.gathered += u64::from(count > 1);
        for mut frame in frames {
            if self.port[HLREG0] & bit(10) != 0 && frame.len() < PADDED {
                frame.resize(PADDED, 0);
            }
            self.charge(index, frame.len());
            self.frames_sent += 1;
            self.switch_outgoing(index / QUEUES_PER_POOL, frame);
        }
        self.finish(index, count, last[2] & REPORT_STATUS != 0);
        Ok(())
    }

    /// A frame's bytes, how many descriptors it has, and the last.
    fn gather(
        &mut self,
        index: usize,
        first: Descriptor,
    ) -> Result<(Vec<u8>, usize, Descriptor), Halt> {
        let (mut data, mut count, mut descriptor) = (Vec::new(), 1, first);
        loop {
            let [low, high, command, _] = descriptor;
            let (start, len) = (data.len(), field(command, 0, 16));
            check(len > 0, "gave an empty buffer")?;
            check(start + len <= LONGEST_TO_SEGMENT, "gave over 256 KiB in one frame")?;
            data.resize(start + len, 0);
            let address = u64::from(high) << 32 | u64::from(low);
            self.fetch(self.owner(index), address, &mut data[start..]).ok_or(Halt::Aborted)?;
            if command & END_OF_PACKET != 0 {
                check(data.len() >= SHORTEST, "gave a frame of under 17 bytes")?;
                return Ok((data, count, descriptor));
            }
            check(command & REPORT_STATUS == 0, "asked for a report in the middle of a frame")?;
            check(count < ON_CHIP || first[2] & SEGMENT != 0, "gave a frame of over 40 buffers")?;
            descriptor = self.descriptor(index, count)?;
            count += 1;
        }
    }

    fn charge(&mut self, index: usize, len: usize) {
        let earliest = self.board.now().saturating_sub(COMPENSATION);
        let queue = self.queue(Transmit, index);
        if let Some(slowdown) = queue.slowdown {
            let nanoseconds = (u128::from(slowdown) * len as u128 * 1_000_000_000
                / u128::from(BYTES_A_SECOND))
                >> 14;
            queue.free_at = queue.free_at.max(earliest) + Duration::from_nanos(nanoseconds as u64);
        }
    }

    fn finish(&mut self, index: usize, count: usize, reports: bool) {
        let owner = self.owner(index);
        let queue = self.queue(Transmit, index);
        let status = queue.descriptor(count - 1).wrapping_add(12);
        queue.advance(count);
        let (address, value) =
            queue.head_write_back().map_or((status, 1), |word| (word, queue.head()));
        if reports {
            self.board.write(owner, address, &value.to_le_bytes());
            self.raise_for_queue(Transmit, index);
        }
    }
}

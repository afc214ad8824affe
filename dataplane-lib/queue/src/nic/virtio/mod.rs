//! The queue pair of a virtio-net card. A frame is one buffer, with the card's header just before it.

use super::card::{Arrival, Card};
use crate::buffers::{Frame, Pool};
use crate::host;
use crate::link::{Checksums, MAX_FRAME};
use crate::memory::{Mapper, Mapping, Pinned};
use alloc::boxed::Box;
use arrakis_abi::{Error, console::Stream};
use arrakis_drivers::intel::offload::{self, Offload};
use arrakis_drivers::intel::{receive::BUFFER_SIZE, transmit::MIN_FRAME};
use arrakis_drivers::virtio::net::{ENTRIES, HEADER, RECEIVE, RINGS_LEN, TRANSMIT};
use arrakis_drivers::virtio::queue::{Buffer, Doorbell, Queue, Rings};

/// Both rings full, and some for the application to hold.
pub(super) const BUFFERS: usize = 2 * ENTRIES + 512;
/// Holds the header, and keeps frames on cache lines.
pub(super) const HEADROOM: usize = 64;
/// A doorbell costs an exit to the hypervisor, so topping up waits until one serves this many.
const REFILL_BATCH: usize = 32;
/// Buffers that refilling leaves, so that there is always one to answer with.
const TRANSMIT_RESERVE: usize = 32;

#[derive(Debug)]
pub(super) struct Virtio {
    receive: Lane,
    transmit: Lane,
    // In the order of teardown: the card stops before its memory goes.
    _function: Mapping,
    _rings: Pinned,
}

/// A queue, and the frames that it holds.
#[derive(Debug)]
struct Lane {
    queue: Queue<ENTRIES>,
    /// By token.
    frames: Box<[Option<Frame>]>,
}

impl Lane {
    /// A frame that the card has finished with, and how many bytes it says that it wrote.
    fn pop(&mut self) -> Option<(Frame, usize)> {
        if !self.queue.has_used() {
            return None;
        }
        let Some((token, written)) = self.queue.pop() else {
            let line =
                b"the VNIC carries no traffic: its card gave back a buffer that it did not have\n";
            _ = host::console_write(Stream::Log, line);
            return None;
        };
        Some((self.frames[token].take()?, written))
    }
}

fn with_header(pool: &Pool, frame: &Frame, len: usize) -> [Buffer; 1] {
    [Buffer { address: pool.device_address(frame) - HEADER as u64, len: HEADER + len }]
}

impl Virtio {
    /// Pins 2 MiB.
    pub fn open(function: Mapping, mapper: &mut impl Mapper) -> Result<(Self, Pool), Error> {
        let memory = Pinned::new(BUFFERS * (HEADROOM + BUFFER_SIZE), mapper)?;
        let rings = Pinned::new(RINGS_LEN, mapper)?;
        let doorbells = host::start_virtio(function.handle(), 0, rings.mapping.handle())?;
        Ok((Self::new(function, doorbells, rings)?, Pool::with_headroom(memory, BUFFERS, HEADROOM)))
    }

    #[allow(unsafe_code)]
    pub fn new(function: Mapping, doorbells: [u32; 2], rings: Pinned) -> Result<Self, Error> {
        let lane = |queue: u16| {
            let (start, ours) =
                (usize::from(queue) * Rings::len(ENTRIES), Rings::driver_len(ENTRIES));
            // SAFETY: the windows go into the value that owns their mappings, and never leave it.
            let (register, driver, device) = unsafe {
                (
                    function.window(doorbells[usize::from(queue)] as usize, size_of::<u16>()),
                    rings.mapping.window(start, ours),
                    rings.mapping.window(start + ours, Rings::device_len(ENTRIES)),
                )
            };
            let queue =
                Queue::new([driver, device], Doorbell { register, queue }, HEADER + BUFFER_SIZE);
            let mut queue = queue.map_err(|_| Error::TimedOut)?;
            queue.disarm();
            Ok::<_, Error>(Lane { queue, frames: (0..ENTRIES).map(|_| None).collect() })
        };
        let (receive, transmit) = (lane(RECEIVE)?, lane(TRANSMIT)?);
        Ok(Self { receive, transmit, _function: function, _rings: rings })
    }

    #[inline(never)]
    fn send(&mut self, pool: &mut Pool, mut frame: Frame) {
        let len = frame.len();
        if let Some(offload) = Offload::checksums(&mut frame, len) {
            offload.in_software(&mut frame);
        }
        pool.clear_headroom(&mut frame, HEADER);
        let token = self.transmit.queue.add(&with_header(pool, &frame, len), &[]);
        self.transmit.frames[token] = Some(frame);
    }
}

// What is large stays out of line, and so out of the other cards' paths.
impl Card for Virtio {
    #[inline]
    fn has_frames(&self) -> bool {
        self.receive.queue.has_used()
    }

    #[inline(never)]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        let (mut frame, written) = self.receive.pop()?;
        if !(HEADER + MIN_FRAME..=HEADER + MAX_FRAME).contains(&written) {
            pool.give(frame);
            return Some(Arrival::Malformed);
        }
        frame.set_len(written - HEADER);
        // Programs on raw packets count on the card for this.
        let checksums =
            if offload::verify(&frame) { Checksums::Good } else { Checksums::Unchecked };
        Some(Arrival::Frame(frame, checksums))
    }

    #[inline]
    fn has_room(&mut self, _: usize) -> bool {
        self.transmit.queue.room() > 0
    }

    /// The checksum reads every byte anyway, so later parts are copied into the first.
    #[inline]
    fn push(&mut self, pool: &mut Pool, _: usize, mut parts: impl ExactSizeIterator<Item = Frame>) {
        let mut frame = parts.next().expect("it is sendable");
        for part in parts {
            let end = frame.len();
            frame.set_len(end + part.len());
            frame[end..].copy_from_slice(&part);
            pool.give(part);
        }
        self.send(pool, frame);
    }

    #[inline(never)]
    fn drain(&mut self, pool: &mut Pool) {
        self.transmit.queue.announce();
        while let Some((frame, _)) = self.transmit.pop() {
            pool.give(frame);
        }
    }

    #[inline(never)]
    fn refill(&mut self, pool: &mut Pool) {
        let Lane { queue, frames } = &mut self.receive;
        if queue.room() < REFILL_BATCH {
            return;
        }
        for _ in 0..pool.idle().saturating_sub(TRANSMIT_RESERVE).min(queue.room()) {
            let Some(frame) = pool.take() else { break };
            let token = queue.add(&[], &with_header(pool, &frame, BUFFER_SIZE));
            frames[token] = Some(frame);
        }
        queue.announce();
    }

    fn arm(&mut self) {
        self.receive.queue.arm();
    }

    fn disarm(&mut self) {
        self.receive.queue.disarm();
    }

    fn held(&self) -> usize {
        self.receive.frames.iter().chain(&self.transmit.frames).flatten().count()
    }
}

#[cfg(test)]
mod tests;

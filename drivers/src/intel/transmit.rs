//! A virtual function's transmit ring, with advanced data and context descriptors.

use super::offload::{Offload, Transport};
use super::vf::{Block, DESCRIPTOR_SIZE, Model, TAIL, Unresponsive};
use crate::hal::{Clock, Dma, Mmio};
use alloc::collections::VecDeque;
use core::sync::atomic::{Ordering, fence};

/// The shortest frame that the card can pad and send.
pub const MIN_FRAME: usize = 17;
/// The most buffers in one frame.
pub const MAX_PARTS: usize = 16;

/// TDWBAL, within the transmit block.
const HEAD_WRITE_BACK: usize = 0x38;

// A descriptor's third dword.
const CONTEXT: u32 = 0b10 << 20 | 1 << 29;
const DATA: u32 = 0b11 << 20 | 1 << 29;
const END_OF_PACKET: u32 = 1 << 24;
const INSERT_FCS: u32 = 1 << 25;
const REPORT_STATUS: u32 = 1 << 27;
const CONTEXT_IPV4: u32 = 1 << 10;
const CONTEXT_TCP: u32 = 1 << 11;

// Its fourth.
const DONE: u32 = 1;
const INSERT_IP_CHECKSUM: u32 = 1 << 8;
const INSERT_TRANSPORT_CHECKSUM: u32 = 1 << 9;
const PAYLOAD_LEN_SHIFT: u32 = 14;

const ETHERNET_HEADER: u32 = 14;

/// The card reports at the end of a burst, and within a long one after about this many descriptors.
const REPORT_EVERY: usize = 32;

/// One buffer of a frame. It is not empty.
#[derive(Debug)]
pub struct Part<B> {
    pub address: u64,
    pub len: u16,
    pub buffer: B,
}

/// Holds a `B` for each buffer that the card may read.
#[derive(Debug)]
pub struct TransmitRing<R, D, B> {
    block: Block<R>,
    ring: D,
    mask: usize,
    check_context: u32,
    /// The oldest descriptor in use.
    head: usize,
    /// An entry for each descriptor in use; a context has no buffer.
    buffers: VecDeque<Option<B>>,
    /// The lengths of the runs of descriptors, from `head` on, whose last the card will mark done.
    runs: VecDeque<u16>,
    /// Descriptors after the last run.
    unreported: usize,
    unannounced: bool,
    /// What the card's context 0 was last set to.
    context: Option<Offload>,
}

impl<R: Mmio, D: Dma, B> TransmitRing<R, D, B> {
    /// Starts the first transmit queue on `entries` descriptors, a power of two from 8 to 4096.
    pub fn new(
        model: &Model,
        registers: R,
        ring: D,
        entries: usize,
        clock: &impl Clock,
    ) -> Result<Self, Unresponsive> {
        let block = Block { registers, start: model.transmit_block };
        block.set_ring(&ring, entries, clock)?;
        // It survives a reset, and would replace the done bits.
        block.write(HEAD_WRITE_BACK, 0);
        block.enable(8, 1, clock)?;
        Ok(Self {
            block,
            ring,
            mask: entries - 1,
            check_context: model.check_context,
            head: 0,
            buffers: VecDeque::with_capacity(entries),
            runs: VecDeque::with_capacity(entries),
            unreported: 0,
            unannounced: false,
            context: None,
        })
    }

    /// How many buffers the ring holds.
    pub fn held(&self) -> usize {
        self.buffers.iter().flatten().count()
    }

    /// Whether a frame of `parts` buffers fits, with the context that it may need.
    #[inline]
    pub fn has_room(&self, parts: usize) -> bool {
        self.buffers.len() + parts < self.mask
    }

    /// Queues a frame of `len` bytes, which leaves after [`announce`](Self::announce). There must be room.
    #[inline]
    pub fn push(
        &mut self,
        len: usize,
        offload: Option<Offload>,
        parts: impl ExactSizeIterator<Item = Part<B>>,
    ) {
        let count = parts.len();
        assert!((1..=MAX_PARTS).contains(&count) && self.has_room(count));
        let options = (len as u32) << PAYLOAD_LEN_SHIFT | self.select(offload);
        for (index, part) in parts.enumerate() {
            let end = if index + 1 == count { END_OF_PACKET } else { 0 };
            let command = DATA | INSERT_FCS | end | u32::from(part.len);
            self.append(part.address, command, options, Some(part.buffer));
        }
        self.unannounced = true;
        if self.unreported >= REPORT_EVERY {
            self.end_run();
        }
    }

    /// Sends the queued frames, with one register write if there are any.
    pub fn announce(&mut self) {
        if core::mem::take(&mut self.unannounced) {
            self.end_run();
            fence(Ordering::Release);
            self.block.write(TAIL, self.slot(self.buffers.len()) as u32);
        }
    }

    /// Passes on the buffers that the card has finished reading, oldest first. Touches no register.
    #[inline]
    pub fn reclaim(&mut self, mut release: impl FnMut(B)) {
        while let Some(run) = self.runs.front().copied().map(usize::from) {
            let status: u32 = self.ring.read(self.slot(run - 1) * DESCRIPTOR_SIZE + 12);
            if status & DONE == 0 {
                return;
            }
            fence(Ordering::Acquire);
            self.runs.pop_front();
            self.head = self.slot(run);
            self.buffers.drain(..run).flatten().for_each(&mut release);
        }
    }

    /// Sets the card's context if it differs, and returns the options of the frame's descriptors.
    #[inline]
    fn select(&mut self, offload: Option<Offload>) -> u32 {
        let Some(wanted) = offload else { return 0 };
        if self.context != offload {
            self.context = offload;
            let lengths = ETHERNET_HEADER << 9 | u32::from(wanted.ip_header_len);
            let tcp = if wanted.transport == Some(Transport::Tcp) { CONTEXT_TCP } else { 0 };
            self.append(lengths.into(), CONTEXT | CONTEXT_IPV4 | tcp, 0, None);
        }
        let transport = if wanted.transport.is_some() { INSERT_TRANSPORT_CHECKSUM } else { 0 };
        self.check_context | INSERT_IP_CHECKSUM | transport
    }

    #[inline]
    fn append(&mut self, first: u64, command: u32, options: u32, buffer: Option<B>) {
        let second = u64::from(options) << 32 | u64::from(command);
        self.ring.write(self.slot(self.buffers.len()) * DESCRIPTOR_SIZE, [first, second]);
        self.buffers.push_back(buffer);
        self.unreported += 1;
    }

    /// Asks for a report on the newest descriptor, which ends a frame and which the card has not seen.
    fn end_run(&mut self) {
        if self.unreported > 0 {
            let command = self.slot(self.buffers.len() - 1) * DESCRIPTOR_SIZE + 8;
            self.ring.write(command, self.ring.read::<u32>(command) | REPORT_STATUS);
            self.runs.push_back(core::mem::take(&mut self.unreported) as u16);
        }
    }

    #[inline]
    fn slot(&self, from_head: usize) -> usize {
        (self.head + from_head) & self.mask
    }
}

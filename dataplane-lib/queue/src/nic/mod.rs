//! A VNIC's queue pair.

pub use crate::buffers::Frame;
pub use arrakis_drivers::intel::transmit::MAX_PARTS;

use crate::buffers::Pool;
use crate::host::{self, OwnedHandle};
use crate::link::{Checksums, Link, MAX_FRAME};
use crate::memory::{Mapper, Mapping, Pinned, Region};
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::control::{Enforcer, NicModel, Source};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle};
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::intel::offload::{Offload, ipv4_frame_len};
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{MIN_FRAME, Part, TransmitRing};
use arrakis_drivers::intel::vf::{DESCRIPTOR_SIZE, Interrupt, Model};
use core::net::IpAddr;

const RECEIVE_ENTRIES: usize = 2048;
const TRANSMIT_ENTRIES: usize = 512;
/// Both rings full, and some for the application to hold.
const BUFFERS: usize = RECEIVE_ENTRIES + TRANSMIT_ENTRIES + 512;
/// The receive ring is deep, so topping it up can wait until one register write serves this many.
const REFILL_BATCH: usize = 64;
/// Buffers that refilling leaves, so that there is always one to answer with.
const TRANSMIT_RESERVE: usize = 32;

const RECEIVE_RING: usize = RECEIVE_ENTRIES * DESCRIPTOR_SIZE;
const TRANSMIT_RING: usize = TRANSMIT_ENTRIES * DESCRIPTOR_SIZE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub received: u64,
    pub sent: u64,
    /// Buffers that the card filled with no whole, sound frame.
    pub malformed: u64,
    /// Outgoing frames that found no room, or had an impossible length.
    pub dropped: u64,
}

/// A virtual function's first queue pair, with its buffers and its doorbell. It pins 6 MiB.
#[derive(Debug)]
pub struct Nic {
    receive: ReceiveRing<Window, Region, Frame>,
    transmit: TransmitRing<Window, Region, Frame>,
    interrupt: Interrupt<Window>,
    mac: [u8; 6],
    counters: Counters,
    /// Where a frame that will be dropped is written.
    scratch: Box<[u8]>,
    // In the order of teardown: the function stops before its memory goes.
    filter: Option<OwnedHandle>,
    doorbell: OwnedHandle,
    function: Mapping,
    _rings: Pinned,
    pool: Pool,
}

impl Nic {
    /// Takes a function for one of the grant's addresses, and lets it carry all that the grant covers.
    pub fn open(
        address: IpAddr,
        mapper: &mut impl Mapper,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        let (peers, services) = (Vec::new(), Vec::new());
        let everything = Filter { receive: true, transmit: true, protocol: None, peers, services };
        let filter = host::create_filter(everything)?;
        let mut nic = Self::unfiltered(address, mapper, clock)?;
        nic.assign_filter(filter.handle())?;
        nic.filter = Some(filter);
        Ok(nic)
    }

    /// Takes a function that receives nothing until [`assign_filter`](Self::assign_filter).
    pub fn unfiltered(
        address: IpAddr,
        mapper: &mut impl Mapper,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        let (vnic, info) = host::create_vnic(address)?;
        let doorbell = host::create_doorbell(Source::Queue { vic: info.handle, queue: 0 })?;
        let pool = Pool::new(Pinned::new(BUFFERS * BUFFER_SIZE, mapper)?, BUFFERS);
        let rings = Pinned::new(RECEIVE_RING + TRANSMIT_RING, mapper)?;
        let function = Mapping::new(vnic, info.registers_len as usize, mapper)?;
        let model = match info.model {
            NicModel::Intel82576 => &Model::INTEL_82576,
        };
        Self::start(model, info.mac, function, doorbell, rings, pool, clock)
    }

    #[allow(unsafe_code)]
    fn start(
        model: &Model,
        mac: [u8; 6],
        function: Mapping,
        doorbell: OwnedHandle,
        rings: Pinned,
        pool: Pool,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        // SAFETY: the windows go into the value that owns their mappings, and never leave it.
        let (registers, receive, transmit) = unsafe {
            (
                function.window(0, function.len()),
                rings.region(0, RECEIVE_RING),
                rings.region(RECEIVE_RING, TRANSMIT_RING),
            )
        };
        Ok(Self {
            interrupt: Interrupt::new(model, registers),
            receive: ReceiveRing::new(model, registers, receive, RECEIVE_ENTRIES, clock)
                .map_err(|_| Error::Device)?,
            transmit: TransmitRing::new(model, registers, transmit, TRANSMIT_ENTRIES, clock)
                .map_err(|_| Error::Device)?,
            mac,
            counters: Counters::default(),
            scratch: alloc::vec![0; MAX_FRAME].into(),
            filter: None,
            doorbell,
            function,
            _rings: rings,
            pool,
        })
    }

    pub fn assign_filter(&mut self, filter: Handle) -> Result<Enforcer, Error> {
        let enforcer = host::assign_filter(self.function.handle(), 0, filter)?;
        // Not sooner: QEMU holds early frames until a ring has room, and drops those that no filter wants.
        self.refill();
        Ok(enforcer)
    }

    /// Rings when a frame arrives while the NIC is [armed](Self::arm).
    pub fn doorbell(&self) -> Handle {
        self.doorbell.handle()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Whether the card has filled a buffer. Reads one word of memory.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.receive.has_frame()
    }

    /// Makes later frames ring the doorbell; check [`has_frames`](Self::has_frames) afterwards, before
    /// sleeping. Arming an armed NIC costs nothing.
    pub fn arm(&mut self) {
        self.interrupt.arm();
    }

    pub fn disarm(&mut self) {
        self.interrupt.disarm();
    }

    /// A buffer to fill and [`send`](Self::send), holding `len` stale bytes.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Option<Frame> {
        if self.pool.idle() == 0 {
            self.drain();
        }
        let mut frame = self.pool.take()?;
        frame.set_len(len);
        Some(frame)
    }

    /// Whether a frame of `parts` buffers fits. If the ring is full, this starts its frames on their way.
    #[inline]
    pub fn has_room(&mut self, parts: usize) -> bool {
        if !self.transmit.has_room(parts) {
            self.drain();
        }
        self.transmit.has_room(parts)
    }

    /// Queues one frame made of `parts` without copying them, and returns whether it did. Received
    /// buffers will do. Checksums are as for [`Link::transmit`], if the first part holds the headers.
    ///
    /// A frame that finds no room or fails [`is_sendable`] is dropped. Either way `parts` is left empty.
    #[inline]
    pub fn send(&mut self, parts: &mut Vec<Frame>) -> bool {
        let offload = self.prepare(parts);
        self.enqueue(offload, parts.drain(..))
    }

    /// [`send`](Self::send) for a frame in one buffer.
    #[inline]
    pub fn send_one(&mut self, frame: Frame) -> bool {
        let mut parts = [frame];
        let offload = self.prepare(&mut parts);
        self.enqueue(offload, parts.into_iter())
    }

    /// The length and offload of a frame that can be queued.
    #[inline]
    fn prepare(&mut self, parts: &mut [Frame]) -> Option<(usize, Option<Offload>)> {
        // A received frame may be padded, and padding must stay out of the checksum.
        if let [frame] = parts
            && let Some(len) = ipv4_frame_len(frame).filter(|&len| len < frame.len())
        {
            frame.set_len(len);
        }
        let len = parts.iter().map(|part| part.len()).sum();
        let sendable = is_sendable(parts) && self.has_room(parts.len());
        sendable.then(|| (len, Offload::prepare(&mut parts[0], len)))
    }

    #[inline]
    fn enqueue(
        &mut self,
        prepared: Option<(usize, Option<Offload>)>,
        parts: impl ExactSizeIterator<Item = Frame>,
    ) -> bool {
        let Some((len, offload)) = prepared else {
            parts.for_each(|frame| self.pool.give(frame));
            self.counters.dropped += 1;
            return false;
        };
        let describe = |buffer: Frame| Part {
            address: self.pool.device_address(&buffer),
            len: buffer.len() as u16,
            buffer,
        };
        self.transmit.push(len, offload, parts.map(describe));
        self.counters.sent += 1;
        true
    }

    /// Sends what is queued, and takes back the buffers of what has left.
    fn drain(&mut self) {
        self.transmit.announce();
        self.transmit.reclaim(|frame| self.pool.give(frame));
    }

    fn refill(&mut self) {
        let spare = self.pool.idle().saturating_sub(TRANSMIT_RESERVE);
        for _ in 0..spare.min(self.receive.room()) {
            let Some(frame) = self.pool.take() else { break };
            self.receive.post(self.pool.device_address(&frame), frame);
        }
        self.receive.announce();
    }
}

/// Whether `parts` make a frame that the card can send: up to [`MAX_PARTS`], none of them empty, with a
/// length that Ethernet allows.
#[inline]
pub fn is_sendable(parts: &[Frame]) -> bool {
    (MIN_FRAME..=MAX_FRAME).contains(&parts.iter().map(|part| part.len()).sum())
        && parts.len() <= MAX_PARTS
        && parts.iter().all(|part| !part.is_empty())
}

impl Link for Nic {
    type Frame = Frame;

    fn mac(&self) -> [u8; 6] {
        self.mac
    }

    #[inline]
    fn receive(&mut self) -> Option<(Frame, Checksums)> {
        loop {
            match self.receive.receive()? {
                (mut frame, Received::Frame { len, verified }) => {
                    frame.set_len(len);
                    self.counters.received += 1;
                    let checksums = if verified { Checksums::Good } else { Checksums::Unchecked };
                    return Some((frame, checksums));
                }
                (frame, Received::Unusable) => {
                    self.counters.malformed += 1;
                    self.pool.give(frame);
                }
            }
        }
    }

    #[inline]
    fn recycle(&mut self, frame: Frame) {
        self.pool.give(frame);
    }

    #[inline]
    fn can_transmit(&mut self) -> bool {
        if self.pool.idle() == 0 {
            self.drain();
        }
        self.has_room(1) && self.pool.idle() > 0
    }

    #[inline]
    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let Some(mut frame) = self.allocate(len) else {
            self.counters.dropped += 1;
            return fill(&mut self.scratch[..len]);
        };
        let result = fill(&mut frame);
        self.send_one(frame);
        result
    }

    #[inline]
    fn flush(&mut self) {
        self.drain();
        if self.receive.room() >= REFILL_BATCH {
            self.refill();
        }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        self.pool.write_off(self.receive.held() + self.transmit.held());
    }
}

#[cfg(test)]
mod tests;

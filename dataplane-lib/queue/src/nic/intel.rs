//! An Intel virtual function's first queue pair.

use super::card::{Arrival, Card};
use crate::buffers::{Frame, Pool};
use crate::host::OwnedHandle;
use crate::link::Checksums;
use crate::memory::{Mapper, Mapping, Pinned, Region};
use arrakis_abi::Error;
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{Part, TransmitRing};
use arrakis_drivers::intel::vf::{DESCRIPTOR_SIZE, Interrupt, Model};

pub(super) const RECEIVE_ENTRIES: usize = 2048;
pub(super) const TRANSMIT_ENTRIES: usize = 512;
/// Both rings full, and some for the application to hold.
pub(super) const BUFFERS: usize = RECEIVE_ENTRIES + TRANSMIT_ENTRIES + 512;
/// The receive ring is deep, so topping it up can wait until one register write serves this many.
const REFILL_BATCH: usize = 64;
/// Buffers that refilling leaves, so that there is always one to answer with.
const TRANSMIT_RESERVE: usize = 32;

pub(super) const RECEIVE_RING: usize = RECEIVE_ENTRIES * DESCRIPTOR_SIZE;
pub(super) const TRANSMIT_RING: usize = TRANSMIT_ENTRIES * DESCRIPTOR_SIZE;

#[derive(Debug)]
pub(super) struct Intel {
    receive: ReceiveRing<Window, Region, Frame>,
    transmit: TransmitRing<Window, Region, Frame>,
    interrupt: Interrupt<Window>,
    // In the order of teardown: the function stops before its memory goes.
    _function: Mapping,
    _rings: Pinned,
}

impl Intel {
    /// Pins 6 MiB.
    pub fn open(
        model: &Model,
        vnic: OwnedHandle,
        registers_len: usize,
        mapper: &mut impl Mapper,
        clock: &impl Clock,
    ) -> Result<(Self, Pool), Error> {
        let pool = Pool::new(Pinned::new(BUFFERS * BUFFER_SIZE, mapper)?, BUFFERS);
        let rings = Pinned::new(RECEIVE_RING + TRANSMIT_RING, mapper)?;
        let function = Mapping::new(vnic, registers_len, mapper)?;
        Ok((Self::start(model, function, rings, clock)?, pool))
    }

    #[allow(unsafe_code)]
    pub fn start(
        model: &Model,
        function: Mapping,
        rings: Pinned,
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
            _function: function,
            _rings: rings,
        })
    }
}

impl Card for Intel {
    #[inline]
    fn has_frames(&self) -> bool {
        self.receive.has_frame()
    }

    #[inline]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        Some(match self.receive.receive()? {
            (mut frame, Received::Frame { len, verified }) => {
                frame.set_len(len);
                Arrival::Frame(frame, if verified { Checksums::Good } else { Checksums::Unchecked })
            }
            (frame, Received::Unusable) => {
                pool.give(frame);
                Arrival::Malformed
            }
        })
    }

    #[inline]
    fn has_room(&mut self, parts: usize) -> bool {
        self.transmit.has_room(parts)
    }

    #[inline]
    fn push(&mut self, pool: &mut Pool, len: usize, parts: impl ExactSizeIterator<Item = Frame>) {
        let mut parts = parts.peekable();
        let offload = parts.peek_mut().and_then(|first| Offload::prepare(first, len));
        let describe = |buffer: Frame| Part {
            address: pool.device_address(&buffer),
            len: buffer.len() as u16,
            buffer,
        };
        self.transmit.push(len, offload, parts.map(describe));
    }

    fn drain(&mut self, pool: &mut Pool) {
        self.transmit.announce();
        self.transmit.reclaim(|frame| pool.give(frame));
    }

    #[inline]
    fn refill(&mut self, pool: &mut Pool) {
        if self.receive.room() < REFILL_BATCH {
            return;
        }
        let spare = pool.idle().saturating_sub(TRANSMIT_RESERVE);
        for _ in 0..spare.min(self.receive.room()) {
            let Some(frame) = pool.take() else { break };
            self.receive.post(pool.device_address(&frame), frame);
        }
        self.receive.announce();
    }

    fn arm(&mut self) {
        self.interrupt.arm();
    }

    fn disarm(&mut self) {
        self.interrupt.disarm();
    }

    fn held(&self) -> usize {
        self.receive.held() + self.transmit.held()
    }
}

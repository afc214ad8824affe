//! A queue pair of an Intel virtual function.

use super::card::{Arrival, Card};
use super::tails::Tails;
use crate::buffers::{Frame, Pool};
use crate::host;
use crate::link::Checksums;
use crate::memory::{Mapper, Mapping, Pinned, Region};
use alloc::{format, sync::Arc};
use arrakis_abi::console::Stream;
use arrakis_abi::grant::Grant;
use arrakis_abi::{Error, PAGE_SIZE};
use arrakis_drivers::hal::{Clock, Window};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{MAX_PARTS, Part, TransmitRing};
use arrakis_drivers::intel::vf::{Fault, Interrupt, Model};
use arrakis_drivers::intel::watch::{Epoch, Watch};
use core::{cell::Cell, time::Duration};

pub(super) const RECEIVE_ENTRIES: usize = 2048;
pub(super) const TRANSMIT_ENTRIES: usize = 512;
/// Both rings full, and some for the application to hold.
pub(super) const BUFFERS: usize = RECEIVE_ENTRIES + TRANSMIT_ENTRIES + 512;
/// The receive ring is deep, so topping it up can wait until one register write serves this many.
const REFILL_BATCH: usize = 64;
/// Buffers that refilling leaves, so that there is always one to answer with.
const TRANSMIT_RESERVE: usize = 32;
/// A program that never sleeps checks on the function after this many looks at an empty ring.
const IDLE_LOOKS: u32 = 1 << 16;

type Receive = ReceiveRing<Window, Region, Frame, RECEIVE_ENTRIES>;
type Transmit = TransmitRing<Window, Region, Frame, TRANSMIT_ENTRIES>;
pub(super) const RINGS: usize = (Receive::LEN + Transmit::LEN).next_multiple_of(PAGE_SIZE);

/// Gives monotonic nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now(pub fn() -> u64);

impl Clock for Now {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.0())
    }
}

/// What a function's queue pairs share. It goes back with the last clone.
#[derive(Clone, Debug)]
pub(super) struct Function {
    model: &'static Model,
    pub clock: Now,
    watch: Watch<Window>,
    registers: Window,
    mapping: Arc<Mapping>,
}

fn say(what: impl core::fmt::Display) {
    _ = host::console_write(Stream::Log, format!("the VNIC {what}\n").as_bytes());
}

/// Names the cause for the operator, since the error cannot.
fn cannot_start(fault: Fault) -> Error {
    say(format_args!("cannot start: {fault}"));
    Error::Device
}

impl Function {
    #[allow(unsafe_code)]
    pub fn new(
        model: &'static Model,
        mapping: Mapping,
        mac: [u8; 6],
        clock: Now,
    ) -> Result<Self, Error> {
        // SAFETY: the window goes only into values that hold a clone of this one.
        let registers = unsafe { mapping.window(0, mapping.len()) };
        let watch = Watch::start(model, registers, mac, &clock).map_err(cannot_start)?;
        Ok(Self { model, clock, watch, registers, mapping: Arc::new(mapping) })
    }

    /// If this fails, IPv4 still works, and so does IPv6 with a peer that has heard from us.
    pub fn listen(&mut self, grants: impl Iterator<Item = Grant>) {
        let addresses = grants.flat_map(|grant| grant.addresses);
        let addresses = addresses.filter_map(|address| Some(address.ipv6?.ip));
        if let Err(fault) = self.watch.listen(addresses, &self.clock) {
            say(format_args!("cannot be found by IPv6: {fault}"));
        }
    }

    pub fn queues(&self) -> u16 {
        self.watch.queues()
    }

    /// Reads a register, and waits for the physical function if there has been a reset.
    pub fn check(&self) -> Result<(), Fault> {
        self.watch.check(&self.clock)
    }
}

#[derive(Debug)]
pub(super) struct Intel {
    receive: Receive,
    transmit: Transmit,
    interrupt: Interrupt<Window>,
    /// When the rings were last started, and how that went. `None` if they must be again.
    started: Option<(Epoch, Result<(), Fault>)>,
    idle_looks: Cell<u32>,
    /// What the operator was last told.
    health: Cell<Result<(), Fault>>,
    has_been_wild: bool,
    /// If the registers have been given out.
    tails: Option<Arc<Tails>>,
    // In the order of teardown: the function stops before its memory goes.
    pub function: Function,
    _rings: Pinned,
}

impl Intel {
    /// Pins 6 MiB.
    pub fn open(
        function: Function,
        queue: u16,
        mapper: &mut impl Mapper,
    ) -> Result<(Self, Pool), Error> {
        let pool = Pool::new(Pinned::new(BUFFERS * BUFFER_SIZE, mapper)?, BUFFERS);
        Ok((Self::start(function, queue, Pinned::new(RINGS, mapper)?)?, pool))
    }

    #[allow(unsafe_code)]
    pub fn start(function: Function, queue: u16, rings: Pinned) -> Result<Self, Error> {
        // SAFETY: the windows go into the value that owns their mapping, and never leave it.
        let (receive, transmit) =
            unsafe { (rings.region(0, Receive::LEN), rings.region(Receive::LEN, Transmit::LEN)) };
        let Function { model, registers, ref clock, ref watch, .. } = function;
        Ok(Self {
            started: Some((watch.epoch(), Ok(()))),
            interrupt: Interrupt::new(model, registers, queue),
            receive: Receive::new(model, registers, queue, receive, clock).map_err(cannot_start)?,
            transmit: Transmit::new(model, registers, queue, transmit, clock)
                .map_err(cannot_start)?,
            idle_looks: Cell::new(0),
            health: Cell::new(Ok(())),
            has_been_wild: false,
            tails: None,
            function,
            _rings: rings,
        })
    }

    pub fn share(&mut self) -> Option<(Arc<Tails>, super::Interrupt)> {
        if self.tails.is_some() {
            return None;
        }
        let offsets = [self.transmit.tail_register(), self.receive.tail_register()];
        let tails = self.tails.insert(Arc::new(Tails::new(self.function.mapping.clone(), offsets)));
        let (registers, function) = (self.interrupt.lend(), self.function.clone());
        Some((tails.clone(), super::Interrupt { registers, function }))
    }

    /// Notes a look at an empty ring, and returns whether the rings must be started again.
    #[inline]
    fn idle(&self) -> bool {
        self.idle_looks.set(self.idle_looks.get() + 1);
        if self.idle_looks.get() == IDLE_LOOKS {
            _ = self.check();
        }
        self.started.is_none_or(|(epoch, _)| epoch != self.function.watch.epoch())
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.note_checked(self.function.check())
    }

    /// Returns whether both the function and these rings are in service.
    pub fn note_checked(&self, health: Result<(), Fault>) -> Result<(), Fault> {
        self.idle_looks.set(0);
        self.note(health.and(self.started.map_or(Ok(()), |(_, outcome)| outcome)));
        self.health.get()
    }

    fn note(&self, health: Result<(), Fault>) {
        match health {
            _ if self.health.replace(health) == health => {}
            Ok(()) => say("carries traffic again"),
            Err(fault) => say(format_args!("carries no traffic: {fault}")),
        }
    }

    /// Frames that had not left are lost, as on a wire.
    #[cold]
    fn restart(&mut self, pool: &mut Pool) {
        if self.tails.as_ref().is_some_and(|tails| !tails.cancel()) {
            // The next look tries again.
            return;
        }
        let Function { model, ref clock, ref watch, .. } = self.function;
        let epoch = watch.epoch();
        self.interrupt.restore(model);
        let received = self.receive.restart(clock, |frame| pool.give(frame));
        let outcome =
            received.and_then(|()| self.transmit.restart(clock, |frame| pool.give(frame)));
        self.started = Some((epoch, outcome));
        self.note(outcome);
        self.refill(pool);
    }
}

impl Card for Intel {
    #[inline]
    fn has_frames(&self) -> bool {
        self.receive.has_frame() || self.idle()
    }

    #[inline]
    fn receive(&mut self, pool: &mut Pool) -> Option<Arrival> {
        match self.receive.receive() {
            Some((mut frame, Received::Frame { len, verified })) => {
                frame.set_len(len);
                Some(Arrival::Frame(
                    frame,
                    if verified { Checksums::Good } else { Checksums::Unchecked },
                ))
            }
            Some((frame, unusable)) => {
                if unusable == Received::Wild && !core::mem::replace(&mut self.has_been_wild, true)
                {
                    say(
                        "dropped a frame: its descriptor has an impossible length; later ones are only counted",
                    );
                }
                pool.give(frame);
                Some(Arrival::Malformed)
            }
            None => {
                if self.idle() {
                    self.restart(pool);
                }
                None
            }
        }
    }

    #[inline]
    fn has_room(&mut self, parts: usize) -> bool {
        self.transmit.has_room(parts)
    }

    #[inline]
    fn push(&mut self, pool: &mut Pool, len: usize, parts: impl ExactSizeIterator<Item = Frame>) {
        let mut parts = parts.peekable();
        let offload = parts.peek_mut().and_then(|first| Offload::checksums(first, len));
        let describe = |buffer: Frame| Part {
            address: pool.device_address(&buffer),
            len: buffer.len() as u16,
            buffer,
        };
        self.transmit.push(len, offload.unwrap_or(Offload::NONE), parts.map(describe));
    }

    #[inline]
    fn push_summed(&mut self, pool: &mut Pool, buffer: Frame) {
        let (address, len) = (pool.device_address(&buffer), buffer.len());
        self.transmit.push(
            len,
            Offload::NONE,
            [Part { address, len: len as u16, buffer }].into_iter(),
        );
    }

    fn drain(&mut self, pool: &mut Pool) {
        match &self.tails {
            None => self.transmit.announce(),
            Some(tails) => {
                tails.transmit.put_off(self.transmit.seal());
                if !self.transmit.has_room(MAX_PARTS) {
                    // Nobody else can flush meanwhile.
                    _ = tails.write();
                }
            }
        }
        if let Err(fault) = self.transmit.reclaim(|frame| pool.give(frame))
            && self.started.take_if(|(_, outcome)| outcome.is_ok()).is_some()
        {
            self.note(Err(fault));
        }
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
            self.idle_looks.set(0);
        }
        match &self.tails {
            None => self.receive.announce(),
            Some(tails) => tails.receive.put_off(self.receive.seal()),
        }
    }

    fn arm(&mut self) {
        self.interrupt.arm();
        _ = self.check();
    }

    fn disarm(&mut self) {
        if self.tails.is_none() {
            self.interrupt.disarm();
        }
    }

    fn held(&self) -> usize {
        self.receive.held() + self.transmit.held()
    }
}

impl Drop for Intel {
    /// If the function lives on, it must not reach for memory that has gone.
    fn drop(&mut self) {
        if Arc::strong_count(&self.function.mapping) > 1 {
            _ = self.receive.stop(&self.function.clock);
            _ = self.transmit.stop(&self.function.clock);
        }
    }
}

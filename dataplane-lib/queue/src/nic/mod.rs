//! A VNIC's queue pair, whatever is behind it.

mod card;
mod diagnosis;
mod intel;
mod interrupt;
mod linked;
mod queues;
mod ring;
mod tails;
mod virtio;

pub use crate::buffers::Frame;
pub use arrakis_drivers::intel::transmit::MAX_PARTS;
pub use diagnosis::Decoy;
pub use interrupt::{Armed, Interrupt};
pub use queues::MoreQueues;
pub use tails::Tails;

use crate::buffers::Pool;
use crate::host::{self, OwnedHandle};
use crate::link::{Checksums, Link, MAX_FRAME};
use crate::memory::Mapper;
use crate::throttle::Throttle;
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::control::{Enforcer, NicModel, Reply, Request, Source, VnicInfo, earlier};
use arrakis_abi::filter::Filter;
use arrakis_abi::grant::Rate;
use arrakis_abi::{Error, Handle, meter};
use arrakis_drivers::hal::Clock;
use arrakis_drivers::intel::offload::ipv4_frame_len;
use arrakis_drivers::intel::transmit::MIN_FRAME;
use card::{Arrival, Backend, Card};
use core::net::IpAddr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub received: u64,
    pub sent: u64,
    /// Buffers that the card filled with no whole, sound frame.
    pub malformed: u64,
    /// Outgoing frames that found no room, or had an impossible length.
    pub dropped: u64,
}

/// One of a VNIC's queue pairs, with its buffers and its doorbell.
#[derive(Debug)]
pub struct Nic {
    vnic: Handle,
    queue: u16,
    mac: [u8; 6],
    counters: Counters,
    /// Where a frame that will be dropped is written.
    scratch: Box<[u8]>,
    /// `None` where the rate is another's to enforce.
    throttle: Option<Throttle>,
    /// One more buffer is known to fit. Each layer above asks, and only queueing a frame can change that.
    has_room_for_one: bool,
    /// Monotonic nanoseconds.
    now: fn() -> u64,
    // In the order of teardown: the card stops before its buffers go.
    filter: Option<OwnedHandle>,
    doorbell: OwnedHandle,
    card: Backend,
    pool: Pool,
}

impl Nic {
    /// Takes a VNIC for one of the grant's addresses, and lets it carry all that the grant covers.
    pub fn open<C: Clock + Default>(
        address: IpAddr,
        mapper: &mut impl Mapper,
        clock: &C,
    ) -> Result<Self, Error> {
        let replies = host::batch(&[
            Request::CreateVnic { address },
            Request::CreateDoorbell(Source::Queue { vic: earlier(0), queue: 0 }),
            Request::CreateFilter(Filter::EVERYTHING),
            Request::AssignFilter { vnic: earlier(0), queue: 0, filter: earlier(2) },
        ])?;
        let [Reply::Vnic(info), Reply::Handle(doorbell), Reply::Handle(filter), _] = replies[..]
        else {
            return Err(Error::Unsupported);
        };
        let [vnic, doorbell, filter] = [info.handle, doorbell, filter].map(OwnedHandle::new);
        let mut nic = Self::start(vnic, &info, doorbell, mapper, clock)?;
        nic.filter = Some(filter);
        nic.flush();
        Ok(nic)
    }

    /// Drives a VNIC that the caller has taken, with the doorbell of its first queue. It has no buffers to
    /// receive in until [`assign_filter`](Self::assign_filter) or a [`flush`](Link::flush).
    pub fn start<C: Clock + Default>(
        vnic: OwnedHandle,
        info: &VnicInfo,
        doorbell: OwnedHandle,
        mapper: &mut impl Mapper,
        _clock: &C,
    ) -> Result<Self, Error> {
        let now = || C::default().now().as_nanos() as u64;
        let (card, pool) = Backend::open(vnic, info, mapper, now)?;
        let mut nic = Self::new(info.handle, info.mac, doorbell, card, pool);
        nic.now = now;
        if info.model != NicModel::Mediated {
            nic.throttle = Some(Throttle::open(meter::NETWORK, mapper)?);
        }
        Ok(nic)
    }

    fn new(vnic: Handle, mac: [u8; 6], doorbell: OwnedHandle, card: Backend, pool: Pool) -> Self {
        Self {
            vnic,
            queue: 0,
            mac,
            counters: Counters::default(),
            scratch: alloc::vec![0; MAX_FRAME].into(),
            throttle: None,
            has_room_for_one: false,
            now: || 0,
            filter: None,
            doorbell,
            card,
            pool,
        }
    }

    /// Limits what it sends, to no more than the grant's rate.
    pub fn set_rate(&mut self, rate: Rate) -> Result<Enforcer, Error> {
        let enforcer = host::set_rate(self.vnic, rate)?;
        self.throttle.iter().for_each(|throttle| throttle.set(rate));
        Ok(enforcer)
    }

    pub fn assign_filter(&mut self, filter: Handle) -> Result<Enforcer, Error> {
        let enforcer = host::assign_filter(self.vnic, self.queue, filter)?;
        // Not sooner: QEMU holds early frames until a ring has room, and drops those that no filter wants.
        self.card.refill(&mut self.pool);
        Ok(enforcer)
    }

    /// Rings when a frame arrives while the NIC is [armed](Self::arm).
    pub fn doorbell(&self) -> Handle {
        self.doorbell.handle()
    }

    pub fn handle(&self) -> Handle {
        self.vnic
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Whether [`receive`](Link::receive) has work: a filled buffer, or a reset to recover from.
    #[inline]
    pub fn has_frames(&self) -> bool {
        self.card.has_frames()
    }

    /// Makes the next frame ring the doorbell; check [`has_frames`](Self::has_frames) afterwards, before
    /// sleeping. Arm it before every sleep.
    pub fn arm(&mut self) {
        self.card.arm();
    }

    pub fn disarm(&mut self) {
        self.card.disarm();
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

    /// Whether a frame of `parts` buffers fits, and the rate allows it. If the ring is full, this starts
    /// its frames on their way.
    #[inline(always)]
    pub fn has_room(&mut self, parts: usize) -> bool {
        parts == 1 && self.has_room_for_one || self.look_for_room(parts)
    }

    #[inline]
    fn look_for_room(&mut self, parts: usize) -> bool {
        let fits = self.card.has_room(parts) && self.limit().is_none() || self.make_room(parts);
        self.has_room_for_one = fits;
        fits
    }

    #[inline(never)]
    fn make_room(&mut self, parts: usize) -> bool {
        let fits = self.card.has_room(parts) || {
            self.drain();
            self.card.has_room(parts)
        };
        fits && self.limit().is_none_or(|throttle| throttle.held_until((self.now)()).is_none())
    }

    #[inline]
    fn limit(&self) -> Option<&Throttle> {
        self.throttle.as_ref().filter(|throttle| throttle.is_limited())
    }

    /// Queues one frame made of `parts` without copying them, and returns whether it did. Received
    /// buffers will do. Checksums are as for [`Link::transmit`], if the first part holds the headers.
    ///
    /// A frame that finds no room or fails [`is_sendable`] is dropped. Either way `parts` is left empty.
    #[inline]
    pub fn send(&mut self, parts: &mut Vec<Frame>) -> bool {
        let len = self.prepare(parts);
        self.enqueue(len, parts.drain(..))
    }

    /// [`send`](Self::send) for a frame in one buffer.
    #[inline]
    pub fn send_one(&mut self, frame: Frame) -> bool {
        let mut parts = [frame];
        let len = self.prepare(&mut parts);
        self.enqueue(len, parts.into_iter())
    }

    /// [`send_one`](Self::send_one) for a frame that this queue received with good checksums, and whose
    /// changes have left them right. It saves reading the headers.
    #[inline]
    pub fn send_summed(&mut self, frame: Frame) -> bool {
        let len = frame.len();
        if !((MIN_FRAME..=MAX_FRAME).contains(&len) && self.has_room(1)) {
            return self.enqueue(None, [frame].into_iter());
        }
        self.card.push_summed(&mut self.pool, frame);
        self.count_sent(len);
        true
    }

    /// The length of a frame that can be queued.
    #[inline(always)]
    fn prepare(&mut self, parts: &mut [Frame]) -> Option<usize> {
        // A received frame may be padded, and padding must stay out of the checksum.
        if let [frame] = parts
            && let Some(len) = ipv4_frame_len(frame).filter(|&len| len < frame.len())
        {
            frame.set_len(len);
        }
        let len = parts.iter().map(|part| part.len()).sum();
        (is_sendable(parts) && self.has_room(parts.len())).then_some(len)
    }

    #[inline(always)]
    fn enqueue(&mut self, len: Option<usize>, parts: impl ExactSizeIterator<Item = Frame>) -> bool {
        let Some(len) = len else {
            parts.for_each(|frame| self.pool.give(frame));
            self.counters.dropped += 1;
            return false;
        };
        self.card.push(&mut self.pool, len, parts);
        self.count_sent(len);
        true
    }

    #[inline(always)]
    fn count_sent(&mut self, len: usize) {
        self.has_room_for_one = false;
        self.counters.sent += 1;
        if let Some(throttle) = self.limit() {
            throttle.charge((self.now)(), len);
        }
    }

    #[inline(never)]
    fn drain(&mut self) {
        self.card.drain(&mut self.pool);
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
            match self.card.receive(&mut self.pool)? {
                Arrival::Frame(frame, checksums) => {
                    self.counters.received += 1;
                    return Some((frame, checksums));
                }
                Arrival::Malformed => self.counters.malformed += 1,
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

    fn held_until(&self) -> Option<u64> {
        let (now, beyond) = ((self.now)(), self.card.held_until());
        match self.limit() {
            Some(throttle) => throttle.held_until(now),
            None => (beyond > now).then(|| meter::wake_at(now, beyond)),
        }
    }

    #[inline(always)]
    fn transmit<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut frame = self.allocate(len);
        let result = fill(frame.as_deref_mut().unwrap_or_else(|| &mut self.scratch[..len]));
        match frame {
            Some(frame) => _ = self.send_one(frame),
            None => self.counters.dropped += 1,
        }
        result
    }

    #[inline]
    fn flush(&mut self) {
        self.drain();
        self.card.refill(&mut self.pool);
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        self.pool.write_off(self.card.held());
    }
}

#[cfg(test)]
mod tests;

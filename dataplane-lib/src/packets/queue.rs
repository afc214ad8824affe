//! A queue pair, and the packets that pass through it.

use super::link::FilteredNic;
use crate::doorbell::{Source, Wake};
use crate::error::Error;
use crate::rate::Limit;
use crate::report::Published;
use crate::{Enforcer, Refusal};
use arrakis_abi::Handle;
use arrakis_abi::grant::Rate;
use arrakis_queue::link::{Checksums, Link, MAX_FRAME};
use arrakis_queue::nic::{Frame, MAX_PARTS};
use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::time::Duration;
use std::{fmt, iter, ptr};

/// The longest packet, from its Ethernet header on.
pub const MAX_PACKET: usize = MAX_FRAME;
/// The most packets that one [`receive_packets`] gives.
const BURST: usize = 32;

/// A VNIC's receive and transmit rings, and their buffers.
///
/// It takes no locks, so it can move to another thread but not be shared with one.
pub struct Queue {
    pub(crate) link: RefCell<FilteredNic>,
    /// Kept for its capacity.
    parts: Cell<Vec<Frame>>,
    published: RefCell<Published>,
}

impl Queue {
    pub(crate) fn new(link: FilteredNic) -> Self {
        let parts = Cell::new(Vec::with_capacity(MAX_PARTS));
        Self { link: RefCell::new(link), parts, published: RefCell::default() }
    }

    #[inline]
    fn receive(&self) -> Option<Packet<'_>> {
        let (frame, checksums) = self.link.borrow_mut().receive()?;
        Some(Packet {
            frame: Some(frame),
            verified: checksums == Checksums::Good,
            is_summed: false,
            queue: self,
        })
    }

    #[inline]
    fn flush(&self) {
        let mut link = self.link.borrow_mut();
        link.flush();
        let counted = link.nic.counters();
        self.published.borrow_mut().update(|report| {
            (report.packets_received, report.packets_sent) = (counted.received, counted.sent);
            report.packets_malformed = counted.malformed;
            report.packets_dropped = counted.dropped + link.filtered;
        });
    }

    /// Queues one frame without telling the card.
    #[inline]
    fn enqueue<'a>(&self, parts: impl IntoIterator<Item = Packet<'a>>) -> Result<(), Error> {
        let mut parts = parts.into_iter().fuse();
        match (parts.next(), parts.next()) {
            (Some(mut only), None) if ptr::eq(only.queue, self) => {
                let frame = only.frame.take().ok_or(Error::BadPacket)?;
                self.link.borrow_mut().send_one(frame, only.is_summed)
            }
            (first, second) => self.gather(first.into_iter().chain(second).chain(parts)),
        }
    }

    fn gather<'a>(&self, parts: impl Iterator<Item = Packet<'a>>) -> Result<(), Error> {
        let mut frames = self.parts.take();
        let mut foreign = false;
        for mut part in parts {
            if ptr::eq(part.queue, self) {
                frames.extend(part.frame.take());
            } else {
                foreign = true;
            }
        }
        let link = &mut *self.link.borrow_mut();
        let result = if foreign { Err(Error::ForeignPacket) } else { link.admit(&frames) }
            .and_then(|()| link.nic.send(&mut frames).then_some(()).ok_or(Error::BadPacket));
        frames.drain(..).for_each(|frame| link.recycle(frame));
        self.parts.set(frames);
        result
    }
}

impl Limit for Queue {
    fn limit(&self, rate: Rate) -> Result<Enforcer, Refusal> {
        self.link.borrow_mut().nic.set_rate(rate)
    }
}

impl Source for Queue {}

impl Wake for Queue {
    fn has_work(&self) -> bool {
        self.link.borrow().nic.has_frames()
    }

    fn arm(&self) -> (Handle, Option<Duration>) {
        self.flush();
        let nic = &mut self.link.borrow_mut().nic;
        nic.arm();
        (nic.doorbell(), None)
    }

    fn disarm(&self) {
        self.link.borrow_mut().nic.disarm();
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counters = self.link.borrow().nic.counters();
        formatter.debug_struct("Queue").field("counters", &counters).finish_non_exhaustive()
    }
}

/// Bytes in one of a queue's buffers: a whole Ethernet frame, or a part of one to be sent.
///
/// Dropping it gives the buffer back. A program may hold about 500 before receiving suffers.
pub struct Packet<'a> {
    /// Taken when the packet is sent or dropped.
    frame: Option<Frame>,
    verified: bool,
    is_summed: bool,
    queue: &'a Queue,
}

impl Packet<'_> {
    /// Whether the card found the IPv4 header's checksum, and the TCP or UDP one, to be right. If not,
    /// they are wrong or were not checked.
    #[inline]
    pub fn checksums_verified(&self) -> bool {
        self.verified
    }

    /// Promises that those checksums will still be right when the packet is sent, as they are after addresses
    /// or ports change places. A direct Intel card then sends it as it is, padding included, which saves reading
    /// its headers. Other VNICs sum it as usual, and so hide a broken promise.
    ///
    /// It does nothing to a packet whose checksums were not verified, or whose length then changes.
    #[inline]
    pub fn keep_checksums(&mut self) {
        self.is_summed = self.verified;
    }

    /// Changes the length, to at most [`MAX_PACKET`]. New bytes are whatever the buffer last held.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        let frame = self.frame.as_mut().filter(|_| len <= MAX_PACKET).ok_or(Error::BadPacket)?;
        self.is_summed &= len == frame.len();
        frame.set_len(len);
        Ok(())
    }
}

impl Deref for Packet<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.frame.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Packet<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.frame.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for Packet<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(frame) = self.frame.take() {
            self.queue.link.borrow_mut().recycle(frame);
        }
    }
}

impl fmt::Debug for Packet<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Packet").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The next packet that the queue's filters let in, where the card put it. It never blocks.
pub fn receive_packet(queue: &Queue) -> Option<Packet<'_>> {
    receive_packets(queue).next()
}

/// A burst of packets, now at most 32, each taken from the ring as the iterator is advanced.
#[inline]
pub fn receive_packets(queue: &Queue) -> impl Iterator<Item = Packet<'_>> {
    queue.flush();
    iter::from_fn(|| queue.receive()).take(BURST)
}

/// Gives a packet's buffer back, as dropping it does.
pub fn packet_done(packet: Packet<'_>) {
    drop(packet);
}

/// A buffer of `len` bytes to fill and send. They are whatever it last held.
pub fn allocate_packet(queue: &Queue, len: usize) -> Result<Packet<'_>, Error> {
    if len > MAX_PACKET {
        return Err(Error::BadPacket);
    }
    let frame = queue.link.borrow_mut().nic.allocate(len).ok_or(Error::QueueFull)?;
    Ok(Packet { frame: Some(frame), verified: false, is_summed: false, queue })
}

/// Sends one frame, gathered from `parts` without a copy. Received packets can be sent again.
///
/// There are up to 16, none empty, of 17 to [`MAX_PACKET`] bytes in all, and the first holds
/// every header. The card fills in the checksums of IPv4, TCP and UDP, unless they are
/// [kept](Packet::keep_checksums). The buffers return to the queue by themselves, whether or not the frame was sent.
///
/// ```no_run
/// # use dataplane_lib::*;
/// # fn write_headers(_: &mut [u8], _: usize) {}
/// # let queue = create_vnic()?.queue(0)?;
/// if let Some(inner) = receive_packet(&queue) {
///     let mut outer = allocate_packet(&queue, 42)?;
///     write_headers(&mut outer, inner.len());
///     send_packet(&queue, [outer, inner])?;
/// }
/// # Ok::<(), Error>(())
/// ```
pub fn send_packet<'a>(
    queue: &Queue,
    parts: impl IntoIterator<Item = Packet<'a>>,
) -> Result<(), Error> {
    let result = queue.enqueue(parts);
    queue.flush();
    result
}

/// Sends a burst of frames with one register write, and returns how many. Each is a list of parts, and
/// one that [`send_packet`] would refuse is dropped.
pub fn send_packets<'a>(
    queue: &Queue,
    frames: impl IntoIterator<Item = impl IntoIterator<Item = Packet<'a>>>,
) -> usize {
    let sent = frames.into_iter().filter_map(|parts| queue.enqueue(parts).ok()).count();
    queue.flush();
    sent
}

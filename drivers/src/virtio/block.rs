//! virtio-blk, with one queue.

use super::queue::{Buffer, Doorbell, Queue, Rings};
use super::{Device, Features, Model};
use crate::hal::{Clock, Dma, Mmio, Window};
use crate::platform::{Error, PAGE};
use alloc::{collections::VecDeque, vec::Vec};
use core::time::Duration;
use virtio_drivers::device::blk::SECTOR_SIZE;
use virtio_drivers::transport::DeviceType;

pub const ENTRIES: usize = 128;
/// Requests in flight at once: each takes up to three entries.
pub const DEPTH: usize = ENTRIES / 3;
/// The bytes of a queue's [rings](Rings::at), and of the page of headers that follows them.
pub const RINGS_LEN: usize = Rings::len(ENTRIES) + PAGE;
pub const SERIAL_LEN: usize = 20;
/// The status of a request that the disk does not know.
pub(super) const UNSUPPORTED: u16 = 2;

const MAX_TRANSFER: u32 = 128 << 10;
const MAX_ZEROES: u64 = 256 << 20;
/// How long [`Requests::run`] waits.
const PATIENCE: Duration = Duration::from_secs(30);
/// The unit of offsets and sizes, whatever the disk's own sectors are.
const UNIT: u64 = SECTOR_SIZE as u64;

// In the disk's configuration.
const CAPACITY: usize = 0;
const SIZE_MAX: usize = 8;
const BLOCK_SIZE: usize = 20;
const MAX_WRITE_ZEROES: usize = 48;

// In a request's place in the page of headers.
const HEADER_LEN: usize = 16;
const RANGE: usize = 16;
const RANGE_LEN: usize = 16;
const STATUS: usize = 32;
const PLACE_LEN: usize = 64;

/// In a range to zero: the space may be given back.
const UNMAP: u64 = 1 << 32;
const OK: u8 = 0;
const UNANSWERED: u8 = 0xff;

pub static MODEL: Model = Model {
    kind: DeviceType::Block,
    ids: [0x1001, 0x1042],
    features: Features::BLOCK_SIZE_MAX
        .union(Features::BLOCK_READ_ONLY)
        .union(Features::BLOCK_SECTOR_SIZE)
        .union(Features::BLOCK_FLUSH)
        .union(Features::BLOCK_WRITE_ZEROES),
    queues: 1,
    entries: ENTRIES as u16,
};

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub size: u64,
    pub sector_size: u32,
    /// In one request, and whole pages, as is `max_zeroes`.
    pub max_transfer: u32,
    /// 0 if the disk cannot zero.
    pub max_zeroes: u32,
}

/// Refuses a disk that cannot keep what is written to it.
pub fn check_durable(device: &Device<impl Mmio>) -> Result<(), Error> {
    if device.features().contains(Features::BLOCK_READ_ONLY) {
        return Err(Error::Lacks("write access"));
    }
    // The standard lets a disk that offers no flush keep its writes in a cache for ever.
    let can_flush = device.features().contains(Features::BLOCK_FLUSH);
    can_flush.then_some(()).ok_or(Error::Lacks("a flush, without which no write is durable"))
}

impl Geometry {
    pub fn of(device: &Device<impl Mmio>, clock: &impl Clock) -> Result<Self, Error> {
        let features = device.features();
        let field = |feature, at| features.contains(feature).then(|| device.config(at)).transpose();
        let half = |at| device.config::<u32>(at).map(u64::from);
        let units = device.steadily(clock, || Ok(half(CAPACITY)? | half(CAPACITY + 4)? << 32))?;
        let sector_size: u32 = field(Features::BLOCK_SECTOR_SIZE, BLOCK_SIZE)?.unwrap_or(512);
        // Some disks give 0 for no limit.
        let size_max = field(Features::BLOCK_SIZE_MAX, SIZE_MAX)?.filter(|&most| most > 0);
        let zeroes = field(Features::BLOCK_WRITE_ZEROES, MAX_WRITE_ZEROES)?.unwrap_or(0);

        let whole_pages = |len: u32| len / PAGE as u32 * PAGE as u32;
        let max_transfer = whole_pages(size_max.unwrap_or(u32::MAX).min(MAX_TRANSFER));
        if !matches!(sector_size, 512 | 1024 | 2048 | 4096) || max_transfer == 0 {
            return Err(Error::Lacks("sectors of 512 to 4,096 bytes, and transfers of a page"));
        }
        let size = units.checked_mul(UNIT).ok_or(Error::Lacks("a size that can be true"))?;
        Ok(Self {
            size: size - size % u64::from(sector_size),
            sector_size,
            max_transfer,
            max_zeroes: whole_pages((u64::from(zeroes) * UNIT).min(MAX_ZEROES) as u32),
        })
    }
}

/// Offsets and lengths are in bytes: whole sectors, within the [`Geometry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Read {
        offset: u64,
        into: Buffer,
    },
    Write {
        offset: u64,
        from: Buffer,
    },
    Zero {
        offset: u64,
        len: u64,
    },
    Flush,
    /// Reads [`SERIAL_LEN`] bytes, padded with zeros.
    Serial {
        into: u64,
    },
}

impl Request {
    fn opcode(self) -> u8 {
        match self {
            Self::Read { .. } => 0,
            Self::Write { .. } => 1,
            Self::Flush => 4,
            Self::Serial { .. } => 8,
            Self::Zero { .. } => 13,
        }
    }
}

/// A disk's queue. Every completion raises its interrupt, which is masked while nobody waits.
#[derive(Debug)]
pub struct Requests<D> {
    queue: Queue<ENTRIES>,
    headers: D,
    /// The device may take a request as soon as it is in the ring, so these wait for a start.
    unstarted: VecDeque<(u16, Request)>,
    /// The places in `headers` that no request has.
    idle: Vec<u8>,
    /// By token: the request's id, and its place.
    started: Vec<(u16, u8)>,
}

impl<D: Dma> Requests<D> {
    /// `rings` are as for [`Queue::new`], and `headers` is a page.
    pub fn new(
        rings: [Window; 2],
        headers: D,
        doorbell: Window,
        max_transfer: usize,
    ) -> Result<Self, Error> {
        let doorbell = Doorbell { register: doorbell, queue: 0 };
        Ok(Self {
            queue: Queue::new(rings, doorbell, max_transfer + PLACE_LEN)?,
            headers,
            unstarted: VecDeque::with_capacity(DEPTH),
            idle: (0..DEPTH as u8).rev().collect(),
            started: alloc::vec![(0, 0); ENTRIES],
        })
    }

    /// How many more requests it takes.
    #[inline]
    pub fn room(&self) -> usize {
        self.idle.len() - self.unstarted.len()
    }

    /// Queues a request, for which there is room.
    #[inline]
    pub fn submit(&mut self, id: u16, request: Request) {
        assert!(self.room() > 0);
        self.unstarted.push_back((id, request));
    }

    /// Gives the device what is queued, with at most one register write.
    pub fn start(&mut self) {
        while let Some((id, request)) = self.unstarted.pop_front() {
            let place = self.idle.pop().expect("there was room");
            let token = self.add(usize::from(place) * PLACE_LEN, request);
            self.started[token] = (id, place);
        }
        self.queue.announce();
    }

    fn add(&mut self, at: usize, request: Request) -> usize {
        let start = self.headers.device_address() + at as u64;
        let part = |offset: usize, len| Buffer { address: start + offset as u64, len };
        let (header, status) = (part(0, HEADER_LEN), part(STATUS, 1));
        let (offset, readable, writable): (_, &[_], &[_]) = match request {
            Request::Read { offset, into } => (offset, &[header], &[into, status]),
            Request::Write { offset, from } => (offset, &[header, from], &[status]),
            Request::Flush => (0, &[header], &[status]),
            Request::Serial { into } => {
                (0, &[header], &[Buffer { address: into, len: SERIAL_LEN }, status])
            }
            Request::Zero { offset, len } => {
                self.headers.write(at + RANGE, [offset / UNIT, (len / UNIT) | UNMAP]);
                (0, &[header, part(RANGE, RANGE_LEN)], &[status])
            }
        };
        self.headers.write(at, [request.opcode().into(), offset / UNIT]);
        self.headers.write(at + STATUS, UNANSWERED);
        self.queue.add(readable, writable)
    }

    #[inline]
    pub fn has_completion(&self) -> bool {
        self.queue.has_used()
    }

    /// A finished request's id, and the device's status if it failed.
    pub fn poll(&mut self) -> Option<(u16, Result<(), u8>)> {
        let (id, place) = self.started[self.queue.pop()?.0];
        self.idle.push(place);
        let status: u8 = self.headers.read(usize::from(place) * PLACE_LEN + STATUS);
        Some((id, if status == OK { Ok(()) } else { Err(status) }))
    }

    /// Carries out one request, with no other in flight. After a time-out the device must be reset.
    pub fn run(&mut self, clock: &impl Clock, request: Request) -> Result<(), Error> {
        self.submit(0, request);
        self.start();
        let (_, outcome) =
            clock.wait_for(PATIENCE, || self.poll()).ok_or(Error::Timeout("answer"))?;
        outcome.map_err(|status| Error::Refused { opcode: request.opcode(), status: status.into() })
    }
}

//! Control calls and device queues, with none of the library's checks in the way.

#![allow(unsafe_code)]

use arrakis_abi::control::{Reply, Request, VsaInfo};
use arrakis_abi::filter::Filter;
use arrakis_abi::{Error, Handle, PAGE_SIZE};
use arrakis_drivers::hal::{Mmio, Window};
use arrakis_drivers::nvme::io::{self, Blocks, Direction};
use arrakis_drivers::nvme::queue::{Doorbells, QueuePair, Status};
use arrakis_queue::host::{self, OwnedHandle};
use std::time::{Duration, Instant};

const READ_WRITE: u32 = 3;
const SHARED: u32 = 1;

pub fn map(handle: Handle, len: usize) -> Result<Window, Error> {
    map_at(handle, 0, len)
}

fn map_at(handle: Handle, offset: usize, len: usize) -> Result<Window, Error> {
    // SAFETY: the kernel picks the place, and the mapping is never removed or referenced.
    unsafe { Ok(Window::new(host::map(0, len, READ_WRITE, SHARED, handle, offset as u64)?, len)) }
}

/// Where a new, shared mapping of a handle is.
pub fn address_of(handle: Handle, len: usize) -> u64 {
    // SAFETY: the kernel picks the place.
    unsafe { host::map(0, len, READ_WRITE, SHARED, handle, 0) }.unwrap().as_ptr() as u64
}

pub fn cpu() -> u16 {
    // SAFETY: it has no arguments.
    unsafe { libc::sched_getcpu() as u16 }
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(100);
    loop {
        match attempt() {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "gave up waiting"),
        }
        std::thread::yield_now();
    }
}

/// Pinned memory. Its window stays usable after its handle is closed.
pub struct Memory {
    pub handle: OwnedHandle,
    pub window: Window,
    pub address: u64,
}

impl Memory {
    pub fn new(pages: usize) -> Self {
        let handle = host::create_memory((pages * PAGE_SIZE) as u64).unwrap();
        let window = map(handle.handle(), pages * PAGE_SIZE).unwrap();
        Self { address: host::pin_memory(handle.handle()).unwrap(), window, handle }
    }
}

pub fn describe_vsa(request: Request) -> Result<VsaInfo, Error> {
    let Reply::Vsa(info) = host::control(&request)? else { panic!("the wrong kind of reply") };
    Ok(info)
}

pub struct Vsa {
    pub handle: Handle,
    pub namespace: u32,
    pub size_when_acquired: u64,
}

impl Vsa {
    pub fn acquire(name: &str) -> Result<Self, Error> {
        let info = describe_vsa(Request::AcquireVsa { name: name.into() })?;
        Ok(Self {
            handle: info.handle,
            namespace: info.extents[0].namespace,
            size_when_acquired: info.size(),
        })
    }

    pub fn resize(&self, size: u64) -> Result<u64, Error> {
        describe_vsa(Request::ResizeVsa { vsa: self.handle, size }).map(|info| info.size())
    }
}

impl Drop for Vsa {
    fn drop(&mut self) {
        host::control(&Request::Close(self.handle)).unwrap();
    }
}

pub struct Vsic {
    pub handle: OwnedHandle,
    pub doorbells: Window,
    pub queue: QueuePair<Window, Window>,
    pub buffer: Memory,
    _rings: Memory,
}

impl Vsic {
    pub fn new() -> Result<Self, Error> {
        let (rings, (handle, _)) = (Memory::new(2), host::create_vsic()?);
        let info = host::start_vsic(handle.handle(), rings.handle.handle(), 64)?;
        let completions = map_at(rings.handle.handle(), PAGE_SIZE, PAGE_SIZE)?;
        let registers = map(info.handle, PAGE_SIZE)?;
        let (submission, completion) =
            (info.submission_doorbell as _, info.completion_doorbell as _);
        let doorbells = Doorbells { registers, submission, completion };
        let queue = QueuePair::new(rings.window, completions, 64, doorbells);
        Ok(Self { handle, doorbells: registers, queue, buffer: Memory::new(1), _rings: rings })
    }

    pub fn with(vsa: &Vsa) -> Self {
        let vsic = Self::new().unwrap();
        host::assign_vsa(vsic.handle.handle(), vsa.handle).unwrap();
        vsic
    }

    /// Starts moving one sector, from or to any device address.
    pub fn start(&mut self, direction: Direction, namespace: u32, sector: u64, address: u64) {
        let blocks = Blocks { namespace, first: sector, count: 1 };
        self.queue.submit(io::transfer(0, direction, blocks, [address, 0])).unwrap();
        self.queue.ring();
    }

    pub fn finish(&mut self) -> bool {
        eventually(|| self.queue.poll()).status == Status::SUCCESS
    }

    /// The first word of a sector, unless the drive refuses.
    pub fn read(&mut self, namespace: u32, sector: u64) -> Option<u64> {
        self.buffer.window.write(0, u64::MAX);
        self.start(Direction::Read, namespace, sector, self.buffer.address);
        self.finish().then(|| self.buffer.window.read(0))
    }

    pub fn write(&mut self, namespace: u32, sector: u64, word: u64) -> bool {
        self.buffer.window.write(0, word);
        self.start(Direction::Write, namespace, sector, self.buffer.address);
        self.finish()
    }
}

/// Where a queue's registers are, and where each is among them.
const RECEIVE: usize = 0x2800;
pub const TRANSMIT: usize = 0x3800;
const BASE: usize = 0x00;
const LENGTH: usize = 0x08;
const HEAD: usize = 0x10;
pub const TAIL: usize = 0x18;
const CONTROL: usize = 0x28;

const MAILBOX: usize = 0x800;
const MAILBOX_CONTROL: usize = 0xc40;
const MAILBOX_REQUEST: u32 = 1;
const MAILBOX_TAKE: u32 = 4;

const ENTRIES: usize = 256;
const FRAME_LEN: u64 = 64;
/// An advanced data descriptor that ends its frame.
const WHOLE_FRAME: u64 = FRAME_LEN << 46 | 0x2b << 24 | 3 << 20 | FRAME_LEN;

/// Sends and receives broadcasts that carry one word. A function hears its own.
pub struct Vnic {
    pub handle: OwnedHandle,
    pub registers: Window,
    /// The receive ring, the transmit ring, the frame being sent and the latest one received.
    pages: [Memory; 4],
    sent: usize,
    received: usize,
}

impl Vnic {
    pub fn new() -> Self {
        let (handle, info) = host::create_vnic(host::grant().unwrap().addresses[0].ip).unwrap();
        let registers = map(info.handle, info.registers_len as usize).unwrap();
        for queue in [RECEIVE, TRANSMIT] {
            for register in [BASE, BASE + 4, LENGTH, HEAD, TAIL, CONTROL] {
                assert_eq!(registers.read::<u32>(queue + register), 0, "left by an earlier holder");
            }
        }
        let pages = [1; 4].map(Memory::new);
        pages[2].window.write(0, [[0xff; 6], info.mac]);
        pages[2].window.write(12, 0x88b5u16.to_be());
        (0..ENTRIES).for_each(|entry| pages[0].window.write(16 * entry, pages[3].address));
        // Advanced descriptors, with buffers of 2 KiB.
        registers.write(RECEIVE + 0x0c, 1u32 << 25 | 2);
        for (queue, ring) in [RECEIVE, TRANSMIT].into_iter().zip(&pages) {
            registers.write(queue + BASE, ring.address as u32);
            registers.write(queue + BASE + 4, (ring.address >> 32) as u32);
            registers.write(queue + LENGTH, 16 * ENTRIES as u32);
            registers.write(queue + CONTROL, 1u32 << 25);
        }
        registers.write(RECEIVE + TAIL, ENTRIES as u32 - 1);
        Self { handle, registers, pages, sent: 0, received: 0 }
    }

    /// Assigns a wildcard filter, which lasts as long as the result.
    pub fn allow(&self, receive: bool) -> OwnedHandle {
        let (peers, services) = (vec![], vec![]);
        let filter = Filter { receive, transmit: true, protocol: None, peers, services };
        let filter = host::create_filter(filter).unwrap();
        host::assign_filter(self.handle.handle(), 0, filter.handle()).unwrap();
        filter
    }

    pub fn send(&mut self, word: u64) {
        self.pages[2].window.write(16, word);
        self.send_from(self.pages[2].address);
    }

    pub fn send_from(&mut self, address: u64) {
        self.pages[1].window.write(16 * self.sent, [address, WHOLE_FRAME]);
        self.sent = (self.sent + 1) % ENTRIES;
        self.registers.write(TRANSMIT + TAIL, self.sent as u32);
        eventually(|| {
            (self.registers.read::<u32>(TRANSMIT + HEAD) == self.sent as u32).then_some(())
        });
    }

    /// Points the next receive descriptor at any device address.
    pub fn receive_next_at(&self, address: u64) {
        self.pages[0].window.write(16 * self.arrivals(), address);
    }

    /// Sends the physical function a message.
    pub fn post(&self, message: [u32; 3]) {
        self.registers.write(MAILBOX_CONTROL, MAILBOX_TAKE);
        (MAILBOX..).step_by(4).zip(message).for_each(|(at, word)| self.registers.write(at, word));
        self.registers.write(MAILBOX_CONTROL, MAILBOX_REQUEST);
    }

    /// How many frames have come, up to a ringful.
    pub fn arrivals(&self) -> usize {
        self.registers.read::<u32>(RECEIVE + HEAD) as usize
    }

    pub fn latest_destination(&self) -> [u8; 6] {
        self.pages[3].window.read(0)
    }

    /// The word in the latest frame, if any has come since the last call.
    pub fn latest(&mut self) -> Option<u64> {
        let head = self.arrivals();
        (std::mem::replace(&mut self.received, head) != head).then(|| self.pages[3].window.read(16))
    }
}

//! Control calls and device queues, with none of the library's checks in the way.

#![allow(unsafe_code)]

pub use crate::raw_nic::Vnic;
use arrakis_abi::control::{Reply, Request, VsaInfo};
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

pub fn map_at(handle: Handle, offset: usize, len: usize) -> Result<Window, Error> {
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

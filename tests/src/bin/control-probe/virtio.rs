//! What the holder of virtio devices can reach, when it drives their queues by hand.

#![allow(unsafe_code)]

use crate::WORD;
use crate::raw::{Memory, Vsa, address_of, eventually, map, map_at};
use arrakis_abi::control::Source;
use arrakis_abi::filter::{Endpoint, Filter};
use arrakis_abi::{Error, Handle, PAGE_SIZE as PAGE};
use arrakis_drivers::hal::{DmaWindow, Mmio, Window};
use arrakis_drivers::virtio::block::{RINGS_LEN, Request, Requests};
use arrakis_drivers::virtio::net;
use arrakis_drivers::virtio::queue::{Buffer, Doorbell, Queue, Rings};
use arrakis_queue::host;

/// Where the kernel's own disk rings are, in its domain, and where its code is in RAM.
const KERNELS: [u64; 2] = [0x1000, 0x10_0000];
const NAMESPACES: usize = 10;

struct Disk {
    requests: Requests<DmaWindow>,
    buffer: Memory,
    _rings: Memory,
}

impl Disk {
    fn start(vsic: Handle, vsa: &Vsa) -> Self {
        host::assign_vsa(vsic, vsa.handle).unwrap();
        let rings = Memory::new(NAMESPACES * RINGS_LEN / PAGE);
        let [doorbell, _] = host::start_virtio(vsic, vsa.namespace, rings.handle.handle()).unwrap();
        let at = |nth| (vsa.namespace as usize - 1) * RINGS_LEN + nth * PAGE;
        let page = |nth| map_at(rings.handle.handle(), at(nth), PAGE).unwrap();
        let headers = DmaWindow { window: page(2), address: rings.address + at(2) as u64 };
        let doorbell = map_at(vsic, doorbell as usize, PAGE).unwrap();
        let requests = Requests::new([page(0), page(1)], headers, doorbell, PAGE).unwrap();
        Self { requests, buffer: Memory::new(1), _rings: rings }
    }

    fn submit(&mut self, request: Request) {
        self.requests.submit(0, request);
        self.requests.start();
    }

    fn run(&mut self, request: Request) -> bool {
        self.submit(request);
        eventually(|| self.requests.poll()).1.is_ok()
    }

    fn read(&mut self, offset: u64) -> u64 {
        self.buffer.window.write(0, u64::MAX);
        assert!(self.run(Request::Read { offset, into: sector(self.buffer.address) }));
        self.buffer.window.read(0)
    }

    fn write(&mut self, offset: u64, word: u64) {
        self.buffer.window.write(0, word);
        assert!(self.run(Request::Write { offset, from: sector(self.buffer.address) }));
    }
}

fn sector(address: u64) -> Buffer {
    Buffer { address, len: 512 }
}

/// Whether there is anything behind a mapped page.
fn is_there(address: u64) -> bool {
    const POPULATE_WRITE: u64 = 23;
    // SAFETY: it changes no contents.
    unsafe { host::syscall(libc::SYS_madvise as u64, [address, 1, POPULATE_WRITE, 0, 0, 0]) == 0 }
}

/// A page that is still mapped, and that its devices could reach until now. Later pins take its address.
fn given_back() -> (Window, u64) {
    let page = Memory::new(1);
    page.window.write(0, WORD);
    (page.window, page.address)
}

pub fn run() {
    disks();
    card();
}

fn disks() {
    let [a, b] = ["a", "b"].map(|name| Vsa::acquire(name).unwrap());
    let (vsic, spare) = (host::create_vsic().unwrap().0.leak(), Memory::new(32));
    let info = host::start_vsic(vsic, spare.handle.handle(), 2).unwrap();
    assert_eq!(info.virtio_namespaces, Some(NAMESPACES as u32));
    let doorbells = address_of(vsic, NAMESPACES * PAGE);
    let reached = || -> Vec<_> {
        let is_reached = |namespace: &u32| is_there(doorbells + u64::from(namespace - 1) * 4096);
        (1..=NAMESPACES as u32).filter(is_reached).collect()
    };
    assert!(map(vsic, (NAMESPACES + 1) * PAGE).is_err() && reached().is_empty());

    // Two disks share the VSIC and its doorbell, and it reaches no third.
    let doorbell = host::create_doorbell(Source::Queue { vic: vsic, queue: 0 }).unwrap();
    let [mut first, mut second] = [&a, &b].map(|vsa| Disk::start(vsic, vsa));
    assert_eq!(reached(), [a.namespace, b.namespace]);
    for namespace in [0, 1, NAMESPACES as u32, u32::MAX] {
        assert_eq!(host::start_virtio(vsic, namespace, spare.handle.handle()), Err(Error::Invalid));
    }
    first.write(0, 1);
    second.write(0, 2);
    assert_eq!((first.read(0), second.read(0)), (1, 2));
    for disk in [&mut first, &mut second] {
        for _ in 0..3 {
            disk.submit(Request::Flush);
            while disk.requests.poll().is_none() {
                host::wait(&[doorbell.handle()], None, None).unwrap();
            }
        }
    }

    // The kernel borrows the queue to zero what the VSA grows over.
    assert_eq!(a.resize(4096), Ok(4096));
    first = Disk::start(vsic, &a);
    assert_eq!((first.read(0), second.read(0)), (0, 2));

    let (window, closed) = given_back();
    for address in KERNELS.into_iter().chain([closed]) {
        first.write(0, 7);
        first.run(Request::Read { offset: 0, into: sector(address) });
        first.run(Request::Write { offset: 0, from: sector(address) });
        assert!([0, 7].contains(&first.read(0)), "it read {address:#x}");
    }
    assert_eq!(window.read::<u64>(0), WORD);

    drop(b);
    assert_eq!(reached(), [a.namespace]);
    first.submit(Request::Write { offset: 0, from: sector(first.buffer.address) });
    std::mem::forget(first);
    std::mem::forget(a);
}

fn card() {
    let (vnic, info) = host::create_vnic(host::grant().unwrap().addresses[0].ip).unwrap();
    let (vnic, short) = (vnic.leak(), Memory::new(1));
    assert!(info.registers_len == PAGE as u64 && map(vnic, 2 * PAGE).is_err());
    assert_eq!(host::start_virtio(vnic, 0, short.handle.handle()), Err(Error::Invalid));
    let mac = Some([0x02, 0x41, 10, 0, 2, 15]);
    let services = [Endpoint { mac, ..Endpoint::ANY }].into();
    let filter = host::create_filter(Filter { services, ..Filter::EVERYTHING }).unwrap();
    assert_eq!(host::assign_filter(vnic, 0, filter.handle()), Err(Error::Unenforceable));
    let rings = Memory::new(net::RINGS_LEN / PAGE);
    let [_, offset] = host::start_virtio(vnic, 0, rings.handle.handle()).unwrap();
    let (start, ours) = (Rings::len(net::ENTRIES), Rings::driver_len(net::ENTRIES));
    let part = |at, len| map_at(rings.handle.handle(), at, len).unwrap();
    let register = (address_of(vnic, PAGE) + u64::from(offset)) as *mut u8;
    // SAFETY: the mapping is never removed or referenced.
    let register = unsafe { Window::new(std::ptr::NonNull::new(register).unwrap(), 2) };
    let doorbell = Doorbell { register, queue: net::TRANSMIT };
    let parts = [part(start, ours), part(start + ours, PAGE)];
    let mut transmit = Queue::<{ net::ENTRIES }>::new(parts, doorbell, PAGE).unwrap();
    transmit.add(&[Buffer { address: 0x20_0000, len: 100 }], &[]);
    transmit.announce();
    eventually(|| transmit.pop());
    std::mem::forget(rings);
}

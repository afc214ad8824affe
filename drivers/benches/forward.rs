//! What the 82599 VF driver spends to receive a packet and send it again, on rings in memory.
//!
//! `cargo bench -p arrakis-drivers --profile bare` prints it. The processor's trap flag counts the
//! instructions, so the figures are exact and need no performance counters. `cargo test` checks the other counts.

#![allow(unsafe_code)]

use arrakis_drivers::hal::{Clock, Dma, Mmio, Window};
use arrakis_drivers::intel::offload::Offload;
use arrakis_drivers::intel::receive::{BUFFER_SIZE, ReceiveRing, Received};
use arrakis_drivers::intel::transmit::{Part, TransmitRing};
use arrakis_drivers::intel::vf::{DESCRIPTOR_SIZE, Model};
use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::asm;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const ENTRIES: usize = 512;
const BURST: usize = 32;
/// Twice round the rings.
const BURSTS: usize = 2 * ENTRIES / BURST;
const FRAME_LEN: u32 = 64;
const TRANSMIT_TAIL: usize = 0x2018;

static INSTRUCTIONS: AtomicU64 = AtomicU64::new(0);
static READS: AtomicU64 = AtomicU64::new(0);
static WRITES: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: it only counts, and passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Registers, whose accesses are counted, or a ring.
#[derive(Clone, Copy)]
struct Memory<const COUNTED: bool>(Window);

impl<const COUNTED: bool> Memory<COUNTED> {
    fn new() -> Self {
        let words = vec![0u128; 0x400].leak();
        // SAFETY: the memory is leaked, and this is the last use of the reference.
        Self(std::hint::black_box(unsafe { Window::new(NonNull::from(words).cast(), 0x4000) }))
    }
}

impl<const COUNTED: bool> Mmio for Memory<COUNTED> {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        COUNTED.then(|| READS.fetch_add(1, Relaxed));
        self.0.read(offset)
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        COUNTED.then(|| WRITES.fetch_add(1, Relaxed));
        self.0.write(offset, value);
    }
}

impl Dma for Memory<false> {
    fn device_address(&self) -> u64 {
        0
    }
}

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

type Buffer = &'static mut [u8; BUFFER_SIZE];
type Receive = ReceiveRing<Memory<true>, Memory<false>, Buffer, ENTRIES>;
type Transmit = TransmitRing<Memory<true>, Memory<false>, Buffer, ENTRIES>;

/// Sends on whatever has come, and gives the buffers that have left back to the receive ring.
#[inline(never)]
fn forward<const CHECKSUMS: bool>(receive: &mut Receive, transmit: &mut Transmit) {
    while let Some((buffer, Received::Frame { len, .. })) = receive.receive() {
        let offload = if CHECKSUMS {
            Offload::checksums(&mut buffer[..len], len).unwrap()
        } else {
            Offload::NONE
        };
        let part = Part { address: buffer.as_ptr() as u64, len: len as u16, buffer };
        transmit.push(len, offload, std::iter::once(part));
    }
    transmit.announce();
    transmit.reclaim(|buffer| receive.post(buffer.as_ptr() as u64, buffer)).unwrap();
    receive.announce();
}

extern "C" fn count_step(_: i32) {
    INSTRUCTIONS.fetch_add(1, Relaxed);
}

fn stepped(work: impl FnOnce()) {
    // SAFETY: each instruction now raises SIGTRAP, whose handler only counts.
    unsafe { asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq") };
    work();
    // SAFETY: this only clears the flag again.
    unsafe { asm!("pushfq", "and qword ptr [rsp], -0x101", "popfq") };
}

fn measure(name: &str, forward: fn(&mut Receive, &mut Transmit)) {
    let (model, registers, rings) =
        (&Model::INTEL_82599, Memory::new(), [Memory::new(), Memory::new()]);
    let mut receive = Receive::new(model, registers, 0, rings[0], &Stopped).unwrap();
    let mut transmit = Transmit::new(model, registers, 0, rings[1], &Stopped).unwrap();
    while receive.room() > 0 {
        let buffer = Box::leak(Box::new([0; BUFFER_SIZE]));
        buffer[12..24].copy_from_slice(&[
            8,
            0,
            0x45,
            0,
            0,
            FRAME_LEN as u8 - 14,
            0,
            0,
            0,
            0,
            64,
            17,
        ]);
        receive.post(buffer.as_ptr() as u64, buffer);
    }
    receive.announce();

    let is_bench = std::env::args().any(|argument| argument == "--bench");
    let counters = [&INSTRUCTIONS, &READS, &WRITES, &ALLOCATIONS];
    for burst in 0..=BURSTS {
        // The card fills a burst of buffers, and has sent all that it was given.
        for slot in (burst * BURST..).take(BURST) {
            rings[0].write(slot % ENTRIES * DESCRIPTOR_SIZE + 8, [0x63, FRAME_LEN]);
        }
        rings[1].write(ENTRIES * DESCRIPTOR_SIZE, registers.0.read::<u32>(TRANSMIT_TAIL));
        let mut work = || forward(&mut receive, &mut transmit);
        if is_bench {
            stepped(work)
        } else {
            work()
        }
        // The first has nothing to take back.
        if burst == 0 {
            counters.iter().for_each(|counter| counter.store(0, Relaxed));
        }
    }
    let [instructions, reads, writes, allocations] =
        counters.map(|counter| counter.load(Relaxed) as f64 / BURSTS as f64);
    assert_eq!(transmit.held(), BURST);
    assert_eq!([reads, writes, allocations], [0.0, 2.0, 0.0], "for each burst");
    if is_bench {
        println!("{name}: {:.1} instructions a packet", instructions / BURST as f64);
    }
}

fn main() {
    // SAFETY: the handler is safe at any moment.
    unsafe { libc::signal(libc::SIGTRAP, count_step as extern "C" fn(i32) as usize) };
    measure("as it came", forward::<false>);
    measure("with checksum offload", forward::<true>);
}

//! The crate's split virtqueue, on memory and device addresses that the caller chooses.
//!
//! The crate asks a [`Hal`] for both, and a `Hal` has no state, while a process has many queues and pinned
//! ranges. So the rings are handed over through a static while a queue is made, and each buffer is
//! represented by a stand-in of the same length, with the buffer's device address just before it.

#![allow(unsafe_code)]

use super::transport::{COMMON_LEN, QUEUE_SIZE, Registers};
use crate::hal::{Mmio, Window};
use crate::platform::{Error, PAGE};
use alloc::{boxed::Box, vec};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering::*, fence};
use virtio_drivers::transport::DeviceType;
use virtio_drivers::{BufferDirection, Hal, PhysAddr, queue::VirtQueue};

/// The most buffers in a chain that the device reads, and the most that it writes.
const MOST_EACH_WAY: usize = 2;
const LABEL: usize = size_of::<u64>();
/// Some seconds. A process that was forked while a queue was being made would otherwise spin for ever.
const MOST_SPINS: u32 = 1 << 28;

/// The device addresses of a queue's two parts, each of which starts a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// The descriptors, and then the ring of those that are available.
    pub driver: u64,
    /// The ring of those that have been used.
    pub device: u64,
}

impl Rings {
    pub const fn available_offset(entries: usize) -> usize {
        16 * entries
    }

    pub const fn driver_len(entries: usize) -> usize {
        (Self::available_offset(entries) + 6 + 2 * entries).next_multiple_of(PAGE)
    }

    pub const fn device_len(entries: usize) -> usize {
        (6 + 8 * entries).next_multiple_of(PAGE)
    }

    pub const fn len(entries: usize) -> usize {
        Self::driver_len(entries) + Self::device_len(entries)
    }

    /// With one part after the other.
    pub const fn at(address: u64, entries: usize) -> Self {
        Self { driver: address, device: address + Self::driver_len(entries) as u64 }
    }
}

/// Some bytes, by their device address. They may not be none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub address: u64,
    pub len: usize,
}

/// The register to which a queue's number is written.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    pub register: Window,
    pub queue: u16,
}

/// Nothing blocks or allocates once it is made. It trusts nothing that the device writes.
#[derive(Debug)]
pub struct Queue<const ENTRIES: usize> {
    queue: Box<VirtQueue<Addresses, ENTRIES>>,
    doorbell: Doorbell,
    stand_ins: Box<[u8]>,
    /// By token, how many buffers the device has.
    chains: Box<[u8]>,
    has_news: bool,
    is_broken: bool,
}

impl<const ENTRIES: usize> Queue<ENTRIES> {
    /// `rings` are the two parts of [`Rings`], zeroed. No chain may have more than `longest` bytes.
    pub fn new(rings: [Window; 2], doorbell: Doorbell, longest: usize) -> Result<Self, Error> {
        let lens = [Rings::driver_len(ENTRIES), Rings::device_len(ENTRIES)];
        let [driver, device] = [0, 1].map(|part| rings[part].pointer(lens[part]).as_ptr());
        assert!((driver.addr() | device.addr()).is_multiple_of(PAGE));

        // The device is the control plane's to set up, so the crate does it to a copy of the registers.
        let mut copy = [0u32; COMMON_LEN / 4];
        // SAFETY: the array outlives the window, and is not used again.
        let common = unsafe { Window::new(NonNull::from(&mut copy).cast(), COMMON_LEN) };
        common.write(QUEUE_SIZE, ENTRIES as u16);
        let mut copy = Registers { kind: DeviceType::Block, common, config: common, config_len: 0 };

        let take_turn = |_| {
            core::hint::spin_loop();
            DRIVER_PART.compare_exchange(ptr::null_mut(), driver, Acquire, Relaxed).is_ok()
        };
        if !(0..MOST_SPINS).any(take_turn) {
            return Err(Error::Timeout("get its rings"));
        }
        DEVICE_PART.store(device, Relaxed);
        let queue = VirtQueue::new(&mut copy, doorbell.queue, false, false);
        DRIVER_PART.store(ptr::null_mut(), Release);
        Ok(Self {
            queue: Box::new(queue.expect("the copy allows it")),
            doorbell,
            stand_ins: vec![0; longest + 2 * MOST_EACH_WAY * LABEL].into(),
            chains: vec![0; ENTRIES].into(),
            has_news: false,
            is_broken: false,
        })
    }

    /// How many more buffers it takes.
    #[inline]
    pub fn room(&self) -> usize {
        self.queue.available_desc()
    }

    /// Gives the device a chain for which there is room, and returns its token, which is below `ENTRIES`.
    #[inline]
    pub fn add(&mut self, readable: &[Buffer], writable: &[Buffer]) -> usize {
        let mut rest = &mut *self.stand_ins;
        let mut stand_in = |&Buffer { address, len }| {
            let (label, after) = core::mem::take(&mut rest).split_at_mut(LABEL);
            label.copy_from_slice(&address.to_ne_bytes());
            label.as_ptr().expose_provenance();
            let bytes;
            (bytes, rest) = after.split_at_mut(len);
            bytes
        };
        let mut inputs: [&[u8]; MOST_EACH_WAY] = Default::default();
        let mut outputs: [&mut [u8]; MOST_EACH_WAY] = Default::default();
        inputs.iter_mut().zip(readable).for_each(|(input, buffer)| *input = stand_in(buffer));
        outputs.iter_mut().zip(writable).for_each(|(output, buffer)| *output = stand_in(buffer));
        // SAFETY: the device never sees the stand-ins, and the crate keeps only their labels and lengths.
        let token =
            unsafe { self.queue.add(&inputs[..readable.len()], &mut outputs[..writable.len()]) };
        let token = usize::from(token.expect("the caller found room"));
        self.chains[token] = (readable.len() + writable.len()) as u8;
        self.has_news = true;
        token
    }

    /// Tells the device of what has been added, unless it has said that it is looking.
    #[inline]
    pub fn announce(&mut self) {
        if core::mem::take(&mut self.has_news) {
            fence(SeqCst);
            if self.queue.should_notify() {
                self.doorbell.register.write(0, self.doorbell.queue);
            }
        }
    }

    #[inline]
    pub fn has_used(&self) -> bool {
        self.queue.can_pop() && !self.is_broken
    }

    /// The token of a chain that the device has finished with, and how many bytes it says that it wrote.
    /// Once it has given back a chain that it did not have, nothing more is taken from it.
    #[inline]
    pub fn pop(&mut self) -> Option<(usize, usize)> {
        let token = self.queue.peek_used().filter(|_| !self.is_broken)?;
        let buffers = self.chains.get_mut(usize::from(token)).map(core::mem::take);
        let written = buffers.filter(|&buffers| buffers > 0).and_then(|buffers| {
            let chain = &[&[0u8][..]; 2 * MOST_EACH_WAY][..buffers.into()];
            // SAFETY: the token heads a chain of so many buffers, and with our `Hal` nothing else of them
            // matters.
            unsafe { self.queue.pop_used(token, chain, &mut []) }.ok()
        });
        self.is_broken = written.is_none();
        Some((token.into(), written? as usize))
    }

    /// Asks for an interrupt with each used chain. Look at the queue afterwards, before sleeping.
    pub fn arm(&mut self) {
        self.queue.set_dev_notify(true);
        fence(SeqCst);
    }

    #[inline]
    pub fn disarm(&mut self) {
        self.queue.set_dev_notify(false);
    }
}

/// The rings of the queue that is being made. The first is also the lock on both.
static DRIVER_PART: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static DEVICE_PART: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

#[derive(Debug)]
struct Addresses;

// SAFETY: only `Queue::new` leads to `dma_alloc`, with zeroed pages of the sizes that the crate asks for,
// which a `Window` keeps mapped and free of references.
unsafe impl Hal for Addresses {
    /// The address goes only to the copy of the registers.
    fn dma_alloc(_: usize, direction: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let is_devices = direction == BufferDirection::DeviceToDriver;
        let part = if is_devices { &DEVICE_PART } else { &DRIVER_PART };
        (PAGE as u64, NonNull::new(part.load(Relaxed)).expect("a queue is being made"))
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the crate's own transport maps registers")
    }

    #[inline]
    unsafe fn share(stand_in: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        let label = ptr::with_exposed_provenance::<u64>(stand_in.addr().get() - LABEL);
        // SAFETY: only `Queue::add` leads here, and it has just written and exposed the label.
        unsafe { label.read_unaligned() }
    }

    #[inline]
    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

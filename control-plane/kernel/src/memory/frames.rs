//! Physical pages, counted so that forked address spaces can share them.

#![allow(unsafe_code)]

use super::{Account, OutOfMemory, PAGE, Ram, physical};
use crate::fail;
use arrakis_abi::PAGE_SIZE;
use arrakis_drivers::hal::{Dma, Mmio, Window};
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use spin::{Once, mutex::SpinMutex};
use zerocopy::{FromBytes, Immutable, IntoBytes};

struct Allocator {
    untouched: Ram,
    /// For each frame: its references if it is in use, or else the next free frame. Neither this
    /// nor the frame is written before the frame's first use, which keeps boot short.
    words: &'static mut [u32],
    /// 0 ends the list, as that frame is never handed out.
    first_free: u32,
    total: u64,
    in_use: u64,
}

static ALLOCATOR: Once<SpinMutex<Allocator>> = Once::new();

fn with<T>(action: impl FnOnce(&mut Allocator) -> T) -> T {
    action(&mut ALLOCATOR.get().expect("memory is set up first").lock())
}

fn number(address: u64) -> usize {
    (address / PAGE) as usize
}

pub(super) fn init(mut ram: Ram) {
    let count = number(ram.ranges().map(|range| range.end).max().unwrap_or(0));
    let start = ram.take(4 * count as u64, u64::MAX);
    let start = start.unwrap_or_else(|| crate::arch::power::off(false));
    // SAFETY: the range is mapped and was taken for good. RAM always holds valid integers.
    let words = unsafe { core::slice::from_raw_parts_mut(physical::pointer(start), count) };
    let total = ram.bytes() / PAGE;
    let allocator = Allocator { untouched: ram, words, first_free: 0, total, in_use: 0 };
    ALLOCATOR.call_once(|| SpinMutex::new(allocator));
}

/// Takes consecutive pages for good, during boot.
pub fn carve(len: u64) -> u64 {
    let start = with(|allocator| {
        allocator.total = allocator.total.saturating_sub(len.div_ceil(PAGE));
        allocator.untouched.take(len, u64::MAX)
    });
    start.unwrap_or_else(|| fail!("too little memory for the kernel itself"))
}

pub fn in_use() -> u64 {
    with(|allocator| allocator.in_use)
}

pub fn free_bytes() -> u64 {
    with(|allocator| (allocator.total - allocator.in_use) * PAGE)
}

/// Adds a reference to each frame.
pub(super) fn share(addresses: impl Iterator<Item = u64>) {
    with(|allocator| addresses.for_each(|address| allocator.words[number(address)] += 1));
}

pub(super) fn is_shared(address: u64) -> bool {
    with(|allocator| allocator.words[number(address)] > 1)
}

/// Gives up a reference from [`Frame::into_address`] or [`share`].
pub(super) fn release(address: u64, account: &Account) {
    with(|allocator| {
        let word = &mut allocator.words[number(address)];
        *word -= 1;
        if *word == 0 {
            *word = core::mem::replace(&mut allocator.first_free, number(address) as u32);
            allocator.in_use -= 1;
            account.credit(PAGE);
        }
    });
}

pub(super) fn window(address: u64) -> Window {
    let base = NonNull::new(physical::pointer(address)).expect("it is in the top half");
    // SAFETY: RAM stays mapped.
    unsafe { Window::new(base, PAGE_SIZE) }
}

/// Zeroes a carved page that nothing else is using.
pub(super) fn zero(address: u64) {
    // SAFETY: RAM stays mapped, and no reference is made to carved pages that applications map.
    unsafe { physical::pointer::<u8>(address).write_bytes(0, PAGE_SIZE) };
}

/// A page with one owner.
#[derive(Debug)]
pub struct Frame {
    address: u64,
    account: Account,
}

impl Frame {
    /// A page of zeros.
    pub fn new(account: &Account) -> Result<Self, OutOfMemory> {
        let mut frame = Self::dirty(account)?;
        frame.bytes_mut().fill(0);
        Ok(frame)
    }

    /// A copy of the page of RAM at `source`.
    pub(super) fn copy_of(source: u64, account: &Account) -> Result<Self, OutOfMemory> {
        let frame = Self::dirty(account)?;
        let target = physical::pointer::<u8>(frame.address);
        // SAFETY: both pages are mapped, and the target is new.
        unsafe { target.copy_from_nonoverlapping(physical::pointer(source), PAGE_SIZE) };
        Ok(frame)
    }

    fn dirty(account: &Account) -> Result<Self, OutOfMemory> {
        account.afford(PAGE)?;
        with(|allocator| {
            let address = match allocator.first_free {
                0 => allocator.untouched.take(PAGE, u64::MAX).ok_or(OutOfMemory)?,
                free => {
                    allocator.first_free = allocator.words[free as usize];
                    u64::from(free) * PAGE
                }
            };
            allocator.words[number(address)] = 1;
            allocator.in_use += 1;
            account.debit(PAGE);
            Ok(Self { address, account: account.clone() })
        })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn into_address(self) -> u64 {
        ManuallyDrop::new(self).address
    }

    pub fn bytes_mut(&mut self) -> &mut [u8; PAGE_SIZE] {
        // SAFETY: the page is mapped, and this is its only owner.
        unsafe { &mut *physical::pointer(self.address) }
    }

    /// Access as a device would share it. The window must not outlive the frame.
    pub fn window(&self) -> Window {
        window(self.address)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        release(self.address, &self.account);
    }
}

impl Mmio for Frame {
    fn read<T: FromBytes>(&self, offset: usize) -> T {
        self.window().read(offset)
    }

    fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        self.window().write(offset, value);
    }
}

impl Dma for Frame {
    fn device_address(&self) -> u64 {
        self.address
    }
}

//! The kernel's half of every address space: all of RAM at one offset, and device registers.

#![allow(unsafe_code)]

use super::{PAGE, page_of};
use alloc::{boxed::Box, collections::BTreeMap};
use arrakis_drivers::hal::Window;
use core::ops::Range;
use core::ptr::NonNull;
use spin::mutex::SpinMutex;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size2MiB, Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr};

const RAM_BASE: u64 = 0xffff_8000_0000_0000;
const KERNEL_BASE: u64 = 0xffff_ffff_8000_0000;
/// Under the same top-level entry as the kernel's code, so that address spaces see later additions.
const REGISTERS_BASE: u64 = 0xffff_ff80_0000_0000;
pub const MAPPED_AT_BOOT: u64 = 4 << 30;

const DATA: Flags =
    Flags::PRESENT.union(Flags::WRITABLE).union(Flags::GLOBAL).union(Flags::NO_EXECUTE);

unsafe extern "C" {
    static mut KERNEL_ROOT: PageTable;
    static kernel_end: u8;
}

struct Registers {
    /// Where each physical range is mapped.
    mapped: BTreeMap<(u64, u64), u64>,
    next: u64,
}

static REGISTERS: SpinMutex<Registers> =
    SpinMutex::new(Registers { mapped: BTreeMap::new(), next: REGISTERS_BASE });

pub fn pointer<T>(address: u64) -> *mut T {
    (RAM_BASE + address) as *mut T
}

/// The physical address of a static, or of anything in mapped RAM.
pub fn address_of<T: ?Sized>(value: *const T) -> u64 {
    let address = value.addr() as u64;
    address - if address >= KERNEL_BASE { KERNEL_BASE } else { RAM_BASE }
}

/// All of the code's large page, since the kernel may execute anything there, and then its data.
pub fn kernel() -> Range<u64> {
    Size2MiB::SIZE..address_of(&raw const kernel_end)
}

pub fn kernel_root() -> u64 {
    address_of(&raw const KERNEL_ROOT)
}

/// Bytes that firmware or the boot loader left, which nothing writes again.
pub fn firmware_bytes(address: u64, len: usize) -> Option<&'static [u8]> {
    map_ram(address..address.checked_add(len as u64).filter(|&end| end < 1 << 46)?);
    // SAFETY: the range is mapped, and the frame allocator never owns such memory.
    Some(unsafe { core::slice::from_raw_parts(pointer(address), len) })
}

pub(super) fn map_ram(range: Range<u64>) {
    let start = range.start.max(MAPPED_AT_BOOT) & !(Size2MiB::SIZE - 1);
    for address in (start..range.end).step_by(Size2MiB::SIZE as usize) {
        map::<Size2MiB>(RAM_BASE + address, address, DATA);
    }
}

/// Maps device registers uncached, for good. The same range always gives the same window.
pub fn map_registers(address: u64, len: usize) -> Window {
    // SAFETY: the mapping is never removed, and no reference is made to it.
    unsafe { Window::new(map_uncached(address, len), len) }
}

pub fn map_uncached(address: u64, len: usize) -> NonNull<u8> {
    let (start, end) = (page_of(address), (address + len as u64).next_multiple_of(PAGE));
    let Registers { mapped, next } = &mut *REGISTERS.lock();
    let base = *mapped.entry((start, end)).or_insert_with(|| {
        for offset in (0..end - start).step_by(PAGE as usize) {
            let uncached = DATA | Flags::NO_CACHE | Flags::WRITE_THROUGH;
            map::<Size4KiB>(*next + offset, start + offset, uncached);
        }
        core::mem::replace(next, *next + (end - start))
    });
    NonNull::new((base + address % PAGE) as *mut u8).expect("it is in the top half")
}

/// Adds a mapping, unless it is there already.
fn map<S: PageSize>(at: u64, address: u64, flags: Flags)
where
    for<'a> OffsetPageTable<'a>: Mapper<S>,
{
    let page = Page::<S>::containing_address(VirtAddr::new(at));
    let frame = PhysFrame::containing_address(PhysAddr::new(address));
    // SAFETY: only the booting CPU or the holder of the kernel's lock gets here, and a new mapping
    // disturbs no existing one.
    let _ = unsafe {
        OffsetPageTable::new(&mut *pointer(kernel_root()), VirtAddr::new(RAM_BASE)).map_to(
            page,
            frame,
            flags,
            &mut HeapTables,
        )
    };
}

struct HeapTables;

// SAFETY: each frame is a fresh allocation that is never freed.
unsafe impl FrameAllocator<Size4KiB> for HeapTables {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let table = Box::into_raw(Box::new(PageTable::new()));
        Some(PhysFrame::containing_address(PhysAddr::new(address_of(table))))
    }
}

//! The arena: one memory object, shared by all of an application's processes at one address.
//!
//! It is the library's heap, so a `Box` or an `Arc` means the same in every process. Its upper half is
//! handed out as [`Region`]s of whole pages, and as [stacks](super::stacks).
//! Pages are reserved before use, so only their page tables can
//! be missing. Nothing in it may point at a static that changes, since each process has its own; the
//! default `Arc` of a slice or a `str` does.
//!
//! A call that has begun must be able to end, however full the grant. So some memory is kept in hand, for
//! the heap and for page tables, and while any of it is spent [`has_room`] refuses further growth.

use super::host::{self, linux};
use super::layout::{ARENA, PAGE, STACKS};
use super::lock::Lock;
use super::pages::{self, Backing, READ_WRITE};
use crate::app::Application;
use crate::errno::{ENOMEM, Result, require};
use alloc::collections::BTreeMap;
use arrakis_abi::Handle;
use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::{__NR_madvise, MADV_POPULATE_WRITE, MADV_REMOVE};
use talc::base::{Talc, binning::DefaultBinning};
use talc::source::Manual;

pub const LEN: u64 = ARENA.end - ARENA.start;
const REGIONS: u64 = ARENA.start.midpoint(STACKS.start);
const HEAP_STEP: u64 = 256 << 10;
/// Reserved pages beyond the heap's end.
const MARGIN: u64 = 1 << 20;
/// Reserved pages that hold nothing, and can go back to the grant at any moment.
const BALLAST_LEN: u64 = 128 << 10;
const BALLAST: u64 = REGIONS - BALLAST_LEN;

struct Header {
    object: Handle,
    resident: AtomicU64,
    has_margin: AtomicBool,
    has_ballast: AtomicBool,
    heap: Lock<Heap>,
    /// Free ranges of the upper half: start to length.
    free: Lock<BTreeMap<u64, u64>>,
    application: MaybeUninit<Application>,
}

struct Heap {
    talc: Talc<Manual, DefaultBinning>,
    /// Where talc's memory ends, and where the reserved pages do.
    end: NonNull<u8>,
    reserved_end: u64,
}

const HEADER: *mut Header = ARENA.start as *mut Header;

macro_rules! header {
    ($field:ident) => {
        // SAFETY: `create` wrote the field before anything could run this, and it stays mapped.
        unsafe { &(*HEADER).$field }
    };
}

pub(super) fn attach(object: Handle) -> Result<()> {
    pages::map_for_library(ARENA.start, LEN, READ_WRITE, object)
}

/// Sets up a new arena and the application in it.
///
/// # Safety
/// Once, first of all, after [`attach`]. `build` must not call [`application`].
pub(super) unsafe fn create(object: Handle, build: impl FnOnce() -> Application) -> Result<()> {
    // SAFETY: the arena is mapped and nothing uses it yet; the heap starts after the header.
    unsafe {
        linux(__NR_madvise, [ARENA.start, HEAP_STEP, MADV_POPULATE_WRITE.into()])?;
        let mut talc = Talc::new(Manual);
        let heap_len = HEAP_STEP as usize - size_of::<Header>();
        let end = talc.claim(HEADER.add(1).cast(), heap_len).ok_or(ENOMEM)?;
        HEADER.write(Header {
            object,
            resident: AtomicU64::new(HEAP_STEP),
            has_margin: AtomicBool::new(false),
            has_ballast: AtomicBool::new(false),
            heap: Lock::new(Heap { talc, end, reserved_end: ARENA.start + HEAP_STEP }),
            free: Lock::default(),
            application: MaybeUninit::uninit(),
        });
        (*HEADER).free.lock().insert(REGIONS, STACKS.start - REGIONS);
        (&raw mut (*HEADER).application).write(MaybeUninit::new(build()));
    }
    Ok(())
}

#[inline]
pub fn application() -> &'static Application {
    // SAFETY: `create` wrote it, and it stays for the application's life.
    unsafe { (*HEADER).application.assume_init_ref() }
}

pub(super) fn object() -> Handle {
    *header!(object)
}

/// Bytes that have memory behind them.
pub fn resident() -> u64 {
    header!(resident).load(Relaxed)
}

/// Refuses a large amount that is sure to fail. Trying it would empty the grant for a moment, and so kill
/// any process that touched a new page meanwhile.
pub fn check_affordable(len: u64) -> Result<()> {
    require(len <= 2 * MARGIN || len <= host::memory().1, ENOMEM)
}

/// Like [`reserve`], but a failure keeps none of the pages.
///
/// # Safety
/// As for [`discard`].
pub(super) unsafe fn reserve_unused(start: u64, len: u64) -> Result<()> {
    // SAFETY: passed on to the caller.
    reserve(start, len).inspect_err(|_| unsafe { discard(start, len, 0) })
}

/// Puts memory behind whole pages that have none.
fn reserve(start: u64, len: u64) -> Result<()> {
    check_affordable(len)?;
    // SAFETY: changes no contents.
    unsafe { linux(__NR_madvise, [start, len, MADV_POPULATE_WRITE.into()]) }.map_err(|_| ENOMEM)?;
    header!(resident).fetch_add(len, Relaxed);
    Ok(())
}

/// # Safety
/// Nothing may depend on the pages' contents.
pub(super) unsafe fn discard(start: u64, len: u64, reserved: u64) {
    // SAFETY: passed on to the caller.
    _ = unsafe { linux(__NR_madvise, [start, len, MADV_REMOVE.into()]) };
    header!(resident).fetch_sub(reserved, Relaxed);
}

/// Whether a call may add to what the heap holds. Asking first turns the end of the memory grant into an
/// error for one call.
#[inline]
pub fn has_room() -> Result<()> {
    if is_stocked() { Ok(()) } else { restock() }
}

#[inline]
pub(super) fn is_stocked() -> bool {
    header!(has_margin).load(Relaxed) && header!(has_ballast).load(Relaxed)
}

#[cold]
fn restock() -> Result<()> {
    let mut heap = header!(heap).lock();
    if !header!(has_ballast).load(Relaxed) {
        // SAFETY: the ballast holds nothing.
        unsafe { reserve_unused(BALLAST, BALLAST_LEN) }?;
        header!(has_ballast).store(true, Relaxed);
    }
    let end = heap.end.addr().get() as u64;
    if heap.reserve_to(end + MARGIN).is_ok() {
        header!(has_margin).store(true, Relaxed);
        return Ok(());
    }
    // As much free within the heap is as good.
    let margin = Layout::new::<[u8; MARGIN as usize]>();
    // SAFETY: the size is above zero, and the block goes straight back.
    unsafe {
        let block = heap.talc.try_allocate(margin).ok_or(ENOMEM)?;
        heap.talc.deallocate(block.as_ptr(), margin);
    }
    Ok(())
}

/// [`has_room`], for a call that needs more than small objects.
pub fn has_room_for(len: usize) -> Result<()> {
    let mut probe = alloc::vec::Vec::<u8>::new();
    probe.try_reserve_exact(len).map_err(|_| ENOMEM)?;
    core::hint::black_box(&probe);
    has_room()
}

/// Frees memory for a page fault in the library, and says whether there now is some. It takes no lock.
pub(super) fn drop_ballast() -> bool {
    let had_ballast = header!(has_ballast).swap(false, Relaxed);
    // SAFETY: the ballast holds nothing.
    unsafe { discard(BALLAST, BALLAST_LEN, if had_ballast { BALLAST_LEN } else { 0 }) };
    had_ballast || host::memory().1 >= 4 * PAGE
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

impl Heap {
    fn reserve_to(&mut self, end: u64) -> Result<()> {
        let end = end.next_multiple_of(PAGE);
        if end > self.reserved_end {
            require(end <= BALLAST, ENOMEM)?;
            // SAFETY: nothing lies between the heap and the ballast.
            unsafe { reserve_unused(self.reserved_end, end - self.reserved_end) }?;
            self.reserved_end = end;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self, layout: Layout) -> Option<()> {
        let len = ((layout.size() + layout.align()) as u64 + PAGE).next_multiple_of(HEAP_STEP);
        let new_end = (self.end.addr().get() as u64 + len).next_multiple_of(PAGE);
        if new_end + MARGIN > self.reserved_end {
            // A heap that keeps growing, as a cache does, reserves ahead and so makes fewer calls.
            _ = self
                .reserve_to(new_end + MARGIN + ((new_end - ARENA.start) / 8).min(4 * HEAP_STEP));
        }
        let has_margin = self.reserve_to(new_end + MARGIN).is_ok();
        require(new_end <= self.reserved_end, ENOMEM).ok()?;
        header!(has_margin).store(has_margin, Relaxed);
        // SAFETY: the pages follow the heap, are reserved, and nothing else uses the lower half.
        self.end = unsafe { self.talc.extend(self.end, new_end as *mut u8) };
        Some(())
    }
}

// SAFETY: talc keeps the contract, and the lock gives it one user at a time.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = header!(heap).lock();
        loop {
            // SAFETY: the caller gives a size above zero.
            match unsafe { heap.talc.try_allocate(layout) } {
                Some(block) => return block.as_ptr(),
                None if heap.grow(layout).is_none() => return core::ptr::null_mut(),
                None => {}
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = header!(heap).lock();
        // SAFETY: the caller gives a block from `alloc`, with its layout.
        unsafe { heap.talc.deallocate(block, layout) }
    }
}

/// Zeroed, reserved pages of the arena, given back when dropped.
pub struct Region {
    start: u64,
    len: u64,
}

/// Takes address space with no memory behind it.
fn take_range(len: u64) -> Result<u64> {
    let mut free = header!(free).lock();
    let (&start, &room) = free.iter().find(|&(_, &room)| room >= len).ok_or(ENOMEM)?;
    free.remove(&start);
    if room > len {
        free.insert(start + len, room - len);
    }
    Ok(start)
}

fn return_range(mut start: u64, mut len: u64) {
    let mut free = header!(free).lock();
    len += free.remove(&(start + len)).unwrap_or(0);
    if let Some((&before, &room)) = free.range(..start).next_back()
        && before + room == start
    {
        (start, len) = (before, len + room);
    }
    free.insert(start, len);
}

impl Region {
    pub fn new(len: u64) -> Result<Self> {
        let len = len.checked_next_multiple_of(PAGE).ok_or(ENOMEM)?;
        let start = take_range(len)?;
        // SAFETY: the range is still unused.
        unsafe { reserve_unused(start, len) }.inspect_err(|_| return_range(start, len))?;
        Ok(Self { start, len })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What to map to show the program these pages, from `offset` on.
    pub fn backing(&self, offset: u64) -> Backing {
        Backing::Object(object(), self.start - ARENA.start + offset)
    }

    /// Copies bytes out. The program may be writing them meanwhile, so they are never borrowed.
    pub fn read(&self, offset: u64, to: &mut [u8]) {
        assert!(offset + to.len() as u64 <= self.len);
        // SAFETY: within the region, which no reference covers.
        unsafe { to.as_mut_ptr().copy_from((self.start + offset) as *const u8, to.len()) }
    }

    pub fn write(&self, offset: u64, from: &[u8]) {
        assert!(offset + from.len() as u64 <= self.len);
        // SAFETY: as for `read`.
        unsafe { from.as_ptr().copy_to((self.start + offset) as *mut u8, from.len()) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region's one owner is done with it.
        unsafe { discard(self.start, self.len, self.len) };
        return_range(self.start, self.len);
    }
}

/// Socket buffers: address space whose pages the network stack reserves and discards as it goes.
#[derive(Default)]
pub struct SparseMemory {
    /// A bit for each reserved page, by groups of 64, so that [`resident`] stays exact.
    reserved: BTreeMap<u64, u64>,
}

impl SparseMemory {
    /// Marks a range's pages, and returns how many bytes changed state.
    fn mark(&mut self, start: NonNull<u8>, len: usize, reserved: bool) -> u64 {
        let first = start.addr().get() as u64 / PAGE;
        let changed = (first..first + len as u64 / PAGE).filter(|page| {
            let (group, bit) = (self.reserved.entry(page / 64).or_default(), 1 << (page % 64));
            let changes = (*group & bit != 0) != reserved;
            *group ^= if changes { bit } else { 0 };
            changes
        });
        changed.count() as u64 * PAGE
    }
}

// SAFETY: ranges come from the arena's free list, which every process maps at one address.
unsafe impl arrakis_net::Memory for SparseMemory {
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        has_room().ok()?;
        NonNull::new(take_range(len as u64).ok()? as *mut u8)
    }

    unsafe fn free(&mut self, start: NonNull<u8>, len: usize) {
        // SAFETY: the caller is done with the range.
        unsafe { self.discard(start, len) };
        return_range(start.addr().get() as u64, len as u64);
    }

    fn reserve(&mut self, start: NonNull<u8>, len: usize) -> bool {
        reserve(start.addr().get() as u64, len as u64).map(|()| self.mark(start, len, true)).is_ok()
    }

    unsafe fn discard(&mut self, start: NonNull<u8>, len: usize) {
        let reserved = self.mark(start, len, false);
        // SAFETY: the caller no longer needs the contents.
        unsafe { discard(start.addr().get() as u64, len as u64, reserved) }
    }
}

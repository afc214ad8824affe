//! The program's address space. The host keeps the pages; this keeps what the host does not know: the
//! `brk` heap, which code came from files, and which mappings are shared with files.

pub mod rewrite;
pub mod segments;

use crate::edge::arena::{self, application};
use crate::edge::layout::{self, PAGE};
use crate::edge::pages::{self, Backing, READ_WRITE};
use crate::edge::user;
use crate::errno::{EACCES, EINVAL, ENODEV, ENOMEM, EOPNOTSUPP, Result, require};
use crate::file::{self, Object};
use crate::process;
use crate::vfs::{Inode, Kind, shared::View};
use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;
use linux_raw_sys::general::*;

#[derive(Clone, Default)]
pub struct Space {
    break_len: u64,
    /// How much of [`layout::CODE`] has been handed out.
    code_placed: u64,
    pub stack: Range<u64>,
    code: rewrite::Code,
    shared: Vec<SharedMapping>,
    /// Private mappings that were read in from a file. The host takes them for plain memory.
    copies: Vec<Range<u64>>,
    /// System V segments.
    attached: Vec<Range<u64>>,
    /// The buffers of [`with_scratch`] that are free.
    scratch: Vec<u64>,
}

#[derive(Clone)]
struct SharedMapping {
    range: Range<u64>,
    view: Arc<View>,
    may_write: bool,
}

/// The parts of `range` outside `hole`.
fn around(range: &Range<u64>, hole: &Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
    let parts = [range.start..range.end.min(hole.start), range.start.max(hole.end)..range.end];
    parts.into_iter().filter(|part| !part.is_empty())
}

fn pages_of(address: u64, len: u64) -> Range<u64> {
    address..address.saturating_add(len.saturating_add(PAGE - 1) & !(PAGE - 1))
}

impl Space {
    fn shared_in(&self, range: &Range<u64>) -> impl Iterator<Item = &SharedMapping> {
        self.shared
            .iter()
            .filter(|known| known.range.start < range.end && range.start < known.range.end)
    }

    fn has_copy_in(&self, range: &Range<u64>) -> bool {
        self.copies.iter().any(|copy| copy.start < range.end && range.start < copy.end)
    }

    /// Drops the records of pages that are gone or replaced.
    fn forget(&mut self, gone: &Range<u64>) {
        self.code.forget(gone);
        self.attached.retain(|segment| !gone.contains(&segment.start));
        if self.has_copy_in(gone) {
            self.copies = self.copies.iter().flat_map(|copy| around(copy, gone)).collect();
        }
        if self.shared_in(gone).next().is_some() {
            let cut = |known: &SharedMapping| {
                let known = known.clone();
                around(&known.range, gone)
                    .map(move |range| SharedMapping { range, ..known.clone() })
            };
            self.shared = self.shared.iter().flat_map(cut).collect();
        }
    }
}

/// Suggests an address for an executable or a shared object, with 2 GiB free on either side.
pub fn place_code(len: u64) -> u64 {
    const GAP: u64 = 4 << 30;
    let space = process::current().space();
    let placed = &mut space.lock().code_placed;
    let address = layout::CODE.start + *placed;
    *placed =
        (*placed + pages_of(0, len.min(GAP)).end + GAP) % (layout::CODE.end - layout::CODE.start);
    address
}

pub const SCRATCH: usize = 64 << 10;

/// Lends `work` the address of [`SCRATCH`] bytes of the program's memory, which any descriptor can write from.
pub fn with_scratch<T>(work: impl FnOnce(u64) -> Result<T>) -> Result<T> {
    let space = process::current().space();
    let free = space.lock().scratch.pop();
    let new = || map(0, SCRATCH as u64, READ_WRITE, MAP_PRIVATE, Source::Zeros);
    let address = free.map_or_else(new, Ok)?;
    let outcome = work(address);
    space.lock().scratch.push(address);
    outcome
}

pub enum Source<'a> {
    Zeros,
    /// A file, from an offset on.
    Private(&'a Arc<Inode>, u64),
    Shared {
        inode: &'a Arc<Inode>,
        offset: u64,
        may_write: bool,
    },
}

pub fn map(address: u64, len: u64, prot: u32, flags: u32, source: Source) -> Result {
    let len = len.checked_next_multiple_of(PAGE).ok_or(ENOMEM)?;
    let private = flags & !MAP_TYPE | MAP_PRIVATE;
    let space = process::current().space();
    let mut space = space.lock();
    let mut claim = |prot, flags| {
        let start = pages::map(address, len, prot, flags, Backing::Zeros)?;
        space.forget(&(start..start + len));
        Ok(start)
    };
    let (start, filled) = match source {
        Source::Zeros => return claim(prot, flags),
        Source::Private(inode, offset) => {
            arena::has_room()?;
            let start = claim(prot, private)?;
            if inode.image_offset().is_none() {
                space.copies.push(start..start + len);
            }
            if prot == PROT_READ | PROT_EXEC {
                space.code.add(start..start + len);
            }
            (start, fill_private(start, len, prot, inode, offset))
        }
        Source::Shared { inode, offset, may_write } => {
            let view = Arc::new(View::new(inode.clone(), offset..offset + len, may_write)?);
            let start = claim(PROT_NONE, private)?;
            let filled = view.show(start, prot);
            space.shared.push(SharedMapping { range: start..start + len, view, may_write });
            (start, filled)
        }
    };
    filled.and(Ok(start)).inspect_err(|_| {
        _ = pages::unmap(start, len);
        space.forget(&(start..start + len));
    })
}

/// Puts a file's bytes in fresh pages: in place if they are in the root image, and otherwise as a copy.
fn fill_private(start: u64, len: u64, prot: u32, inode: &Inode, offset: u64) -> Result<()> {
    let filled = inode.node().stat()?.size.saturating_sub(offset).min(len);
    if filled == 0 {
        return Ok(());
    }
    if let Some(image_offset) = inode.image_offset() {
        let backing = Backing::Object(application().root_object, image_offset + offset);
        return pages::map(start, filled, prot, MAP_PRIVATE | MAP_FIXED, backing).map(drop);
    }
    arena::check_affordable(filled)?;
    pages::protect(start, len, READ_WRITE)?;
    pages::advise(start, filled, MADV_POPULATE_WRITE).map_err(|_| ENOMEM)?;
    user::fill(start, filled as usize, |bytes| {
        // A read that fails part-way is short, and the next one says why.
        let mut done = 0;
        while let read @ 1.. = inode.read(offset + done as u64, &mut bytes[done..])? {
            done += read;
        }
        Ok(())
    })?;
    pages::protect(start, len, prot).map(drop)
}

pub fn mmap(
    mut address: u64,
    len: u64,
    prot: u32,
    flags: u32,
    descriptor: i32,
    offset: u64,
) -> Result {
    require(
        len != 0
            && offset.is_multiple_of(PAGE)
            && offset.checked_add(len).is_some_and(|end| end < 1 << 63),
        EINVAL,
    )?;
    require(matches!(flags & MAP_TYPE, MAP_SHARED | MAP_PRIVATE | MAP_SHARED_VALIDATE), EINVAL)?;
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0 && !layout::is_programs(address, len) {
        address = 0;
    }
    let is_shared = flags & MAP_TYPE != MAP_PRIVATE;
    let is_library = flags & MAP_DENYWRITE != 0 || prot & PROT_EXEC != 0;
    let flags = flags & !(MAP_DENYWRITE | MAP_EXECUTABLE);
    if flags & MAP_ANONYMOUS != 0 {
        return map(address, len, prot, flags, Source::Zeros);
    }
    let file = file::get(descriptor)?;
    require(
        file.can_read() && !(is_shared && prot & PROT_WRITE != 0 && !file.can_write()),
        EACCES,
    )?;
    if address == 0 && is_library && flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0 {
        address = place_code(len);
    }
    let source = match &file.object {
        Object::Device(file::device::Device::Zero) => Source::Zeros,
        Object::Node(open) if open.kind == Kind::File => match open.inode.image_offset() {
            None if is_shared => {
                Source::Shared { inode: &open.inode, offset, may_write: file.can_write() }
            }
            _ => Source::Private(&open.inode, offset),
        },
        _ => return Err(ENODEV),
    };
    map(address, len, prot, flags, source)
}

pub fn munmap(address: u64, len: u64) -> Result {
    let space = process::current().space();
    let mut space = space.lock();
    pages::unmap(address, len).inspect(|_| space.forget(&pages_of(address, len)))
}

pub fn mprotect(address: u64, len: u64, prot: u32) -> Result {
    let (space, range) = (process::current().space(), pages_of(address, len));
    let mut space = space.lock();
    require(
        prot & PROT_WRITE == 0 || space.shared_in(&range).all(|known| known.may_write),
        EACCES,
    )?;
    if prot != PROT_READ | PROT_EXEC {
        space.code.release(&range);
    }
    pages::protect(address, len, prot)
}

pub fn mremap(address: u64, len: u64, new_len: u64, flags: u32, to: u64) -> Result {
    let (space, old) = (process::current().space(), pages_of(address, len));
    let mut space = space.lock();
    let shared = space.shared_in(&old).next().cloned();
    if shared.is_some() && flags & MREMAP_FIXED == 0 {
        // A file's pages need not be neighbours in the arena, so such a mapping can only shrink.
        let kept = pages_of(address, new_len);
        require(kept.end <= old.end && new_len != 0, ENOMEM)?;
        if kept.end < old.end {
            pages::unmap(kept.end, old.end - kept.end)?;
            space.forget(&(kept.end..old.end));
        }
        return Ok(address);
    }
    require(shared.is_none(), EINVAL)?;
    // New pages would hold zeros, not more of the file.
    let is_copy = space.has_copy_in(&old);
    require(!is_copy || pages_of(address, new_len).end <= old.end, ENOMEM)?;
    space.code.release(&old);
    let start = pages::remap(address, len, new_len, flags, to)?;
    space.forget(&old);
    space.forget(&pages_of(start, new_len));
    space.copies.extend(is_copy.then(|| pages_of(start, new_len)));
    Ok(start)
}

pub fn madvise(address: u64, len: u64, advice: u32) -> Result {
    if matches!(advice, MADV_DONTNEED | MADV_FREE | MADV_REMOVE) {
        // The host would put zeros in the place of a file's bytes.
        let (space, range) = (process::current().space(), pages_of(address, len));
        let space = space.lock();
        require(!space.has_copy_in(&range), EINVAL)?;
        require(advice != MADV_REMOVE || space.shared_in(&range).next().is_none(), EOPNOTSUPP)?;
    }
    pages::advise(address, len, advice)
}

pub fn msync(address: u64, len: u64, flags: u32) -> Result {
    let is_known = flags & !(MS_SYNC | MS_ASYNC | MS_INVALIDATE) == 0;
    require(
        address.is_multiple_of(PAGE) && is_known && !flags & (MS_SYNC | MS_ASYNC) != 0,
        EINVAL,
    )?;
    let range = pages_of(address, len);
    let views: Vec<_> = process::current()
        .space()
        .lock()
        .shared_in(&range)
        .map(|known| known.view.clone())
        .collect();
    for view in views {
        if flags & MS_SYNC != 0 { view.inode.sync()? } else { view.inode.write_back()? }
    }
    Ok(0)
}

pub fn brk(wanted: u64) -> Result {
    let space = process::current().space();
    let mut space = space.lock();
    let current = layout::BREAK.start + space.break_len;
    if !layout::BREAK.contains(&wanted) {
        return Ok(current);
    }
    let (mapped, needed) = (current.next_multiple_of(PAGE), wanted.next_multiple_of(PAGE));
    let changed = match needed.cmp(&mapped) {
        core::cmp::Ordering::Equal => Ok(0),
        core::cmp::Ordering::Less => pages::unmap(needed, mapped - needed),
        core::cmp::Ordering::Greater => pages::map(
            mapped,
            needed - mapped,
            READ_WRITE,
            MAP_PRIVATE | MAP_FIXED_NOREPLACE,
            Backing::Zeros,
        ),
    };
    if changed.is_ok() {
        space.break_len = wanted - layout::BREAK.start;
    }
    Ok(layout::BREAK.start + space.break_len)
}

//! Calls that shape an address space.

use super::Outcome;
use crate::errno::{EEXIST, EFAULT, EINVAL, ENODEV, ENOMEM, EPERM, Errno};
use crate::kernel::Kernel;
use crate::memory::{
    Access, AddressSpace, Backing, Fault, MemoryObject, PAGE, Protection, USER_END, USER_START,
    page_of,
};
use crate::task::{Id, Populating};
use alloc::{rc::Rc, vec::Vec};
use arrakis_abi::Handle;
use core::ops::Range;
use linux_raw_sys::general::*;

/// Where mappings go, from the top down, when the caller leaves it open.
const ANYWHERE: Range<u64> = USER_START..0x7ff0_0000_0000;
const LOW: Range<u64> = 1 << 30..1 << 31;
/// How much is populated between looks at the clock.
const POPULATING_STEP: u64 = 32 * PAGE;

/// The pages that hold `len` bytes from `start`, if a program could map them.
fn pages(start: u64, len: u64) -> Option<Range<u64>> {
    let end = start.checked_add(len.checked_next_multiple_of(PAGE)?)?;
    (end <= USER_END).then_some(start..end)
}

fn aligned(address: u64) -> Result<u64, Errno> {
    address.is_multiple_of(PAGE).then_some(address).ok_or(EINVAL)
}

fn is_shared(flags: u32) -> Result<bool, Errno> {
    match flags & MAP_TYPE {
        MAP_PRIVATE => Ok(false),
        MAP_SHARED | MAP_SHARED_VALIDATE => Ok(true),
        _ => Err(EINVAL),
    }
}

/// Chooses the place of a new mapping.
fn place(space: &AddressSpace, address: u64, len: u64, flags: u32) -> Result<Range<u64>, Errno> {
    if len == 0 {
        return Err(EINVAL);
    }
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 {
        let range = pages(aligned(address)?, len).ok_or(ENOMEM)?;
        return match flags & MAP_FIXED_NOREPLACE {
            _ if range.start < USER_START => Err(EPERM),
            MAP_FIXED_NOREPLACE if !space.regions.is_free(range.clone()) => Err(EEXIST),
            _ => Ok(range),
        };
    }
    let hint = pages(page_of(address), len).filter(|range| range.start >= USER_START);
    let bounds = if flags & MAP_32BIT != 0 { LOW } else { ANYWHERE };
    hint.filter(|range| space.regions.is_free(range.clone()))
        .or_else(|| pages(space.regions.find_room(pages(0, len)?.end, bounds)?, len))
        .ok_or(ENOMEM)
}

impl Kernel {
    pub(super) fn mmap(
        &mut self,
        id: Id,
        [address, len, prot, flags, _, offset]: [u64; 6],
    ) -> Outcome {
        let flags = flags as u32;
        aligned(offset)?;
        if flags & MAP_ANONYMOUS == 0 {
            return Err(ENODEV.into());
        }
        if flags & MAP_HUGETLB != 0 {
            return Err(ENOMEM.into());
        }
        let range = place(&self.space(id), address, len, flags)?;
        let backing = match is_shared(flags)? {
            true => {
                let object = MemoryObject::sparse(len, &self.application(id).account)?;
                Backing::object(object, 0, range.start, true)
            }
            false => Backing::Zeros,
        };
        self.map(id, range, prot, flags, backing)
    }

    /// Serves [`MAP`](arrakis_abi::call::MAP).
    pub(super) fn map_object(
        &mut self,
        id: Id,
        [address, len, prot, flags, handle, offset]: [u64; 6],
    ) -> Outcome {
        let (flags, shared) = (flags as u32, is_shared(flags as u32)?);
        let object = self.plane.borrow().mappable(id.app, Handle(handle))?.clone();
        let offsets = pages(aligned(offset)?, len).ok_or(EINVAL)?;
        if object.is_device() && (!shared || offsets.end > object.len()) {
            return Err(EINVAL.into());
        }
        let range = place(&self.space(id), address, len, flags)?;
        self.map(
            id,
            range.clone(),
            prot,
            flags,
            Backing::object(object, offset, range.start, shared),
        )
    }

    fn map(
        &mut self,
        id: Id,
        range: Range<u64>,
        prot: u64,
        flags: u32,
        backing: Backing,
    ) -> Outcome {
        let protection = Protection::new(prot as u32);
        self.threads[id].space.borrow_mut().map(range.clone(), protection, backing)?;
        if flags & MAP_POPULATE == 0 {
            return Ok(range.start);
        }
        let access = if protection.can_write() { Access::Write } else { Access::Read };
        self.populate(id, Populating { mapped_at: Some(range.start), rest: range, access })
    }

    /// Maps pages as if they had been touched, with pauses.
    pub(super) fn populate(&mut self, id: Id, mut work: Populating) -> Outcome {
        while !work.rest.is_empty() {
            let end = work.rest.end.min(work.rest.start + POPULATING_STEP);
            match (self.space(id).populate(work.rest.start..end, work.access), work.mapped_at) {
                (Ok(()), _) => work.rest.start = end,
                (Err(_), Some(_)) => break,
                (Err(Fault::Unmapped | Fault::NoMemory), None) => return Err(ENOMEM.into()),
                (Err(Fault::Forbidden), None) => return Err(EINVAL.into()),
                (Err(Fault::PastEnd), None) => return Err(EFAULT.into()),
            }
            if !work.rest.is_empty() && self.has_held_long() {
                self.threads[id].call_mut().populating = Some(work);
                return Err(self.breathe(id));
            }
        }
        Ok(work.mapped_at.unwrap_or(0))
    }

    pub(super) fn munmap(&mut self, id: Id, address: u64, len: u64) -> Outcome {
        let range =
            pages(aligned(address)?, len).filter(|range| !range.is_empty()).ok_or(EINVAL)?;
        self.threads[id].space.borrow_mut().unmap(range)?;
        Ok(0)
    }

    pub(super) fn mprotect(&mut self, id: Id, address: u64, len: u64, prot: u64) -> Outcome {
        let range = pages(aligned(address)?, len).ok_or(ENOMEM)?;
        if prot & !u64::from(PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM) != 0 {
            return Err(EINVAL.into());
        }
        if !range.is_empty() {
            self.threads[id].space.borrow_mut().protect(range, Protection::new(prot as u32))?;
        }
        Ok(0)
    }

    pub(super) fn mremap(
        &mut self,
        id: Id,
        address: u64,
        old_len: u64,
        len: u64,
        flags: u32,
        target: u64,
    ) -> Outcome {
        const MOVE_THERE: u32 = MREMAP_MAYMOVE | MREMAP_FIXED;
        let old = pages(aligned(address)?, old_len).ok_or(EINVAL)?;
        let len = pages(0, len).ok_or(ENOMEM)?.end;
        if !matches!(flags, 0 | MREMAP_MAYMOVE | MOVE_THERE) || len == 0 || old.is_empty() {
            return Err(EINVAL.into());
        }
        let mut space = self.threads[id].space.borrow_mut();
        let region = space.regions.at(address).ok_or(EFAULT)?;
        let (protection, backing) = (region.protection, region.backing.clone());
        let kept = address..old.end.min(address + len);
        if flags == MOVE_THERE || address + len > old.end {
            if kept.end > region.end {
                return Err(EFAULT.into());
            }
            let growth = pages(address, len).map(|whole| old.end..whole.end);
            let new = match (flags, growth) {
                (MOVE_THERE, _) => place(&space, target, len, MAP_FIXED)?,
                (_, Some(growth)) if space.regions.is_free(growth.clone()) => {
                    space.map(growth, protection, backing)?;
                    return Ok(address);
                }
                (MREMAP_MAYMOVE, _) => place(&space, 0, len, 0)?,
                _ => return Err(ENOMEM.into()),
            };
            if new.start < old.end && old.start < new.end {
                return Err(EINVAL.into());
            }
            space.map(new.clone(), protection, backing.moved(address, new.start))?;
            if let Err(error) = space.relocate(old, kept.end - address, new.start) {
                space.unmap(new)?;
                return Err(error.into());
            }
            return Ok(new.start);
        }
        if kept.end < old.end {
            space.unmap(kept.end..old.end)?;
        }
        Ok(address)
    }

    pub(super) fn madvise(&mut self, id: Id, address: u64, len: u64, advice: u32) -> Outcome {
        let range = pages(aligned(address)?, len).ok_or(EINVAL)?;
        let populating = |access| Populating { rest: range.clone(), access, mapped_at: None };
        match advice {
            MADV_DONTNEED | MADV_FREE => self.threads[id].space.borrow_mut().forget(range.clone()),
            MADV_POPULATE_READ => return self.populate(id, populating(Access::Read)),
            MADV_POPULATE_WRITE => return self.populate(id, populating(Access::Write)),
            MADV_REMOVE => self.discard(id, range.clone())?,
            MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_DOFORK
            | MADV_KEEPONFORK | MADV_MERGEABLE | MADV_UNMERGEABLE | MADV_HUGEPAGE
            | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP | MADV_COLD | MADV_PAGEOUT => {}
            _ => return Err(EINVAL.into()),
        }
        if range.is_empty() || self.space(id).regions.cover(range) {
            Ok(0)
        } else {
            Err(ENOMEM.into())
        }
    }

    /// Frees the pages of the objects that are mapped shared in a range.
    fn discard(&self, id: Id, range: Range<u64>) -> Result<(), Errno> {
        let space = self.space(id);
        let parts = space.regions.within(range.clone()).map(|region| {
            let part = region.clip(&range);
            let (object, offset) = region.backing.shared_at(part.start).ok_or(EINVAL)?;
            Ok((object, offset..offset + (part.end - part.start)))
        });
        for (object, offsets) in parts.collect::<Result<Vec<_>, Errno>>()? {
            object.discard(offsets.clone(), || self.unmap_everywhere(id.app, object, offsets))?;
        }
        Ok(())
    }

    pub fn unmap_everywhere(&self, app: u16, object: &Rc<MemoryObject>, offsets: Range<u64>) {
        for space in self.spaces(app) {
            space.borrow().forget_object(object, offsets.clone());
        }
    }
}

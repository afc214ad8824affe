//! System V shared memory.

use super::pages_of;
use crate::edge::arena::application;
use crate::edge::layout::PAGE;
use crate::edge::lock::Lock;
use crate::edge::pages::{self, Backing, READ_WRITE};
use crate::errno::{EEXIST, EINVAL, ENOENT, ENOSPC, Result, require};
use crate::process;
use alloc::collections::BTreeMap;
use arrakis_queue::host::{OwnedHandle, create_memory};
use linux_raw_sys::general::*;

const PRIVATE: u32 = 0;
const CREATE: u32 = 0o1000;
const EXCLUSIVE: u32 = 0o2000;
const READ_ONLY: u32 = 0o10000;
const REMOVE: u32 = 0;
const MAX_SEGMENTS: u32 = 256;

/// By their ids.
#[derive(Default)]
pub struct Segments(Lock<BTreeMap<u32, Segment>>);

struct Segment {
    key: u32,
    len: u64,
    memory: OwnedHandle,
}

pub fn shmget(key: u32, len: u64, flags: u32) -> Result {
    let mut segments = application().segments.0.lock();
    if key != PRIVATE {
        if let Some((&id, known)) = segments.iter().find(|(_, known)| known.key == key) {
            require(flags & (CREATE | EXCLUSIVE) != CREATE | EXCLUSIVE, EEXIST)?;
            return require(len <= known.len, EINVAL).and(Ok(id.into()));
        }
        require(flags & CREATE != 0, ENOENT)?;
    }
    require((1..1 << 47).contains(&len), EINVAL)?;
    let id = (0..MAX_SEGMENTS).find(|id| !segments.contains_key(id)).ok_or(ENOSPC)?;
    segments.insert(id, Segment { key, len, memory: create_memory(len.next_multiple_of(PAGE))? });
    Ok(id.into())
}

pub fn shmat(id: u32, address: u64, flags: u32) -> Result {
    require(flags & !READ_ONLY == 0, EINVAL)?;
    let (segments, space) = (application().segments.0.lock(), process::current().space());
    let (segment, mut space) = (segments.get(&id).ok_or(EINVAL)?, space.lock());
    let prot = if flags == READ_ONLY { PROT_READ } else { READ_WRITE };
    let flags = MAP_SHARED | if address == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    let backing = Backing::Object(segment.memory.handle(), 0);
    let start = pages::map(address, segment.len, prot, flags, backing)?;
    space.attached.push(pages_of(start, segment.len));
    Ok(start)
}

pub fn shmdt(address: u64) -> Result {
    let space = process::current().space();
    let range = space.lock().attached.iter().find(|range| range.start == address).cloned();
    super::munmap(address, range.ok_or(EINVAL)?.end - address)
}

/// A segment's memory lasts until its last mapping goes.
pub fn shmctl(id: u32, command: u32) -> Result {
    require(command == REMOVE, EINVAL)?;
    application().segments.0.lock().remove(&id).map(|_| 0).ok_or(EINVAL)
}

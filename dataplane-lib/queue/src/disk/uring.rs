//! A VSIC on the Linux host: an io_uring, whose files the control plane has opened with `O_DIRECT`.
//!
//! Linux maps an io_uring only where it likes, so each address space finds the rings for itself. A command
//! belongs to the thread that submitted it, and is sent again if that thread ends first.

#![allow(unsafe_code)]

use super::drive::{Command, Drive, Operation};
use crate::host::{self, OwnedHandle};
use crate::ring::Shared;
use alloc::{boxed::Box, vec::Vec};
use arrakis_abi::Error;
use arrakis_abi::linux::{self, MAX_RINGS, RING_DEPTH};
use caladan_log::device::DeviceError;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*, fence};
use linux_raw_sys::errno::{EAGAIN, ECANCELED, EDQUOT, EINTR, ENOSPC};
use linux_raw_sys::general::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE};
use linux_raw_sys::io_uring::{
    IORING_CQ_EVENTFD_DISABLED, IORING_FSYNC_DATASYNC, io_uring_op::*,
    io_uring_sqe_flags_bit::IOSQE_FIXED_FILE_BIT,
};
use zerocopy::{Immutable, IntoBytes};

const COMPLETION_SIZE: usize = 16;
/// How often a command that was cancelled or cut short is sent again.
const RETRIES: u8 = 16;

/// Linux's `io_uring_sqe`.
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
#[repr(C)]
struct Submission {
    opcode: u8,
    flags: u8,
    priority: u16,
    file: u32,
    offset: u64,
    address: u64,
    len: u32,
    options: u32,
    tag: u64,
    unused: [u64; 3],
}

/// Where this address space has one io_uring. All are null until it first needs them.
struct Place {
    rings: AtomicPtr<u8>,
    submissions: AtomicPtr<u8>,
    /// The counts of commands that Linux has taken, and has answered.
    progress: [AtomicPtr<AtomicU32>; 2],
}

static PLACES: [Place; MAX_RINGS] = [const {
    let progress = [AtomicPtr::new(null_mut()), AtomicPtr::new(null_mut())];
    Place { rings: AtomicPtr::new(null_mut()), submissions: AtomicPtr::new(null_mut()), progress }
}; _];

/// Whether Linux has answered every command that this address space may have submitted.
pub fn is_settled() -> bool {
    PLACES.iter().filter(|place| !place.rings.load(Acquire).is_null()).all(|place| {
        // SAFETY: both point into the rings, which are mapped.
        let count = |word: &AtomicPtr<AtomicU32>| unsafe { &*word.load(Relaxed) }.load(Acquire);
        count(&place.progress[0]) == count(&place.progress[1])
    })
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    id: u16,
    submission: Submission,
    /// The result of success.
    whole: u32,
    retries: u8,
}

#[derive(Debug)]
pub(super) struct Uring {
    layout: linux::Uring,
    slots: Box<[Option<Slot>]>,
    idle: Vec<u16>,
    /// Submissions that Linux has not taken.
    queued: u32,
    staging: Shared,
    vsic: OwnedHandle,
}

impl Uring {
    pub fn new(vsic: OwnedHandle, layout: linux::Uring, staging: Shared) -> Result<Self, Error> {
        let slots = alloc::vec![None; RING_DEPTH.into()].into();
        let idle = (0..RING_DEPTH).rev().collect();
        let this = Self { layout, slots, idle, queued: 0, staging, vsic };
        this.find()?;
        // An earlier VSIC may have left commands that Linux never took.
        this.word(layout.submission_tail)
            .store(this.word(layout.submission_head).load(Acquire), Release);
        for index in 0..u32::from(RING_DEPTH) {
            this.word(layout.submission_array + 4 * index as u16).store(index, Relaxed);
        }
        this.word(layout.completion_flags).store(IORING_CQ_EVENTFD_DISABLED, Relaxed);
        Ok(this)
    }

    #[cold]
    fn find(&self) -> Result<NonNull<u8>, Error> {
        let (layout, place) = (&self.layout, self.place());
        if let Some(rings) = NonNull::new(place.rings.load(Acquire)) {
            return Ok(rings);
        }
        let find = |part| {
            let arguments = [layout.index.into(), part, 0, 0, 0, 0];
            // SAFETY: the call touches no memory.
            Error::decode(unsafe { host::syscall(linux::FIND_RING, arguments) })
                .and_then(|address| NonNull::new(address as *mut u8).ok_or(Error::BadAddress))
        };
        let (rings, submissions) = (find(0)?, find(1)?);
        place.submissions.store(submissions.as_ptr(), Relaxed);
        for (word, offset) in
            place.progress.iter().zip([layout.submission_head, layout.completion_tail])
        {
            word.store(rings.as_ptr().wrapping_add(offset.into()).cast(), Relaxed);
        }
        place.rings.store(rings.as_ptr(), Release);
        Ok(rings)
    }

    #[inline]
    fn place(&self) -> &'static Place {
        &PLACES[usize::from(self.layout.index)]
    }

    #[inline]
    fn word(&self, offset: u16) -> &AtomicU32 {
        let rings = NonNull::new(self.place().rings.load(Acquire));
        let rings =
            rings.unwrap_or_else(|| self.find().expect("every address space has the rings"));
        // SAFETY: the offsets are Linux's, for words in the rings, which stay mapped.
        unsafe { rings.add(offset.into()).cast().as_ref() }
    }

    fn push(&mut self, submission: Submission) {
        let tail = self.word(self.layout.submission_tail);
        let position = tail.load(Relaxed);
        let index = (position & u32::from(RING_DEPTH - 1)) as usize;
        // SAFETY: `word` has found the array. It has a place for every slot, so Linux is done with this one.
        unsafe {
            self.place().submissions.load(Relaxed).cast::<Submission>().add(index).write(submission)
        };
        tail.store(position.wrapping_add(1), Release);
        self.queued += 1;
    }

    /// The tag and the result of the next completion.
    fn pop(&mut self) -> Option<(u64, i32)> {
        let layout = &self.layout;
        let head = self.word(layout.completion_head).load(Relaxed);
        if head == self.word(layout.completion_tail).load(Acquire) {
            return None;
        }
        let index = head as u16 & (2 * RING_DEPTH - 1);
        let at = layout.completions + index * COMPLETION_SIZE as u16;
        let [low, high, result] = [0, 4, 8].map(|field| self.word(at + field).load(Relaxed));
        self.word(layout.completion_head).store(head.wrapping_add(1), Release);
        self.word(layout.completion_flags).store(IORING_CQ_EVENTFD_DISABLED, Relaxed);
        Some((u64::from(high) << 32 | u64::from(low), result as i32))
    }

    /// What the tags of this VSIC have above their slot, and those of an earlier one have not.
    fn stamp(&self) -> u64 {
        self.vsic.handle().0.rotate_right(32) << 16
    }
}

impl Drive for Uring {
    #[inline]
    fn room(&self) -> usize {
        self.idle.len()
    }

    fn submit(&mut self, Command { id, operation, extent, staged, .. }: Command) {
        let slot = self.idle.pop().expect("the caller found room");
        let transfer = |opcode| {
            let address = self.staging.at(staged, extent.len as usize).as_ptr().expose_provenance();
            (opcode, address as u64, extent.len as u32, 0)
        };
        let (opcode, address, len, options) = match operation {
            Operation::Read => transfer(IORING_OP_READ),
            Operation::Write => transfer(IORING_OP_WRITE),
            Operation::Flush => (IORING_OP_FSYNC, 0, 0, IORING_FSYNC_DATASYNC),
            Operation::Zero => {
                (IORING_OP_FALLOCATE, extent.len, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0)
            }
        };
        let submission = Submission {
            opcode: opcode as u8,
            flags: 1 << IOSQE_FIXED_FILE_BIT as u8,
            file: extent.namespace,
            offset: if operation == Operation::Flush { 0 } else { extent.offset },
            address,
            len,
            options,
            tag: self.stamp() | u64::from(slot),
            ..Submission::default()
        };
        let whole = if operation == Operation::Zero { 0 } else { len };
        self.slots[usize::from(slot)] = Some(Slot { id, submission, whole, retries: RETRIES });
        self.push(submission);
    }

    #[inline]
    fn start(&mut self) {
        if self.queued > 0 {
            let arguments = [self.layout.index.into(), self.queued.into(), 0, 0, 0, 0];
            // SAFETY: Linux touches only the staged bytes of the commands, which stay until they are answered.
            let taken = Error::decode(unsafe { host::syscall(linux::SUBMIT, arguments) });
            self.queued -= taken.unwrap_or(0) as u32;
        }
    }

    /// Commands that Linux had no memory to take count too, since polling offers them again.
    #[inline]
    fn has_completion(&self) -> bool {
        let [head, tail] = [self.layout.completion_head, self.layout.completion_tail];
        self.queued > 0 || self.word(head).load(Relaxed) != self.word(tail).load(Acquire)
    }

    fn poll(&mut self) -> Option<(u16, Result<(), DeviceError>)> {
        loop {
            self.start();
            let (tag, result) = self.pop()?;
            let index = (tag ^ self.stamp()) as usize;
            let Some(Some(slot)) = self.slots.get_mut(index) else { continue };
            let errno = result.min(0).unsigned_abs();
            let outcome = match errno {
                0 if result as u32 == slot.whole => Ok(()),
                0 | EAGAIN | ECANCELED | EINTR if slot.retries > 0 => {
                    slot.retries -= 1;
                    let submission = slot.submission;
                    self.push(submission);
                    continue;
                }
                ENOSPC | EDQUOT => Err(DeviceError::NoSpace),
                _ => Err(DeviceError::Io),
            };
            self.idle.push(index as u16);
            return self.slots[index].take().map(|slot| (slot.id, outcome));
        }
    }

    fn arm(&mut self) {
        self.word(self.layout.completion_flags).store(0, Relaxed);
        fence(SeqCst);
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // Linux may yet read into the staging area, so its addresses must never be used again.
        if self.idle.len() < self.slots.len() {
            core::mem::forget(self.staging.clone());
        }
    }
}

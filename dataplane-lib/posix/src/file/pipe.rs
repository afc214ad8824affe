//! Pipes.

use super::buffers::Buffers;
use super::{File, Object, READABLE, WRITABLE, table};
use crate::edge::arena::{self, application};
use crate::edge::{lock::Lock, user};
use crate::errno::{EAGAIN, EINVAL, ENOMEM, EPIPE, Result, require};
use crate::wait::Watchers;
use alloc::{collections::VecDeque, sync::Arc};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use linux_raw_sys::general::*;

pub const CAPACITY: usize = 64 << 10;
/// A write of up to this many bytes is never split.
const ATOMIC: usize = PIPE_BUF as usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Program,
    /// Writes only when a reader has found the pipe empty.
    Keeper,
}

struct Pipe {
    bytes: Lock<VecDeque<u8>>,
    /// Each has the reading end first.
    watchers: [Arc<Watchers>; 2],
    closed: [AtomicBool; 2],
    writer: Writer,
    starved: AtomicBool,
}

const READER: usize = 0;
const WRITER: usize = 1;

pub struct End {
    pipe: Arc<Pipe>,
    side: usize,
}

/// The reading end and the writing end.
pub fn new(flags: u32, writer: Writer) -> [Arc<File>; 2] {
    let pipe = Arc::new(Pipe {
        bytes: Lock::default(),
        watchers: Default::default(),
        closed: Default::default(),
        writer,
        starved: AtomicBool::new(false),
    });
    [(READER, O_RDONLY), (WRITER, O_WRONLY)].map(|(side, mode)| {
        File::new(
            Object::Pipe(End { pipe: pipe.clone(), side }),
            flags | mode,
            pipe.watchers[side].clone(),
        )
    })
}

impl End {
    fn peer_is_closed(&self) -> bool {
        self.pipe.closed[1 - self.side].load(SeqCst)
    }

    fn tell_peer(&self, events: u32) {
        self.pipe.watchers[1 - self.side].notify(events);
    }

    pub fn len(&self) -> usize {
        self.pipe.bytes.lock().len()
    }

    pub fn readiness(&self) -> u32 {
        let (closed, len) = (self.peer_is_closed(), self.len());
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        if self.side == WRITER {
            return when(CAPACITY - len >= ATOMIC, WRITABLE) | when(closed, EPOLLERR);
        }
        if len == 0 {
            self.ask_for_input();
        }
        when(len > 0, READABLE) | when(closed, EPOLLHUP)
    }

    pub fn read(&self, to: &mut Buffers) -> Result<usize> {
        let (closed, mut bytes) = (self.peer_is_closed(), self.pipe.bytes.lock());
        if bytes.is_empty() && !closed && to.remaining() > 0 {
            drop(bytes);
            self.ask_for_input();
            return Err(EAGAIN);
        }
        let (front, back) = bytes.as_slices();
        let mut read = to.put(front)?;
        if read == front.len() {
            read += to.put(back).unwrap_or(0);
        }
        bytes.drain(..read);
        drop(bytes);
        self.tell_peer(WRITABLE);
        Ok(read)
    }

    pub fn write(&self, from: &mut Buffers) -> Result<usize> {
        if from.remaining() == 0 {
            return Ok(0);
        }
        require(!self.peer_is_closed(), EPIPE)?;
        let mut bytes = self.pipe.bytes.lock();
        let room = CAPACITY - bytes.len();
        require(room >= from.remaining().min(ATOMIC), EAGAIN)?;
        let len = room.min(from.remaining());
        if bytes.len() + len > bytes.capacity() {
            arena::has_room()?;
            bytes.try_reserve(len).map_err(|_| ENOMEM)?;
        }
        let written = from.each(room, |address, _, len| {
            bytes.extend(user::readable(address, len)?);
            Ok(len)
        });
        drop(bytes);
        self.tell_peer(READABLE);
        written
    }

    pub fn is_standard_input(&self) -> bool {
        self.pipe.writer == Writer::Keeper
    }

    fn ask_for_input(&self) {
        if self.is_standard_input() && !self.pipe.starved.swap(true, SeqCst) {
            application().keeper.wake();
        }
    }

    pub(super) fn is_starved(&self) -> bool {
        self.pipe.starved.load(SeqCst)
    }

    pub(super) fn feed(&self, chunk: &[u8]) {
        self.pipe.starved.store(false, SeqCst);
        self.pipe.bytes.lock().extend(chunk);
        self.tell_peer(READABLE);
    }

    /// A number that both ends share.
    pub fn id(&self) -> u64 {
        Arc::as_ptr(&self.pipe).addr() as u64
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.pipe.closed[self.side].store(true, SeqCst);
        self.tell_peer(if self.side == WRITER { EPOLLHUP } else { EPOLLERR });
    }
}

pub fn pipe(answer: u64) -> Result {
    pipe2(answer, 0)
}

pub fn pipe2(answer: u64, flags: u32) -> Result {
    require(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    table::install_pair(new(flags, Writer::Program), flags, answer)
}

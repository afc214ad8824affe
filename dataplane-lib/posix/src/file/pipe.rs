//! Pipes, with or without a name.

use super::buffers::Buffers;
use super::{File, Object, READABLE, WRITABLE, table};
use crate::edge::arena::{self, application};
use crate::edge::{lock::Lock, user};
use crate::errno::{EAGAIN, EINVAL, ENOMEM, ENXIO, EPIPE, Result, require};
use crate::vfs::Inode;
use crate::wait::{self, Watchers};
use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use arrakis_abi::call::FOREVER;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use linux_raw_sys::general::*;

pub const CAPACITY: usize = 64 << 10;
/// A write of up to this many bytes is never split.
const ATOMIC: usize = PIPE_BUF as usize;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Writer {
    #[default]
    Program,
    /// Writes only when a reader has found the pipe empty.
    Keeper,
}

#[derive(Default)]
struct Pipe {
    bytes: Lock<VecDeque<u8>>,
    readers: Side,
    writers: Side,
    writer: Writer,
    starved: AtomicBool,
}

/// The ends that read, or those that write.
#[derive(Default)]
struct Side {
    watchers: Lock<Vec<Arc<Watchers>>>,
    open: AtomicU32,
    /// How many have ever been opened.
    arrivals: AtomicU32,
}

impl Side {
    fn is_closed(&self) -> bool {
        self.open.load(SeqCst) == 0
    }

    fn notify(&self, events: u32) {
        self.watchers.lock().iter().for_each(|watchers| _ = watchers.notify_later(events));
        wait::wake_notified();
    }

    fn join(&self, watchers: &Arc<Watchers>) {
        self.watchers.lock().push(watchers.clone());
        self.open.fetch_add(1, SeqCst);
        self.arrivals.fetch_add(1, SeqCst);
    }

    /// Returns whether it was the last.
    fn leave(&self, watchers: &Arc<Watchers>) -> bool {
        self.watchers.lock().retain(|other| !Arc::ptr_eq(other, watchers));
        self.open.fetch_sub(1, SeqCst) == 1
    }

    /// `arrivals`, if nobody is here now.
    fn vacancy(&self) -> Option<u32> {
        let arrivals = self.arrivals.load(SeqCst);
        self.is_closed().then_some(arrivals)
    }

    fn has_been_filled(&self, vacancy: Option<u32>) -> bool {
        vacancy != Some(self.arrivals.load(SeqCst))
    }
}

pub struct End {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    watchers: Arc<Watchers>,
    /// A reader that has come before any writer sees no hang-up until one has come and gone.
    writer_vacancy: Option<u32>,
    /// A FIFO's.
    pub inode: Option<Arc<Inode>>,
}

fn open_end(pipe: &Arc<Pipe>, flags: u32, inode: Option<Arc<Inode>>) -> Arc<File> {
    let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
    let (watchers, writer_vacancy) = (Arc::<Watchers>::default(), pipe.writers.vacancy());
    if reads {
        pipe.readers.join(&watchers);
    }
    if writes {
        pipe.writers.join(&watchers);
    }
    let end = End {
        pipe: pipe.clone(),
        reads,
        writes,
        watchers: watchers.clone(),
        writer_vacancy,
        inode,
    };
    File::new(Object::Pipe(end), flags, watchers)
}

/// The reading end and the writing end.
pub fn new(flags: u32, writer: Writer) -> [Arc<File>; 2] {
    let pipe = Arc::new(Pipe { writer, ..Pipe::default() });
    [O_RDONLY, O_WRONLY].map(|mode| open_end(&pipe, flags | mode, None))
}

/// The pipe of a FIFO, which lasts while any end is open.
#[derive(Default)]
pub struct Fifo {
    pipe: Lock<Weak<Pipe>>,
    /// Those who wait for the other side to be opened.
    openers: Watchers,
}

pub fn open_fifo(inode: Arc<Inode>, flags: u32) -> Result<Arc<File>> {
    let (fifo, mode) = (&inode.fifo, flags & O_ACCMODE);
    require(mode != O_ACCMODE, EINVAL)?;
    let mut current = fifo.pipe.lock();
    let pipe = current.upgrade().unwrap_or_default();
    *current = Arc::downgrade(&pipe);
    let partners = if mode == O_WRONLY { &pipe.readers } else { &pipe.writers };
    let (vacancy, waits) = (partners.vacancy(), flags & O_NONBLOCK == 0);
    require(waits || mode != O_WRONLY || vacancy.is_none(), ENXIO)?;
    let file = open_end(&pipe, flags, Some(inode.clone()));
    drop(current);
    fifo.openers.notify(READABLE);
    if waits {
        let _watch = fifo.openers.watch(READABLE);
        let meet = || require(partners.has_been_filled(vacancy), EAGAIN);
        wait::until(FOREVER, || false, meet).map_err(|errno| errno.restartable())?;
    }
    Ok(file)
}

impl End {
    pub fn len(&self) -> usize {
        self.pipe.bytes.lock().len()
    }

    pub fn readiness(&self) -> u32 {
        let Pipe { readers, writers, .. } = &*self.pipe;
        let has_hung_up = writers.has_been_filled(self.writer_vacancy) && writers.is_closed();
        let len = self.len();
        if self.reads && len == 0 {
            self.ask_for_input();
        }
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        when(self.reads, when(len > 0, READABLE) | when(has_hung_up, EPOLLHUP))
            | when(self.writes && CAPACITY - len >= ATOMIC, WRITABLE)
            | when(self.writes && readers.is_closed(), EPOLLERR)
    }

    pub fn read(&self, to: &mut Buffers) -> Result<usize> {
        let (closed, mut bytes) = (self.pipe.writers.is_closed(), self.pipe.bytes.lock());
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
        self.pipe.writers.notify(WRITABLE);
        Ok(read)
    }

    pub fn write(&self, from: &mut Buffers) -> Result<usize> {
        if from.remaining() == 0 {
            return Ok(0);
        }
        require(!self.pipe.readers.is_closed(), EPIPE)?;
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
        self.pipe.readers.notify(READABLE);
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
        self.pipe.readers.notify(READABLE);
    }

    /// A number that all ends share.
    pub fn id(&self) -> u64 {
        Arc::as_ptr(&self.pipe).addr() as u64
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let Pipe { readers, writers, .. } = &*self.pipe;
        if self.reads && readers.leave(&self.watchers) {
            writers.notify(EPOLLERR);
        }
        if self.writes && writers.leave(&self.watchers) {
            readers.notify(EPOLLHUP);
        }
    }
}

pub fn pipe(answer: u64) -> Result {
    pipe2(answer, 0)
}

pub fn pipe2(answer: u64, flags: u32) -> Result {
    require(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    table::install_pair(new(flags, Writer::Program), flags, answer)
}

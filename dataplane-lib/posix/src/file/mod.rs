//! Open file descriptions, and the calls that work on any descriptor.

pub mod buffers;
pub mod console;
pub mod control;
pub mod copy;
pub mod device;
pub mod doorbell;
pub mod epoll;
pub mod event;
pub mod io;
pub mod pipe;
pub mod poll;
pub mod signals;
pub mod table;
pub mod timer;

use crate::edge::{arena, loan};
use crate::errno::{EAGAIN, EBADF, Errno, Result, require};
use crate::process::{self, Process};
use crate::socket::Socket;
use crate::time::timer::Timer;
use crate::vfs::open::OpenNode;
use crate::wait::{self, Watcher, Watchers};
use alloc::sync::Arc;
use arrakis_abi::call::FOREVER;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed};
use linux_raw_sys::general::*;

pub const READABLE: u32 = EPOLLIN | EPOLLRDNORM;
pub const WRITABLE: u32 = EPOLLOUT | EPOLLWRNORM;

/// What descriptors share after `dup` or `fork`.
pub struct File {
    pub object: Object,
    /// The access mode and the status flags of `open`.
    flags: AtomicU32,
    /// Whom `O_ASYNC` signals.
    owner: AtomicI32,
    /// Whether it has ever been added to an epoll with `EPOLLEXCLUSIVE`.
    is_shared_out: AtomicBool,
    pub watchers: Arc<Watchers>,
}

#[repr(u8)]
pub enum Object {
    Socket(Socket),
    Node(OpenNode),
    Pipe(pipe::End),
    Epoll(Arc<epoll::Epoll>),
    Event(event::Counter),
    Timer(Arc<Timer>),
    Signals(signals::Reader),
    Doorbell(doorbell::Open),
    Console(arrakis_abi::console::Stream),
    Device(device::Device),
}

impl File {
    pub fn new(object: Object, flags: u32, watchers: Arc<Watchers>) -> Arc<Self> {
        let (flags, owner) = (AtomicU32::new(flags & !O_CLOEXEC), AtomicI32::new(0));
        Arc::new(Self { object, flags, owner, is_shared_out: AtomicBool::new(false), watchers })
    }

    /// Follows the taking of a connection or a datagram. A burst of them is one event, which woke one
    /// exclusive waiter, so each taker wakes the next.
    #[inline]
    pub fn offer_rest(&self) {
        if self.is_shared_out.load(Relaxed) && self.readiness() & READABLE != 0 {
            self.watchers.notify_exclusive(READABLE);
        }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    pub fn can_read(&self) -> bool {
        matches!(self.flags.load(Relaxed) & (O_ACCMODE | O_PATH), O_RDONLY | O_RDWR)
    }

    pub fn can_write(&self) -> bool {
        matches!(self.flags.load(Relaxed) & (O_ACCMODE | O_PATH), O_WRONLY | O_RDWR)
    }

    /// As epoll's bits.
    #[inline]
    pub fn readiness(&self) -> u32 {
        match &self.object {
            Object::Socket(socket) => socket.readiness(),
            Object::Pipe(end) => end.readiness(),
            Object::Epoll(epoll) => epoll.readiness(),
            Object::Event(counter) => counter.readiness(),
            Object::Doorbell(doorbell) => doorbell.readiness(),
            Object::Timer(timer) => u32::from(timer.has_expired()) * READABLE,
            Object::Signals(reader) => reader.readiness(),
            Object::Console(_) => WRITABLE,
            Object::Node(_) | Object::Device(_) => READABLE | WRITABLE,
        }
    }

    /// Whether waiting for it means driving the NIC.
    pub fn needs_network(&self) -> bool {
        match &self.object {
            Object::Socket(socket) => socket.needs_network(),
            Object::Epoll(epoll) => epoll.needs_network(),
            _ => false,
        }
    }

    /// Makes `attempt`, again after each of `events` for as long as it gives EAGAIN, unless the
    /// description is non-blocking.
    #[inline]
    pub fn blocking<T>(&self, events: u32, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(EAGAIN) if !self.has(O_NONBLOCK) => self.wait(events, FOREVER, attempt),
            outcome => outcome,
        }
    }

    pub fn wait<T>(
        &self,
        events: u32,
        deadline: u64,
        attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let _watch = self.watchers.watch(events);
        let outcome = wait::until(deadline, || self.needs_network(), attempt);
        if deadline == FOREVER { outcome.map_err(Errno::restartable) } else { outcome }
    }

    /// Drops a descriptor's reference. Closing any descriptor of a file ends the process's locks on it.
    pub fn close(self: Arc<Self>, process: &Process) {
        loan::check_idle();
        if let Object::Node(open) = &self.object {
            open.inode.locks.release_process(process.pid());
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if let Object::Epoll(epoll) = &self.object {
            epoll.clear();
        }
        let watchers = core::mem::take(&mut *self.watchers.0.lock());
        for watcher in watchers {
            if let Watcher::Epoll(interest) = watcher {
                interest.retire();
            }
        }
    }
}

/// Any descriptor, even one opened with `O_PATH`.
#[inline]
pub fn get_any(descriptor: i32) -> Result<Arc<File>> {
    process::current().files.lock().get(descriptor).map(|slot| slot.file.clone())
}

#[inline]
pub fn get(descriptor: i32) -> Result<Arc<File>> {
    let file = get_any(descriptor)?;
    require(!file.has(O_PATH), EBADF).and(Ok(file))
}

/// As [`get`], and quicker, for `work` that closes no descriptor.
#[inline(always)]
pub fn with<T>(descriptor: i32, work: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    loan::with_file(
        descriptor,
        #[inline(always)]
        |file| if file.has(O_PATH) { Err(EBADF) } else { work(file) },
    )
}

/// Gives the file that `open` makes the lowest free descriptor. Nothing is opened if there is none.
pub fn install(flags: u32, open: impl FnOnce() -> Result<Arc<File>>) -> Result {
    arena::has_room()?;
    process::current().files.lock().lowest_free(0)?;
    let file = open()?;
    process::current().files.lock().insert(&file, 0, flags & O_CLOEXEC != 0)
}

//! epoll. A file's events queue its interests, and a wait looks only at that queue, so idle descriptors
//! cost nothing.

use super::{File, Object, READABLE};
use crate::edge::arena::{self, application};
use crate::edge::{lock::Lock, user};
use crate::errno::{EAGAIN, EEXIST, EINVAL, ELOOP, ENOENT, EPERM, Result, require};
use crate::wait::{self, ALWAYS, Watcher, Watchers};
use crate::{process, signal, time};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How deep epoll descriptors may be put in each other, as on Linux.
const MAX_NESTING: usize = 4;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Event {
    events: u32,
    data: u64,
}

/// A descriptor number, and the address of the file that it named.
type Key = (i32, usize);

pub struct Epoll {
    interests: Lock<BTreeMap<Key, Arc<Interest>>>,
    /// Those that may be ready.
    queue: Lock<VecDeque<Arc<Interest>>>,
    watchers: Arc<Watchers>,
    /// Whether a socket, or an epoll that might hold one, was ever added.
    has_sockets: AtomicBool,
}

pub struct Interest {
    epoll: Weak<Epoll>,
    file: Weak<File>,
    key: Key,
    /// With [`ALWAYS`]; 0 once removed, or spent as a one-shot.
    events: AtomicU32,
    data: AtomicU64,
    queued: AtomicBool,
}

impl Interest {
    /// As [`Watchers::notify_later`].
    #[inline]
    pub fn notify(self: &Arc<Self>, events: u32) -> bool {
        if self.events.load(Relaxed) & events != 0
            && !self.queued.swap(true, AcqRel)
            && let Some(epoll) = self.epoll.upgrade()
        {
            epoll.queue.lock().push_back(self.clone());
            return epoll.watchers.notify_later(READABLE);
        }
        false
    }

    pub fn is_exclusive(&self) -> bool {
        self.events.load(Relaxed) & EPOLLEXCLUSIVE != 0
    }

    /// Leaves its epoll, as its file closes.
    pub(super) fn retire(&self) {
        if let Some(epoll) = self.epoll.upgrade() {
            epoll.interests.lock().remove(&self.key);
        }
    }

    fn unwatch(self: &Arc<Self>, file: &File) {
        self.events.store(0, Relaxed);
        let is_this = |watcher: &Watcher| matches!(watcher, Watcher::Epoll(other) if Arc::ptr_eq(other, self));
        file.watchers.0.lock().retain(|watcher| !is_this(watcher));
    }

    #[inline]
    fn readiness(&self) -> u32 {
        self.file.upgrade().map_or(0, |file| file.readiness())
    }

    /// Takes the events to report, and the mode that they were asked for in. Of the threads that find a
    /// one-shot interest ready, one gets them.
    #[inline]
    fn claim(&self) -> Option<(u32, u32)> {
        let readiness = self.readiness();
        let mut mode = self.events.load(Acquire);
        while mode & readiness != 0 && mode & EPOLLONESHOT != 0 {
            match self.events.compare_exchange(mode, 0, AcqRel, Acquire) {
                Ok(_) => break,
                Err(changed) => mode = changed,
            }
        }
        (mode & readiness != 0).then_some((mode & readiness, mode))
    }
}

impl Epoll {
    pub fn readiness(&self) -> u32 {
        let queued: Vec<_> = self.queue.lock().iter().cloned().collect();
        let is_ready = |held: &Arc<Interest>| held.readiness() & held.events.load(Relaxed) != 0;
        if queued.iter().any(is_ready) { READABLE } else { 0 }
    }

    pub fn needs_network(&self) -> bool {
        self.has_sockets.load(Relaxed)
    }

    /// How many epolls deep this one lies.
    fn level(&self) -> usize {
        let outer = |watcher: &Watcher| match watcher {
            Watcher::Epoll(interest) => interest.epoll.upgrade(),
            _ => None,
        };
        let outers: Vec<_> = self.watchers.0.lock().iter().filter_map(outer).collect();
        outers.iter().map(|outer| outer.level() + 1).max().unwrap_or(0)
    }

    /// Whether this is `outer`, holds it, or nests more than `depth` further.
    fn cannot_go_in(&self, outer: &Epoll, depth: usize) -> bool {
        let files: Vec<_> =
            self.interests.lock().values().filter_map(|held| held.file.upgrade()).collect();
        let offends = |file: &Arc<File>| matches!(&file.object, Object::Epoll(inner) if depth == 0 || inner.cannot_go_in(outer, depth - 1));
        core::ptr::eq(self, outer) || files.iter().any(offends)
    }

    /// Writes up to `capacity` events, or gives EAGAIN.
    fn collect(&self, address: u64, capacity: usize) -> Result {
        let (mut count, mut requeued) = (0, false);
        // A level-triggered interest goes back on the queue, behind the ones that this pass covers.
        let queued = self.queue.lock().len();
        for _ in 0..queued {
            let Some(interest) = self.queue.lock().pop_front() else { break };
            interest.queued.swap(false, AcqRel);
            let Some((events, mode)) = interest.claim() else { continue };
            let event = Event { events, data: interest.data.load(Relaxed) };
            let written =
                user::write(address.wrapping_add((count * size_of::<Event>()) as u64), event);
            if written.is_err() && mode & EPOLLONESHOT != 0 {
                interest.events.store(mode, Release);
            }
            if (written.is_err() || mode & (EPOLLET | EPOLLONESHOT) == 0)
                && !interest.queued.swap(true, AcqRel)
            {
                self.queue.lock().push_back(interest);
                requeued = true;
            }
            match written {
                Ok(()) => count += 1,
                Err(errno) => require(count > 0, errno)?,
            }
            if count == capacity || written.is_err() {
                break;
            }
        }
        if requeued {
            // Another thread may have looked while an interest was off the queue.
            self.watchers.notify(READABLE);
        }
        require(count > 0, EAGAIN).and(Ok(count as u64))
    }

    /// Takes the epoll's interests off their files, as its last descriptor closes.
    pub(super) fn clear(&self) {
        let interests = core::mem::take(&mut *self.interests.lock());
        for interest in interests.into_values() {
            if let Some(file) = interest.file.upgrade() {
                interest.unwatch(&file);
            }
        }
    }
}

pub fn epoll_create(size: i32) -> Result {
    require(size > 0, EINVAL)?;
    epoll_create1(0)
}

pub fn epoll_create1(flags: u32) -> Result {
    require(flags & !O_CLOEXEC == 0, EINVAL)?;
    let watchers = Arc::<Watchers>::default();
    let epoll = Epoll {
        interests: Lock::default(),
        queue: Lock::default(),
        watchers: watchers.clone(),
        has_sockets: AtomicBool::new(false),
    };
    super::install(flags, || Ok(File::new(Object::Epoll(Arc::new(epoll)), O_RDWR, watchers)))
}

pub fn epoll_ctl(own: i32, operation: u32, descriptor: i32, event: u64) -> Result {
    let (own, file) = (super::get(own)?, super::get(descriptor)?);
    require(!matches!(file.object, Object::Node(_) | Object::Device(_)), EPERM)?;
    let Object::Epoll(epoll) = &own.object else { return Err(EINVAL) };
    require(!Arc::ptr_eq(&own, &file), EINVAL)?;
    let key = (descriptor, Arc::as_ptr(&file).addr());
    if operation == EPOLL_CTL_DEL {
        let interest = epoll.interests.lock().remove(&key).ok_or(ENOENT)?;
        interest.unwatch(&file);
        return Ok(0);
    }
    let event: Event = user::read(event)?;
    if event.events & EPOLLEXCLUSIVE != 0 {
        const SHARABLE: u32 = EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | ALWAYS | EPOLLWAKEUP | EPOLLET;
        require(operation == EPOLL_CTL_ADD && event.events & !SHARABLE == 0, EINVAL)?;
        require(!matches!(file.object, Object::Epoll(_)), EINVAL)?;
        file.is_shared_out.store(true, Relaxed);
    }
    let interest = match operation {
        EPOLL_CTL_ADD => add(epoll, &file, key)?,
        EPOLL_CTL_MOD => epoll.interests.lock().get(&key).cloned().ok_or(ENOENT)?,
        _ => return Err(EINVAL),
    };
    require(!interest.is_exclusive(), EINVAL)?;
    interest.data.store(event.data, Relaxed);
    interest.events.swap(event.events | ALWAYS, SeqCst);
    interest.notify(file.readiness());
    wait::wake_notified();
    Ok(0)
}

fn add(epoll: &Arc<Epoll>, file: &Arc<File>, key: Key) -> Result<Arc<Interest>> {
    arena::has_room()?;
    let _nesting = match &file.object {
        Object::Epoll(inner) => {
            let nesting = application().epoll_nesting.lock();
            let depth = (MAX_NESTING - 1).checked_sub(epoll.level()).ok_or(ELOOP)?;
            require(!inner.cannot_go_in(epoll, depth), ELOOP)?;
            Some(nesting)
        }
        _ => None,
    };
    let interest = Arc::new(Interest {
        epoll: Arc::downgrade(epoll),
        file: Arc::downgrade(file),
        key,
        events: AtomicU32::new(0),
        data: AtomicU64::new(0),
        queued: AtomicBool::new(false),
    });
    let mut interests = epoll.interests.lock();
    require(!interests.contains_key(&key), EEXIST)?;
    interests.insert(key, interest.clone());
    let mut queue = epoll.queue.lock();
    if queue.len() > 2 * interests.len() {
        // Removed interests leave the queue at a wait, which may never come.
        queue.retain(|queued| Arc::strong_count(queued) > 1);
    }
    drop((queue, interests));
    file.watchers.0.lock().push(Watcher::Epoll(interest.clone()));
    if (file.needs_network() || matches!(file.object, Object::Epoll(_)))
        && !epoll.has_sockets.swap(true, SeqCst)
    {
        // Threads that are already waiting must start to drive the NIC.
        epoll.watchers.notify(READABLE);
    }
    Ok(interest)
}

fn wait(descriptor: i32, address: u64, capacity: i32, deadline: impl FnOnce() -> u64) -> Result {
    let file = super::get(descriptor)?;
    let Object::Epoll(epoll) = &file.object else { return Err(EINVAL) };
    require(capacity > 0, EINVAL)?;
    if epoll.needs_network() {
        application().network.poll();
    }
    let collect = || epoll.collect(address, capacity as usize);
    let count = match collect() {
        Err(EAGAIN) => {
            let _watch = file.watchers.watch(READABLE);
            wait::timing_out(wait::until(deadline(), || epoll.needs_network(), collect))?
        }
        collected => collected?,
    };
    process::thread().replies_due.set(count as u32);
    Ok(count)
}

pub fn epoll_wait(descriptor: i32, address: u64, capacity: i32, timeout: i32) -> Result {
    wait(descriptor, address, capacity, || time::after_millis(timeout))
}

pub fn epoll_pwait(
    descriptor: i32,
    address: u64,
    capacity: i32,
    timeout: i32,
    mask: u64,
) -> Result {
    signal::with_mask(mask, || epoll_wait(descriptor, address, capacity, timeout))
}

pub fn epoll_pwait2(
    descriptor: i32,
    address: u64,
    capacity: i32,
    timeout: u64,
    mask: u64,
) -> Result {
    let deadline = time::after_timeout(timeout, 1)?;
    signal::with_mask(mask, || wait(descriptor, address, capacity, || deadline))
}

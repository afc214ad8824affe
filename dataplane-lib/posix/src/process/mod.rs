//! Processes and threads. The host schedules them; their POSIX state is kept here, in the arena.

pub mod clone;
mod elf;
pub mod exec;
pub mod exit;
pub mod groups;
pub mod identity;
pub mod limits;
pub mod scheduling;
mod stack;
pub mod users;

use crate::edge::arena::{self, application};
use crate::edge::entry::{self, Launcher, Owner, Registers};
use crate::edge::{host, lock::Lock};
use crate::errno::Result;
use crate::file::{File, table::Table};
use crate::memory::Space;
use crate::signal::{self, Action};
use crate::time::interval::Intervals;
use crate::vfs::Inode;
use crate::wait::{Waiter, Wakes};
use alloc::sync::Weak;
use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec::Vec};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use linux_raw_sys::general::{RLIMIT_CPU, RLIMIT_FSIZE};

#[derive(Default)]
pub struct Processes {
    running: BTreeMap<u32, Arc<Process>>,
    /// The blocks of processes that are on their way out, freed once their threads have ended.
    ending: Vec<Owner>,
}

pub struct Process {
    /// 0 until the process is registered.
    pid: AtomicU32,
    /// Who made it, and may have ended since.
    creator: Weak<Process>,
    pub files: Lock<Table>,
    /// Shared with a `vfork` child.
    space: Lock<Arc<Lock<Space>>>,
    pub actions: Lock<[Action; signal::COUNT as usize]>,
    /// What `actions` ignores, for the signal handler, which can take no lock.
    pub ignored_signals: AtomicU64,
    pub settings: Lock<Settings>,
    /// The soft `RLIMIT_FSIZE`, where each write can see it without a lock.
    file_size_limit: AtomicU64,
    pub timers: Lock<Intervals>,
    /// The group of each that has yet to be collected.
    ended_children: Lock<BTreeMap<u32, u32>>,
    threads: Lock<Vec<Owner>>,
    /// Threads that have not called `exit`.
    live_threads: AtomicU32,
    /// The thread that is ending all the others, to exit or to run a new program; or 0.
    last_thread: AtomicU32,
    kill_requested: AtomicBool,
}

/// What a child inherits.
#[derive(Clone)]
pub struct Settings {
    /// `None` is the root.
    pub directory: Option<Arc<Inode>>,
    /// What `chroot` has made the root.
    pub root: Option<Arc<Inode>>,
    pub credentials: users::Credentials,
    pub umask: u16,
    /// 0 stands for the process's own id.
    group: u32,
    session: u32,
    pub limits: limits::Limits,
    pub program: Arc<Vec<u8>>,
    /// Each ends with a zero byte.
    pub arguments: Arc<Vec<u8>>,
}

/// What only its own thread touches.
pub struct Thread {
    process: Arc<Process>,
    pub waiter: Arc<Waiter>,
    pub wakes: Wakes,
    pub signals: signal::State,
    pub name: Cell<[u8; 16]>,
    /// Events from the last `epoll_wait` that the thread has not yet answered with a send.
    pub replies_due: Cell<u32>,
    /// Its reads and writes of TCP sockets. It wraps.
    pub transfers: Cell<u8>,
    /// Its last send was left for the rest of a burst.
    pub has_deferred: Cell<bool>,
    /// The file that its call uses without a reference, or null.
    pub lent: Cell<*const File>,
    /// The program to load before the thread next leaves the library.
    plan: Cell<Option<Box<exec::Plan>>>,
    /// What it runs in place of a program.
    task: Option<fn() -> !>,
}

#[inline]
pub fn thread() -> &'static Thread {
    &entry::current().thread
}

#[inline]
pub fn current() -> &'static Process {
    &thread().process
}

impl Process {
    /// The keeper, from which all others descend.
    pub fn first() -> Result<Self> {
        let settings = Settings {
            directory: None,
            root: None,
            credentials: users::Credentials::default(),
            umask: 0o022,
            group: 0,
            session: 0,
            limits: limits::initial(),
            program: Arc::default(),
            arguments: Arc::default(),
        };
        let actions = [Action::default(); signal::COUNT as usize];
        Ok(Self::new(Table::standard()?, Arc::default(), actions, settings))
    }

    fn new(
        files: Table,
        space: Arc<Lock<Space>>,
        actions: [Action; 64],
        settings: Settings,
    ) -> Self {
        Self {
            pid: AtomicU32::new(0),
            creator: Weak::new(),
            files: Lock::new(files),
            space: Lock::new(space),
            actions: Lock::new(actions),
            ignored_signals: AtomicU64::new(0),
            file_size_limit: AtomicU64::new(settings.limits[RLIMIT_FSIZE as usize][0]),
            settings: Lock::new(settings),
            timers: Lock::default(),
            ended_children: Lock::default(),
            threads: Lock::default(),
            live_threads: AtomicU32::new(0),
            last_thread: AtomicU32::new(0),
            kill_requested: AtomicBool::new(false),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.load(Relaxed)
    }

    /// The keeper adopts orphans.
    pub fn parent(&self) -> u32 {
        let creator = self.creator.upgrade().and_then(|creator| find(creator.pid()));
        creator.map_or(crate::keeper::PID, |creator| creator.pid())
    }

    pub fn group(&self) -> u32 {
        self.settings.lock().group
    }

    pub fn session(&self) -> u32 {
        self.settings.lock().session
    }

    fn is_child_of(&self, other: &Self) -> bool {
        core::ptr::eq(self.creator.as_ptr(), other)
    }

    pub fn space(&self) -> Arc<Lock<Space>> {
        self.space.lock().clone()
    }

    pub fn thread_count(&self) -> u32 {
        self.live_threads.load(Relaxed)
    }

    pub fn is_alone_in_address_space(&self) -> bool {
        Arc::strong_count(&self.space.lock()) == 1
    }

    /// Makes the block of a thread that is about to start.
    pub fn add_thread(self: &Arc<Self>, start: Start) -> Result<Launcher> {
        arena::has_room()?;
        let thread = Thread {
            process: self.clone(),
            waiter: Arc::default(),
            wakes: Wakes::default(),
            signals: signal::State::default(),
            name: Cell::new(start.name),
            replies_due: Cell::new(0),
            transfers: Cell::new(0),
            has_deferred: Cell::new(false),
            lent: Cell::new(core::ptr::null()),
            plan: Cell::new(start.plan),
            task: start.task,
        };
        thread.signals.mask.set(start.signal_mask);
        thread.signals.stack.set(start.signal_stack);
        let owner = Owner::new(thread, start.registers)?;
        let launcher = owner.launcher();
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.has_ended());
        threads.push(owner);
        self.live_threads.fetch_add(1, SeqCst);
        Ok(launcher)
    }

    /// Closes every descriptor, ends its timers, and leaves its directories.
    pub fn release(&self) {
        let files = core::mem::take(&mut *self.files.lock());
        files.into_files().for_each(|file| file.close(self));
        *self.timers.lock() = Intervals::default();
        let mut settings = self.settings.lock();
        let directories = (settings.directory.take(), settings.root.take());
        drop((settings, directories));
    }

    /// Lets go of the address space's records, which writes its shared file mappings back.
    pub fn leave_address_space(&self) {
        let old = core::mem::take(&mut *self.space.lock());
        drop(old);
        application().keeper.wake();
    }
}

/// What a new thread starts with.
#[derive(Default)]
pub struct Start {
    registers: Registers,
    name: [u8; 16],
    signal_mask: u64,
    signal_stack: (u64, u64),
    plan: Option<Box<exec::Plan>>,
    task: Option<fn() -> !>,
}

/// Lists a new process. Its parent and itself both call this, since either may run first.
pub fn register(process: &Arc<Process>, pid: u32) {
    let mut processes = application().processes.lock();
    if process.pid.swap(pid, Relaxed) == 0 {
        let settings = &mut *process.settings.lock();
        for id in [&mut settings.group, &mut settings.session].into_iter().filter(|id| **id == 0) {
            *id = pid;
        }
        limits::limit_cpu_time(process, settings.limits[RLIMIT_CPU as usize]);
        processes.running.insert(pid, process.clone());
    }
}

pub fn find(pid: u32) -> Option<Arc<Process>> {
    application().processes.lock().running.get(&pid).cloned()
}

/// The ids of the program's processes that `wanted` accepts.
pub fn select(wanted: impl Fn(&Process) -> bool) -> Vec<u32> {
    let processes = application().processes.lock();
    let programs = processes.running.iter().filter(|&(&pid, _)| pid != crate::keeper::PID);
    programs.filter(|(_, process)| wanted(process)).map(|(&pid, _)| pid).collect()
}

/// The first thing that a new thread does. Its signals are blocked.
pub fn begin() {
    host::set_signal_mask(!signal::PAGE_FAULTS);
    if let Some(task) = thread().task {
        task();
    }
    if current().pid() == 0 {
        register(&thread().process, host::getpid());
    }
    exec::load_planned();
    signal::unblock();
}

//! New threads and processes. Each starts on a library stack of its own, with its parent's registers.

use super::{Process, Start, current, exec::Plan, exit, groups, limits, register, thread};
use crate::edge::entry::{self, Registers};
use crate::edge::{arena, lock::Lock, user};
use crate::errno::{E2BIG, EAGAIN, EINVAL, Result, require};
use crate::signal;
use alloc::{boxed::Box, sync::Arc};
use core::sync::atomic::Ordering::*;
use linux_raw_sys::general::*;

const THREAD: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
const OPTIONAL: u32 = CSIGNAL
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_SYSVSEM
    | CLONE_DETACHED;

pub fn fork() -> Result {
    clone(SIGCHLD.into(), 0, 0, 0, 0)
}

pub fn vfork() -> Result {
    clone((CLONE_VM | CLONE_VFORK | SIGCHLD).into(), 0, 0, 0, 0)
}

pub fn clone3(arguments: u64, size: u64) -> Result {
    require(size >= 64, EINVAL)?;
    require(size <= 4096, E2BIG)?;
    let [flags, _, child_tid, parent_tid, signal, stack, stack_len, tls] =
        user::read::<[u64; 8]>(arguments)?;
    let extras = user::readable(arguments + 64, size as usize - 64)?;
    require(extras.iter().all(|&byte| byte == 0) && signal <= signal::COUNT.into(), EINVAL)?;
    clone(flags | signal, stack.wrapping_add(stack_len), parent_tid, child_tid, tls)
}

pub fn clone(flags: u64, stack: u64, parent_tid: u64, child_tid: u64, tls: u64) -> Result {
    let sharing = u32::try_from(flags).map_err(|_| EINVAL)? & !OPTIONAL;
    let is_thread = sharing == THREAD;
    require(is_thread || sharing & !(CLONE_VM | CLONE_VFORK) == 0, EINVAL)?;
    arena::has_room().map_err(|_| EAGAIN)?;
    limits::check_tasks()?;

    let parent = entry::current().registers.get();
    let start = Start {
        registers: Registers { rax: 0, rsp: if stack == 0 { parent.rsp } else { stack }, ..parent },
        name: thread().name.get(),
        signal_mask: thread().signals.mask.get(),
        signal_stack: if is_thread { (0, 0) } else { thread().signals.stack.get() },
        ..Start::default()
    };
    signal::block_all()?;
    let launch = |process: &Arc<Process>| {
        let launcher = process.add_thread(start).map_err(|_| EAGAIN)?;
        launcher.spawn(flags & !u64::from(CLONE_DETACHED), parent_tid, child_tid, tls).inspect_err(
            |_| {
                process.live_threads.fetch_sub(1, SeqCst);
            },
        )
    };
    let result =
        if is_thread { launch(&thread().process) } else { new_process(flags as u32, launch) };
    signal::unblock();
    result
}

/// Starts the program, from the keeper.
pub fn spawn_first(plan: Plan) -> Result<u32> {
    let start = Start { plan: Some(Box::new(plan)), ..Start::default() };
    let flags = CLONE_VM | SIGCHLD;
    // The program leads a group and a session, apart from the keeper's.
    let mut settings = current().settings.lock();
    (settings.group, settings.session) = (0, 0);
    drop(settings);
    crate::edge::host::set_signal_mask(!0);
    let pid = new_process(flags, |process| process.add_thread(start)?.spawn(flags.into(), 0, 0, 0));
    signal::unblock();
    Ok(pid? as u32)
}

/// Starts a thread of the keeper's that runs no program and takes no signal.
pub fn spawn_library_thread(task: fn() -> !) -> Result<()> {
    let launcher = thread().process.add_thread(Start { task: Some(task), ..Start::default() })?;
    crate::edge::host::set_signal_mask(!0);
    let spawned = launcher.spawn(THREAD.into(), 0, 0, 0);
    signal::unblock();
    spawned.map(drop)
}

fn new_process(flags: u32, launch: impl FnOnce(&Arc<Process>) -> Result) -> Result {
    exit::sweep();
    groups::forget_collected();
    let parent = current();
    let files = parent.files.lock().duplicate()?;
    let (actions, settings) = (*parent.actions.lock(), parent.settings.lock().clone());
    let space = parent.space();
    // A copy's records must match its pages, so no other thread may change either meanwhile.
    let frozen = (flags & CLONE_VM == 0).then(|| space.lock());
    let child_space =
        frozen.as_deref().map_or(space.clone(), |space| Arc::new(Lock::new(space.clone())));
    let child = Arc::new(Process {
        creator: Arc::downgrade(&thread().process),
        ..Process::new(files, child_space, actions, settings)
    });
    child.ignored_signals.store(parent.ignored_signals.load(Relaxed), Relaxed);
    let launched = launch(&child);
    drop(frozen);
    match launched {
        Ok(pid) => register(&child, pid as u32),
        Err(_) => child.threads.lock().clear(),
    }
    launched
}

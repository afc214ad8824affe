//! Ending threads and processes, and collecting them.
//!
//! A process ends from within, even on SIGKILL: its other threads are poked until each has left the
//! library, and the last closes the descriptors. So the application's shared state stays whole.

use super::{Process, current, find, groups};
use crate::edge::arena::{self, application};
use crate::edge::frame::{self, Disposition};
use crate::edge::host::{self, SignalInfo, Signals};
use crate::edge::{entry, start::log, user};
use crate::errno::{Errno, Result};
use crate::time::{self, MICROSECOND};
use crate::{keeper, signal, trace};
use core::sync::atomic::{AtomicU32, Ordering::*};
use linux_raw_sys::general::*;

pub fn exit(status: u64) -> Result {
    if current().live_threads.fetch_sub(1, SeqCst) == 1 {
        return exit_group(status);
    }
    application().network.flush();
    end_thread()
}

fn end_thread() -> ! {
    host::set_signal_mask(!0);
    signal::pass_on_held();
    if current().kill_requested.load(SeqCst) {
        // This thread may have taken the only poke.
        _ = signal::poke(current().pid(), None);
    }
    entry::end_with(__NR_exit, [0; 3])
}

pub fn exit_group(status: u64) -> Result {
    if application().launch.trace {
        trace::call(__NR_exit_group.into(), [status, 0, 0, 0, 0, 0], Ok(0));
    }
    wind_up();
    entry::end_with(__NR_exit_group, [status, 0, 0])
}

/// Ends the process as `signal` does by default.
pub fn by_signal(signal: u32) -> ! {
    extern "C" fn finish() -> ! {
        let signal = entry::current().registers.get().rax as u32;
        wind_up();
        raise_fatally(signal)
    }
    // The signal stack is too small for closing files, and the program's registers are spent.
    entry::current().registers.set(entry::Registers { rax: signal.into(), ..Default::default() });
    entry::restart_stack(finish)
}

pub fn raise_fatally(signal: u32) -> ! {
    if current().pid() == keeper::PID {
        crate::edge::linux::end_application(signal);
    }
    frame::set_disposition(signal, Disposition::Default, 0);
    host::set_signal_mask(!signal::bit(signal));
    entry::end_with(__NR_tgkill, [current().pid().into(), host::gettid().into(), signal.into()])
}

fn wind_up() {
    host::set_signal_mask(!signal::PAGE_FAULTS);
    end_other_threads();
    let process = current();
    process.leave_address_space();
    process.release();
    unlist(process);
    application().network.flush();
    host::set_signal_mask(!0);
}

/// Returns once the caller is its process's only thread, or ends it if another thread got here first.
pub(super) fn end_other_threads() {
    let (process, own) = (current(), entry::current().tid.load(Relaxed));
    if process.last_thread.compare_exchange(0, own, SeqCst, SeqCst).is_err_and(|other| other != own)
    {
        end_thread();
    }
    loop {
        let mut threads = process.threads.lock();
        threads.retain(|thread| !thread.has_ended());
        if threads.len() == 1 {
            return;
        }
        for tid in threads.iter().map(entry::Owner::tid).filter(|&tid| tid != own && tid != 0) {
            _ = signal::poke(process.pid(), Some(tid));
        }
        drop(threads);
        host::wait(
            &[],
            &AtomicU32::new(0),
            0,
            time::after(200 * MICROSECOND).into(),
            Signals::Wait,
        );
    }
}

/// Ends the thread or its process if another has asked for that. The thread holds no lock.
pub fn obey_requests() {
    if current().last_thread.load(SeqCst) != 0 {
        end_thread();
    }
    if current().kill_requested.load(SeqCst) {
        by_signal(SIGKILL);
    }
}

/// Asks for the calling process's end, and says whether it will come. It takes no lock.
pub fn note_lack_of_memory() -> bool {
    let pid = current().pid();
    if pid != keeper::PID && !current().kill_requested.swap(true, SeqCst) {
        log(format_args!("process {pid} ran past the application's memory grant, and is killed"));
    }
    pid != keeper::PID
}

pub fn request_kill(pid: u32) -> Result {
    let Some(process) = find(pid) else { return host::kill(pid as i32, 0) };
    process.kill_requested.store(true, SeqCst);
    signal::poke(pid, None)?;
    // A stopped process must run to end itself.
    _ = host::kill(pid as i32, SIGCONT);
    Ok(0)
}

fn unlist(process: &Process) {
    groups::note_end(process);
    let mut threads = core::mem::take(&mut *process.threads.lock());
    let mut processes = application().processes.lock();
    processes.ending.append(&mut threads);
    processes.running.remove(&process.pid());
}

/// Frees the stacks of processes that have ended.
pub(super) fn sweep() {
    application().processes.lock().ending.retain(|thread| !thread.has_ended());
}

/// Cleans up after a process that the host has reaped, in case it died with no chance to do so itself.
pub fn reaped(pid: u32) {
    if let Some(process) = find(pid) {
        process.threads.lock().iter().for_each(entry::Owner::mark_ended);
        process.leave_address_space();
        process.release();
        unlist(&process);
    }
    current().ended_children.lock().remove(&pid);
    sweep();
    // Memory has come free, and the library's own store has first call on it.
    _ = arena::has_room();
}

pub fn wait4(target: i32, status_address: u64, options: u32, usage: u64) -> Result {
    application().network.flush();
    let wait = |pid: Option<u32>, options| {
        let found = host::wait_child(pid.map_or(-1, |pid| pid as i32), options, usage)?;
        Ok(Some(found).filter(|&(pid, _)| pid != 0))
    };
    let found = match target {
        -1 => wait(None, options),
        1.. => wait(Some(target as u32), options),
        _ => groups::wait_in(target.unsigned_abs(), options, wait),
    };
    let Some((pid, status)) = found.map_err(Errno::restartable)? else { return Ok(0) };
    const STOPPED_OR_CONTINUED: u32 = 0x7f;
    if status & 0x7f != STOPPED_OR_CONTINUED {
        reaped(pid);
    }
    user::write_optional(status_address, status).and(Ok(pid.into()))
}

pub fn waitid(kind: u32, id: u32, info_address: u64, options: u32, usage: u64) -> Result {
    application().network.flush();
    let wait = |kind, id: u32, options| {
        Ok(Some(host::wait_id(kind, id.into(), options, usage)?).filter(|info| info.pid != 0))
    };
    let found = match kind {
        P_PGID => groups::wait_in(id, options, |pid, options| {
            pid.map_or_else(|| wait(P_ALL, 0, options), |pid| wait(P_PID, pid, options))
        }),
        _ => wait(kind, id, options),
    };
    let info = found.map_err(Errno::restartable)?.unwrap_or(SignalInfo::new(0, 0));
    if options & WNOWAIT == 0 && matches!(info.code as u32, CLD_EXITED | CLD_KILLED | CLD_DUMPED) {
        reaped(info.pid);
    }
    user::write_optional(info_address, info).and(Ok(0))
}

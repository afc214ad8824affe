//! Ending threads and processes, and collecting them.
//!
//! A process ends from within, even on SIGKILL: its other threads are poked until each has left the
//! library, and the last closes the descriptors. So the application's shared state stays whole.

use super::{Process, current, find, select};
use crate::edge::arena::{self, application};
use crate::edge::frame::{self, Disposition};
use crate::edge::host::{self, Signals};
use crate::edge::{entry, start::log, user};
use crate::errno::{ECHILD, Errno, Result};
use crate::time::{self, MICROSECOND};
use crate::{keeper, signal, trace};
use core::sync::atomic::{AtomicU32, Ordering::*};
use linux_raw_sys::general::*;

pub fn exit(status: u64) -> Result {
    if current().live_threads.fetch_sub(1, SeqCst) == 1 {
        return exit_group(status);
    }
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
    sweep();
    // Memory has come free, and the library's own store has first call on it.
    _ = arena::has_room();
}

/// The host knows nothing of process groups, so a wait for one is a wait for any child, or for a running
/// member where the caller has children in several groups.
fn child_in_group(group: u32) -> Result<i32> {
    let own = current();
    let group = if group == 0 { own.group() } else { group };
    if group == own.group() && select(|process| process.group() != group).is_empty() {
        return Ok(-1);
    }
    let members = select(|process| process.group() == group && process.pid() != own.pid());
    members.first().map(|&pid| pid as i32).ok_or(ECHILD)
}

pub fn wait4(target: i32, status_address: u64, options: u32, usage: u64) -> Result {
    application().network.flush();
    let target =
        if target == -1 || target > 0 { target } else { child_in_group(target.unsigned_abs())? };
    let (pid, status) = host::wait_child(target, options, usage).map_err(Errno::restartable)?;
    if pid != 0 {
        const STOPPED_OR_CONTINUED: u32 = 0x7f;
        if status & 0x7f != STOPPED_OR_CONTINUED {
            reaped(pid);
        }
        user::write_optional(status_address, status)?;
    }
    Ok(pid.into())
}

pub fn waitid(kind: u32, id: u32, info_address: u64, options: u32, usage: u64) -> Result {
    application().network.flush();
    let (kind, id) = match kind {
        P_PGID => u32::try_from(child_in_group(id)?).map_or((P_ALL, 0), |pid| (P_PID, pid)),
        _ => (kind, id),
    };
    let info = host::wait_id(kind, id.into(), options, usage).map_err(Errno::restartable)?;
    if options & WNOWAIT == 0 && matches!(info.code as u32, CLD_EXITED | CLD_KILLED | CLD_DUMPED) {
        reaped(info.pid);
    }
    user::write_optional(info_address, info).and(Ok(0))
}

//! The parts of process handling that have no safe interface.

#![allow(unsafe_code)]

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Resource, Rlimit, Signal};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};

/// Starts a child that has `inherited` open, hears nothing from the terminal, and gets `last` when
/// the calling thread ends, however that happens.
pub fn spawn(
    mut command: Command,
    inherited: Vec<OwnedFd>,
    last: Option<Signal>,
) -> io::Result<Child> {
    let parent = process::getpid();
    let prepare = move || {
        process::set_parent_process_death_signal(last)?;
        if process::getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(inherited.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)
    };
    // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.process_group(0).spawn()
}

/// A descriptor that [`spawn`] gave this process.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call only asks, and the second takes a descriptor that it has just made.
    unsafe {
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) {
            ..0 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
}

/// Whether this process was started with `signal` ignored, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends this process as `signal` ended the program, but with no core dump, which would be of the
/// wrong process. Returns the shell's code for it if the signal turns out not to be fatal here.
pub fn die_by(signal: u8) -> ExitCode {
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    // SAFETY: the default action runs none of our code, and neither call touches our memory.
    unsafe {
        libc::signal(signal.into(), libc::SIG_DFL);
        libc::raise(signal.into());
    }
    signal.wrapping_add(128).into()
}

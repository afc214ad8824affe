//! Starting an application's first process, cut off from the rest of Linux.
//!
//! It is the first of a process namespace, so that ids are as on the kernel, no signal gets out, and its end
//! is that of all the others. It has a user namespace with no ids, an empty root, and a [`filter`].

#![allow(unsafe_code)]

mod filter;

use anyhow::{Context, Result, bail, ensure};
use arrakis_abi::console::Exit;
use arrakis_abi::linux::descriptor;
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use rustix::process::{self, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::convert::Infallible;
use std::ffi::{CString, c_int};
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// Threads that Linux starts in an application to serve its disks.
const WORKERS: u64 = 64;
/// Each call in progress has two open.
const DESCRIPTORS: u64 = 16 << 10;

pub struct Sandbox {
    /// A folder that has been removed, and so can never hold anything.
    root: File,
    filter: seccompiler::BpfProgram,
}

pub struct Limits {
    pub cpus: Vec<usize>,
    pub threads: u32,
    /// How far into a file it may write.
    pub file_len: u64,
}

/// The first process of a namespace. All of them are killed when this is dropped.
pub struct Process {
    id: u32,
    handle: OwnedFd,
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
        // SAFETY: the first turns off what is off, and the second has no futexes to wait for.
        let (dispatch, wait) = unsafe {
            (
                check(libc::syscall(
                    libc::SYS_prctl,
                    PR_SET_SYSCALL_USER_DISPATCH,
                    0,
                    0usize,
                    0usize,
                    0usize,
                )),
                check(libc::syscall(libc::SYS_futex_waitv, 0usize, 0, 0, 0usize, 0)),
            )
        };
        const REMEDY: &str =
            "use Linux 5.16 or later, outside any container that forbids it, or --host kernel";
        ensure!(dispatch.is_ok(), "this Linux has no Syscall User Dispatch; {REMEDY}");
        ensure!(
            wait.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput),
            "this Linux has no futex_waitv; {REMEDY}"
        );
        let folder = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
        Ok(Self { root: File::open(folder.path())?, filter: filter::compile()? })
    }

    /// Runs the [program](descriptor::PROGRAM) among `files`, which become descriptors from 0 on.
    pub fn spawn(&self, name: &str, files: &[BorrowedFd], limits: &Limits) -> Result<Process> {
        let (mut complaints, theirs) = UnixStream::pair()?;
        let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_PIDFD | libc::SIGCHLD;
        let mut handle: c_int = -1;
        // SAFETY: this is `fork`, in a process with one thread.
        let id = check(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut handle, 0usize, 0usize)
        })
        .map_err(explain_namespaces)?;
        if id == 0 {
            // Out of the way of those that the files are to have.
            let theirs =
                fcntl_dupfd_cloexec(&theirs, files.len() as c_int).unwrap_or(theirs.into());
            let Err(error) = self.enter(name, files, limits);
            let complaint = format!("{error:#}");
            let mut nothing = SendAncillaryBuffer::default();
            let _ = sendmsg(
                theirs,
                &[IoSlice::new(complaint.as_bytes())],
                &mut nothing,
                SendFlags::NOSIGNAL,
            );
            // SAFETY: ends the child, without running the parent's destructors.
            unsafe { libc::_exit(126) }
        }
        drop(theirs);
        // SAFETY: Linux has just made the descriptor.
        let process = Process { id: id as u32, handle: unsafe { OwnedFd::from_raw_fd(handle) } };
        let mut complaint = String::new();
        complaints.read_to_string(&mut complaint)?;
        ensure!(complaint.is_empty(), complaint);
        Ok(process)
    }

    /// If the control plane is dead before the signal is set, the loader's first call fails, and it exits.
    fn enter(&self, name: &str, files: &[BorrowedFd], limits: &Limits) -> Result<Infallible> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        process::setpgid(None, None)?;
        process::fchdir(&self.root)?;
        process::chroot(".").map_err(|errno| explain_namespaces(errno.into()))?;
        let mut cpus = CpuSet::new();
        limits.cpus.iter().for_each(|&cpu| cpus.set(cpu));
        sched_setaffinity(None, &cpus).context("cannot choose its CPUs")?;

        let copies = files.iter().map(|file| fcntl_dupfd_cloexec(file, files.len() as c_int));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: from here on nothing uses a descriptor that is replaced, and no handler is installed.
        unsafe {
            check(libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            for (number, copy) in (0..).zip(&copies) {
                check(libc::dup2(copy.as_raw_fd(), number).into())?;
            }
            // What a first process neither blocks nor catches is dropped. The loader opens them in time.
            let (all, default) = (u64::MAX, [0u64; 4]);
            check(libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &all,
                0usize,
                8usize,
            ))?;
            for signal in 1..=64 {
                libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0usize, 8usize);
            }
        }
        // Even a core dump to a pipe, which ignores a limit of 0, respects one of a byte.
        let tasks = u64::from(limits.threads) + WORKERS;
        for (resource, most) in [
            (Resource::Core, 1),
            (Resource::Nproc, tasks),
            (Resource::Nofile, DESCRIPTORS),
            (Resource::Fsize, limits.file_len),
        ] {
            let most =
                Some(process::getrlimit(resource).maximum.map_or(most, |hard| hard.min(most)));
            process::setrlimit(resource, Rlimit { current: most, maximum: most })?;
        }
        let title = CString::new(format!("arrakis: {name}"))?;
        let (arguments, environment) = ([title.as_ptr(), std::ptr::null()], [0usize]);
        seccompiler::apply_filter(&self.filter)
            .context("this Linux has no seccomp filters; use --host kernel")?;
        // SAFETY: both lists end in a null.
        unsafe {
            let (program, path) = (descriptor::PROGRAM, c"".as_ptr());
            libc::syscall(
                libc::SYS_execveat,
                program,
                path,
                &arguments,
                &environment,
                libc::AT_EMPTY_PATH,
            );
        }
        bail!(
            "Linux will not run a program from memory: {}; set vm.memfd_noexec to 0",
            io::Error::last_os_error()
        )
    }
}

fn explain_namespaces(error: io::Error) -> anyhow::Error {
    let remedy = match Errno::from_io_error(&error) {
        Some(Errno::NOSPC | Errno::USERS) => {
            "raise user.max_user_namespaces and user.max_pid_namespaces with sysctl"
        }
        Some(Errno::PERM | Errno::ACCESS) => {
            "set kernel.unprivileged_userns_clone to 1 or kernel.apparmor_restrict_unprivileged_userns to 0 \
             with sysctl, or let your container make namespaces"
        }
        Some(Errno::AGAIN | Errno::NOMEM) => "raise `ulimit -u`, or free some memory",
        _ => "use a Linux with CONFIG_USER_NS and CONFIG_PID_NS, or --host kernel",
    };
    anyhow::anyhow!("Linux refuses it a user and a process namespace: {error}; {remedy}")
}

impl Process {
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn signal(&self, signal: u8) {
        if let Some(signal) = Signal::from_named_raw(signal.into()) {
            let _ = process::pidfd_send_signal(&self.handle, signal);
        }
    }

    /// How it ended, if it and all the others have. It says so once.
    pub fn exit(&self) -> Option<Exit> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        let status = process::waitid(WaitId::PidFd(self.handle.as_fd()), options).ok()??;
        let signal = status.terminating_signal().map(|signal| Exit::Signal(signal as u8));
        signal.or(status.exit_status().map(|code| Exit::Code(code as u8)))
    }
}

/// It is readable once the process has ended.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL as u8);
        let wait = || process::waitid(WaitId::PidFd(self.handle.as_fd()), WaitIdOptions::EXITED);
        let _ = rustix::io::retry_on_intr(wait);
    }
}

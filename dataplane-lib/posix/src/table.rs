//! Every system call that the library serves.

use crate::edge::arena::application;
use crate::edge::entry::{Block, Registers};
use crate::edge::host;
use crate::errno::{ALWAYS_RESTART, EINTR, ENOSYS, EOPNOTSUPP, Errno, RESTART, Result};
use crate::file::{control, epoll, event, io, pipe, poll, table as descriptors};
use crate::process::{clone, exec, exit, identity};
use crate::signal::{self, calls as signals};
use crate::socket::{calls as sockets, options};
use crate::vfs::{attributes, calls as names, locks, open};
use crate::{memory, time, trace};
use arrakis_abi::{Error, call};
use linux_raw_sys::general::*;

const SYSCALL_LEN: u64 = 2;

/// Serves the call in the thread's registers, and leaves its result there.
#[inline]
pub fn serve(block: &Block) {
    let Registers { rax: number, rdi, rsi, rdx, r10, r8, r9, rip, .. } = block.registers.get();
    let arguments = [rdi, rsi, rdx, r10, r8, r9];
    if block.bounced.replace(false) && may_rewrite(number) {
        memory::rewrite::trapped(rip - SYSCALL_LEN);
    }
    let result = dispatch(number, &arguments);
    if application().launch.trace {
        trace::call(number, arguments, result);
    }
    match result {
        Err(errno @ (RESTART | ALWAYS_RESTART)) => interrupted(block, errno),
        Err(EINTR) if !call::NUMBERS.contains(&number) => interrupted(block, EINTR),
        _ => block.set_result(Errno::encode(result)),
    }
}

#[cold]
fn interrupted(block: &Block, errno: Errno) {
    if errno == ALWAYS_RESTART || !signal::is_held() || (errno == RESTART && signal::restarts()) {
        block
            .registers
            .update(|registers| Registers { rip: registers.rip - SYSCALL_LEN, ..registers });
    } else {
        block.set_result(Errno::encode(Err(EINTR)));
    }
}

/// Debuggers and unwinders know these sites by their bytes, and none is hot.
fn may_rewrite(number: u64) -> bool {
    ![__NR_clone, __NR_clone3, __NR_vfork, __NR_execve, __NR_rt_sigreturn]
        .contains(&(number as u32))
}

/// Passes on a call from a library instance that the program links. Its errors are [`Error`]'s.
fn control_plane(number: u64, arguments: [u64; 6]) -> Result {
    application().network.flush();
    match number {
        call::DISPATCH | call::REEXEC => Errno::decode(Error::encode(Err(Error::Denied))),
        _ => host::forward_arrakis(number, arguments).map_or(Err(ALWAYS_RESTART), Errno::decode),
    }
}

/// What Linux says of a feature that a file system lacks; programs have a way round it.
fn not_supported() -> Result {
    Err(EOPNOTSUPP)
}

/// An argument, narrowed from its register as C would.
trait Argument {
    fn from_register(register: u64) -> Self;
}

macro_rules! arguments {
    ($($type:ty)*) => {$(
        impl Argument for $type {
            fn from_register(register: u64) -> Self {
                register as Self
            }
        }
    )*};
}

arguments!(u64 i64 usize u32 i32);

/// A function of up to six [`Argument`]s.
trait Handler<Signature> {
    fn handle(self, registers: &[u64; 6]) -> Result;
}

macro_rules! handlers {
    ($(($($type:ident $index:tt)*))*) => {$(
        impl<F: FnOnce($($type),*) -> Result, $($type: Argument),*> Handler<($($type,)*)> for F {
            // Inlined, the handlers would give every call the largest one's prologue.
            #[inline(never)]
            fn handle(self, _registers: &[u64; 6]) -> Result {
                self($($type::from_register(_registers[$index])),*)
            }
        }
    )*};
}

handlers!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 G 5));

macro_rules! table {
    (served { $($($number:ident)|+ => $handler:expr,)* } forwarded { $($forwarded:ident)* }) => {
        #[inline]
        #[allow(non_upper_case_globals)]
        fn dispatch(number: u64, arguments: &[u64; 6]) -> Result {
            match u32::try_from(number).unwrap_or(u32::MAX) {
                $($($number)|+ => $handler.handle(arguments),)*
                number @ ($($forwarded)|*) => host::forward_now(number, *arguments),
                __NR_futex => time::futex(*arguments),
                // The C library tries this in every thread, and does as well without it.
                __NR_rseq => Err(ENOSYS),
                _ if call::NUMBERS.contains(&number) => control_plane(number, *arguments),
                _ => trace::unserved(number),
            }
        }
    };
}

table! {
    served {
        // Any descriptor
        __NR_read => io::read,
        __NR_write => io::write,
        __NR_pread64 => io::pread64,
        __NR_pwrite64 => io::pwrite64,
        __NR_readv => io::readv,
        __NR_writev => io::writev,
        __NR_preadv => io::preadv,
        __NR_pwritev => io::pwritev,
        __NR_lseek => io::lseek,
        __NR_close => descriptors::close,
        __NR_close_range => descriptors::close_range,
        __NR_dup => descriptors::dup,
        __NR_dup2 => descriptors::dup2,
        __NR_dup3 => descriptors::dup3,
        __NR_fcntl => control::fcntl,
        __NR_ioctl => control::ioctl,
        __NR_pipe => pipe::pipe,
        __NR_pipe2 => pipe::pipe2,
        __NR_eventfd => event::eventfd,
        __NR_eventfd2 => event::eventfd2,

        // Readiness
        __NR_epoll_create => epoll::epoll_create,
        __NR_epoll_create1 => epoll::epoll_create1,
        __NR_epoll_ctl => epoll::epoll_ctl,
        __NR_epoll_wait => epoll::epoll_wait,
        __NR_epoll_pwait => epoll::epoll_pwait,
        __NR_epoll_pwait2 => epoll::epoll_pwait2,
        __NR_poll => poll::poll,
        __NR_ppoll => poll::ppoll,
        __NR_select => poll::select,
        __NR_pselect6 => poll::pselect6,

        // Sockets
        __NR_socket => sockets::socket,
        __NR_bind => sockets::bind,
        __NR_listen => sockets::listen,
        __NR_accept => sockets::accept,
        __NR_accept4 => sockets::accept4,
        __NR_connect => sockets::connect,
        __NR_shutdown => sockets::shutdown,
        __NR_getsockname => sockets::getsockname,
        __NR_getpeername => sockets::getpeername,
        __NR_sendto => sockets::sendto,
        __NR_sendmsg => sockets::sendmsg,
        __NR_recvfrom => sockets::recvfrom,
        __NR_recvmsg => sockets::recvmsg,
        __NR_sendmmsg => sockets::sendmmsg,
        __NR_recvmmsg => sockets::recvmmsg,
        __NR_getsockopt => options::getsockopt,
        __NR_setsockopt => options::setsockopt,

        // Files
        __NR_open => open::open,
        __NR_openat => open::openat,
        __NR_creat => open::creat,
        __NR_fsync | __NR_fdatasync => open::fsync,
        __NR_sync_file_range => open::sync_file_range,
        __NR_fadvise64 => open::fadvise64,
        __NR_ftruncate => open::ftruncate,
        __NR_fallocate => open::fallocate,
        __NR_getdents64 => open::getdents64,
        __NR_flock => locks::flock,
        __NR_mkdir => names::mkdir,
        __NR_mkdirat => names::mkdirat,
        __NR_rmdir => names::rmdir,
        __NR_link => names::link,
        __NR_linkat => names::linkat,
        __NR_symlink => names::symlink,
        __NR_symlinkat => names::symlinkat,
        __NR_unlink => names::unlink,
        __NR_unlinkat => names::unlinkat,
        __NR_rename => names::rename,
        __NR_renameat => names::renameat,
        __NR_renameat2 => names::renameat2,
        __NR_readlink => names::readlink,
        __NR_readlinkat => names::readlinkat,
        __NR_truncate => names::truncate,
        __NR_sync => names::sync,
        __NR_syncfs => names::syncfs,
        __NR_chdir => names::chdir,
        __NR_fchdir => names::fchdir,
        __NR_getcwd => names::getcwd,
        __NR_stat => attributes::stat,
        __NR_lstat => attributes::lstat,
        __NR_fstat => attributes::fstat,
        __NR_newfstatat => attributes::newfstatat,
        __NR_statx => attributes::statx,
        __NR_statfs => attributes::statfs,
        __NR_fstatfs => attributes::fstatfs,
        __NR_access => attributes::access,
        __NR_faccessat => attributes::faccessat,
        __NR_faccessat2 => attributes::faccessat2,
        __NR_chmod => attributes::chmod,
        __NR_fchmod => attributes::fchmod,
        __NR_fchmodat => attributes::fchmodat,
        __NR_chown => attributes::chown,
        __NR_lchown => attributes::lchown,
        __NR_fchown => attributes::fchown,
        __NR_fchownat => attributes::fchownat,
        __NR_utimensat => attributes::utimensat,
        __NR_getxattr | __NR_lgetxattr | __NR_fgetxattr | __NR_copy_file_range => not_supported,
        __NR_listxattr | __NR_llistxattr | __NR_flistxattr => not_supported,
        __NR_setxattr | __NR_lsetxattr | __NR_fsetxattr => not_supported,

        // Memory
        __NR_brk => memory::brk,
        __NR_mmap => memory::mmap,
        __NR_munmap => memory::munmap,
        __NR_mprotect => memory::mprotect,
        __NR_mremap => memory::mremap,
        __NR_madvise => memory::madvise,
        __NR_msync => memory::msync,

        // Processes
        __NR_clone => clone::clone,
        __NR_clone3 => clone::clone3,
        __NR_fork => clone::fork,
        __NR_vfork => clone::vfork,
        __NR_execve => exec::execve,
        __NR_exit => exit::exit,
        __NR_exit_group => exit::exit_group,
        __NR_wait4 => exit::wait4,
        __NR_waitid => exit::waitid,
        __NR_getpid => identity::getpid,
        __NR_getppid => identity::getppid,
        __NR_gettid => identity::gettid,
        __NR_getpgrp => identity::getpgrp,
        __NR_getpgid => identity::getpgid,
        __NR_setpgid => identity::setpgid,
        __NR_getsid => identity::getsid,
        __NR_setsid => identity::setsid,
        __NR_getrlimit => identity::getrlimit,
        __NR_setrlimit => identity::setrlimit,
        __NR_prlimit64 => identity::prlimit64,
        __NR_umask => identity::umask,
        __NR_uname => identity::uname,
        __NR_prctl => identity::prctl,
        __NR_arch_prctl => identity::arch_prctl,
        __NR_getuid | __NR_geteuid | __NR_getgid | __NR_getegid | __NR_getgroups => identity::root,
        __NR_getresuid | __NR_getresgid => identity::get_three_ids,
        __NR_setuid | __NR_setgid => identity::set_id,
        __NR_setreuid | __NR_setregid => identity::set_two_ids,
        __NR_setresuid | __NR_setresgid => identity::set_three_ids,

        // Signals
        __NR_rt_sigreturn => signal::rt_sigreturn,
        __NR_rt_sigaction => signals::rt_sigaction,
        __NR_rt_sigprocmask => signals::rt_sigprocmask,
        __NR_rt_sigpending => signals::rt_sigpending,
        __NR_rt_sigsuspend => signals::rt_sigsuspend,
        __NR_rt_sigqueueinfo => signals::rt_sigqueueinfo,
        __NR_rt_tgsigqueueinfo => signals::rt_tgsigqueueinfo,
        __NR_rt_sigtimedwait => signals::rt_sigtimedwait,
        __NR_sigaltstack => signals::sigaltstack,
        __NR_pause => signals::pause,
        __NR_kill => signals::kill,
        __NR_tkill => signals::tkill,
        __NR_tgkill => signals::tgkill,

        // Time
        __NR_clock_gettime => time::clock_gettime,
        __NR_clock_getres => time::clock_getres,
        __NR_gettimeofday => time::gettimeofday,
        __NR_time => time::time,
        __NR_times => time::times,
        __NR_alarm => time::alarm,
        __NR_nanosleep => time::nanosleep,
        __NR_clock_nanosleep => time::clock_nanosleep,
    }
    // The host's own, which touch nothing that the library keeps.
    forwarded {
        __NR_getcpu __NR_getrandom __NR_getrusage __NR_sysinfo __NR_getitimer __NR_setitimer
        __NR_sched_yield __NR_sched_getaffinity __NR_set_tid_address __NR_set_robust_list
    }
}

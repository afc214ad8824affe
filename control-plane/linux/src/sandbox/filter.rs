//! The calls that Linux will serve for an application. Any other gives ENOSYS.
//!
//! They are those that the kernel offers, and those that carry Arrakis's own. None opens a file or
//! reaches a network, so an application has only the descriptors that it is given.

use anyhow::Result;
use libc::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule, TargetArch};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_mmap, SYS_munmap, SYS_mprotect, SYS_mremap, SYS_madvise,
    SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid, SYS_gettid, SYS_getppid,
    SYS_set_tid_address, SYS_arch_prctl, SYS_futex, SYS_futex_waitv, SYS_set_robust_list,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_rt_sigpending,
    SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_kill, SYS_tgkill, SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo, SYS_restart_syscall,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_setitimer, SYS_getitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_getcpu, SYS_getrusage, SYS_getrandom, SYS_sysinfo,
    SYS_sendmsg, SYS_recvmsg, SYS_close, SYS_execveat, SYS_io_uring_enter,
];

const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
const ESCAPES: c_int = CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNS
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP
    | CLONE_PARENT;

pub fn compile() -> Result<BpfProgram> {
    let argument = |place, test, value: c_int| {
        SeccompCondition::new(place, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let is = |place, value| argument(place, SeccompCmpOp::Eq, value);
    let conditional = [
        (SYS_clone, vec![argument(0, SeccompCmpOp::MaskedEq(ESCAPES as u64), 0)?]),
        (SYS_prctl, vec![is(0, PR_SET_SYSCALL_USER_DISPATCH)?]),
        // A datagram socket could send to any of the machine's.
        (SYS_socketpair, vec![is(0, AF_UNIX)?, is(1, SOCK_SEQPACKET | SOCK_CLOEXEC)?]),
    ];
    let mut rules: std::collections::BTreeMap<_, _> =
        ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    for (call, conditions) in conditional {
        rules.insert(call, vec![SeccompRule::new(conditions)?]);
    }
    let (refuse, allow) = (SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow);
    Ok(SeccompFilter::new(rules, refuse, allow, TargetArch::x86_64)?.try_into()?)
}

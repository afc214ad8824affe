//! Every Linux system call, and what becomes of it. `docs/compatibility.md` is made from this table.

crate::table! {
    "Any descriptor" {
        __NR_read => file::io::read;
        __NR_write => file::io::write;
        __NR_pread64 => file::io::pread64;
        __NR_pwrite64 => file::io::pwrite64;
        __NR_readv => file::io::readv;
        __NR_writev => file::io::writev;
        __NR_preadv => file::io::preadv;
        __NR_pwritev => file::io::pwritev;
        __NR_preadv2 => file::io::preadv2, but "no flags";
        __NR_pwritev2 => file::io::pwritev2, but "no flags";
        __NR_sendfile => file::copy::sendfile;
        __NR_copy_file_range => file::copy::copy_file_range, but "not within one file";
        __NR_lseek => file::io::lseek, but "`SEEK_HOLE` finds only the end of a file";
        __NR_close => file::table::close;
        __NR_close_range => file::table::close_range;
        __NR_dup => file::table::dup;
        __NR_dup2 => file::table::dup2;
        __NR_dup3 => file::table::dup3;
        __NR_fcntl => file::control::fcntl,
            but "no leases, seals or directory notices; locks do not detect deadlock";
        __NR_ioctl => file::control::ioctl,
            but "no terminal control, and of network interfaces only their indexes";
        __NR_pipe => file::pipe::pipe;
        __NR_pipe2 => file::pipe::pipe2, but "no `O_DIRECT`";
        __NR_eventfd => file::event::eventfd;
        __NR_eventfd2 => file::event::eventfd2;
    }
    "Readiness" {
        __NR_epoll_create => file::epoll::epoll_create;
        __NR_epoll_create1 => file::epoll::epoll_create1;
        __NR_epoll_ctl => file::epoll::epoll_ctl;
        __NR_epoll_wait => file::epoll::epoll_wait;
        __NR_epoll_pwait => file::epoll::epoll_pwait;
        __NR_epoll_pwait2 => file::epoll::epoll_pwait2;
        __NR_poll => file::poll::poll;
        __NR_ppoll => file::poll::ppoll;
        __NR_select => file::poll::select;
        __NR_pselect6 => file::poll::pselect6;
        __NR_timerfd_create => file::timer::timerfd_create;
        __NR_timerfd_settime => file::timer::timerfd_settime;
        __NR_timerfd_gettime => file::timer::timerfd_gettime;
        __NR_signalfd => file::signals::signalfd, but "as for `signalfd4`";
        __NR_signalfd4 => file::signals::signalfd4,
            but "a signal that no process sent with `kill` is noticed within 20 ms";
    }
    "Sockets" {
        __NR_socket => socket::calls::socket;
        __NR_socketpair => socket::calls::socketpair;
        __NR_bind => socket::calls::bind;
        __NR_listen => socket::calls::listen;
        __NR_accept => socket::calls::accept;
        __NR_accept4 => socket::calls::accept4;
        __NR_connect => socket::calls::connect;
        __NR_shutdown => socket::calls::shutdown;
        __NR_getsockname => socket::calls::getsockname;
        __NR_getpeername => socket::calls::getpeername;
        __NR_sendto => socket::calls::sendto;
        __NR_sendmsg => socket::calls::sendmsg;
        __NR_recvfrom => socket::calls::recvfrom;
        __NR_recvmsg => socket::calls::recvmsg;
        __NR_sendmmsg => socket::calls::sendmmsg;
        __NR_recvmmsg => socket::calls::recvmmsg;
        __NR_getsockopt => socket::options::getsockopt;
        __NR_setsockopt => socket::options::setsockopt;
    }
    "Files" {
        __NR_open => vfs::open::open, but "no `O_TMPFILE`";
        __NR_openat => vfs::open::openat, but "no `O_TMPFILE`";
        __NR_creat => vfs::open::creat;
        __NR_memfd_create => vfs::open::memfd_create, but "no seals";
        __NR_fsync | __NR_fdatasync => vfs::open::fsync;
        __NR_sync_file_range => vfs::open::sync_file_range;
        __NR_fadvise64 | __NR_readahead => vfs::open::fadvise64;
        __NR_ftruncate => vfs::open::ftruncate;
        __NR_fallocate => vfs::open::fallocate, but "only to reserve space and to punch holes";
        __NR_getdents64 => vfs::open::getdents64;
        __NR_flock => vfs::locks::flock;
        __NR_mkdir => vfs::calls::mkdir;
        __NR_mkdirat => vfs::calls::mkdirat;
        __NR_mknod => vfs::calls::mknod, but "no device nodes";
        __NR_mknodat => vfs::calls::mknodat, but "no device nodes";
        __NR_rmdir => vfs::calls::rmdir;
        __NR_link => vfs::calls::link;
        __NR_linkat => vfs::calls::linkat, but "no `AT_EMPTY_PATH`";
        __NR_symlink => vfs::calls::symlink;
        __NR_symlinkat => vfs::calls::symlinkat;
        __NR_unlink => vfs::calls::unlink;
        __NR_unlinkat => vfs::calls::unlinkat;
        __NR_rename => vfs::calls::rename;
        __NR_renameat => vfs::calls::renameat;
        __NR_renameat2 => vfs::calls::renameat2, but "no `RENAME_EXCHANGE`";
        __NR_readlink => vfs::calls::readlink;
        __NR_readlinkat => vfs::calls::readlinkat;
        __NR_truncate => vfs::calls::truncate;
        __NR_sync => vfs::calls::sync;
        __NR_syncfs => vfs::calls::syncfs;
        __NR_chdir => vfs::calls::chdir;
        __NR_fchdir => vfs::calls::fchdir;
        __NR_getcwd => vfs::calls::getcwd;
        __NR_chroot => vfs::calls::chroot;
        __NR_stat => vfs::attributes::stat;
        __NR_lstat => vfs::attributes::lstat;
        __NR_fstat => vfs::attributes::fstat;
        __NR_newfstatat => vfs::attributes::newfstatat;
        __NR_statx => vfs::attributes::statx;
        __NR_statfs => vfs::attributes::statfs;
        __NR_fstatfs => vfs::attributes::fstatfs;
        __NR_access => vfs::attributes::access;
        __NR_faccessat => vfs::attributes::faccessat;
        __NR_faccessat2 => vfs::attributes::faccessat2;
        __NR_chmod => vfs::attributes::chmod;
        __NR_fchmod => vfs::attributes::fchmod;
        __NR_fchmodat => vfs::attributes::fchmodat;
        __NR_chown => vfs::attributes::chown;
        __NR_lchown => vfs::attributes::lchown;
        __NR_fchown => vfs::attributes::fchown;
        __NR_fchownat => vfs::attributes::fchownat;
        __NR_utimensat => vfs::attributes::utimensat;
        __NR_futimesat => vfs::attributes::futimesat;
        __NR_utimes => vfs::attributes::utimes;
        __NR_utime => vfs::attributes::utime;
    }
    "Memory" {
        __NR_brk => memory::brk;
        __NR_mmap => memory::mmap,
            but "a file outside the root image is read in whole; no SIGBUS past its end";
        __NR_munmap => memory::munmap;
        __NR_mprotect => memory::mprotect;
        __NR_mremap => memory::mremap, but "a file's mapping cannot grow";
        __NR_madvise => memory::madvise, but "a private copy of a file cannot be discarded";
        __NR_msync => memory::msync;
        __NR_shmget => memory::segments::shmget, but "permissions are not checked";
        __NR_shmat => memory::segments::shmat;
        __NR_shmdt => memory::segments::shmdt;
        __NR_shmctl => memory::segments::shmctl, but "only `IPC_RMID`";
    }
    "Processes" {
        __NR_clone => process::clone::clone,
            but "only threads, `fork` and `vfork`; no namespaces";
        __NR_clone3 => process::clone::clone3, but "as for `clone`";
        __NR_fork => process::clone::fork;
        __NR_vfork => process::clone::vfork;
        __NR_execve => process::exec::execve;
        __NR_exit => process::exit::exit;
        __NR_exit_group => process::exit::exit_group;
        __NR_wait4 => process::exit::wait4;
        __NR_waitid => process::exit::waitid;
        __NR_getpid => process::identity::getpid;
        __NR_getppid => process::identity::getppid;
        __NR_gettid => process::identity::gettid;
        __NR_getpgrp => process::groups::getpgrp;
        __NR_getpgid => process::groups::getpgid;
        __NR_setpgid => process::groups::setpgid;
        __NR_getsid => process::groups::getsid;
        __NR_setsid => process::groups::setsid;
        __NR_getrlimit => process::limits::getrlimit;
        __NR_setrlimit => process::limits::setrlimit, but "`RLIMIT_AS` and `RLIMIT_DATA` cannot be lowered";
        __NR_prlimit64 => process::limits::prlimit64, but "`RLIMIT_AS` and `RLIMIT_DATA` cannot be lowered";
        __NR_umask => process::identity::umask;
        __NR_uname => process::identity::uname;
        __NR_prctl => process::identity::prctl;
        __NR_arch_prctl => process::identity::arch_prctl, but "GS is the library's";
    }
    "Users" {
        __NR_getuid => process::users::get_real::<{ process::users::USER }>;
        __NR_getgid => process::users::get_real::<{ process::users::GROUP }>;
        __NR_geteuid => process::users::get_effective::<{ process::users::USER }>;
        __NR_getegid => process::users::get_effective::<{ process::users::GROUP }>;
        __NR_getresuid => process::users::get_three::<{ process::users::USER }>;
        __NR_getresgid => process::users::get_three::<{ process::users::GROUP }>;
        __NR_setuid => process::users::set_one::<{ process::users::USER }>;
        __NR_setgid => process::users::set_one::<{ process::users::GROUP }>;
        __NR_setreuid => process::users::set_two::<{ process::users::USER }>;
        __NR_setregid => process::users::set_two::<{ process::users::GROUP }>;
        __NR_setresuid => process::users::set_three::<{ process::users::USER }>;
        __NR_setresgid => process::users::set_three::<{ process::users::GROUP }>;
        __NR_getgroups => process::users::getgroups;
        __NR_setgroups => process::users::setgroups;
    }
    "Scheduling" {
        __NR_getpriority => process::scheduling::getpriority;
        __NR_sched_getscheduler => process::scheduling::sched_getscheduler;
        __NR_sched_getparam => process::scheduling::sched_getparam;
        __NR_sched_setparam => process::scheduling::sched_setparam;
        __NR_sched_get_priority_min => process::scheduling::sched_get_priority_min;
        __NR_sched_get_priority_max => process::scheduling::sched_get_priority_max;
        __NR_setpriority => process::scheduling::setpriority, but "only to 0";
        __NR_sched_setscheduler => process::scheduling::sched_setscheduler, but "only `SCHED_OTHER`";
        __NR_sched_setaffinity => process::scheduling::sched_setaffinity,
            but "only to a set that has all of the application's CPUs";
    }
    "Signals" {
        __NR_rt_sigreturn => signal::rt_sigreturn;
        __NR_rt_sigaction => signal::calls::rt_sigaction;
        __NR_rt_sigprocmask => signal::calls::rt_sigprocmask;
        __NR_rt_sigpending => signal::calls::rt_sigpending;
        __NR_rt_sigsuspend => signal::calls::rt_sigsuspend;
        __NR_rt_sigqueueinfo => signal::calls::rt_sigqueueinfo;
        __NR_rt_tgsigqueueinfo => signal::calls::rt_tgsigqueueinfo;
        __NR_rt_sigtimedwait => signal::calls::rt_sigtimedwait;
        __NR_sigaltstack => signal::calls::sigaltstack;
        __NR_pause => signal::calls::pause;
        __NR_kill => signal::calls::kill;
        __NR_tkill => signal::calls::tkill;
        __NR_tgkill => signal::calls::tgkill;
    }
    "Time" {
        __NR_clock_gettime => time::clock_gettime;
        __NR_clock_getres => time::clock_getres;
        __NR_gettimeofday => time::gettimeofday;
        __NR_time => time::time;
        __NR_times => time::times;
        __NR_alarm => time::alarm;
        __NR_getitimer => time::interval::getitimer;
        __NR_setitimer => time::interval::setitimer, but "`ITIMER_VIRTUAL` counts system time too";
        __NR_timer_create => time::interval::timer_create,
            but "overruns count only lateness";
        __NR_timer_settime => time::interval::timer_settime;
        __NR_timer_gettime => time::interval::timer_gettime;
        __NR_timer_getoverrun => time::interval::timer_getoverrun;
        __NR_timer_delete => time::interval::timer_delete;
        __NR_nanosleep => time::nanosleep;
        __NR_clock_nanosleep => time::clock_nanosleep, but "on the kernel host, not on a CPU clock";
        __NR_futex => time::futex, but "no priority inheritance";
    }
    // The host's own, which touch nothing that the library keeps.
    forwarded {
        __NR_getcpu __NR_getrandom __NR_sysinfo __NR_sched_yield __NR_sched_getaffinity;
        __NR_set_tid_address __NR_set_robust_list;
        __NR_getrusage, but "on the kernel host all time is user time";
    }
    // Linux may say the same, and programs have a way round it, so the log is silent.
    declined {
        __NR_getxattr __NR_lgetxattr __NR_fgetxattr __NR_setxattr __NR_lsetxattr __NR_fsetxattr
        __NR_listxattr __NR_llistxattr __NR_flistxattr __NR_removexattr __NR_lremovexattr
        __NR_fremovexattr => EOPNOTSUPP, "No file system has extended attributes";
        __NR_splice => EINVAL, "Programs then read and write";
        __NR_rseq => ENOSYS, "The C library tries it in every thread, and does as well without";
    }
    // ENOSYS, and a line in the log.
    refused {
        "The machine is the operator's":
            __NR_mount __NR_umount2 __NR_pivot_root __NR_swapon __NR_swapoff __NR_reboot
            __NR_sethostname __NR_setdomainname __NR_iopl __NR_ioperm __NR_init_module
            __NR_finit_module __NR_delete_module __NR_kexec_load __NR_kexec_file_load __NR_acct
            __NR_settimeofday __NR_clock_settime __NR_adjtimex __NR_clock_adjtime __NR_syslog
            __NR_vhangup __NR_quotactl __NR_quotactl_fd __NR_open_tree __NR_open_tree_attr
            __NR_move_mount __NR_fsopen __NR_fsconfig __NR_fsmount __NR_fspick __NR_mount_setattr
            __NR_statmount __NR_listmount __NR_name_to_handle_at __NR_open_by_handle_at;
        "The grant is the only sandbox":
            __NR_unshare __NR_setns __NR_seccomp __NR_landlock_create_ruleset __NR_landlock_add_rule
            __NR_landlock_restrict_self __NR_lsm_get_self_attr __NR_lsm_set_self_attr
            __NR_lsm_list_modules __NR_capget __NR_capset __NR_add_key __NR_request_key __NR_keyctl;
        "No debugging or tracing of other processes":
            __NR_ptrace __NR_process_vm_readv __NR_process_vm_writev __NR_process_madvise
            __NR_process_mrelease __NR_kcmp __NR_perf_event_open __NR_bpf __NR_uretprobe
            __NR_get_robust_list;
        "No asynchronous I/O through the kernel":
            __NR_io_setup __NR_io_destroy __NR_io_submit __NR_io_cancel __NR_io_getevents
            __NR_io_pgetevents __NR_io_uring_setup __NR_io_uring_enter __NR_io_uring_register;
        "No message queues or System V semaphores":
            __NR_semget __NR_semop __NR_semctl __NR_semtimedop __NR_msgget __NR_msgsnd __NR_msgrcv
            __NR_msgctl __NR_mq_open __NR_mq_unlink __NR_mq_timedsend __NR_mq_timedreceive
            __NR_mq_notify __NR_mq_getsetattr;
        "No notice of changes to files":
            __NR_inotify_init __NR_inotify_init1 __NR_inotify_add_watch __NR_inotify_rm_watch
            __NR_fanotify_init __NR_fanotify_mark;
        "No control of where and how pages are kept":
            __NR_mbind __NR_set_mempolicy __NR_get_mempolicy __NR_set_mempolicy_home_node
            __NR_migrate_pages __NR_move_pages __NR_mincore __NR_cachestat __NR_userfaultfd
            __NR_pkey_mprotect __NR_pkey_alloc __NR_pkey_free __NR_memfd_secret
            __NR_map_shadow_stack __NR_mseal __NR_remap_file_pages;
        "Obsolete, or never part of Linux":
            __NR_uselib __NR_ustat __NR_sysfs __NR__sysctl __NR_modify_ldt __NR_create_module
            __NR_get_kernel_syms __NR_query_module __NR_nfsservctl __NR_getpmsg __NR_putpmsg
            __NR_afs_syscall __NR_tuxcall __NR_security __NR_set_thread_area __NR_get_thread_area
            __NR_lookup_dcookie __NR_epoll_ctl_old __NR_epoll_wait_old __NR_vserver __NR_getdents
            __NR_restart_syscall;
        "Not written":
            __NR_setfsuid __NR_setfsgid __NR_personality __NR_sched_rr_get_interval
            __NR_mlock __NR_munlock __NR_mlockall __NR_munlockall __NR_ioprio_set __NR_ioprio_get
            __NR_tee __NR_vmsplice __NR_sched_setattr __NR_sched_getattr __NR_execveat
            __NR_membarrier __NR_mlock2 __NR_pidfd_send_signal __NR_pidfd_open __NR_openat2
            __NR_pidfd_getfd __NR_futex_waitv __NR_fchmodat2 __NR_futex_wake __NR_futex_wait
            __NR_futex_requeue __NR_setxattrat __NR_getxattrat __NR_listxattrat __NR_removexattrat
            __NR_file_getattr __NR_file_setattr;
    }
}

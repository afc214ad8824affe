//! The files in `/proc` and `/sys` that programs read. Each is made when it is opened.

use super::path;
use crate::edge::layout::PAGE;
use crate::edge::{host, machine};
use crate::process;
use crate::socket::calls::MAX_BACKLOG;
use alloc::{format, string::String, vec::Vec};
use linux_raw_sys::general::RUSAGE_SELF;

pub type Generator = fn() -> Vec<u8>;

pub const FILES: &[(&str, Generator)] = &[
    ("/proc/cpuinfo", cpuinfo),
    ("/proc/meminfo", meminfo),
    ("/proc/self/cmdline", || process::current().settings.lock().arguments.to_vec()),
    ("/proc/self/comm", || format!("{}\n", name()).into()),
    ("/proc/self/maps", maps),
    ("/proc/self/stat", stat),
    ("/proc/self/statm", || format!("{0} {0} 0 0 0 {0} 0\n", resident_pages()).into()),
    ("/proc/self/status", status),
    ("/proc/sys/kernel/ngroups_max", || format!("{}\n", process::users::MAX_GROUPS).into()),
    ("/proc/sys/net/core/somaxconn", || format!("{MAX_BACKLOG}\n").into()),
    // Memory is charged when it is touched, never when it is mapped or forked.
    ("/proc/sys/vm/overcommit_memory", || b"1\n".into()),
    ("/sys/devices/system/clocksource/clocksource0/current_clocksource", || b"tsc\n".into()),
    ("/sys/devices/system/cpu/online", cpus),
    ("/sys/devices/system/cpu/possible", cpus),
];

pub const LINKS: &[(&str, Generator)] = &[
    ("/proc/self/cwd", || path::working_directory().location().unwrap_or_default()),
    ("/proc/self/exe", || process::current().settings.lock().program.to_vec()),
];

fn name() -> String {
    let name = process::thread().name.get();
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// The application's, since its processes share one grant.
fn resident_pages() -> u64 {
    let (total, free) = host::memory();
    total.saturating_sub(free) / PAGE
}

fn meminfo() -> Vec<u8> {
    let (total, free) = host::memory();
    format!("MemTotal: {} kB\nMemFree: {1} kB\nMemAvailable: {1} kB\n", total >> 10, free >> 10)
        .into()
}

/// Only the main stack, which is what the C library looks here for.
fn maps() -> Vec<u8> {
    let stack = process::current().space().lock().stack.clone();
    format!("{:x}-{:x} rw-p 00000000 00:00 0 [stack]\n", stack.start, stack.end).into()
}

fn stat() -> Vec<u8> {
    let own = process::current();
    let (pid, name, group, threads) = (own.pid(), name(), own.group(), own.thread_count());
    let parent = own.parent();
    let session = own.session();
    let [user, system] = crate::time::cpu_ticks(RUSAGE_SELF as i32);
    let resident = resident_pages();
    let (size, unknown) = (resident * PAGE, " 0".repeat(28));
    let times = format!("{user} {system} 0 0 20 0 {threads} 0 0");
    format!("{pid} ({name}) R {parent} {group} {session} 0 -1 0 0 0 0 0 {times} {size} {resident}{unknown}\n").into()
}

fn status() -> Vec<u8> {
    let (own, who) = (process::current(), process::users::credentials());
    let [users, groups] = [who.user, who.group]
        .map(|ids| format!("{}\t{1}\t{2}\t{1}", ids.real, ids.effective, ids.saved));
    let (pid, parent, threads) = (own.pid(), own.parent(), own.thread_count());
    let (name, resident) = (name(), resident_pages() * PAGE / 1024);
    format!(
        "Name:\t{name}\nState:\tR (running)\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}\n\
         Uid:\t{users}\nGid:\t{groups}\nVmRSS:\t{resident} kB\nThreads:\t{threads}\n"
    )
    .into()
}

fn cpuinfo() -> Vec<u8> {
    (0..machine::cpus()).flat_map(|cpu| format!("processor\t: {cpu}\n\n").into_bytes()).collect()
}

fn cpus() -> Vec<u8> {
    match machine::cpus() {
        1 => b"0\n".into(),
        count => format!("0-{}\n", count - 1).into(),
    }
}

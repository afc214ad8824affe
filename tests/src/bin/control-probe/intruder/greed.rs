//! Attempts to take more than a share.

use super::bare::{clear_up, collect, kernel, spawn, tally};
use crate::witness::Visit;
use crate::{pause, raw};
use arrakis_abi::call::CONSOLE_WRITE;
use arrakis_abi::console::Stream;
use arrakis_abi::control::Source;
use arrakis_abi::{Error, PAGE_SIZE};
use arrakis_drivers::hal::Mmio;
use arrakis_queue::host;
use libc::{MAP_ANONYMOUS, MAP_POPULATE, MAP_PRIVATE, SYS_mmap};
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const ANONYMOUS: u64 = (MAP_PRIVATE | MAP_ANONYMOUS) as u64;

/// Takes things until one is refused, and lets the test look while it has them all.
fn hoard<T>(what: &str, refusal: Error, mut take: impl FnMut() -> Result<T, Error>) -> usize {
    let hoard: Vec<_> = std::iter::from_fn(|| take().ok()).collect();
    assert_eq!(take().err(), Some(refusal), "{what}");
    pause(what);
    hoard.len()
}

pub fn quotas() -> String {
    let handles = hoard("handles", Error::Exhausted, || host::create_doorbell(Source::Nothing));
    let pins = hoard("pinned", Error::Exhausted, || {
        let memory = host::create_memory(256 << 10)?;
        host::pin_memory(memory.handle()).map(|_| memory)
    });
    let channels = hoard("pinned", Error::Exhausted, || host::connect("redis", 256 << 10));

    let gate = RwLock::new(());
    let threads = std::thread::scope(|scope| {
        let _shut = gate.write();
        hoard("threads", Error::Exhausted, || {
            let thread = std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, || drop(gate.read()));
            thread.map_err(|error| {
                if error.raw_os_error() == Some(libc::EAGAIN) {
                    Error::Exhausted
                } else {
                    Error::Invalid
                }
            })
        })
    });

    // A thread counts for a moment after its work is done.
    collect(raw::eventually(|| Some(spawn(|| {})).filter(|&child| child > 0)));

    // Each of these reads costs a page table and nothing else.
    let tables = tally();
    let status = collect(spawn(|| {
        let start = kernel(SYS_mmap, [0, 1 << 40, 1, ANONYMOUS]) as u64;
        while kernel(
            libc::SYS_madvise,
            [start + (tables.load(Relaxed) << 21), 1, libc::MADV_POPULATE_READ as u64],
        ) == 0
        {
            tables.fetch_add(1, Relaxed);
        }
    }));
    let tables = tables.load(Relaxed);
    assert!(status == 0 && (1024..2048).contains(&tables), "{status} after {tables} page tables");

    // Only the process that goes past the memory grant dies.
    let (len, touched) = (2 * host::grant().unwrap().memory as usize, tally());
    let memory = host::create_memory(len as u64).unwrap();
    let window = raw::map(memory.handle(), len).unwrap();
    let glutton = spawn(|| {
        for at in (0..len).step_by(PAGE_SIZE) {
            window.write(at, 1u8);
            touched.store(at as u64, Relaxed);
        }
    });
    let status = collect(glutton);
    kernel(
        libc::SYS_madvise,
        [raw::address_of(memory.handle(), len), len as u64, libc::MADV_REMOVE as u64],
    );
    let touched = touched.load(Relaxed) as usize;
    assert!(
        status == libc::SIGBUS && (len / 8..len / 2).contains(&touched),
        "{status} after {touched} bytes"
    );
    format!(
        "stopped at {handles} handles, {pins} pins, {channels} channels, {threads} threads, {tables} page tables and {} MiB",
        touched >> 20
    )
}

pub fn forks() -> String {
    let refused = tally();
    spawn(|| {
        loop {
            if kernel(libc::SYS_clone, []) == -i64::from(libc::EAGAIN) {
                refused.fetch_add(1, Relaxed);
            }
        }
    });
    raw::eventually(|| (refused.load(Relaxed) > 0).then_some(()));
    pause("processes");
    clear_up();
    raw::eventually(|| (kernel(libc::SYS_kill, [u64::MAX, 0]) < 0).then_some(()));
    format!("{} forks refused", refused.load(Relaxed))
}

/// Runs `work` over and over in each of some threads, for as long as the test looks.
fn repeat(step: &str, threads: usize, work: impl Fn() + Sync) -> u64 {
    let (stop, rounds) = (AtomicBool::new(false), tally());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    work();
                    rounds.fetch_add(1, Relaxed);
                }
            });
        }
        raw::eventually(|| (rounds.load(Relaxed) > 0).then_some(()));
        pause(step);
        stop.store(true, Relaxed);
    });
    rounds.load(Relaxed)
}

pub fn spin() -> String {
    let visit = Visit::begin();
    repeat("spinning", 24, || (0..10_000).for_each(|count| _ = std::hint::black_box(count)));
    visit.assert_unharmed();
    "24 threads".into()
}

pub fn doorbells() -> String {
    let (visit, alarm) = (Visit::begin(), host::open_doorbell("alarm").unwrap());
    let own = host::create_doorbell(Source::Nothing).unwrap();
    assert_eq!(host::create_doorbell(Source::Peer(alarm.handle())).err(), Some(Error::Denied));
    let rings = repeat("ringing", 4, || {
        [&alarm, &own].into_iter().for_each(|one| host::ring(one.handle()).unwrap())
    });
    visit.assert_unharmed();
    visit.assert_alarmed();
    format!("{rings} rings")
}

/// Each way that is known to make the kernel work for long.
pub fn lock(mebibytes: u64) -> String {
    let tables = repeat("page tables", 1, || {
        // Pages that are only read cost just their page tables, so a small grant can map many.
        let status = collect(spawn(|| {
            kernel(SYS_mmap, [0, mebibytes << 20, 1, ANONYMOUS | MAP_POPULATE as u64]);
            collect(spawn(|| {}));
        }));
        assert_eq!(status, 0);
    });
    let vsa = raw::Vsa::acquire("a").unwrap();
    let resizes = repeat("resizing", 1, || {
        [0, 1 << 20].into_iter().for_each(|size| _ = vsa.resize(size).unwrap())
    });
    for _ in 0..12 {
        spawn(|| {
            let (all, every_microsecond) = (u64::MAX, [0u64, 1, 0, 1]);
            kernel(libc::SYS_rt_sigprocmask, [libc::SIG_BLOCK as u64, &raw const all as u64, 0, 8]);
            kernel(libc::SYS_setitimer, [0, every_microsecond.as_ptr() as u64]);
            kernel(libc::SYS_rt_sigsuspend, [&raw const all as u64, 8]);
        });
    }
    pause("alarms");
    clear_up();
    let line = [[b'.'; 1023].as_slice(), b"\n"].concat();
    let lines = repeat("printing", 1, || {
        kernel(
            CONSOLE_WRITE as i64,
            [Stream::Error as u64, line.as_ptr() as u64, line.len() as u64],
        );
    });
    format!(
        "{tables} forks of {mebibytes} MiB, {resizes} resizes, 12 alarms and {lines} KiB of output"
    )
}

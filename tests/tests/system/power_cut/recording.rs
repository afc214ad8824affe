//! Redis under load, through a snapshot and a rewrite, with every request to its disk recorded.

use super::write_log::{self, Request, logged_so_far};
use super::{boot, new_store, shut_down};
use arrakis_tests::eventually;
use arrakis_tests::redis::{Client, Reply};
use std::fs::{self, File};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

const WRITERS: usize = 4;

pub struct Recording {
    pub requests: Vec<Request>,
    /// Each SET's number, and how many requests had been logged when its reply had come.
    pub acknowledged: Vec<(u64, usize)>,
    /// The requests of plain load, the snapshot, the rewrite, and load again.
    pub phases: [Range<usize>; 4],
}

pub fn key(number: u64) -> String {
    format!("key:{number}")
}

/// Mostly small enough for the journal, and sometimes far too large.
pub fn value(number: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number);
    let longest = if rng.u8(..20) == 0 { 200_000 } else { 2000 };
    let mut value = vec![0; rng.usize(..longest)];
    rng.fill(&mut value);
    value
}

/// Stops the writers even if the thread that holds it panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub fn record() -> Recording {
    let sandbox = new_store();
    fs::create_dir(sandbox.path("logs")).unwrap();
    let (machine, address) = boot(&sandbox, &["--record-writes", &sandbox.path("logs")]);
    let mut control = Client::connect(address);
    let log_path = sandbox.path("logs/area-1.log");
    let log = File::open(&log_path).unwrap();
    let (next, stopped, acknowledged) =
        (AtomicU64::new(0), AtomicBool::new(false), Mutex::new(vec![]));

    let phases = thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..WRITERS {
            scope.spawn(|| {
                let mut client = Client::connect(address);
                while !stopped.load(Relaxed) {
                    let number = next.fetch_add(1, Relaxed);
                    client.set(&key(number), value(number));
                    let logged = logged_so_far(&log);
                    acknowledged.lock().unwrap().push((number, logged));
                }
            });
        }
        let load = || {
            let enough = next.load(Relaxed) + 200;
            eventually("more SETs", || (next.load(Relaxed) >= enough).then_some(()));
        };
        let phase = |work: &mut dyn FnMut()| {
            let start = logged_so_far(&log);
            work();
            start..logged_so_far(&log)
        };
        [
            phase(&mut || load()),
            phase(&mut || in_background(&mut control, "BGSAVE", "rdb_bgsave", "rdb_last_bgsave")),
            phase(&mut || {
                in_background(&mut control, "BGREWRITEAOF", "aof_rewrite", "aof_last_bgrewrite");
            }),
            phase(&mut || load()),
        ]
    });
    shut_down(machine, control);
    let acknowledged = acknowledged.into_inner().unwrap();
    Recording { requests: write_log::read(&log_path), acknowledged, phases }
}

/// Runs a command that forks, until its child has succeeded.
fn in_background(client: &mut Client, command: &str, progress: &str, outcome: &str) {
    let reply = client.call(&[command]);
    assert!(matches!(&reply, Reply::Status(text) if text.ends_with("started")), "{reply:?}");
    eventually(command, || (client.info(&format!("{progress}_in_progress")) == "0").then_some(()));
    assert_eq!(client.info(&format!("{outcome}_status")), "ok");
}

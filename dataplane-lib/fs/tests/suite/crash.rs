//! Power cuts and I/O errors at every request of seeded workloads, and again during recovery.
//!
//! `ARRAKIS_LONG=1` tries over a million crash points; `ARRAKIS_SEED=n` replays one workload.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrakis_fs::*;
use caladan_log::device::DeviceError;
use caladan_log::sim::SimDisk;
use fastrand::Rng;

use crate::model::State;
use crate::support::*;
use crate::workload::{Outcome, Workload};

const CALLS: usize = 250;

/// Tries every request of one workload after another, until there have been enough.
fn at_every_request(
    quick: u64,
    long: u64,
    trial: impl Fn(&Workload, u64) -> Result<(), String> + Sync,
) {
    let replay = std::env::var("ARRAKIS_SEED").ok().map(|seed| seed.parse().unwrap());
    let (seeds, points) = (AtomicU64::new(replay.unwrap_or(0)), AtomicU64::new(0));
    let wanted = replay.map_or(if is_long() { long } else { quick }, |_| 1);
    let work = || {
        while points.load(Relaxed) < wanted {
            let seed = seeds.fetch_add(1, Relaxed);
            let workload = Workload::new(seed, CALLS);
            let requests = requests_of(&workload);
            points.fetch_add(requests, Relaxed);
            for request in 0..requests {
                let result = catch_unwind(AssertUnwindSafe(|| trial(&workload, request)));
                if let Err(why) = result.unwrap_or_else(|_| Err("panicked".into())) {
                    points.fetch_add(wanted, Relaxed);
                    panic!("ARRAKIS_SEED={seed}, request {request}: {why}");
                }
            }
        }
    };
    let threads =
        if wanted == long { std::thread::available_parallelism().unwrap().get() } else { 1 };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    println!("{points:?} points, up to seed {seeds:?}");
}

fn requests_of(workload: &Workload) -> u64 {
    let (disk, mut fs) = workload.start();
    let before = disk.counts().requests();
    assert_eq!(workload.run(&mut fs).error, None);
    disk.counts().requests() - before
}

fn read_only_state(disk: &SimDisk, workload: &Workload) -> Result<Result<State>, MountError> {
    let before = disk.counts();
    let mut fs = FileSystem::mount_read_only(disk.clone(), workload.options())?;
    let state = State::of(&mut fs);
    assert_eq!(fs.make(ROOT, "new", New::File), Err(Error::ReadOnly));
    settle(&mut fs);
    assert_eq!((disk.counts().writes, disk.counts().flushes), (before.writes, before.flushes));
    Ok(state)
}

/// Mounts, compares with the model, and expects the same again after more work and another cut.
fn verify(disk: &SimDisk, workload: &Workload, outcome: &Outcome) -> Result<(), String> {
    let remount = || {
        FileSystem::mount(disk.clone(), workload.options(), NOW).map_err(|error| error.to_string())
    };
    let untouched = outcome.reached.is_multiple_of(3).then(|| read_only_state(disk, workload));
    let mut fs = remount()?;
    let damage = check(disk.clone()).map_err(|error| error.to_string())?.damage;
    if !damage.is_empty() {
        return Err(damage.join("\n"));
    }
    let found = State::of(&mut fs).map_err(|error| error.to_string())?;
    outcome.floors.allow(&workload.history[..=outcome.reached], &found)?;
    match untouched {
        None => {}
        Some(Ok(Ok(state))) if state == found => {}
        // Not even the root had been made durable.
        Some(Err(MountError::Blank)) if found.names.nodes.len() == 1 => {}
        Some(_) => return Err("a read-only mount differs from the recovery".into()),
    }

    fs.file("scratch", &pattern(0, 50_000));
    fs.blocking(|fs| fs.unlink(ROOT, b"scratch", NOW)).unwrap();
    fs.fsync(None).unwrap();
    if outcome.reached.is_multiple_of(2) {
        fs.unmount().unwrap();
    }
    disk.power_cycle();
    let mut fs = remount()?;
    if State::of(&mut fs).as_ref() != Ok(&found) {
        return Err("the second recovery differs from the first".into());
    }
    settle(&mut fs);
    assert_eq!(fs.statfs().inodes, found.names.nodes.len() as u64, "orphans are left");
    Ok(())
}

fn crash_at(workload: &Workload, request: u64, flushes: bool) -> Result<(), String> {
    let mut rng = Rng::with_seed(request);
    let (disk, mut fs) = workload.start();
    disk.ignore_flushes(!flushes);
    disk.crash_after(request);
    let outcome = workload.run(&mut fs);
    assert!(disk.has_crashed());
    loop {
        // Sometimes only the process dies, and what the disk has cached is lost later.
        if rng.u8(..4) == 0 {
            disk.restart()
        } else {
            disk.power_cycle()
        }
        if rng.bool() {
            return verify(&disk, workload, &outcome);
        }
        disk.crash_after(rng.u64(..40));
        if let Ok(fs) = FileSystem::mount(disk.clone(), workload.options(), NOW) {
            _ = fs.unmount();
        }
    }
}

#[test]
fn a_crash_at_any_request_loses_nothing_acknowledged() {
    at_every_request(2000, 1_000_001, |workload, request| crash_at(workload, request, true));
}

#[test]
fn without_flushes_the_crash_test_fails() {
    let workload = Workload::new(0, CALLS);
    let failures =
        (50..100).filter(|&request| crash_at(&workload, request, false).is_err()).count();
    assert!(failures > 10, "only {failures} of 50 crashes were noticed");
}

#[test]
fn a_failed_request_reaches_the_caller_and_stays_failed() {
    at_every_request(500, 50_000, |workload, request| {
        let (disk, mut fs) = workload.start();
        let error =
            [DeviceError::Io, DeviceError::NoSpace, DeviceError::TimedOut][request as usize % 3];
        disk.fail_after(request, error);
        let outcome = workload.run(&mut fs);
        assert!(outcome.error.is_none_or(|reported| reported == Error::Device(error)));
        settle(&mut fs);
        if disk.counts().failed_reads == 0 {
            for _ in 0..2 {
                assert_eq!(fs.fsync(None), Err(Error::Device(error)));
                assert_eq!(fs.make(ROOT, "later", New::File), Err(Error::Device(error)));
            }
            assert!(!fs.has_work());
        }
        disk.power_cycle();
        verify(&disk, workload, &outcome)
    });
}

#[test]
fn long_workloads_agree_with_the_model() {
    for seed in 100..if is_long() { 1100 } else { 110 } {
        let workload = Workload::new(seed, 2000);
        let (disk, mut fs) = workload.start();
        let mut outcome = workload.run(&mut fs);
        assert_eq!(outcome.error, None, "seed {seed}");
        fs.unmount().unwrap();
        outcome.floors.acknowledge(None, outcome.reached);
        assert_eq!(verify(&disk, &workload, &outcome), Ok(()), "seed {seed}");
    }
}

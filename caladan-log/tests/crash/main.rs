//! Crashes at every I/O of seeded workloads, again during recovery, and compares with a model.
//!
//! `ARRAKIS_LONG=1` runs over a million crash points, and `CALADAN_SEED=N` replays one workload.

mod journal;
mod log;
mod queue;

use caladan_log::sim::SimDisk;
use caladan_log::{Error, device::DeviceError};
use fastrand::Rng;

const SIZE: u64 = 40 << 10;

/// What went wrong, if anything.
type Verdict = Result<(), String>;

/// A user of the disk, together with a model of what it has been promised.
trait Subject: Default {
    /// Recovers, and checks what it finds against the model. A device error passes.
    fn reopen(&mut self, disk: &SimDisk) -> Result<Verdict, Error>;

    /// Works on what it reopened, until done or until the device fails.
    fn work(&mut self, rng: &mut Rng, steps: usize) -> Result<Verdict, Error>;
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    CrashWithoutFlushes,
    IoError,
}

fn disk(rng: &mut Rng, seed: u64) -> SimDisk {
    SimDisk::new(SIZE, seed)
        .with_sector_size([512, 512, 1024, 4096][rng.usize(..4)])
        .with_limits([1, 2, 32][rng.usize(..3)], [4096, 65536][rng.usize(..2)])
}

/// Entries come from few patterns, so that different writes often agree in whole sectors.
fn payload(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u8(..10) {
        0 => 0,
        1 => rng.usize(470..490),
        2 | 3 => 1500,
        4 => rng.usize(..9000),
        _ => rng.usize(..300),
    };
    let mut bytes = vec![rng.u8(..2); len];
    bytes.iter_mut().take(4).for_each(|byte| *byte = rng.u8(..));
    bytes
}

fn session(subject: &mut impl Subject, disk: &SimDisk, rng: &mut Rng, steps: usize) -> Verdict {
    let outcome = subject.reopen(disk).and_then(|verdict| match verdict {
        Ok(()) => subject.work(rng, steps),
        wrong => Ok(wrong),
    });
    match outcome {
        Ok(verdict) => verdict,
        Err(Error::Device(DeviceError::Io)) if disk.has_crashed() => Ok(()),
        Err(Error::Device(DeviceError::NoSpace)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

/// Runs workload `seed` with a fault at its request number `point`. False if it has no such request.
fn trial<S: Subject>(seed: u64, point: u64, fault: Fault) -> Result<bool, String> {
    let mut rng = Rng::with_seed(seed);
    let disk = disk(&mut rng, seed << 16 | point);
    let mut subject = S::default();
    session(&mut subject, &disk, &mut rng, 0)?;
    disk.ignore_flushes(fault == Fault::CrashWithoutFlushes);

    let start = disk.counts().requests();
    match fault {
        Fault::IoError => disk.fail_after(point, DeviceError::NoSpace),
        _ => disk.crash_after(point),
    }
    session(&mut subject, &disk, &mut rng, 60)?;
    let reached = disk.counts().requests() > start + point;

    // Further crashes fall in recovery, or in the first commits over the torn tail.
    let mut rng = Rng::with_seed(seed << 16 | point);
    for _ in 0..2 {
        if rng.u8(..4) == 0 {
            disk.restart()
        } else {
            disk.power_cycle()
        }
        disk.crash_after(rng.u64(..20));
        session(&mut subject, &disk, &mut rng, 6)?;
    }
    disk.power_cycle();
    session(&mut subject, &disk, &mut rng, 0)?;
    Ok(reached)
}

/// Puts the fault at every request of one workload after another, until `points` are done.
fn sweep<S: Subject>(points: u64, fault: Fault) -> Verdict {
    let replay = std::env::var("CALADAN_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let long = std::env::var("ARRAKIS_LONG").is_ok_and(|value| value == "1");
    let points = if long { points * 400 } else { points };
    let mut done = 0;
    for seed in replay.unwrap_or(0).. {
        for point in 0.. {
            let outcome = std::panic::catch_unwind(|| trial::<S>(seed, point, fault));
            match outcome.unwrap_or_else(|_| Err("a panic".into())) {
                Ok(true) => done += 1,
                Ok(false) => break,
                Err(wrong) => return Err(format!("CALADAN_SEED={seed}, request {point}: {wrong}")),
            }
        }
        if done >= points || replay.is_some() {
            break;
        }
    }
    println!("{done} points");
    Ok(())
}

#[test]
fn the_log_survives_a_crash_at_every_request() -> Verdict {
    sweep::<log::Model>(2000, Fault::Crash)
}

#[test]
fn the_queue_survives_a_crash_at_every_request() -> Verdict {
    sweep::<queue::Model>(500, Fault::Crash)
}

#[test]
fn a_shared_ring_survives_a_crash_at_every_request() -> Verdict {
    sweep::<journal::Model>(1000, Fault::Crash)
}

#[test]
fn the_log_survives_an_error_at_every_request() -> Verdict {
    sweep::<log::Model>(300, Fault::IoError)
}

#[test]
fn with_the_flush_taken_out_every_sweep_fails() {
    assert!(sweep::<log::Model>(100, Fault::CrashWithoutFlushes).is_err());
    assert!(sweep::<queue::Model>(100, Fault::CrashWithoutFlushes).is_err());
    assert!(sweep::<journal::Model>(100, Fault::CrashWithoutFlushes).is_err());
}

//! The storage benchmark's work inside a guest, the same binary on both systems.
//!
//! It reads one order a line, and answers `=` and its figures. Its argument, `vsa` or `file`, says
//! what Caladan is to run over. With `reader` or `client` it is one of the isolation benchmark's [`tenants`],
//! with `link` one of the native benchmark's [ends](link),
//! with `echo` an [echo server](echo), with `floor` a [`floor`], and with `setup` it times [`setup`].

mod echo;
mod files;
mod floor;
mod link;
mod log;
mod setup;
mod tenants;

use anyhow::{Context, Result, bail};
use caladan_log::{Device, FileDevice};
use dataplane_lib::{
    Volume, WaitMode, acquire_vsa, assign_vsa, create_vsic, resize_vsa, set_wait_mode,
};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, io};

const DEVICE_SIZE: u64 = 16 << 20;

/// After the order `cpu`, [`repeated`] counts only the time that the CPU works.
static COUNTS_CPU: AtomicBool = AtomicBool::new(false);

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, words @ ..] if role == "link" => {
            return link::run(&words.iter().map(String::as_str).collect::<Vec<_>>());
        }
        [role, api, address] if role == "echo" => return echo::run(api, address.parse()?),
        [role, kind, ends @ ..] if role == "floor" => return floor::run(kind, ends),
        [role] if role == "reader" => return tenants::read(open_vsa()?),
        [role, burst, servers @ ..] if role == "client" => {
            return tenants::ask(burst.parse()?, servers);
        }
        [role, rounds] if role == "setup" => return setup::run(rounds.parse()?),
        _ => {}
    }
    println!("= {}", files::first_use()?);
    match env::args().nth(1).as_deref() {
        Some("vsa") => serve(open_vsa),
        Some("file") => serve(|| Ok(FileDevice::create("/data/raw", DEVICE_SIZE)?)),
        _ => bail!("usage: bench-guest vsa|file"),
    }
}

fn open_vsa() -> Result<Volume> {
    let mut vsa = acquire_vsa("raw")?;
    resize_vsa(&mut vsa, DEVICE_SIZE)?;
    Ok(assign_vsa(create_vsic()?, vsa)?)
}

fn serve<D: Device>(open: fn() -> Result<D>) -> Result<()> {
    let mut device = None;
    for line in io::stdin().lines() {
        let line = line?;
        let (order, numbers) = line.split_once(' ').context("an order has no numbers")?;
        let numbers: Vec<usize> = numbers.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        let time = |millis: usize| Duration::from_millis(millis as u64);
        let figures = match (order, &numbers[..], &mut device) {
            ("device", _, None) => {
                device = Some(open()?);
                vec![]
            }
            ("overwrite", &[len, millis], Some(device)) => {
                log::overwrite(device, len, time(millis))?
            }
            ("append", &[len, depth, millis], Some(device)) => {
                log::append(device, len, depth, time(millis))?
            }
            ("entries", &[count], Some(device)) => log::entries(device, count)?,
            ("fdatasync", &[len, millis], _) => files::synced_appends(len, time(millis))?,
            ("cpu", _, _) => {
                COUNTS_CPU.store(true, Relaxed);
                set_wait_mode(WaitMode::Interrupt);
                vec![]
            }
            ("write", &[mebibytes], _) => files::write(mebibytes)?,
            ("read", &[mebibytes], _) => files::read(mebibytes)?,
            ("directory", &[count], _) => files::directory(count)?,
            ("populate", &[count], _) => files::populate(count)?,
            ("journal", &[count], _) => files::journal(count)?,
            _ => bail!("cannot do `{line}`"),
        };
        println!("= {}", figures.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

/// Microseconds for each of the `count` operations that `work` does.
fn each(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
}

/// The mean microseconds of an operation, repeated for `duration`.
fn repeated(duration: Duration, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    let busy = || COUNTS_CPU.load(Relaxed).then(busy_time).transpose();
    let (before, start, mut count) = (busy()?, Instant::now(), 0.0);
    while count == 0.0 || start.elapsed() < duration {
        operation()?;
        count += 1.0;
    }
    let time = start.elapsed();
    Ok(busy()?.zip(before).map_or(time, |(after, before)| after - before).as_secs_f64() * 1e6
        / count)
}

/// Linux does a file's work in threads and interrupts of its own too, so there it is the machine's.
fn busy_time() -> Result<Duration> {
    let Ok(text) = std::fs::read_to_string("/proc/stat") else {
        return Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?);
    };
    let ticks = text.split_whitespace().skip(1).take(7).map(str::parse);
    let [user, nice, system, _idle, _waiting, hard, soft] =
        ticks.collect::<Result<Vec<u64>, _>>()?[..]
    else {
        bail!("/proc/stat is unreadable");
    };
    Ok(Duration::from_millis(10 * (user + nice + system + hard + soft)))
}

//! `cargo xtask bench storage`.

mod fork;
mod guests;
mod recovery;

use crate::ours::Counts;
use crate::report::{Measure, Target};
use crate::system::System;
use crate::{Plan, testbed::Testbed};
use anyhow::Result;
use clap::{Args, ValueEnum};
use guests::Guests;
use std::time::Duration;

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("3")))]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["append", "sequential", "scale", "cpu", "recovery", "fork"])]
    cases: Vec<Case>,
    /// How long a round of `append` lasts
    #[arg(long, default_value = "0.5", value_parser = crate::seconds)]
    seconds: Duration,
    /// The large file of `sequential` and `recovery`, in MiB
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..=2048))]
    size: u16,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Durable appends: raw, to a Caladan log, and to a file
    Append,
    /// Writing and reading a large file
    Sequential,
    /// Ten times the files in a directory, and the entries in a log
    Scale,
    /// The CPU time of a durable write, when waiting is sleeping
    Cpu,
    /// Opening a small store and a large one after a kill
    Recovery,
    /// Forking a Redis that holds 500 MB
    Fork,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let wants = |case| options.cases.contains(&case);
    if [Case::Append, Case::Sequential, Case::Scale].into_iter().any(wants) {
        let mut guests = Guests::boot(testbed, &options.plan, "")?;
        if wants(Case::Append) {
            append(&mut guests, options.seconds.as_millis())?;
        }
        if wants(Case::Sequential) {
            sequential(testbed, &mut guests, options.size)?;
        }
        if wants(Case::Scale) {
            scale(&mut guests, "directory", 1_000, "files", ["create", "stat", "unlink"])?;
            scale(&mut guests, "entries", 10_000, "log entries", ["append", "iterate"])?;
        }
    }
    if wants(Case::Cpu) {
        cpu(&mut Guests::boot(testbed, &options.plan, "waiting = 'interrupt'")?)?;
    }
    if wants(Case::Recovery) {
        recovery::measure(testbed, options)?;
    }
    if wants(Case::Fork) {
        fork::measure(testbed, &options.plan)?;
    }
    Ok(())
}

fn append(guests: &mut Guests, millis: u128) -> Result<()> {
    // With its length and checksums, an entry of 4 KiB takes a ninth sector.
    for (len, framed) in [(64, 512), (4096, 4608)] {
        let [[raw], [raw_framed], [log], [file], [many], [raw_many]] = guests.compare([
            format!("overwrite {len} {millis}"),
            format!("overwrite {framed} {millis}"),
            format!("append {len} 1 {millis}"),
            format!("fdatasync {len} {millis}"),
            format!("append {len} 64 {millis}"),
            format!("overwrite {} {millis}", 64 * len),
        ])?;
        raw.show(&format!("{len} B: raw overwrite and flush, us"));
        log.show(&format!("{len} B: durable Caladan append, us"));
        log.show_over("  as a multiple of the raw write", &raw, Target::AtMost(1.1));
        raw_framed.show("  floor: a raw overwrite and flush of the entry's sectors, us");
        file.show(&format!("{len} B: write and fdatasync on a file, us"));
        file.show_over("  as a multiple of the Caladan append", &log, Target::AtMost(1.25));
        many.show(&format!("{len} B: Caladan append with 64 in flight, us"));
        log.show_over("  rate as a multiple of one in flight", &many, Target::AtLeast(20.0));
        raw_many.show("  floor: a raw overwrite and flush of all 64, us");
    }
    Ok(())
}

fn cpu(guests: &mut Guests) -> Result<()> {
    // Linux counts in hundredths of a second.
    const MILLIS: u32 = 1500;
    let [[]] = guests.compare(["cpu 0".into()])?;
    let [[file], [log], [raw]] = guests.compare(
        ["fdatasync 1024", "append 1024 1", "overwrite 1536"]
            .map(|order| format!("{order} {MILLIS}")),
    )?;
    file.show_against_linux(
        "CPU time for a durable 1 KiB write to a file, us",
        Target::AtMost(0.2),
    );
    log.clone()
        .beside(&file)
        .show_against_linux("The same to a Caladan log, beside ext4", Target::AtMost(0.1));
    raw.show("  floor: a raw write and flush of its sectors");
    raw.show_over("  as a share of the file's time", &file, Target::NEAR_FLOOR);
    raw.show_over("  as a share of the log's", &log, Target::NEAR_FLOOR);
    Ok(())
}

fn sequential(testbed: &Testbed, guests: &mut Guests, size: u16) -> Result<()> {
    let [mut write, mut read, mut amplification]: [Measure; 3] = Default::default();
    guests.rounds(|machine| {
        let system = machine.system;
        let before = (system == System::Arrakis).then(|| Counts::read(testbed)).transpose()?;
        let [rate] = machine.ask(&format!("write {size}"))?;
        write.add(system, rate);
        if let Some(before) = before {
            let bytes = Counts::read(testbed)?.bytes_written - before.bytes_written;
            amplification.add(system, bytes / f64::from(u32::from(size) << 20));
        }
        let [rate] = machine.ask(&format!("read {size}"))?;
        read.add(system, rate);
        Ok(())
    })?;
    write.show_against_linux(
        &format!("Sequential write of {size} MiB, MiB/s"),
        Target::AtLeast(1.0),
    );
    amplification.show_own("  device bytes for each byte", Target::Under(1.1));
    read.show_against_linux(&format!("Sequential read of {size} MiB, MiB/s"), Target::AtLeast(1.0));
    Ok(())
}

fn scale<const N: usize>(
    guests: &mut Guests,
    order: &str,
    count: u32,
    things: &str,
    operations: [&str; N],
) -> Result<()> {
    let [few, many] =
        guests.compare::<2, N>([count, 10 * count].map(|n| format!("{order} {n}")))?;
    for ((operation, few), many) in operations.iter().zip(few).zip(many) {
        few.show(&format!("Among {count} {things}: {operation}, us"));
        many.show_over("  among ten times as many, as a multiple", &few, Target::AtMost(1.5));
    }
    Ok(())
}

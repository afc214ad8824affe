//! `cargo xtask bench native`: the Linux host beside Linux itself, with no emulator.

mod dpdk;
mod ends;

use crate::Plan;
use crate::report::{Measure, Target, sheet::progress};
use crate::system::System::{self, Arrakis, Dpdk, Linux};
use crate::testbed::Testbed;
use anyhow::Result;
use clap::{Args, ValueEnum};
use ends::{Cores, SERVER};
use std::time::Duration;

/// How many frames go round at once in `echo`, and in `packet`. With no more than a burst, the two ends would
/// take turns, and a figure would be the sum of their times.
const WINDOW: usize = 256;
const SOCKET_WINDOW: usize = 128;
/// The shortest frame, and one with a payload of 1 KiB.
const SHORT: usize = 60;
const LONG: usize = 1066;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["call", "round-trip", "packet", "echo", "redis", "publish"])]
    cases: Vec<Case>,
    /// How long a round lasts
    #[arg(long, default_value = "1", value_parser = crate::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// A call that the library serves
    Call,
    /// A UDP round trip over the link, against Linux's loopback
    RoundTrip,
    /// The time that a server spends on a UDP packet
    Packet,
    /// Echoes a second over the link, against DPDK's testpmd over memif
    Echo,
    /// Redis and redis-benchmark over the link, against Linux's loopback
    Redis,
    /// Redis through --publish, against Linux's loopback
    Publish,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let bench = Bench { cores: Cores::new(testbed)?, options };
    options.cases.iter().try_for_each(|case| match case {
        Case::Call => bench.call(),
        Case::RoundTrip => bench.round_trip(),
        Case::Packet => bench.packet(),
        Case::Echo => bench.echo(),
        Case::Redis => bench.redis(),
        Case::Publish => bench.publish(),
    })
}

struct Bench<'a> {
    cores: Cores<'a>,
    options: &'a Options,
}

impl Bench<'_> {
    /// Gives Arrakis and `rival` turns at `N` figures.
    fn rounds<const N: usize>(
        &self,
        rival: System,
        take: impl Fn(System) -> Result<[f64; N]>,
    ) -> Result<[Measure; N]> {
        let (plan, mut measures) =
            (&self.options.plan, std::array::from_fn(|_| Measure::default()));
        for system in (0..plan.rounds).flat_map(|_| [Arrakis, rival]) {
            if plan.only.is_empty() || plan.only.contains(&system) {
                progress(&format!("measuring {}", system.title()));
                measures
                    .iter_mut()
                    .zip(take(system)?)
                    .for_each(|(measure, sample)| measure.add(system, sample));
            }
        }
        Ok(measures)
    }

    fn guest(&self, role: &str) -> String {
        format!("bench-guest link {role} {}", self.options.seconds.as_millis())
    }

    /// The microseconds for each echo on the native API.
    fn packets(&self, len: usize, window: usize) -> Result<f64> {
        self.cores.on_arrakis("udp-echo", &self.guest(&format!("packets {len} {window} {SERVER}")))
    }

    /// Likewise on the native API and through sockets. Linux has only the second, and is at its best
    /// when both ends spin.
    fn both_apis(&self, system: System, len: usize, window: usize) -> Result<[f64; 2]> {
        let client =
            |waiting, server| self.guest(&format!("sockets {waiting} {len} {window} {server}"));
        if system == Linux {
            return Ok([self
                .cores
                .on_linux("bench-guest link server spin", &client("spin", "127.0.0.1"))?;
                2]);
        }
        Ok([
            self.packets(len, window)?,
            self.cores.on_arrakis("bench-guest link server sleep", &client("sleep", SERVER))?,
        ])
    }

    fn call(&self) -> Result<()> {
        for (call, title) in [("getpid", "getpid"), ("write", "write to /dev/null")] {
            let [time] = self.rounds(Linux, |system| match system {
                Arrakis => Ok([self.cores.on_arrakis("true", &self.guest(call))?]),
                _ => Ok([self.cores.on_linux("true", &self.guest(call))?]),
            })?;
            time.show_own(&format!("{title}, ns"), Target::Under(30.0));
        }
        Ok(())
    }

    fn round_trip(&self) -> Result<()> {
        let [first, second] = self.cores.numbers;
        let [native, posix, floor] = self.rounds(Linux, |system| {
            let [native, posix] = self.both_apis(system, SHORT, 1)?;
            let line =
                self.cores.on_linux("true", &self.guest(&format!("line {first} {second}")))?;
            Ok([native, posix, line].map(|micros| 1e3 / micros))
        })?;
        native
            .show_against_linux("UDP round trips a millisecond, native API", Target::AtLeast(10.0));
        floor.show("  floor: a cache line to the other core and back");
        posix.show_against_linux("UDP round trips a millisecond, POSIX", Target::AtLeast(5.0));
        Ok(())
    }

    fn packet(&self) -> Result<()> {
        for len in [SHORT, LONG] {
            let [native, posix] = self.rounds(Linux, |system| {
                Ok(self.both_apis(system, len, SOCKET_WINDOW)?.map(|micros| 1e3 * micros))
            })?;
            let measure = |api| format!("A {len} B packet received and sent, {api}, ns");
            native.show_against_linux(&measure("native API"), Target::AtMost(0.05));
            posix.show_against_linux(&measure("POSIX"), Target::AtMost(0.125));
        }
        Ok(())
    }

    fn echo(&self) -> Result<()> {
        for len in [64, LONG] {
            let [rate] = self.rounds(Dpdk, |system| match system {
                Arrakis => Ok([1.0 / self.packets(len, WINDOW)?]),
                _ => Ok([dpdk::echoes(&self.cores, len, WINDOW, self.options.seconds)? / 1e6]),
            })?;
            rate.show_against(
                &format!("Echoes a microsecond, {len} B"),
                Dpdk,
                Target::AtLeast(1.0),
            );
        }
        Ok(())
    }

    fn gets(&self, publishes: bool, connections: u32) -> Result<Measure> {
        let each_second =
            if publishes { 12_500.0 } else { 50_000.0 } * f64::from(connections.min(4));
        let requests = (each_second * self.options.seconds.as_secs_f64()) as u32;
        let [rate] = self.rounds(Linux, |system| {
            Ok([self.cores.redis(system, publishes, connections, requests)?])
        })?;
        Ok(rate)
    }

    fn redis(&self) -> Result<()> {
        for (connections, target) in [(1, 3.0), (50, 2.0)] {
            let measure = format!("GETs/s over the link, {connections} connections");
            self.gets(false, connections)?.show_against_linux(&measure, Target::AtLeast(target));
        }
        Ok(())
    }

    fn publish(&self) -> Result<()> {
        for connections in [1, 50] {
            self.gets(true, connections)?
                .show(&format!("GETs/s through --publish, {connections} connections"));
        }
        Ok(())
    }
}

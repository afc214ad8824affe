//! `cargo xtask bench native`: the Linux host beside Linux itself, with no emulator.

mod dpdk;
mod pair;

use crate::Plan;
use crate::machine::System;
use crate::report::{self, Pair, Target};
use crate::testbed::Testbed;
use anyhow::Result;
use clap::{Args, ValueEnum};
use pair::{Cores, SERVER};
use std::time::Duration;

/// How many frames go round at once in `echo`.
const WINDOW: usize = 256;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["call", "round-trip", "echo", "redis", "publish"])]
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
    /// Echoes a second over the link, against DPDK's testpmd over memif
    Echo,
    /// Redis and redis-benchmark over the link, against Linux's loopback
    Redis,
    /// Redis through --publish, against Linux's loopback
    Publish,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    report::heading();
    let cores = Cores::new(testbed)?;
    let millis = &*options.seconds.as_millis().to_string();
    let guest = |role: &str| format!("bench-guest link {role} {millis}");
    let rounds = |measure: &dyn Fn(System) -> Result<f64>| {
        let mut pair = Pair::default();
        for system in (0..options.plan.rounds).flat_map(|_| options.plan.systems()) {
            pair.add(system, measure(system)?);
        }
        anyhow::Ok(pair)
    };
    // Linux is at its best when both ends spin.
    let loopback =
        || cores.on_linux("bench-guest link server spin", &guest("sockets spin 60 1 127.0.0.1"));
    let packets = |len, window| {
        cores.on_arrakis("udp-echo", &guest(&format!("packets {len} {window} {SERVER}")))
    };
    let requests =
        |connections: u32| (100_000.0 * options.seconds.as_secs_f64()) as u32 * connections.min(2);

    for case in &options.cases {
        match case {
            Case::Call => {
                for (call, title) in [("getpid", "getpid"), ("write", "write to /dev/null")] {
                    let pair = rounds(&|system| match system {
                        System::Arrakis => cores.on_arrakis("true", &guest(call)),
                        System::Linux => cores.on_linux("true", &guest(call)),
                    })?;
                    pair.show_own(&format!("{title}, ns"), Target::Under(30.0));
                }
            }
            Case::RoundTrip => {
                let native = || packets(60, 1);
                let posix = || {
                    cores.on_arrakis(
                        "bench-guest link server sleep",
                        &guest(&format!("sockets sleep 60 1 {SERVER}")),
                    )
                };
                for (api, ours, target) in
                    [("native API", &native as &dyn Fn() -> _, 10.0), ("POSIX", &posix, 5.0)]
                {
                    let pair = rounds(&|system| {
                        Ok(1e3 / if system == System::Arrakis { ours()? } else { loopback()? })
                    })?;
                    pair.show_against_linux(
                        &format!("UDP round trips a millisecond, {api}"),
                        Target::AtLeast(target),
                    );
                }
            }
            Case::Echo => {
                for len in [64, 1066] {
                    let pair = rounds(&|system| match system {
                        System::Arrakis => Ok(1.0 / packets(len, WINDOW)?),
                        System::Linux => {
                            Ok(dpdk::echoes(&cores, len, WINDOW, options.seconds)? / 1e6)
                        }
                    })?;
                    pair.show_against_linux(
                        &format!("Echoes a microsecond, {len} B (Linux is testpmd)"),
                        Target::AtLeast(1.0),
                    );
                }
            }
            Case::Redis => {
                for (connections, target) in [(1, 3.0), (50, 2.0)] {
                    let pair = rounds(&|system| {
                        cores.redis(system, false, connections, requests(connections))
                    })?;
                    pair.show_against_linux(
                        &format!("GET/s over the link, {connections} connections"),
                        Target::AtLeast(target),
                    );
                }
            }
            Case::Publish => {
                for connections in [1, 50] {
                    let pair = rounds(&|system| {
                        cores.redis(system, true, connections, requests(connections) / 8)
                    })?;
                    pair.show(&format!("GET/s through --publish, {connections} connections"));
                }
            }
        }
    }
    Ok(())
}

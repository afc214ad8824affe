//! What rates achieve, and what the mediator costs.

use super::Options;
use super::fleet::{Cpus, Fleet, SERVER, address, application, echo_servers, echoes};
use crate::load::datagrams::FRAME_BITS;
use crate::report::{Measure, Target};
use crate::system::System::Arrakis;
use crate::testbed::Testbed;
use anyhow::Result;
use arrakis::status::{Application, Report};
use std::thread::sleep;
use std::time::{Duration, Instant};

const LIMIT_MBIT: f64 = 10.0;

fn kind(is_mediated: bool) -> &'static str {
    if is_mediated { "mediated" } else { "direct" }
}

fn rounds(options: &Options, mut sample: impl FnMut() -> Result<f64>) -> Result<Measure> {
    let mut figure = Measure::default();
    for _ in 0..options.plan.rounds {
        figure.add(Arrakis, sample()?);
    }
    Ok(figure)
}

pub fn limit(testbed: &Testbed, options: &Options) -> Result<()> {
    for is_mediated in [true, false] {
        let limited = format!("rate = {{ network = \"{LIMIT_MBIT}Mbit/s\" }}");
        let mut fleet =
            Fleet::boot(testbed, Cpus::Timed(1), &(echo_servers(5, is_mediated) + &limited))?;
        let mut traffic = echoes(5);
        // The echo server drops what its own library holds back.
        traffic.flows[4].1 = Duration::from_millis(10);
        let mut load = fleet.load(testbed, traffic)?;
        load.run(options.seconds / 2)?;
        let [mut error, mut others, mut spread] = <[Measure; 3]>::default();
        for _ in 0..options.plan.rounds {
            let outcome = load.run(options.seconds)?;
            let mbits = |replies| replies * FRAME_BITS / outcome.seconds / 1e6;
            let mut rates: Vec<_> = outcome.replies.iter().map(mbits).collect();
            error.add(Arrakis, 100.0 * (rates[4] / LIMIT_MBIT - 1.0).abs());
            rates[..4].sort_by(f64::total_cmp);
            others.add(Arrakis, rates[..4].iter().sum::<f64>() / 4.0);
            spread.add(Arrakis, 100.0 * (rates[3] / rates[0] - 1.0));
        }
        others.show(&format!("Five {} servers: each unlimited one, Mbit/s", kind(is_mediated)));
        spread.show_own("  their fastest over their slowest, %", Target::AtMost(10.0));
        error.show_own(
            &format!("  the limited one's distance from {LIMIT_MBIT} Mbit/s, %"),
            Target::AtMost(5.0),
        );
    }
    Ok(())
}

pub fn rate(testbed: &Testbed, options: &Options) -> Result<()> {
    let echoes = |is_mediated| {
        let mut fleet = Fleet::boot(testbed, Cpus::Timed(2), &echo_servers(1, is_mediated))?;
        let mut load = fleet.load(testbed, super::fleet::echoes(1))?;
        rounds(options, || Ok(load.run(options.seconds)?.rate()))
    };
    let reads = |is_mediated| {
        let reader = application("reader", 0, &["bench-guest", "reader"], is_mediated)
            + r#"vsa = [{ name = "raw", size = "16MiB" }]"#;
        let mut fleet = Fleet::boot(testbed, Cpus::Timed(2), &reader)?;
        let count =
            |report: &Report| report.disks.iter().map(|disk| disk.reads).sum::<u64>() as f64;
        fleet.await_status("the reader", |report| count(report) > 2000.0)?;
        rounds(options, || {
            let (before, start) = (count(&fleet.status()?), Instant::now());
            sleep(options.seconds);
            Ok((count(&fleet.status()?) - before) / start.elapsed().as_secs_f64())
        })
    };
    let measures: [(_, &dyn Fn(bool) -> Result<Measure>); 2] =
        [("1 KiB UDP echoes", &echoes), ("4 KiB reads", &reads)];
    for (what, measure) in measures {
        let (direct, mediated) = (measure(false)?, measure(true)?);
        direct.show(&format!("{what} a second on two CPUs, direct"));
        mediated.show("  mediated");
        mediated.show_over("  mediated over direct", &direct, Target::AtLeast(0.5));
    }
    Ok(())
}

pub fn instructions(testbed: &Testbed, options: &Options) -> Result<()> {
    for (burst, how) in [(1, "one at a time"), (32, "32 at a time")] {
        for is_mediated in [false, true] {
            let measure = format!("Instructions for an echo, {how}, {}", kind(is_mediated));
            cost(testbed, options, Cpus::Counted, 1, is_mediated, burst)?.show(&measure);
        }
    }
    Ok(())
}

pub fn scale(testbed: &Testbed, options: &Options) -> Result<()> {
    for (cpus, unit) in [(Cpus::Counted, "Instructions"), (Cpus::Timed(1), "Nanoseconds")] {
        let [few, many] = [4, 64].map(|servers| cost(testbed, options, cpus, servers, true, 8));
        let (few, many) = (few?, many?);
        few.show(&format!("{unit} for an echo, 4 mediated servers"));
        many.show("  64");
        many.show_over("  64 over 4", &few, Target::AtMost(1.5));
    }
    Ok(())
}

/// The guest's CPU nanoseconds for an echo, in the servers and the mediator, with the kernel's work for them.
///
/// The client is in the machine and on the same CPU, so that nobody polls for another.
fn cost(
    testbed: &Testbed,
    options: &Options,
    cpus: Cpus,
    servers: u8,
    is_mediated: bool,
    burst: u8,
) -> Result<Measure> {
    let addresses = (0..servers).map(|index| {
        format!("{}/{}", address(index), address(if is_mediated { 0 } else { index }))
    });
    let words: Vec<_> = ["bench-guest".into(), "client".into(), burst.to_string()]
        .into_iter()
        .chain(addresses)
        .collect();
    let client = application(
        "client",
        servers,
        &words.iter().map(String::as_str).collect::<Vec<_>>(),
        false,
    );
    let mut fleet = Fleet::boot(testbed, cpus, &(echo_servers(servers, is_mediated) + &client))?;

    let sent =
        |one: &Application| one.reported.as_ref().map_or(0, |own| own.counters.packets_sent) as f64;
    let is_server = |one: &&Application| one.name.starts_with(SERVER);
    fleet.await_status("the servers", |report| {
        report.applications.iter().filter(is_server).all(|one| sent(one) > 100.0)
    })?;
    let totals = || {
        let all = fleet.status()?.applications;
        let serving = all.iter().filter(|one| !one.name.starts_with("client"));
        let seconds: f64 = serving.map(|one| one.cpu_seconds).sum();
        anyhow::Ok((seconds, all.iter().filter(is_server).map(sent).sum::<f64>()))
    };
    rounds(options, || {
        let before = totals()?;
        sleep(options.seconds);
        let after = totals()?;
        Ok(1e9 * (after.0 - before.0) / (after.1 - before.1))
    })
}

//! What a batch of control calls saves.

use super::Options;
use crate::machine::{Machine, Work};
use crate::ours;
use crate::report::{Measure, Target};
use crate::system::System::Arrakis;
use crate::testbed::Testbed;
use anyhow::{Result, ensure};

const SAMPLES_PER_ROUND: u32 = 21;

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    let guest = |samples: u32| {
        ours::command(
            testbed,
            Work::new(&testbed.stage.join("bench-guest"), &["setup", &samples.to_string()]),
        )
    };
    testbed.erase(Arrakis)?;
    let traced = guest(1)?.arg("--trace").output()?;
    let trace = String::from_utf8_lossy(&traced.stderr);
    let spans: Vec<_> =
        trace.split("] getppid(").map(|span| span.matches("] arrakis_").count()).collect();
    ensure!(traced.status.success() && spans.len() == 5, "the trace is not as expected:\n{trace}");
    let mut crossings = <[Measure; 2]>::default();
    crossings
        .iter_mut()
        .zip([spans[1], spans[3]])
        .for_each(|(figure, count)| figure.add(Arrakis, count as f64));

    let mut machine = Machine::start(Arrakis, guest(options.plan.rounds * SAMPLES_PER_ROUND)?)?;
    let mut times = <[Measure; 2]>::default();
    for _ in 0..options.plan.rounds {
        let mut round = <[Measure; 2]>::default();
        for _ in 0..SAMPLES_PER_ROUND {
            round
                .iter_mut()
                .zip(machine.answer::<2>()?)
                .for_each(|(figure, time)| figure.add(Arrakis, time));
        }
        for (figure, round) in times.iter_mut().zip(round) {
            round.median(Arrakis).into_iter().for_each(|time| figure.add(Arrakis, time));
        }
    }
    times[0].show("A VNIC, filter and doorbell in one batch, us");
    crossings[0].show_own("  crossings", Target::AtMost(1.0));
    times[1].show("The same in separate calls, us");
    crossings[1].show("  crossings");
    Ok(())
}

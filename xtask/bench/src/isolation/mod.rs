//! `cargo xtask bench isolation`.

mod batch;
mod fleet;
mod mediation;

pub use fleet::COUNTING;

use crate::Plan;
use crate::testbed::Testbed;
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::time::Duration;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["limit", "rate", "instructions", "scale", "batch"])]
    cases: Vec<Case>,
    /// How long a round lasts
    #[arg(long, default_value = "2", value_parser = crate::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pub plan: Plan,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Five servers, of which one has a rate
    Limit,
    /// Mediated requests a second, against direct ones
    Rate,
    /// The instructions of a mediated request, against a direct one's
    Instructions,
    /// The cost of a request with 64 mediated applications, against 4
    Scale,
    /// Setting a VNIC up in one batch, against separate calls
    Batch,
}

pub fn run(testbed: &Testbed, options: &Options) -> Result<()> {
    options.cases.iter().try_for_each(|case| match case {
        Case::Limit => mediation::limit(testbed, options),
        Case::Rate => mediation::rate(testbed, options),
        Case::Instructions => mediation::instructions(testbed, options),
        Case::Scale => mediation::scale(testbed, options),
        Case::Batch => batch::run(testbed, options),
    })
}

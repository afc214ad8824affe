//! `arrakis start`, `stop`, `restart` and `rate`.

use super::Remote;
use crate::rate::Limits;
use crate::state;
use anyhow::Result;
use arrakis_abi::console::Order;
use std::path::PathBuf;
use std::time::Duration;

const MOST_GRACE: f64 = 86_400.0;

#[derive(clap::Args)]
pub struct Target {
    /// The application, as its manifest names it
    name: String,
    /// The running machine's state folder [default: ~/.local/state/arrakis/default]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Ending {
    #[command(flatten)]
    pub target: Target,
    /// How long it has from SIGTERM to SIGKILL; 0 kills it at once
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    pub grace: Duration,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("rates").args(["network", "storage"]).required(true).multiple(true)))]
#[group(skip)]
pub struct Rates {
    #[command(flatten)]
    target: Target,
    /// A limit on what it sends, such as 100Mbit/s, 50kpps or none; give two to limit both
    #[arg(long, value_name = "RATE")]
    network: Vec<String>,
    /// A limit on its storage, such as 50MB/s, 2000op/s or none; give two to limit both
    #[arg(long, value_name = "RATE")]
    storage: Vec<String>,
}

impl Rates {
    pub fn set(&self) -> Result<()> {
        let parse = |texts: &[String]| {
            let limits = Limits::parse(texts).map_err(anyhow::Error::msg);
            limits.map(|limits| (!texts.is_empty()).then_some(limits.0))
        };
        let (network, storage) = (parse(&self.network)?, parse(&self.storage)?);
        self.target.remote()?.set_rates(&self.target.name, network, storage)
    }
}

impl Target {
    pub fn order(&self, order: Order) -> Result<()> {
        self.remote()?.order(&self.name, order)
    }

    fn remote(&self) -> Result<Remote> {
        state::location(self.state.as_deref()).map(Remote::new)
    }
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    (seconds.filter(|seconds| (0.0..=MOST_GRACE).contains(seconds)).map(Duration::from_secs_f64))
        .ok_or_else(|| format!("it is not a number of seconds from 0 to {MOST_GRACE}"))
}

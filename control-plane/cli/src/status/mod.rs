//! `arrakis status`.

mod gather;
mod protection;
mod report;
mod text;

pub use crate::options::Host;
pub(crate) use gather::gather;
pub use report::*;
pub(crate) use text::ending;

use crate::remote::Remote;
use crate::state;
use anyhow::Result;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Options {
    /// The running machine's state folder [default: ~/.local/state/arrakis/default]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Print again every second, until the machine ends
    #[arg(long)]
    watch: bool,
}

pub(crate) fn show(options: &Options) -> Result<()> {
    let remote = Remote::new(state::location(options.state.as_deref())?);
    let (mut asked, mut report) = (Instant::now(), remote.status()?);
    loop {
        let text = match (options.json, options.watch) {
            (true, true) => serde_json::to_string(&report)? + "\n",
            (true, false) => serde_json::to_string_pretty(&report)? + "\n",
            (false, true) if io::stdout().is_terminal() => format!("{CLEAR_SCREEN}{report}"),
            (false, true) => format!("{report}\n"),
            (false, false) => report.to_string(),
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
        if !options.watch {
            return Ok(());
        }
        std::thread::sleep(PERIOD.saturating_sub(asked.elapsed()));
        asked = Instant::now();
        report = match remote.status() {
            Err(_) if remote.ends_within(PERIOD) => return Ok(()),
            next => next?,
        };
    }
}

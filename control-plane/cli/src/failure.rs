//! The command's own exit statuses, which are those of `env` and the shells.

use anyhow::anyhow;
use clap::error::{ContextKind, ErrorKind};
use std::fmt;
use std::process::ExitCode;

/// Why a program cannot be started.
#[derive(Debug)]
pub enum Unrunnable {
    Missing(String),
    Unfit(String),
}

impl fmt::Display for Unrunnable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Missing(cause) | Self::Unfit(cause)) = self;
        formatter.write_str(cause)
    }
}

impl std::error::Error for Unrunnable {}

pub fn status(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref() {
        Some(Unrunnable::Missing(_)) => 127,
        Some(Unrunnable::Unfit(_)) => 126,
        None => 125,
    })
}

/// Prints help and exits if that is what `error` is, and otherwise puts it on one line.
pub fn of_usage(error: clap::Error) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let suggestions = [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand];
    let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
    match suggestions.into_iter().find_map(|kind| error.get(kind)) {
        Some(suggestion) => anyhow!("{cause}; did you mean {suggestion}?"),
        None if is_run && error.kind() == ErrorKind::UnknownArgument => {
            anyhow!("{cause}; a program and its arguments go after `--`")
        }
        None => anyhow!(cause),
    }
}

//! The command's own exit statuses, which are those of `env` and the shells.

use clap::error::ErrorKind;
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
    let paragraphs: Vec<_> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|paragraph| {
            !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more")
        })
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    anyhow::Error::msg(paragraphs.join("; "))
}

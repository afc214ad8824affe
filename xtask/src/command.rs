//! Running other programs, with errors that name them.

use anyhow::{Context, Result, ensure};
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

pub trait Run {
    /// Runs to the end. Our own standard input and output belong to the user's application, so
    /// the program reads nothing and prints to standard error.
    fn run(&mut self) -> Result<()>;
    /// Runs to the end and returns standard output.
    fn read(&mut self) -> Result<String>;
    /// Runs to the end, and shows those lines of one stream that `shown` picks.
    fn relay(&mut self, stream: Stream, shown: fn(&str) -> bool) -> Result<()>;
}

pub enum Stream {
    Output,
    Error,
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(io::stderr()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let name = self.get_program().display().to_string();
        let output = self.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{name} failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn relay(&mut self, stream: Stream, shown: fn(&str) -> bool) -> Result<()> {
        let name = self.get_program().display().to_string();
        let redirect = match stream {
            Stream::Output => Self::stdout::<Stdio>,
            Stream::Error => Self::stderr::<Stdio>,
        };
        let (reader, writer) = io::pipe()?;
        let child = redirect(self, writer.into()).stdin(Stdio::null()).spawn();
        // The pipe ends only when our copy of its writer has gone too.
        redirect(self, Stdio::null());
        let mut child = child.with_context(|| format!("cannot run {name}"))?;
        for line in BufReader::new(reader).lines() {
            let line = line?;
            if shown(&line) {
                eprintln!("{line}");
            }
        }
        let status = child.wait()?;
        ensure!(status.success(), "{name} failed ({status})");
        Ok(())
    }
}

/// Cargo, at the top of the workspace.
pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg(subcommand).current_dir(crate::paths::workspace());
    command.env("CARGO_TARGET_DIR", crate::paths::target());
    command
}

/// Announces `work`, and times it.
pub fn step<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("xtask: {name}");
    let start = std::time::Instant::now();
    let outcome = work().context(name.to_owned())?;
    eprintln!("xtask: {name}: done in {:.0?}", start.elapsed());
    Ok(outcome)
}

//! `arrakis vsa`: the storage areas of a stopped machine, reached straight from the host.

mod areas;
mod check;
mod contents;
mod disk;
mod files;
mod get;
mod list;
mod pieces;
mod put;
mod store;
mod volume;

pub(crate) use store::{images, peek};

use crate::size::Size;
use crate::state;
use anyhow::{Context, Result};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use store::{Source, Store};

#[derive(clap::Args)]
pub struct Options {
    /// Where the disks live [default: ~/.local/state/arrakis/default]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    /// An image from `arrakis image`, or a real machine's drive, in place of a state folder
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "state")]
    disk: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the VSAs, or the files in one
    List {
        name: Option<String>,
        /// A folder, from the VSA's own root
        #[arg(default_value = "/")]
        path: PathBuf,
    },
    /// Make an empty VSA, and the state folder if there is none
    Create {
        name: String,
        size: Size,
        /// Share a namespace even if one is free; only the mediator can then serve it
        #[arg(long)]
        shared: bool,
        #[command(flatten)]
        drive: state::Choice,
    },
    /// Grow a VSA, or shrink it as far as its contents allow
    Resize { name: String, size: Size },
    /// Delete a VSA
    Remove {
        name: String,
        /// Even if it holds data
        #[arg(long, short)]
        force: bool,
    },
    /// Verify the VSA table and every VSA, or one; changes nothing, and exits 1 on damage
    Check { name: Option<String> },
    /// Copy a file or folder into a VSA's file system
    Put {
        name: String,
        /// On this host
        source: PathBuf,
        /// From the VSA's own root: a new name, or a folder to put it in
        #[arg(default_value = "/")]
        target: PathBuf,
        /// Replace a file that is there
        #[arg(long, short)]
        force: bool,
    },
    /// Copy a file or folder out of a VSA's file system
    Get {
        name: String,
        /// From the VSA's own root
        source: PathBuf,
        /// On this host: a new name, or a folder to put it in
        #[arg(default_value = ".")]
        target: PathBuf,
        /// Replace a file that is there
        #[arg(long, short)]
        force: bool,
    },
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let path = state::location(options.disk.as_deref().or(options.state.as_deref()))?;
    let source = match options.action {
        _ if options.disk.is_some() => Source::Disk(&path),
        Action::Create { drive, .. } => Source::NewFolder(&path, drive),
        _ => Source::Folder(&path),
    };
    let (reading, writing) = (|| Store::read(source), || Store::open(source));
    match &options.action {
        Action::List { name: None, .. } => print(&list::areas(&reading()?)?)?,
        Action::List { name: Some(name), path } => print(&list::files(&reading()?, name, path)?)?,
        Action::Create { name, size, shared, .. } => areas::create(source, name, *size, *shared)
            .with_context(|| format!("cannot create the VSA `{name}`"))?,
        Action::Resize { name, size } => areas::resize(&mut writing()?, name, *size)
            .with_context(|| format!("cannot resize the VSA `{name}` to {size}"))?,
        Action::Remove { name, force } => areas::remove(&mut writing()?, name, *force)
            .with_context(|| format!("cannot remove the VSA `{name}`"))?,
        Action::Check { name } => return check::check(source, name.as_deref()),
        Action::Put { name, source, target, force } => {
            put::put(&writing()?, name, source, target, *force)
                .with_context(|| format!("cannot put {} in the VSA `{name}`", source.display()))?
        }
        Action::Get { name, source, target, force } => {
            get::get(&reading()?, name, source, target, *force)
                .with_context(|| format!("cannot get {} from the VSA `{name}`", source.display()))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Applications choose their files' names, which must not get to command the operator's terminal.
fn printable(text: &[u8]) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    String::from_utf8_lossy(text).chars().map(escape).collect()
}

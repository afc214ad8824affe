//! What this host needs of Linux, found out by doing it.

use crate::clock::Clock;
use crate::memory::Piece;
use crate::sandbox::{Limits, Sandbox};
use crate::storage::{self, Ring};
use anyhow::{Context, Result};
use arrakis_abi::linux::descriptor;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

/// Each requirement, and what is wrong with it. The process must have no other thread.
pub fn requirements(loader: &Path, state: &Path, cpu: usize) -> [(&'static str, Result<()>); 4] {
    let ring = || Ring::new(File::open(loader)?.as_fd(), 0).map(drop);
    [
        ("Syscall User Dispatch, futex_waitv, namespaces and seccomp", confine(loader, cpu)),
        ("io_uring", ring()),
        ("O_DIRECT in the state folder", write_directly(state)),
        ("a steady time-stamp counter", Clock::new(1).map(drop)),
    ]
}

/// The loader finds no board, and exits.
fn confine(loader: &Path, cpu: usize) -> Result<()> {
    let mut loader = File::open(loader)?;
    let piece = Piece::new("arrakis-loader", loader.metadata()?.len())?;
    std::io::copy(&mut loader, &mut &*piece.file)?;
    let program = piece.read_only()?;
    let files = [program.file.as_fd(); descriptor::PROGRAM as usize + 1];
    let limits = Limits { cpus: vec![cpu], threads: 1, file_len: 0 };
    Sandbox::new()?
        .spawn("doctor", &files, &limits)
        .context("an application cannot start")
        .map(drop)
}

fn write_directly(state: &Path) -> Result<()> {
    let state = std::path::absolute(state)?;
    let folder = state.ancestors().find(|folder| folder.exists()).unwrap_or(&state);
    let file = tempfile::NamedTempFile::new_in(folder)
        .with_context(|| format!("choose another --state than {}", state.display()))?;
    storage::check_direct(file.path(), 512)
}

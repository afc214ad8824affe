//! Builds the system and gathers it in the stage folder.

use crate::command::{Run, Stream, cargo};
use crate::paths;
use anyhow::{Context, Result};
use serde_json::Value;
use std::fs;
use std::io::{self, Seek};
use std::path::Path;

/// The packages that run with no operating system below them. Each is built alone: in one build
/// with others it would share their features, `std` among them.
pub const BARE: [&str; 3] = ["arrakis-kernel", "arrakis-mediator", "arrakis-posix"];

pub fn all() -> Result<()> {
    for package in BARE {
        stage(&["--profile=bare", "--features=bare", "-p", package])?;
    }
    let hosted = ["-parrakis", "-parrakis-examples", "-parrakis-tests", "-pdataplane-c", "--lib"];
    stage(&[&["--release"], &hosted[..]].concat())?;
    describe_c_library()
}

/// Makes the stage a prefix that pkg-config understands.
fn describe_c_library() -> Result<()> {
    let source = paths::workspace().join("dataplane-lib/c");
    install(&source.join("include/dataplane.h"), "include")?;
    let folder = paths::stage().join("lib/pkgconfig");
    let text = fs::read_to_string(source.join("dataplane.pc"))?;
    fs::create_dir_all(&folder)?;
    Ok(fs::write(
        folder.join("dataplane.pc"),
        text.replace("@VERSION@", env!("CARGO_PKG_VERSION")),
    )?)
}

pub fn benchmarks() -> Result<()> {
    stage(&["--release", "-p", "arrakis-bench"])
}

fn stage(selection: &[&str]) -> Result<()> {
    let mut build = cargo("build");
    build.args(["--bins", "--message-format=json-render-diagnostics"]).args(selection);
    let mut messages = tempfile::tempfile()?;
    // Cargo's progress shows, but a build with nothing to do says nothing.
    build.stdout(messages.try_clone()?).relay(Stream::Error, |line| !line.contains("Finished"))?;
    messages.rewind()?;
    for line in io::read_to_string(messages)?.lines() {
        let message: Value = serde_json::from_str(line)?;
        let built = match message["executable"].as_str() {
            None if message["target"]["kind"][0] == "staticlib" => {
                message["filenames"][0].as_str().zip(Some("lib"))
            }
            program => program.zip(Some("")),
        };
        if let Some((built, folder)) = built {
            install(Path::new(built), folder).with_context(|| format!("cannot stage {built}"))?;
        }
    }
    Ok(())
}

/// Replaces by renaming, so that a run that is starting meanwhile never sees half a file.
fn install(built: &Path, folder: &str) -> Result<()> {
    let stage = paths::stage().join(folder);
    let staged = stage.join(built.file_name().context("it has no name")?);
    let modified = fs::metadata(built)?.modified()?;
    if fs::metadata(&staged).and_then(|old| old.modified()).is_ok_and(|old| old == modified) {
        return Ok(());
    }
    fs::create_dir_all(&stage)?;
    let copy = tempfile::NamedTempFile::new_in(&stage)?;
    fs::copy(built, &copy)?;
    copy.as_file().set_modified(modified)?;
    Ok(copy.into_temp_path().persist(staged)?)
}

//! Builds the system and gathers it in the stage folder.

use crate::command::{Run, Stream, cargo};
use crate::paths;
use anyhow::{Context, Result};
use serde_json::Value;
use std::fs;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

/// The packages that run with no operating system below them. Each is built alone: in one build
/// with others it would share their features, `std` among them.
pub const BARE: [&str; 3] = ["arrakis-kernel", "arrakis-mediator", "arrakis-posix"];

const HOSTED: [&str; 6] =
    ["--release", "--lib", "-parrakis", "-parrakis-examples", "-parrakis-tests", "-pdataplane-c"];

/// Returns the staged programs.
pub fn bare() -> Result<Vec<PathBuf>> {
    let build = |package| stage(&["--profile=bare", "--features=bare", "-p", package], &[]);
    Ok(BARE.into_iter().map(build).collect::<Result<Vec<_>>>()?.concat())
}

/// The command finds the kernel beside it, so a change to that does not rebuild the command.
pub fn all() -> Result<()> {
    bare()?;
    hosted(&[])
}

/// Builds what runs on Linux, with a command that carries `parts`.
pub fn hosted(parts: &[PathBuf]) -> Result<()> {
    stage(&HOSTED, parts)?;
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

/// The system and the benchmarks, in one build so that they share their dependencies.
pub fn benchmarks() -> Result<()> {
    bare()?;
    stage(&[&HOSTED[..], &["-parrakis-bench", "-pbench-guest"]].concat(), &[]).map(drop)
}

/// A loader whose stack the profiler can read, in a folder of the stage.
pub fn sampled_loader() -> Result<()> {
    let mut build = cargo("build");
    build.args(["--profile=sampled", "--features=bare", "-parrakis-posix"]);
    build.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-frame-pointers=yes").run()?;
    install(&paths::target().join("sampled/arrakis-loader"), "sampled").map(drop)
}

/// The echo example with its C library inside, as small as the compiler makes it.
pub fn static_echo() -> Result<()> {
    // Naming the target keeps the flag from the procedural macros.
    const TARGET: &str = "x86_64-unknown-linux-gnu";
    let mut build = cargo("build");
    build.args(["--profile=small", "--target", TARGET, "-parrakis-examples", "--bin=udp-echo"]);
    let flags = "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static";
    build.env("CARGO_ENCODED_RUSTFLAGS", flags).run()?;
    install(&paths::target().join(TARGET).join("small/udp-echo"), "static").map(drop)
}

fn stage(selection: &[&str], parts: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut build = cargo("build");
    build.args(["--bins", "--message-format=json-render-diagnostics"]).args(selection);
    build.env("ARRAKIS_PARTS", std::env::join_paths(parts)?);
    let mut messages = tempfile::tempfile()?;
    // Cargo's progress shows, but a build with nothing to do says nothing.
    build.stdout(messages.try_clone()?).relay(Stream::Error, |line| !line.contains("Finished"))?;
    messages.rewind()?;
    let mut staged = Vec::new();
    for line in io::read_to_string(messages)?.lines() {
        let message: Value = serde_json::from_str(line)?;
        let built = match message["executable"].as_str() {
            None if message["target"]["kind"][0] == "staticlib" => {
                message["filenames"][0].as_str().zip(Some("lib"))
            }
            program => program.zip(Some("")),
        };
        if let Some((built, folder)) = built {
            let installed = install(Path::new(built), folder);
            staged.push(installed.with_context(|| format!("cannot stage {built}"))?);
        }
    }
    Ok(staged)
}

/// Replaces by renaming, so that a run that is starting meanwhile never sees half a file.
fn install(built: &Path, folder: &str) -> Result<PathBuf> {
    let stage = paths::stage().join(folder);
    let staged = stage.join(built.file_name().context("it has no name")?);
    let modified = fs::metadata(built)?.modified()?;
    if fs::metadata(&staged).and_then(|old| old.modified()).is_ok_and(|old| old == modified) {
        return Ok(staged);
    }
    fs::create_dir_all(&stage)?;
    let copy = tempfile::NamedTempFile::new_in(&stage)?;
    fs::copy(built, &copy)?;
    copy.as_file().set_modified(modified)?;
    copy.into_temp_path().persist(&staged)?;
    Ok(staged)
}

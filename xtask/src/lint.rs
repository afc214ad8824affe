//! Formatting, warnings and documentation.

use crate::command::{Run, cargo, step};
use crate::{build, paths};
use anyhow::Result;
use std::process::Command;
use walkdir::WalkDir;

pub fn lint() -> Result<()> {
    step("rustfmt", || cargo("fmt").args(["--all", "--check"]).run())?;
    step("C warnings", c_warnings)?;
    step("clippy", clippy)?;
    step("rustdoc", || {
        let mut doc = cargo("doc");
        doc.args(["--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "-Dwarnings").run()
    })
}

fn clippy() -> Result<()> {
    let clippy =
        |selection: &[&str]| cargo("clippy").args(selection).args(["--", "-Dwarnings"]).run();
    let [kernel, mediator, loader] = build::BARE;
    let hosted = ["--workspace", "--exclude", kernel, "--exclude", mediator, "--exclude", loader];
    clippy(&[&hosted[..], &["--all-targets", "--test=*", "--all-features"]].concat())?;
    clippy(&["-p", kernel, "-p", mediator, "-p", loader, "--all-targets"])?;
    build::BARE.into_iter().try_for_each(|package| clippy(&["-p", package, "--all-features"]))
}

fn c_warnings() -> Result<()> {
    for folder in ["examples", "tests", "xtask"] {
        for entry in WalkDir::new(paths::workspace().join(folder)) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|end| end == "c") {
                Command::new("cc")
                    .args(["-Wall", "-Werror", "-D_GNU_SOURCE=", "-fsyntax-only", "-I"])
                    .arg(paths::workspace().join("dataplane-lib/c/include"))
                    .arg(path)
                    .run()?;
            }
        }
    }
    Ok(())
}

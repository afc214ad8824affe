//! Formatting, warnings and documentation.

use crate::command::{Run, cargo, step};
use crate::{build, paths};
use anyhow::Result;
use std::process::Command;
use walkdir::WalkDir;

const PUBLIC: [&str; 2] = ["-pdataplane-lib", "-pcaladan-log"];

pub fn lint() -> Result<()> {
    step("rustfmt", || cargo("fmt").args(["--all", "--check"]).run())?;
    step("C warnings", c_warnings)?;
    step("clippy", clippy)?;
    step("rustdoc", || {
        let mut doc = cargo("doc");
        doc.args(PUBLIC).args(["--all-features", "--no-deps"]);
        doc.env("RUSTDOCFLAGS", "-Dwarnings").run()
    })
}

fn clippy() -> Result<()> {
    let clippy =
        |selection: &[&str]| cargo("clippy").args(selection).args(["--", "-Dwarnings"]).run();
    // With the features that the tests have, so that the two share their procedural macros. Those are
    // all but `bare`.
    clippy(&["--workspace", "--all-targets", "--test=*"])?;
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

//! An archive of all that is needed away from a checkout, laid out as a prefix such as `/usr/local`.

use crate::command::Run;
use crate::{build, paths};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/arrakis"),
    ("fish", "share/fish/vendor_completions.d/arrakis.fish"),
    ("zsh", "share/zsh/site-functions/_arrakis"),
];

pub fn archive() -> Result<PathBuf> {
    build::hosted(&build::bare()?)?;

    let name = format!("arrakis-{}-x86_64-linux", env!("CARGO_PKG_VERSION"));
    let scratch = tempfile::tempdir_in(paths::target())?;
    let place = |path: &str| {
        let path = scratch.path().join(&name).join(path);
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        anyhow::Ok(path)
    };
    let command = place("bin/arrakis")?;
    fs::copy(paths::stage().join("arrakis"), &command)?;
    for (shell, path) in COMPLETIONS {
        fs::write(place(path)?, Command::new(&command).args(["completions", shell]).read()?)?;
    }
    for (source, path) in [
        (paths::stage().join("include"), "include"),
        (paths::stage().join("lib"), "lib"),
        (paths::workspace().join("README.md"), "share/doc/arrakis/README.md"),
        (paths::workspace().join("docs"), "share/doc/arrakis/docs"),
        (paths::workspace().join("examples"), "share/doc/arrakis/examples"),
    ] {
        Command::new("cp").arg("-R").arg(source).arg(place(path)?).run()?;
    }
    let archive = paths::target().join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--force-local", "-czf"]).arg(&archive).arg(&name);
    tar.current_dir(&scratch).run()?;
    Ok(archive)
}

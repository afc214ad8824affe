//! Builds the kernel and the other freestanding programs, for a release of the command to carry.
//!
//! They need a profile and features of their own, so a second cargo builds them. `cargo xtask` builds
//! them itself, and lists those to carry, if any, in `ARRAKIS_PARTS`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCES: [&str; 7] = [
    "Cargo.lock",
    "Cargo.toml",
    "caladan-log",
    "control-plane",
    "dataplane-lib",
    "drivers",
    "freestanding",
];

fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-env-changed=ARRAKIS_PARTS");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let is_release = env::var_os("PROFILE").is_some_and(|profile| profile == "release");
    let parts = match env::var_os("ARRAKIS_PARTS") {
        Some(list) => env::split_paths(&list).collect(),
        None if is_release => build(&out.join("target"))?,
        None => Vec::new(),
    };
    let row =
        |path: &PathBuf| Some(format!("({:?}, include_bytes!({path:?})),", path.file_name()?));
    let table: String = parts.iter().filter_map(row).collect();
    fs::write(out.join("parts.rs"), format!("&[{table}]"))
}

fn build(target: &Path) -> std::io::Result<Vec<PathBuf>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for source in SOURCES {
        println!("cargo:rerun-if-changed={}", workspace.join(source).display());
    }
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets it"));
    cargo.args(["run", "--locked", "--package=xtask", "--", "build", "--bare"]);
    // Flags meant for the command, such as `target-cpu`, would break a kernel.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("RUSTC_WORKSPACE_WRAPPER");
    let status = cargo.current_dir(workspace).env("CARGO_TARGET_DIR", target).status()?;
    if !status.success() {
        return Err(std::io::Error::other("the kernel or the loader did not build"));
    }
    fs::read_dir(target.join("stage"))?.map(|entry| Ok(entry?.path())).collect()
}

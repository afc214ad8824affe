//! Where things are kept.

use std::env;
use std::path::{Path, PathBuf};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

pub fn target() -> PathBuf {
    from_env("CARGO_TARGET_DIR").unwrap_or_else(|| workspace().join("target"))
}

/// The command, the kernel, the loader and our own guest programs, side by side.
pub fn stage() -> PathBuf {
    target().join("stage")
}

/// Packages that set-up has unpacked.
pub fn tools() -> PathBuf {
    from_env("ARRAKIS_TOOLS").unwrap_or_else(|| target().join("tools"))
}

fn from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

//! The kernel and the other freestanding programs. An installed command carries them, and one that
//! `cargo xtask` has staged finds them beside it.

use crate::root::Search;
use anyhow::{Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

const CARRIED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/parts.rs"));

/// A path that QEMU and a debugger can open too, for as long as this command runs.
pub fn part(search: &Search, name: &str) -> Result<PathBuf> {
    let Some((_, bytes)) = CARRIED.iter().find(|(carried, _)| *carried == name) else {
        let path = search.beside.join(name);
        ensure!(path.is_file(), "{} is missing; `cargo xtask build` makes it", path.display());
        return Ok(path);
    };
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    let process = Path::new("/proc").join(fs::read_link("/proc/self")?);
    Ok(process.join(format!("fd/{}", file.into_raw_fd())))
}

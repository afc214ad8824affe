//! Copying out of a VSA. The copy takes its name only once it is whole and durable.

use super::files::{CHUNK, Files, deeper};
use super::printable;
use super::store::Store;
use anyhow::{Context, Result, ensure};
use arrakis_fs::{Kind, Stat, Time};
use rustix::fs::{CWD, FileType, Timespec, Timestamps, futimens, mknodat};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink};
use std::path::{self, Path};

pub fn get(store: &Store, name: &str, source: &Path, target: &Path, force: bool) -> Result<()> {
    let mut files = Files::read(store, store.area(name)?)?;
    let found = files.find(source)?;

    let target = if target.is_dir() {
        target.join(source.file_name().unwrap_or(name.as_ref()))
    } else {
        let names_a_folder = target.as_os_str().as_bytes().ends_with(b"/");
        ensure!(!names_a_folder, "there is no folder {}", target.display());
        target.into()
    };
    if let Ok(existing) = fs::symlink_metadata(&target) {
        let are_files =
            (existing.is_file() || existing.is_symlink()) && found.kind != Kind::Directory;
        ensure!(are_files, "{} exists, and only a file can replace a file", target.display());
        ensure!(force, "{} exists; --force replaces it", target.display());
    }

    let target = path::absolute(target)?;
    let folder = target.parent().context("the copy needs a name")?;
    let opened = File::open(folder).with_context(|| folder.display().to_string())?;
    let staging = tempfile::Builder::new().prefix(".arrakis-get").tempdir_in(folder)?;
    let unfinished = staging.path().join("copy");
    copy(&mut files, found, &unfinished, 0)?;
    fs::rename(unfinished, &target).with_context(|| target.display().to_string())?;
    staging.close()?;
    Ok(opened.sync_all()?)
}

/// Only ever makes new names, so no link that it has copied can lead it elsewhere.
fn copy(files: &mut Files, stat: Stat, target: &Path, depth: usize) -> Result<()> {
    let mode = u32::from(stat.mode) & 0o777;
    let made = match stat.kind {
        Kind::Symlink => {
            let link = files.fs.blocking(|fs| fs.readlink(stat.ino))?;
            return Ok(symlink(OsStr::from_bytes(&link), target)?);
        }
        Kind::Socket => return Ok(mknodat(CWD, target, FileType::Socket, mode.into(), 0)?),
        Kind::Fifo => return Ok(mknodat(CWD, target, FileType::Fifo, mode.into(), 0)?),
        Kind::File => {
            let file = File::options().write(true).create_new(true).mode(mode).open(target)?;
            copy_bytes(files, stat, &file)?;
            file
        }
        Kind::Directory => {
            DirBuilder::new().mode(mode | 0o700).create(target)?;
            for (name, child) in files.children(stat.ino)? {
                let copied =
                    copy(files, child, &target.join(OsStr::from_bytes(&name)), deeper(depth)?);
                copied.with_context(|| printable(&name))?;
            }
            File::open(target)?
        }
    };
    let time = |Time { seconds, nanos }| Timespec { tv_sec: seconds, tv_nsec: nanos.into() };
    futimens(
        &made,
        &Timestamps { last_access: time(stat.atime), last_modification: time(stat.mtime) },
    )?;
    Ok(made.sync_all()?)
}

/// Runs of zeros become holes.
fn copy_bytes(files: &mut Files, stat: Stat, file: &File) -> Result<()> {
    file.set_len(stat.size)?;
    let (mut buffer, mut offset) = (vec![0; CHUNK], 0);
    while let len @ 1.. = files.fs.blocking(|fs| fs.read(stat.ino, offset, &mut buffer))? {
        if buffer[..len].iter().any(|&byte| byte != 0) {
            file.write_all_at(&buffer[..len], offset)?;
        }
        offset += len as u64;
    }
    Ok(())
}

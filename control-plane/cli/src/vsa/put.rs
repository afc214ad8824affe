//! Copying into a VSA. The copy takes its name only once it is whole and durable.

use super::files::{CHUNK, Files, deeper, now};
use super::store::Store;
use anyhow::{Context, Result, bail, ensure};
use arrakis_fs::{Access, Attributes, Error, Ino, Kind, New, Rename, Stat, Time};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The copy's name until then. One that a killed command left is removed by the next.
const UNFINISHED: &[u8] = b".arrakis-put";

pub fn put(store: &Store, name: &str, source: &Path, target: &Path, force: bool) -> Result<()> {
    let area = store.area(name)?;
    // A link that the user names is followed. Links inside a folder are copied as links.
    let resolved = source.canonicalize()?;
    let mut files = if store.view(area)?.is_blank_from(0)? {
        Files::format(store.volume(area)?)?
    } else {
        // Refuses anything but a file system, before the image is opened for writing.
        Files::read(store, area)?;
        Files::mount(store.volume(area)?)?
    };

    let own_name = source.file_name().or(resolved.file_name());
    let (folder, name) = destination(&mut files, target, own_name)
        .with_context(|| format!("{} (from the VSA's own root)", target.display()))?;
    if let Some(existing) = files.child(folder, name.as_bytes())? {
        let is_folder = existing.kind == Kind::Directory || resolved.is_dir();
        ensure!(!is_folder, "{} exists there, and only a file can replace a file", name.display());
        ensure!(force, "{} exists there; --force replaces it", name.display());
    }

    files.remove(folder, UNFINISHED, 0)?;
    let copied = copy(&mut files, &resolved, folder, UNFINISHED, 0).and_then(|()| {
        files.sync()?;
        let (from, to) = ((folder, UNFINISHED), (folder, name.as_bytes()));
        Ok(files.fs.blocking(|fs| fs.rename(from, to, Rename::Replace, now()))?)
    });
    let tidied = files.remove(folder, UNFINISHED, 0).and_then(|()| Ok(files.fs.unmount()?));
    copied.and(tidied.map(drop))
}

/// The folder and the name that `target` means, as for `cp`.
fn destination<'a>(
    files: &mut Files,
    target: &'a Path,
    own_name: Option<&'a OsStr>,
) -> Result<(Ino, &'a OsStr)> {
    let (folder, name) = match files.find(target) {
        Ok(Stat { kind: Kind::Directory, ino, .. }) => (ino, own_name),
        Ok(_) | Err(Error::NotFound) => {
            ensure!(!target.as_os_str().as_bytes().ends_with(b"/"), "no such folder");
            (files.find(target.parent().unwrap_or(target))?.ino, target.file_name())
        }
        Err(error) => return Err(error.into()),
    };
    let name = name.context("the copy needs a name")?;
    ensure!(name.as_bytes() != UNFINISHED, "the name {} is reserved", name.display());
    Ok((folder, name))
}

fn copy(files: &mut Files, source: &Path, folder: Ino, name: &[u8], depth: usize) -> Result<()> {
    let named = || source.display().to_string();
    let metadata = fs::symlink_metadata(source).with_context(named)?;
    let access = Access { mode: (metadata.mode() & 0o777) as u16, ..Access::default() };
    let mut create = |new| files.fs.blocking(|fs| fs.create(folder, name, new, access, now()));

    let Stat { ino, .. } = if metadata.is_file() {
        let file = File::open(source).with_context(named)?;
        let created = create(New::File)?;
        copy_bytes(files, file, created.ino)?;
        created
    } else if metadata.is_dir() {
        let created = create(New::Directory)?;
        for entry in fs::read_dir(source).with_context(named)? {
            let entry = entry.with_context(named)?;
            copy(files, &entry.path(), created.ino, entry.file_name().as_bytes(), deeper(depth)?)?;
        }
        created
    } else if metadata.is_symlink() {
        let link = fs::read_link(source).with_context(named)?;
        create(New::Symlink(link.as_os_str().as_bytes()))?
    } else {
        bail!("{} is not a file, a folder or a symbolic link", source.display());
    };

    let mtime = Some(Time { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 });
    let attributes = Attributes { mtime, ..Attributes::default() };
    Ok(files.fs.blocking(|fs| fs.set_attributes(ino, attributes, now()))?)
}

fn copy_bytes(files: &mut Files, mut file: File, ino: Ino) -> Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = file.read(&mut buffer)? {
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let (written, _) = files.fs.blocking(|fs| fs.append(ino, rest, now()))?;
            rest = &rest[written..];
        }
    }
    Ok(())
}

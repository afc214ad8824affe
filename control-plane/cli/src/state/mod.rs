//! The state folder: the machine's disks, one sparse raw image for each NVMe namespace.
//!
//! The file `format` vouches for the rest. It is written first, as `format.new`, and renamed last,
//! so a folder is whole, or plainly unfinished, or someone else's.

mod layout;

pub use layout::{Choice, Drive, Layout, sector_sizes};

use crate::size::{GIB, MIB};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const TABLE_NAMESPACE: u32 = 1;
pub const TABLE_LEN: u64 = MIB;
/// How many namespaces follow the table's, each for a VSA to own.
pub const AREAS: u32 = 8;
pub const AREA_LEN: u64 = 64 * GIB;
/// The last namespace, which mediated VSAs share.
pub const SHARED_LEN: u64 = 1024 * GIB;

const VERSION: u32 = 1;
const SIGNATURE: &str = "arrakis state folder, format ";
const FORMAT: &str = "format";
const UNFINISHED: &str = "format.new";

/// How long a killed machine may take to let go of its disks.
const RELEASE_TIME: Duration = Duration::from_secs(30);

/// One namespace's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub namespace: u32,
    /// The file's name, less `.img`.
    pub name: String,
    pub path: PathBuf,
    pub len: u64,
}

/// A whole state folder, which nobody else can use while this lives.
#[derive(Debug)]
pub struct State {
    path: PathBuf,
    layout: Layout,
    /// Locked by a command, so that a second is refused at once.
    folder: File,
    /// Locked by a command and its QEMU, so that a successor waits until both are gone.
    disks: File,
}

/// The folder that the user named, or else the default one.
pub fn location(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = named {
        return Ok(path.into());
    }
    let home = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        .context("there is no home folder to keep the disks in; give --state DIR")?;
    Ok(home.join("arrakis/default"))
}

/// The layout that the folder at `path` has, or else would be given. It takes no lock.
pub fn layout(path: &Path, choice: Choice) -> Layout {
    let own = File::open(path.join(FORMAT)).ok().and_then(|file| read_format(&file).ok());
    own.unwrap_or(choice.or(Layout::USUAL))
}

impl State {
    /// Opens a state folder that exists, and changes nothing in it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::acquire(path, None).with_context(|| format!("state folder {}", path.display()))
    }

    /// Opens a state folder, and first makes it if `path` is missing or empty.
    /// It refuses one that was made for another drive.
    pub fn open_or_create(path: &Path, choice: Choice) -> Result<Self> {
        Self::acquire(path, Some(choice))
            .with_context(|| format!("state folder {}", path.display()))
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn images(&self) -> impl Iterator<Item = Image> {
        self.layout.images(&self.path)
    }

    pub(crate) fn folder(&self) -> &File {
        &self.folder
    }

    /// The lock that any process which writes to the images must keep open.
    pub(crate) fn disk_lock(&self) -> &File {
        &self.disks
    }

    fn acquire(path: &Path, new: Option<Choice>) -> Result<Self> {
        let (may_create, choice) = (new.is_some(), new.unwrap_or_default());
        ensure!(path.is_dir() || !path.exists(), "it is not a folder");
        if may_create {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path)
                .context("cannot make it")?;
        }
        let folder = File::open(path)?;
        ensure!(try_lock(&folder)?, "it is in use by another arrakis command");
        let disks = match File::open(path.join(FORMAT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure!(may_create, "it is not an Arrakis state folder: it has no file `{FORMAT}`");
                ensure_unused(path)?;
                create(path, &folder, choice.or(Layout::USUAL)).context("cannot make its disks")?;
                File::open(path.join(FORMAT))?
            }
            opened => opened?,
        };
        let layout = read_format(&disks)?;
        choice.check(layout)?;
        layout.images(path).try_for_each(|image| check_image(&image))?;
        let deadline = Instant::now() + RELEASE_TIME;
        while !try_lock(&disks)? {
            ensure!(Instant::now() < deadline, "it is in use by a machine that has not yet ended");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Self { path: path.into(), layout, folder, disks })
    }
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock it"),
    }
}

/// Accepts a folder that is empty, or has only what an interrupted [`create`] leaves.
fn ensure_unused(path: &Path) -> Result<()> {
    let is_unfinished = path.join(UNFINISHED).exists();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let mut images = Layout::all().flat_map(|layout| layout.images(path));
        let is_ours =
            entry.file_name() == UNFINISHED || images.any(|image| image.path == entry.path());
        if !(is_unfinished && is_ours || entry.file_name() == "lost+found") {
            let name = entry.file_name();
            bail!(
                "it is not an Arrakis state folder: it has `{}` and no `{FORMAT}`",
                name.display()
            );
        }
    }
    Ok(())
}

fn create(path: &Path, folder: &File, layout: Layout) -> std::io::Result<()> {
    let open = |path: &Path| {
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
    };
    let mut format = open(&path.join(UNFINISHED))?;
    format.set_len(0)?;
    format.write_all(format!("{SIGNATURE}{VERSION}\n{layout}\n").as_bytes())?;
    format.sync_all()?;
    folder.sync_all()?;
    // Sizing them all before the first sync lets the host commit them together.
    let sized = layout.images(path).map(|image| {
        let file = open(&image.path)?;
        file.set_len(image.len).map(|()| file)
    });
    sized.collect::<Result<Vec<_>, _>>()?.iter().try_for_each(File::sync_all)?;
    folder.sync_all()?;
    fs::rename(path.join(UNFINISHED), path.join(FORMAT))?;
    folder.sync_all()?;
    // The folder, and any of its parents, may be new too.
    let path = path.canonicalize()?;
    let mut parents = path.ancestors().skip(1).filter_map(|parent| File::open(parent).ok());
    parents.try_for_each(|parent| match parent.sync_all() {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    })
}

fn read_format(file: &File) -> Result<Layout> {
    let mut bytes = Vec::new();
    file.take(256).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let version =
        text.lines().next().and_then(|line| line.strip_prefix(SIGNATURE)?.parse::<u32>().ok());
    let layout = match text.lines().nth(1) {
        Some(line) => Layout::all().find(|layout| layout.to_string() == line),
        None => Some(Layout::USUAL),
    };
    match (version, layout) {
        (Some(VERSION), Some(layout)) => Ok(layout),
        (Some(newer), _) if newer > VERSION => {
            bail!("it has the newer format {newer}, and this arrakis reads format {VERSION}")
        }
        _ => bail!("it is not an Arrakis state folder: its file `{FORMAT}` is foreign or damaged"),
    }
}

fn check_image(image: &Image) -> Result<()> {
    let Image { name, len: expected, .. } = image;
    let len = fs::metadata(&image.path).with_context(|| format!("cannot use {name}.img"))?.len();
    let fault = if len < *expected { "truncated" } else { "too long" };
    ensure!(len == *expected, "{name}.img is {fault}: it has {len} bytes, not {expected}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::MetadataExt;

    #[test]
    fn creation_is_finished_wherever_it_was_cut_short() {
        for made in 0..=AREAS as usize + 2 {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join(UNFINISHED), &SIGNATURE[..made]).unwrap();
            let images = Layout::USUAL.images(folder.path());
            images.take(made).for_each(|image| fs::write(image.path, "").unwrap());
            assert!(State::open(folder.path()).is_err());
            for image in State::open_or_create(folder.path(), Default::default()).unwrap().images()
            {
                let metadata = fs::metadata(image.path).unwrap();
                assert_eq!((metadata.len(), metadata.blocks()), (image.len, 0));
            }
        }
    }

    #[test]
    fn a_successor_waits_for_the_last_holder_of_the_disks() {
        let folder = tempfile::tempdir().unwrap();
        drop(State::open_or_create(folder.path(), Default::default()).unwrap());
        // A lock lingers in any child that another test is just starting.
        let reopen = || {
            std::iter::repeat_with(|| State::open(folder.path())).take(1 << 20).find_map(Result::ok)
        };
        let qemu = reopen().unwrap().disk_lock().try_clone().unwrap();
        std::thread::scope(|scope| {
            let successor = scope.spawn(reopen);
            std::thread::sleep(Duration::from_millis(100));
            assert!(!successor.is_finished());
            drop(qemu);
            assert!(successor.join().unwrap().is_some());
        });
    }
}

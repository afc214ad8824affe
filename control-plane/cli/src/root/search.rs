//! Where programs and libraries come from: the sysroot, then beside this command, then the host.

use super::binary::Binary;
use crate::plan::PATH;
use anyhow::{Context, Result};
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const LIBRARY_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// Where the programs that lie beside this command appear inside.
const BUNDLED: &str = "/usr/local/bin";

pub struct Search {
    /// A tree of unpacked packages.
    sysroot: Option<PathBuf>,
    /// The folder of this command's executable.
    pub beside: PathBuf,
    host_programs: Vec<PathBuf>,
    host_libraries: Vec<PathBuf>,
}

impl Search {
    pub fn from_environment() -> Result<Self> {
        let folders =
            |name| env::var_os(name).map_or(vec![], |list| env::split_paths(&list).collect());
        let sysroot = env::var_os("ARRAKIS_SYSROOT").filter(|path| !path.is_empty()).map(|path| {
            fs::canonicalize(&path)
                .with_context(|| format!("ARRAKIS_SYSROOT is {}", path.display()))
        });
        let mut beside = env::current_exe().context("cannot find this command's own file")?;
        beside.pop();
        let mut host_programs = folders("PATH");
        host_programs.extend(env::split_paths(PATH));
        let mut host_libraries = folders("LD_LIBRARY_PATH");
        host_libraries.extend(configured_library_folders());
        host_libraries.extend(LIBRARY_FOLDERS.map(PathBuf::from));
        Ok(Self { sysroot: sysroot.transpose()?, beside, host_programs, host_libraries })
    }

    /// Finds a program by its bare name. Returns the path it goes by, and its file.
    pub fn program(&self, name: &OsStr) -> Option<(PathBuf, PathBuf)> {
        let packaged = env::split_paths(PATH)
            .filter_map(|folder| Some((folder.join(name), self.packaged(&folder.join(name))?)));
        let bundled = (Path::new(BUNDLED).join(name), self.beside.join(name));
        let hosted = (self.host_programs.iter()).filter_map(|folder| {
            Some((std::path::absolute(folder.join(name)).ok()?, folder.join(name)))
        });
        packaged.chain([bundled]).chain(hosted).find(|(_, file)| is_executable(file))
    }

    /// Finds what an absolute path names.
    pub fn file(&self, path: &Path) -> Option<PathBuf> {
        self.packaged(path).filter(|file| file.is_file()).or_else(|| path.canonicalize().ok())
    }

    pub fn library(&self, name: &str) -> Option<PathBuf> {
        (LIBRARY_FOLDERS.iter())
            .filter_map(|folder| self.packaged(&Path::new(folder).join(name)))
            .chain([self.beside.join(name)])
            .chain(self.host_libraries.iter().map(|folder| folder.join(name)))
            .find(|file| is_library(file))
    }

    /// What `path` names in the sysroot, whose absolute links point within it.
    pub fn packaged(&self, path: &Path) -> Option<PathBuf> {
        use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
        let root = fs::File::open(self.sysroot.as_ref()?).ok()?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let found = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        fs::read_link(crate::machine::path_of(&found)).ok()
    }

    /// The path that a canonical `file` has on the system it belongs to.
    pub fn home_of(&self, file: &Path) -> PathBuf {
        match self.sysroot.as_ref().and_then(|sysroot| file.strip_prefix(sysroot).ok()) {
            Some(packaged) => Path::new("/").join(packaged),
            None => match file.strip_prefix(&self.beside) {
                Ok(name) if name.iter().count() == 1 && !is_system_folder(&self.beside) => {
                    Path::new(BUNDLED).join(name)
                }
                _ => file.into(),
            },
        }
    }
}

fn is_system_folder(folder: &Path) -> bool {
    env::split_paths(PATH).any(|system| system == folder)
}

pub fn is_executable(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Like ld.so, a search passes over files that are for another processor.
pub fn is_library(file: &Path) -> bool {
    file.is_file() && matches!(Binary::read(file), Ok(Binary::Elf(_)))
}

fn configured_library_folders() -> Vec<PathBuf> {
    let included = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten();
    let mut files: Vec<_> = included.map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
    files.sort();
    files.push("/etc/ld.so.conf".into());
    let text = files
        .iter()
        .filter_map(|file| fs::read_to_string(file).ok())
        .collect::<Vec<_>>()
        .join("\n");
    text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(Into::into).collect()
}

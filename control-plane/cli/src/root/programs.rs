//! Puts programs in a root directory, with all that they need where ld.so will look for it.

use super::Builder;
use super::binary::{Binary, Elf};
use super::search::{is_executable, is_library};
use super::tree::{Content, Node};
use crate::failure::Unrunnable::{Missing, Unfit};
use anyhow::{Result, bail, ensure};
use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How many scripts Linux lets stand between a command and an ELF file.
const MOST_SCRIPTS: u32 = 4;

/// glibc loads this by itself, for `pthread_cancel`, `pthread_exit` and `backtrace`.
const UNWINDER: &str = "libgcc_s.so.1";

/// Host paths that would be hidden or thrown away inside move below this.
const DISPLACED: &str = "/host";

/// A folder that an ELF file asks to have searched.
#[derive(Clone)]
struct Folder {
    inside: PathBuf,
    /// For one that is relative to the file.
    outside: Option<PathBuf>,
}

impl Builder<'_> {
    /// Adds the program that a command names, and returns its path inside.
    pub(super) fn add_command(&mut self, name: &OsStr, scripts: u32) -> Result<PathBuf> {
        let is_bare = !name.as_bytes().contains(&b'/');
        let path = std::path::absolute(self.application.base.join(name))?;
        let copied = match self.application.environment.get(OsStr::new("PATH")) {
            Some(list) if is_bare => {
                std::env::split_paths(list).map(|folder| folder.join(name)).collect()
            }
            _ => vec![path.clone()],
        };
        let inside = match copied.into_iter().find(|path| self.tree.source(path).is_some()) {
            Some(inside) => Path::new("/").join(inside),
            None => {
                let found = match is_bare {
                    true => self.search.program(name),
                    false => self.search.file(&path).map(|file| (path, file)),
                };
                let Some((path, file)) = found else {
                    bail!(Missing(format!("cannot find the program {}", name.display())));
                };
                self.place(&self.displace(path), &file)?
            }
        };
        self.add_needs_of_program(&inside, scripts)?;
        Ok(inside)
    }

    /// Makes `file` appear at `inside`: through a link if it lives elsewhere, since a program may
    /// find its libraries and data from its own real path.
    fn place(&mut self, inside: &Path, file: &Path) -> Result<PathBuf> {
        ensure!(file.is_file(), Unfit(format!("{} is not a file", file.display())));
        let home = self.displace(self.search.home_of(&file.canonicalize()?));
        let home = self.tree.insert(&home, Node::file(file)?)?;
        self.tree.offer(inside, Node::made(Content::Symlink(home)))?;
        Ok(inside.into())
    }

    fn displace(&self, path: PathBuf) -> PathBuf {
        let mounts = self.application.mounts.iter().map(|(_, mount)| mount.as_path());
        let mut covers =
            ["/dev", "/proc", "/run", "/tmp", "/var"].map(Path::new).into_iter().chain(mounts);
        match covers.any(|cover| path.starts_with(cover)) {
            true => Path::new(DISPLACED).join(path.strip_prefix("/").unwrap_or(&path)),
            false => path,
        }
    }

    fn add_needs_of_program(&mut self, inside: &Path, scripts: u32) -> Result<()> {
        let Some(file) = self.tree.source(inside) else {
            bail!(Unfit(format!("{} is not a file", inside.display())));
        };
        let unfit = |cause: &str| Unfit(format!("{} {cause}", file.display()));
        let binary = Binary::read(&file).map_err(|cause| unfit(&cause))?;
        ensure!(is_executable(&file), unfit("is not marked executable"));
        ensure!(scripts <= MOST_SCRIPTS, unfit("is behind too many #! interpreters"));
        self.add_needs(inside, &file, binary, scripts)
    }

    /// Adds what `file`, which is at `inside`, needs in order to run.
    pub(super) fn add_needs(
        &mut self,
        inside: &Path,
        file: &Path,
        binary: Binary,
        scripts: u32,
    ) -> Result<()> {
        match binary {
            Binary::Elf(elf) => self.add_libraries(inside, file, elf),
            Binary::Script { interpreter, argument } => {
                self.add_interpreter(&interpreter, file)?;
                self.add_needs_of_program(&interpreter, scripts + 1)?;
                let mut words = argument.split_whitespace();
                let named = words.find(|word| !word.starts_with('-') && !word.contains('='));
                if let (true, Some(name)) = (interpreter.ends_with("env"), named) {
                    // `env` searches the inner PATH, which may lack the folder it was found in.
                    let found = self.add_command(name.as_ref(), scripts + 1)?;
                    self.tree.offer(
                        &Path::new("/usr/bin").join(name),
                        Node::made(Content::Symlink(found)),
                    )?;
                }
                Ok(())
            }
        }
    }

    fn add_interpreter(&mut self, interpreter: &Path, user: &Path) -> Result<()> {
        if self.tree.source(interpreter).is_none() {
            let Some(file) = self.search.file(interpreter) else {
                let (interpreter, user) = (interpreter.display(), user.display());
                bail!(Missing(format!(
                    "cannot find the interpreter {interpreter}, which {user} needs"
                )));
            };
            self.place(interpreter, &file)?;
        }
        Ok(())
    }

    /// Goes breadth first and takes each name once, as ld.so does.
    fn add_libraries(&mut self, inside: &Path, file: &Path, elf: Elf) -> Result<()> {
        if let Some(interpreter) = &elf.interpreter {
            self.add_interpreter(interpreter, file)?;
            // Wherever a distribution keeps its ld.so is a folder that it searches.
            self.library_folder = self.tree.resolve(interpreter)?;
            self.library_folder.pop();
        }
        let mut taken = HashSet::new();
        let mut queue =
            VecDeque::from([(self.tree.resolve(inside)?, file.to_owned(), elf, Vec::new())]);
        while let Some((inside, file, elf, inherited)) = queue.pop_front() {
            let expand = |list: &[String]| -> Vec<_> {
                list.iter().filter_map(|folder| Folder::new(folder, &inside, &file)).collect()
            };
            let rpath = [expand(&elf.rpath), inherited].concat();
            let folders = if elf.runpath.is_empty() { rpath.clone() } else { expand(&elf.runpath) };
            let unwinder = elf.needed.iter().any(|name| name == "libc.so.6").then_some(UNWINDER);
            for name in elf.needed.iter().map(String::as_str).chain(unwinder) {
                if !taken.insert(name.to_owned()) {
                    continue;
                }
                let Some((place, library)) = self.find_library(name, &folders) else {
                    ensure!(
                        !elf.needed.iter().any(|needed| needed == name),
                        Missing(format!(
                            "cannot find the library {name}, which {} needs",
                            file.display()
                        ))
                    );
                    continue;
                };
                self.tree.offer(&place, Node::file(&library)?)?;
                if let Ok(Binary::Elf(elf)) = Binary::read(&library) {
                    queue.push_back((place, library, elf, rpath.clone()));
                }
            }
        }
        Ok(())
    }

    /// Returns where a library belongs inside, and its file.
    fn find_library(&self, name: &str, folders: &[Folder]) -> Option<(PathBuf, PathBuf)> {
        if name.contains('/') {
            let file = self.tree.source(name.as_ref()).or_else(|| self.search.file(name.as_ref()));
            return file
                .filter(|file| name.starts_with('/') && is_library(file))
                .map(|file| (name.into(), file));
        }
        let usual = self.library_folder.join(name);
        let asked = folders.iter().find_map(|folder| {
            let place = folder.inside.join(name);
            if let Some(file) = self.tree.source(&place) {
                return Some((place, file));
            }
            let file = match &folder.outside {
                Some(outside) => outside.join(name),
                None => self.search.file(&place)?,
            };
            let is_hidden = self.displace(place.clone()) != place;
            is_library(&file).then(|| (if is_hidden { usual.clone() } else { place }, file))
        });
        let inner_path = self.application.environment.get(OsStr::new("LD_LIBRARY_PATH"));
        let mut copied = (inner_path.into_iter().flat_map(std::env::split_paths))
            .map(|folder| folder.join(name))
            .chain([usual.clone(), Path::new("/usr/lib").join(name)]);
        asked
            .or_else(|| copied.find_map(|place| self.tree.source(&place).map(|file| (place, file))))
            .or_else(|| self.search.library(name).map(|file| (usual.clone(), file)))
    }
}

impl Folder {
    fn new(written: &str, inside: &Path, file: &Path) -> Option<Self> {
        match ["$ORIGIN", "${ORIGIN}"].iter().find_map(|origin| written.strip_prefix(origin)) {
            Some(rest) => {
                let near = |file: &Path| Some(file.parent()?.join(rest.trim_start_matches('/')));
                Some(Self { inside: near(inside)?, outside: near(file) })
            }
            None => {
                written.starts_with('/').then(|| Self { inside: written.into(), outside: None })
            }
        }
    }
}

//! An application's root directory: its program and libraries, copied files, and a little of `/etc`.

mod binary;
mod programs;
mod search;
#[cfg(test)]
mod tests;
mod tree;

pub use search::Search;
pub use tree::{Content, Node, Tree};

use crate::plan::{Application, Copied, NAME_SERVER};
use anyhow::{Context, Result, bail, ensure};
use binary::Binary;
use std::fs;
use std::path::{Path, PathBuf};

/// The users and groups that Debian's servers switch to.
const SERVERS: [(&str, u32); 4] =
    [("www-data", 33), ("haproxy", 101), ("memcache", 102), ("redis", 103)];

#[derive(Debug)]
pub struct Root {
    pub tree: Tree,
    pub program: PathBuf,
}

struct Builder<'a> {
    application: &'a Application,
    search: &'a Search,
    tree: Tree,
    /// A folder that the last program's ld.so searches unasked.
    library_folder: PathBuf,
}

impl Root {
    /// `everyone` is all of the machine's applications, which know each other by name.
    pub fn gather(
        application: &Application,
        everyone: &[Application],
        search: &Search,
    ) -> Result<Self> {
        let library_folder = "/usr/lib/x86_64-linux-gnu".into();
        let mut builder = Builder { application, search, tree: Tree::default(), library_folder };
        builder.add_skeleton(everyone)?;
        let mut copied = Vec::new();
        for copy in &application.copies {
            let added = builder.add_copy(copy, &mut copied);
            added.with_context(|| format!("cannot copy {}", copy.source.display()))?;
        }
        let program = builder.add_command(&application.command[0], 0)?;
        for (inside, is_named) in copied {
            builder.add_needs_of_copy(&inside, is_named)?;
        }
        builder.check_directory()?;
        Ok(Self { tree: builder.tree, program })
    }
}

impl Builder<'_> {
    fn add_skeleton(&mut self, everyone: &[Application]) -> Result<()> {
        for name in ["bin", "sbin", "lib", "lib64"] {
            let target = Path::new("usr").join(name);
            self.tree.insert(&target, Node::made(Content::Directory))?;
            self.tree.insert(name.as_ref(), Node::made(Content::Symlink(target)))?;
        }
        self.tree.insert("/root".as_ref(), Node::made(Content::Directory))?;
        let neighbours = everyone.iter().flat_map(|Application { grant, .. }| {
            let ips = grant.addresses.iter().flat_map(|address| address.ips());
            ips.map(|ip| format!("{ip} {}\n", grant.name))
        });
        let hosts =
            format!("127.0.0.1 localhost\n::1 localhost\n{}", neighbours.collect::<String>());
        let user = |(name, id)| format!("{name}:x:{id}:{id}:{name}:/:/bin/false\n");
        let group = |(name, id)| format!("{name}:x:{id}:\n");
        let passwd = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n";
        let groups = "root:x:0:\nnogroup:x:65534:\n";
        for (path, text) in [
            ("/etc/passwd", passwd.to_owned() + &SERVERS.map(user).concat()),
            ("/etc/group", groups.to_owned() + &SERVERS.map(group).concat()),
            ("/etc/hosts", hosts),
            ("/etc/host.conf", "multi on\n".into()),
            ("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ] {
            self.tree.insert(path.as_ref(), Node::made(Content::Text(text)))?;
        }
        Ok(())
    }

    /// Notes in `files` where each file went, and whether the user named that very file.
    fn add_copy(&mut self, copy: &Copied, files: &mut Vec<(PathBuf, bool)>) -> Result<()> {
        let path = std::path::absolute(&copy.source)?;
        let source = match fs::metadata(&path) {
            Ok(_) => path.clone(),
            Err(error) => self.search.packaged(&path).ok_or(error)?,
        };
        let mut inside = copy.inside.clone().unwrap_or(path);
        let is_file = !source.is_dir();
        let names_folder = inside.as_os_str().as_encoded_bytes().ends_with(b"/")
            || self.tree.get(&inside) == Some(&Content::Directory);
        if is_file && names_folder {
            inside.extend(copy.source.file_name());
        }
        let mut pending = vec![(source.canonicalize()?, inside)];
        while let Some((source, inside)) = pending.pop() {
            let cannot_read = || format!("cannot read {}", source.display());
            let metadata = fs::symlink_metadata(&source).with_context(cannot_read)?;
            let node = if metadata.is_dir() {
                for entry in fs::read_dir(&source).with_context(cannot_read)? {
                    let entry = entry.with_context(cannot_read)?;
                    pending.push((entry.path(), inside.join(entry.file_name())));
                }
                Node::like(&metadata, Content::Directory)
            } else if metadata.is_symlink() {
                Node::like(&metadata, Content::Symlink(fs::read_link(&source)?))
            } else {
                Node::file(&source)?
            };
            let place = self.tree.insert(&inside, node)?;
            self.check_visible(&place)?;
            if metadata.is_file() {
                files.push((place, is_file));
            }
        }
        Ok(())
    }

    fn check_visible(&self, place: &Path) -> Result<()> {
        let shown = place.display();
        ensure!(
            !place.starts_with("/dev") && !place.starts_with("/proc"),
            "{shown} is the system's"
        );
        match self.application.mounts.iter().find(|(_, mount)| place.starts_with(mount)) {
            Some((vsa, _)) => {
                bail!("the VSA `{vsa}` would hide {shown}; `arrakis vsa put` writes there")
            }
            None => Ok(()),
        }
    }

    /// A folder may well hold programs that are never run, so what those lack is no failure.
    fn add_needs_of_copy(&mut self, inside: &Path, is_named: bool) -> Result<()> {
        let Some(file) = self.tree.source(inside) else { return Ok(()) };
        let added = match Binary::read(&file) {
            Ok(Binary::Script { .. }) if !search::is_executable(&file) => Ok(()),
            Ok(binary) => self.add_needs(inside, &file, binary, 0),
            Err(_) => Ok(()),
        };
        if is_named { added } else { Ok(()) }
    }

    fn check_directory(&self) -> Result<()> {
        let Application { directory, mounts, .. } = self.application;
        let exists = self.tree.get(directory) == Some(&Content::Directory)
            || ["/tmp", "/run", "/var"].iter().any(|made| directory == Path::new(made))
            || mounts
                .iter()
                .any(|(_, mount)| directory.starts_with(mount) || mount.starts_with(directory));
        ensure!(exists, "the directory {} does not exist inside", directory.display());
        Ok(())
    }
}

//! A root directory under construction.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const MOST_LINKS: u32 = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Directory,
    Symlink(PathBuf),
    /// A file of the host's, by its canonical path.
    File {
        source: PathBuf,
        len: u64,
    },
    Text(String),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub mode: u16,
    pub modified: i64,
}

impl Node {
    pub fn made(content: Content) -> Self {
        let mode = match content {
            Content::Directory => 0o755,
            Content::Symlink(_) => 0o777,
            _ => 0o644,
        };
        Self { content, mode, modified: 0 }
    }

    pub fn like(metadata: &Metadata, content: Content) -> Self {
        Self { content, mode: (metadata.mode() & 0o7777) as u16, modified: metadata.mtime() }
    }

    pub fn file(source: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", source.display());
        let metadata = fs::metadata(source).with_context(cannot_read)?;
        ensure!(metadata.is_file(), "{} is not a file, a folder or a link", source.display());
        let source = source.canonicalize().with_context(cannot_read)?;
        Ok(Self::like(&metadata, Content::File { source, len: metadata.len() }))
    }
}

/// Nodes by their absolute path, which passes through no link. Parents sort before their children.
#[derive(Debug, Default)]
pub struct Tree(BTreeMap<PathBuf, Node>);

impl Tree {
    pub fn nodes(&self) -> impl Iterator<Item = (&PathBuf, &Node)> {
        self.0.iter()
    }

    /// Where `path` leads once the tree's links are followed, whether or not anything is there.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = PathBuf::from("/");
        self.walk(&mut resolved, path, &mut 0)?;
        Ok(resolved)
    }

    fn walk(&self, at: &mut PathBuf, path: &Path, links: &mut u32) -> Result<()> {
        for component in path.components() {
            match component {
                Component::ParentDir => _ = at.pop(),
                Component::CurDir => {}
                _ => at.push(component),
            }
            if let Some(Node { content: Content::Symlink(target), .. }) = self.0.get(at) {
                *links += 1;
                ensure!(*links <= MOST_LINKS, "the links at {} form a loop", at.display());
                at.pop();
                self.walk(at, target, links)?;
            }
        }
        Ok(())
    }

    pub fn get(&self, path: &Path) -> Option<&Content> {
        Some(&self.0.get(&self.resolve(path).ok()?)?.content)
    }

    /// The host's file that `path` leads to.
    pub fn source(&self, path: &Path) -> Option<PathBuf> {
        match self.get(path)? {
            Content::File { source, .. } => Some(source.clone()),
            _ => None,
        }
    }

    /// Puts `node` where `path` leads and makes the folders above it. Folders merge, and a file
    /// replaces a file. Returns its place.
    pub fn insert(&mut self, path: &Path, node: Node) -> Result<PathBuf> {
        let place = self.resolve(path)?;
        let is_folder = |node: &Node| node.content == Content::Directory;
        for parent in place.ancestors().skip(1) {
            let parent_node = self.0.entry(parent.into()).or_insert(Node::made(Content::Directory));
            ensure!(
                is_folder(parent_node),
                "{} would be both a file and a folder",
                parent.display()
            );
        }
        match self.0.get(&place) {
            // What is there already serves for the link, as where `/lib` is copied over its like.
            Some(_) if matches!(node.content, Content::Symlink(_)) => {}
            Some(old) if is_folder(old) != is_folder(&node) => {
                bail!("{} would be both a file and a folder", place.display())
            }
            _ => _ = self.0.insert(place.clone(), node),
        }
        Ok(place)
    }

    /// Inserts `node` unless something is there.
    pub fn offer(&mut self, path: &Path, node: Node) -> Result<()> {
        if self.get(path).is_none() {
            self.insert(path, node)?;
        }
        Ok(())
    }
}

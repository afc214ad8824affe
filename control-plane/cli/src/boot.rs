//! Writes the boot image, and within it each application's root image.

use crate::options::Run;
use crate::plan::{Application, Plan};
use crate::root::{Content, Node, Root};
use crate::size::{GIB, Size};
use anyhow::{Context, Result, ensure};
use arrakis_abi::boot::{self, MAGIC, Machine, Restart, Span};
use arrakis_abi::grant::{Grant, Share};
use arrakis_abi::root::{self, Entry, Launch, Mount, Shared};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::os::unix::{ffi::OsStrExt, fs::FileExt};
use std::path::{Path, PathBuf};

/// QEMU must fit the image below the PCI hole.
const MOST_LEN: u64 = GIB + GIB / 2;

/// An image's layout: an index, then page-aligned pieces.
#[derive(Default)]
struct Layout<'a> {
    /// Where the next piece goes.
    len: u64,
    pieces: Vec<(Span, &'a Content)>,
    /// So that a file with several names is stored once.
    files: HashMap<&'a Path, Span>,
}

impl<'a> Layout<'a> {
    /// Lays an image out twice, since pieces start where the index that names them ends.
    fn with_index(
        build: impl Fn(&mut Self) -> postcard::Result<Vec<u8>>,
    ) -> Result<(Vec<u8>, Self)> {
        let index_len = build(&mut Self::default())?.len();
        let mut layout = Self::default();
        layout.reserve(index_len as u64);
        Ok((build(&mut layout)?, layout))
    }

    fn reserve(&mut self, len: u64) -> Span {
        let span = Span { offset: self.len, len };
        self.len += len.next_multiple_of(arrakis_abi::PAGE_SIZE as u64);
        span
    }

    fn store(&mut self, content: &'a Content) -> Span {
        let span = match content {
            Content::File { source, len } => match self.files.get(source.as_path()) {
                Some(&stored) => return stored,
                None => {
                    let span = self.reserve(*len);
                    self.files.insert(source, span);
                    span
                }
            },
            Content::Text(text) => self.reserve(text.len() as u64),
            Content::Directory | Content::Symlink(_) => return Span::default(),
        };
        self.pieces.push((span, content));
        span
    }

    fn write(&self, index: &[u8], mut image: &File, start: u64) -> Result<()> {
        image.write_all_at(index, start)?;
        for &(span, content) in &self.pieces {
            match content {
                Content::File { source, .. } => {
                    image.seek(SeekFrom::Start(start + span.offset))?;
                    let copied = File::open(source)
                        .and_then(|file| io::copy(&mut file.take(span.len), &mut image))
                        .with_context(|| format!("cannot read {}", source.display()))?;
                    ensure!(copied == span.len, "{} changed while it was read", source.display());
                }
                Content::Text(text) => image.write_all_at(text.as_bytes(), start + span.offset)?,
                Content::Directory | Content::Symlink(_) => {}
            }
        }
        Ok(())
    }
}

pub struct Image {
    /// In memory, and nameless, so that nothing is ever left behind.
    pub file: File,
    /// The memory that the machine needs for it and the plan.
    pub machine_memory: u64,
    pub applications: Vec<boot::Application>,
}

pub fn write(
    plan: &mut Plan,
    roots: &[Root],
    loader: &Path,
    mediator: Option<(Grant, PathBuf)>,
    options: &Run,
) -> Result<Image> {
    let mediator =
        mediator.map(|(grant, path)| anyhow::Ok((grant, program(&path)?))).transpose()?;
    let (loader, claim) = (program(loader)?, plan.claim()?);
    let mut images = Vec::new();
    for (place, (application, root)) in plan.applications.iter().zip(roots).enumerate() {
        // Labelled output passes through us, and so is no terminal.
        let is_alone = plan.applications.len() == 1;
        let terminals = [
            place == 0 && io::stdin().is_terminal(),
            is_alone && io::stdout().is_terminal(),
            is_alone && io::stderr().is_terminal(),
        ]
        .map(|is_terminal| is_terminal && !plan.is_image);
        images.push(Layout::with_index(|layout| {
            postcard::to_allocvec(&launch(application, root, terminals, options.trace, layout))
        })?);
    }
    let files_len = images.iter().map(|(_, layout)| layout.len).sum();
    ensure!(
        files_len <= MOST_LEN,
        "the root directories hold {}, and the limit is {}; keep large files in a VSA",
        Size(files_len),
        Size(MOST_LEN)
    );
    let machine_memory =
        plan.settle_memory(files_len, mediator.as_ref().map(|(grant, _)| grant))?;

    let (index, layout) = Layout::with_index(|layout| {
        let loader = layout.store(&loader);
        let mediator = mediator.as_ref().map(|(grant, program)| boot::Application {
            grant: grant.clone(),
            root: layout.store(program),
            restart: Restart::Always,
            service: true,
        });
        let applications = (plan.applications.iter().zip(&images))
            .map(|(application, (_, root))| boot::Application {
                grant: application.grant.clone(),
                root: layout.reserve(root.len),
                restart: application.restart,
                service: false,
            })
            .chain(mediator)
            .collect();
        postcard::to_allocvec(&Machine {
            magic: MAGIC,
            verbose: options.verbose,
            claim,
            devices: options.image.clone().unwrap_or_default(),
            loader,
            applications,
        })
    })?;
    let file =
        File::from(rustix::fs::memfd_create("arrakis-boot", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.set_len(layout.len)?;
    layout.write(&index, &file, 0)?;
    let mut start = layout.len - files_len;
    for (index, root) in &images {
        root.write(index, &file, start)?;
        start += root.len;
    }
    let Machine { applications, .. } = postcard::from_bytes(&index)?;
    Ok(Image { file, machine_memory, applications })
}

/// The path is kept as it is, since that of a carried part leads to a file with no name.
fn program(path: &Path) -> Result<Content> {
    Ok(Content::File { source: path.into(), len: path.metadata()?.len() })
}

fn launch<'a>(
    application: &Application,
    root: &'a Root,
    terminals: [bool; 3],
    trace: bool,
    layout: &mut Layout<'a>,
) -> Launch {
    let entry = |(path, node): (&PathBuf, &'a Node)| Entry {
        path: bytes(path),
        mode: node.mode,
        modified: node.modified,
        content: match &node.content {
            Content::Directory => root::Content::Directory,
            Content::Symlink(target) => root::Content::Symlink(bytes(target)),
            file => root::Content::File(layout.store(file)),
        },
    };
    let tidy = |path: &Path| bytes(path.components().collect::<PathBuf>());
    let grant = &application.grant;
    let shared = |(share, path): (&Share, &PathBuf)| Shared {
        name: share.name.clone(),
        path: tidy(path),
        writable: share.writable,
    };
    Launch {
        program: bytes(&root.program),
        arguments: application.command.iter().map(bytes).collect(),
        environment: (application.environment.iter())
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat())
            .collect(),
        directory: tidy(&application.directory),
        mounts: (application.mounts.iter())
            .map(|(vsa, path)| Mount {
                vsa: vsa.clone(),
                path: tidy(path),
                read_only: application.is_read_only(vsa),
            })
            .collect(),
        exports: grant.exports.iter().zip(&application.exported).map(shared).collect(),
        imports: grant.imports.iter().zip(&application.imported).map(shared).collect(),
        waiting: application.waiting,
        trace,
        terminals,
        entries: root.tree.nodes().filter(|(path, _)| path.parent().is_some()).map(entry).collect(),
    }
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().into()
}

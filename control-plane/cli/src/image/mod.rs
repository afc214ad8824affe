//! `arrakis image`: the kernel and a manifest's applications, as a disk that boots by UEFI.

mod disk;
mod program;

use crate::options::Run;
use crate::parts::part;
use crate::plan::{Copied, Plan};
use crate::root::Search;
use crate::size::{MIB, Size};
use anyhow::{Context, Result, bail, ensure};
use arrakis_linux::pci::Address;
use arrakis_policy::vsa::TABLE_SIZE;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Past this, a size is surely a slip.
const MOST_STORAGE: u64 = 1 << 50;

#[derive(clap::Args)]
#[command(override_usage = "arrakis image [OPTIONS] <MANIFEST.toml | -- PROGRAM [ARG]...>")]
pub struct Options {
    /// The applications that it runs, and their grants
    #[arg(value_name = "MANIFEST.toml")]
    manifest: Option<PathBuf>,
    /// A program to run, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    /// Add a file or folder to the root directory
    #[arg(long, value_name = "PATH[:INSIDE]")]
    copy: Vec<Copied>,
    /// Set an environment variable, or pass on this one's value
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[command(flatten)]
    target: Target,
}

/// All but what the image runs.
#[derive(clap::Args)]
pub struct Target {
    /// The file to write; one named *.efi gets only the UEFI program [default: MANIFEST.img]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace that file, and any VSAs in it
    #[arg(long, short)]
    pub force: bool,
    /// The size of the image's partition for VSAs [default: what the grants need]
    #[arg(long, value_name = "SIZE")]
    pub storage: Option<Size>,
    /// Leave that partition out, so that the VSAs live on another drive
    #[arg(long, conflicts_with = "storage")]
    pub no_storage: bool,
    /// The bytes in a sector of the disk that it is for
    #[arg(long, value_name = "BYTES", default_value = "512", value_parser = crate::state::sector_sizes())]
    pub sector_size: u32,
    /// Use this NIC or drive of the machine, and leave the others of its kind alone
    #[arg(long, value_name = "PCI_ADDRESS", value_parser = requester_id)]
    pub device: Vec<u16>,
    /// Let the machine erase a drive that holds data which is not Arrakis's
    #[arg(long)]
    pub overwrite: bool,
    /// Have the machine print the kernel's log
    #[arg(long, short)]
    pub verbose: bool,
}

pub fn requester_id(text: &str) -> Result<u16> {
    let address = text.parse::<Address>().map_err(anyhow::Error::msg)?.to_string();
    let numbers = address.split([':', '.']).map(|digits| u16::from_str_radix(digits, 16));
    match numbers.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok(&[0, bus, device, function]) => Ok(bus << 8 | device << 3 | function),
        _ => bail!("the kernel reaches only PCI domain 0000"),
    }
}

pub fn run(Options { manifest, command, copy, env, target }: Options) -> Result<()> {
    write(Run { manifest, command, copy, env, ..Run::default() }, target)
}

/// Makes an image of what `run` would run.
pub fn write(mut run: Run, target: Target) -> Result<()> {
    (run.overwrite, run.verbose, run.image) =
        (target.overwrite, target.verbose, Some(target.device));
    let name = run.manifest.as_deref().and_then(Path::file_name).unwrap_or("arrakis".as_ref());
    let path = target.output.unwrap_or(Path::new(name).with_extension("img"));
    if let Ok(old) = fs::symlink_metadata(&path) {
        let path = path.display();
        ensure!(
            old.is_file(),
            "{path} is not a regular file; write one, and copy it there with dd"
        );
        ensure!(target.force, "{path} exists; --force replaces it, and any VSAs in it");
    }
    let search = Search::from_environment()?;
    let (plan, mut image) = crate::run::prepare(&run, &search)?;
    let needed = needed_storage(&plan);
    let storage = match target.storage {
        Some(Size(size)) => {
            ensure!(size >= needed, "--storage is too small: the grants need {}", Size(needed));
            ensure!(size <= MOST_STORAGE, "--storage is at most {}", Size(MOST_STORAGE));
            size.next_multiple_of(MIB)
        }
        None if target.no_storage => 0,
        None => needed,
    };
    let mut boot_image = Vec::new();
    image.file.rewind()?;
    image.file.read_to_end(&mut boot_image)?;
    let program = program::build(&fs::read(part(&search, "arrakis-kernel")?)?, &boot_image)?;
    drop(boot_image);

    let is_program = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("efi"));
    let save = || {
        let folder = std::path::absolute(&path)?.parent().context("it has no folder")?.to_owned();
        let mut file = tempfile::Builder::new().prefix(".arrakis-image").tempfile_in(&folder)?;
        match is_program {
            true => file.write_all(&program)?,
            false => disk::write(file.as_file(), &program, storage, target.sector_size)?,
        }
        file.as_file().sync_all()?;
        let file = if target.force { file.persist(&path)? } else { file.persist_noclobber(&path)? };
        fs::File::open(folder)?.sync_all()?;
        anyhow::Ok(file.metadata()?.len())
    };
    let len = save().with_context(|| format!("cannot write {}", path.display()))?;
    let vsas = match (needed, storage) {
        (0, _) => "",
        (_, 1..) if !is_program => ", keeps its VSAs in its second partition",
        _ => ", keeps its VSAs on a drive of the machine",
    };
    crate::say(format_args!(
        "wrote {} ({}): it needs {} of memory{vsas}, and speaks on the serial port",
        path.display(),
        Size(len),
        Size(image.machine_memory),
    ));
    Ok(())
}

/// The table, and each VSA at its largest with room to align it.
fn needed_storage(plan: &Plan) -> u64 {
    let mut sizes = BTreeMap::new();
    for vsa in plan.applications.iter().flat_map(|application| &application.grant.vsas) {
        let size: &mut u64 = sizes.entry(&vsa.name).or_default();
        *size = vsa.size.max(*size);
    }
    let areas: u64 = sizes.values().map(|size| size.next_multiple_of(MIB) + MIB).sum();
    if areas == 0 { 0 } else { TABLE_SIZE + areas }
}

//! The Linux guest's root directory: busybox, the drivers, and the program under test.

use crate::testbed::{output, renew, tool, utility};
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use walkdir::WalkDir;

const DRIVERS: [&str; 5] = ["crc32c_generic", "ext4", "igb", "igbvf", "nvme"];
const LIBRARY_FOLDERS: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];

pub fn build(scratch: &Path, modules: &Path, program: &Path, args: &[&str]) -> Result<PathBuf> {
    let root = scratch.join("initramfs");
    renew(&root)?;
    for folder in [
        "bin",
        "data",
        "dev",
        "etc",
        "lib/x86_64-linux-gnu",
        "lib64",
        "modules",
        "proc",
        "sys",
        "tmp",
    ] {
        fs::create_dir_all(root.join(folder))?;
    }
    fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;
    let utilities = tool("ARRAKIS_UTILITIES")?;
    fs::copy(utilities.join("bin/busybox"), root.join("bin/busybox"))?;
    add_program(&root, &utilities.join("usr/sbin/nvme"), &utilities)?;
    add_program(&root, &utilities.join("sbin/ethtool"), &utilities)?;
    let name = add_program(&root, program, &tool("ARRAKIS_SYSROOT")?)?;

    let available: Vec<_> = WalkDir::new(modules).into_iter().collect::<Result<_, _>>()?;
    let mut added = Vec::new();
    for driver in DRIVERS {
        add_module(&root, driver, &available, &mut added)?;
    }

    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    let words: Vec<_> =
        args.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    fs::write(root.join("command"), format!("exec {name} {}\n", words.join(" ")))?;
    pack(&root)
}

/// Copies a program with the libraries that it finds in `tree` or on the host. Returns its name.
fn add_program(root: &Path, program: &Path, tree: &Path) -> Result<String> {
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    fs::copy(program, root.join("bin").join(name(program)))?;
    let search = std::env::join_paths(LIBRARY_FOLDERS.map(|folder| tree.join(folder)))?;
    let listing = output(Command::new("ldd").arg(program).env("LD_LIBRARY_PATH", search))?;
    for line in String::from_utf8(listing)?.lines() {
        let Some(start) = line.find('/') else { continue };
        let library = Path::new(line[start..].rsplit_once(" (").context("ldd is unreadable")?.0);
        let folder = if line.contains("=>") { "lib/x86_64-linux-gnu" } else { "lib64" };
        fs::copy(library, root.join(folder).join(name(library)))?;
    }
    Ok(name(program))
}

/// Unpacks a module after those that it depends on, numbered in the order to load them.
fn add_module(
    root: &Path,
    name: &str,
    available: &[walkdir::DirEntry],
    added: &mut Vec<String>,
) -> Result<()> {
    if added.iter().any(|other| other == name) {
        return Ok(());
    }
    let file = available.iter().find(|file| *file.file_name() == *format!("{name}.ko.xz"));
    let file = file.with_context(|| format!("Linux has no module {name}"))?;
    let module = output(utility("busybox")?.arg("xzcat").arg(file.path()))?;
    let needs = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    for need in str::from_utf8(needs.unwrap_or_default())?.split_terminator(',') {
        add_module(root, need, available, added)?;
    }
    fs::write(root.join(format!("modules/{:02}-{name}.ko", added.len())), module)?;
    added.push(name.to_owned());
    Ok(())
}

fn pack(root: &Path) -> Result<PathBuf> {
    let mut names = String::new();
    for entry in WalkDir::new(root).min_depth(1) {
        names += &format!("{}\n", entry?.path().strip_prefix(root)?.display());
    }
    let (list, archive) = (root.with_extension("list"), root.with_extension("cpio"));
    fs::write(&list, names)?;
    let mut cpio = utility("busybox")?;
    cpio.args(["cpio", "-o", "-H", "newc"]).current_dir(root);
    output(cpio.stdin(File::open(list)?).stdout(File::create(&archive)?))?;
    Ok(archive)
}

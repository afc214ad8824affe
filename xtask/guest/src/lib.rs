//! A Linux guest: Debian's kernel, and a root directory of busybox and whatever is added.
//!
//! `cargo xtask` fetches both, and names their trees in `ARRAKIS_LINUX` and `ARRAKIS_UTILITIES`.

use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use walkdir::{DirEntry, WalkDir};

const LIBRARY_FOLDERS: [&str; 3] =
    ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu/ceph"];
/// A pause must not look like a fault of the clock or the CPU.
const PAUSABLE: &str = "tsc=reliable no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1";
const QUICK: &str = "console=ttyS0 loglevel=2 panic=-1 cryptomgr.notests";

pub struct Guest {
    root: PathBuf,
    kernel: PathBuf,
    available: Vec<DirEntry>,
    /// In the order to load them.
    modules: Vec<String>,
}

impl Guest {
    /// Starts afresh in `scratch`.
    pub fn new(scratch: &Path) -> Result<Self> {
        let (root, linux) = (scratch.join("initramfs"), tool("ARRAKIS_LINUX")?);
        renew(&root)?;
        for folder in "bin data dev etc lib/x86_64-linux-gnu lib64 modules proc sys tmp".split(' ')
        {
            fs::create_dir_all(root.join(folder))?;
        }
        fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;
        fs::copy(tool("ARRAKIS_UTILITIES")?.join("bin/busybox"), root.join("bin/busybox"))?;
        let modules =
            fs::read_dir(linux.join("lib/modules"))?.next().context("no Linux kernel")??;
        let kernel = linux.join(format!("boot/vmlinuz-{}", modules.file_name().display()));
        let available = WalkDir::new(modules.path()).into_iter().collect::<Result<_, _>>()?;
        Ok(Self { root, kernel, available, modules: Vec::new() })
    }

    /// The guest's root directory, for other files.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Copies a program to `/bin`, with the libraries that it finds in `tree` or on the host. Returns its name.
    pub fn add_program(&self, program: &Path, tree: &Path) -> Result<String> {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        fs::copy(program, self.root.join("bin").join(name(program)))?;
        let search = std::env::join_paths(LIBRARY_FOLDERS.map(|folder| tree.join(folder)))?;
        let listing = output(Command::new("ldd").arg(program).env("LD_LIBRARY_PATH", search))?;
        for line in String::from_utf8(listing)?.lines() {
            let Some(start) = line.find('/') else { continue };
            let library =
                Path::new(line[start..].rsplit_once(" (").context("ldd is unreadable")?.0);
            let folder = if line.contains("=>") { "lib/x86_64-linux-gnu" } else { "lib64" };
            fs::copy(library, self.root.join(folder).join(name(library)))?;
        }
        Ok(name(program))
    }

    /// Likewise for a path in the tree of utilities.
    pub fn add_utility(&self, path: &str) -> Result<()> {
        let utilities = tool("ARRAKIS_UTILITIES")?;
        self.add_program(&utilities.join(path), &utilities).map(drop)
    }

    /// Has a module loaded at boot, after those that it depends on.
    pub fn add_module(&mut self, name: &str) -> Result<()> {
        if self.modules.iter().any(|other| other == name) {
            return Ok(());
        }
        let file = self.available.iter().find(|file| *file.file_name() == *format!("{name}.ko.xz"));
        let file = file.with_context(|| format!("Linux has no module {name}"))?;
        let module = output(utility("busybox")?.arg("xzcat").arg(file.path()))?;
        let needs = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for need in str::from_utf8(needs.unwrap_or_default())?.split_terminator(',') {
            self.add_module(need)?;
        }
        fs::write(self.root.join(format!("modules/{:02}-{name}.ko", self.modules.len())), module)?;
        self.modules.push(name.to_owned());
        Ok(())
    }

    /// Returns QEMU's arguments for a guest that runs `script` on its serial port, with `await COMMAND` to
    /// retry a command. `parameters` are the kernel's.
    pub fn finish(self, script: &str, parameters: &str) -> Result<Vec<OsString>> {
        let init = self.root.join("init");
        fs::write(&init, [include_str!("init.sh"), script].concat())?;
        fs::set_permissions(init, Permissions::from_mode(0o755))?;
        let (initrd, parameters) = (self.pack()?, format!("{PAUSABLE} {QUICK} {parameters}"));
        let options: [(_, OsString); 4] = [
            ("-serial", "stdio".into()),
            ("-kernel", self.kernel.into()),
            ("-initrd", initrd.into()),
            ("-append", parameters.into()),
        ];
        Ok(options.into_iter().flat_map(|(name, value)| [name.into(), value]).collect())
    }

    fn pack(&self) -> Result<PathBuf> {
        let mut names = String::new();
        for entry in WalkDir::new(&self.root).min_depth(1) {
            names += &format!("{}\n", entry?.path().strip_prefix(&self.root)?.display());
        }
        let (list, archive) = (self.root.with_extension("list"), self.root.with_extension("cpio"));
        fs::write(&list, names)?;
        let mut cpio = utility("busybox")?;
        cpio.args(["cpio", "-o", "-H", "newc"]).current_dir(&self.root);
        output(cpio.stdin(File::open(list)?).stdout(File::create(&archive)?))?;
        Ok(archive)
    }
}

/// Makes a folder empty.
pub fn renew(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}

/// A path that `cargo xtask` passes in the environment.
pub fn tool(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set; run this through `cargo xtask`"))
}

/// One of the utilities, to run on the host.
pub fn utility(name: &str) -> Result<Command> {
    Ok(Command::new(tool("ARRAKIS_UTILITIES")?.join("commands").join(name)))
}

/// What a command that succeeds prints.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}) {}", output.status, complaint.trim());
    Ok(output.stdout)
}

//! Finds QEMU and the programs that we run in it: on Debian 12 by fetching them, and elsewhere
//! among those installed.

mod apt;
pub mod bundle;

use anyhow::{Result, ensure};
use bundle::{GO, PKG_CONFIG, PROGRAMS, QEMU};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const QEMU_COMMAND: &str = "qemu-system-x86_64";

pub struct Tools {
    pub qemu: PathBuf,
    qemu_82599: Option<PathBuf>,
    /// Where guest programs and their libraries are looked for before the host.
    pub sysroot: Option<PathBuf>,
    path: OsString,
}

impl Tools {
    /// Makes sure of QEMU and `programs`. `ARRAKIS_QEMU` and `ARRAKIS_SYSROOT` name the user's own.
    pub fn set_up(programs: &[&str]) -> Result<Self> {
        let mut qemu = env::var_os("ARRAKIS_QEMU").map(PathBuf::from);
        let mut sysroot = env::var_os("ARRAKIS_SYSROOT").map(PathBuf::from);
        let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        if is_debian_12() {
            bundle::ensure(if qemu.is_some() { &[&PROGRAMS] } else { &[&QEMU, &PROGRAMS] })?;
            qemu.get_or_insert_with(|| QEMU.commands().join(QEMU_COMMAND));
            sysroot.get_or_insert_with(|| PROGRAMS.root());
            path.insert(0, PROGRAMS.commands());
            if programs.contains(&"go") {
                bundle::ensure(&[&GO])?;
                path.insert(0, GO.commands());
            }
        } else {
            let needed = programs.iter().copied().chain(qemu.is_none().then_some(QEMU_COMMAND));
            let missing: Vec<_> = needed.filter(|program| !is_installed(program)).collect();
            ensure!(
                missing.is_empty(),
                "install {} with your package manager (QEMU must be version 10 or later); they \
                 are fetched for you only on Debian 12",
                missing.join(", ")
            );
        }
        let qemu = qemu.unwrap_or_else(|| QEMU_COMMAND.into());
        Ok(Self { qemu, qemu_82599: None, sysroot, path: env::join_paths(path)? })
    }

    /// Adds a QEMU that can run `--nic 82599`, unless the user has named one.
    pub fn with_82599(mut self) -> Result<Self> {
        if is_debian_12() && env::var_os("ARRAKIS_QEMU_82599").is_none() {
            bundle::ensure(&[&bundle::QEMU_82599])?;
            self.qemu_82599 = Some(bundle::QEMU_82599.commands().join(QEMU_COMMAND));
        }
        Ok(self)
    }

    /// The same, if `arguments` or the environment choose that card.
    pub fn for_arguments(self, arguments: &[OsString]) -> Result<Self> {
        let is_chosen = arguments.windows(2).any(|pair| pair == ["--nic", "82599"])
            || arguments.iter().any(|argument| argument == "--nic=82599")
            || env::var_os("ARRAKIS_NIC").is_some_and(|nic| nic == "82599");
        if is_chosen { self.with_82599() } else { Ok(self) }
    }

    /// Adds what the tests of the C library need.
    pub fn with_pkg_config(mut self) -> Result<Self> {
        if is_debian_12() {
            bundle::ensure(&[&PKG_CONFIG])?;
            self.path =
                env::join_paths(env::split_paths(&self.path).chain([PKG_CONFIG.commands()]))?;
        } else {
            ensure!(is_installed("pkgconf"), "install pkgconf with your package manager");
        }
        Ok(self)
    }

    /// Tells `command` where the tools are.
    pub fn equip(&self, mut command: Command) -> Command {
        command.env("PATH", &self.path).env("ARRAKIS_QEMU", &self.qemu);
        command.envs(self.qemu_82599.iter().map(|qemu| ("ARRAKIS_QEMU_82599", qemu)));
        command.envs(self.sysroot.iter().map(|sysroot| ("ARRAKIS_SYSROOT", sysroot)));
        command
    }

    /// The staged `arrakis` command.
    pub fn arrakis(&self) -> Command {
        self.equip(Command::new(crate::paths::stage().join("arrakis")))
    }
}

pub fn is_debian_12() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let says = |wanted| release.lines().any(|line| line == wanted);
    says("ID=debian") && says("VERSION_CODENAME=bookworm")
}

pub fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

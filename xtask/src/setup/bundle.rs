//! Sets of Debian packages, each unpacked into a tree of its own that appears whole or not at all.

use super::apt::{self, Apt, Suite};
use crate::paths;
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh64::xxh64;

#[derive(Debug)]
pub struct Bundle {
    name: &'static str,
    suite: Suite,
    packages: &'static [&'static str],
    /// How the names start of the dependencies to unpack besides libraries. The others, such as
    /// `adduser`, only serve installation.
    data: &'static [&'static str],
    /// What gets a script in [`Bundle::commands`], each a path in the tree and its first arguments.
    commands: &'static [(&'static str, &'static str)],
}

pub const QEMU: Bundle = Bundle {
    name: "qemu",
    suite: Suite::BookwormBackports,
    packages: &["qemu-system-x86"],
    data: &["qemu-system-", "seabios", "ipxe-qemu"],
    commands: &[(
        "usr/bin/qemu-system-x86_64",
        r#"-L "$root/usr/share/qemu" -L "$root/usr/share/seabios" -L "$root/usr/lib/ipxe/qemu""#,
    )],
};

/// One that can reach the model of the 82599.
pub const QEMU_82599: Bundle = Bundle { name: "qemu-82599", suite: Suite::TrixieBackports, ..QEMU };

/// UEFI firmware, under which the tests boot an image.
pub const OVMF: Bundle =
    Bundle { name: "ovmf", suite: Suite::Bookworm, packages: &["ovmf"], data: &[], commands: &[] };

/// What the examples and the tests run, unmodified.
pub const PROGRAMS: Bundle = Bundle {
    name: "programs",
    suite: Suite::Bookworm,
    packages: &[
        "fio",
        "haproxy",
        "iperf3",
        "iproute2",
        "libmemcached-tools",
        "memcached",
        "nginx",
        "openssl",
        "python3.11",
        "redis-server",
        "redis-tools",
        "sqlite3",
        "wrk",
    ],
    data: &["nginx-common", "python3.11-minimal"],
    commands: &[
        ("bin/ip", ""),
        ("usr/bin/iperf3", ""),
        ("usr/bin/memcaslap", ""),
        ("usr/bin/memccapable", ""),
        ("usr/bin/openssl", ""),
        ("usr/bin/wrk", ""),
        ("usr/bin/redis-benchmark", ""),
        ("usr/bin/redis-check-aof", ""),
        ("usr/bin/redis-check-rdb", ""),
        ("usr/bin/redis-cli", ""),
        ("usr/bin/redis-server", ""),
        ("usr/bin/sqlite3", ""),
    ],
};

pub const PKG_CONFIG: Bundle = Bundle {
    name: "pkg-config",
    suite: Suite::Bookworm,
    packages: &["pkgconf-bin"],
    data: &[],
    commands: &[("usr/bin/pkgconf", "")],
};

/// Builds the example that is written in Go.
pub const GO: Bundle = Bundle {
    name: "go",
    suite: Suite::Bookworm,
    packages: &["golang-1.19-go"],
    data: &["golang-"],
    commands: &[("usr/lib/go-1.19/bin/go", "")],
};

/// The kernel of the guest that the benchmarks and some tests boot.
pub const LINUX: Bundle = Bundle {
    name: "linux",
    suite: Suite::BookwormBackports,
    packages: &["linux-image-amd64"],
    data: &["linux-image-"],
    commands: &[],
};

/// What builds that guest and brings its devices up.
pub const UTILITIES: Bundle = Bundle {
    name: "utilities",
    suite: Suite::Bookworm,
    packages: &["busybox-static", "e2fsprogs", "ethtool", "iproute2", "nvme-cli"],
    data: &[],
    commands: &[("bin/busybox", ""), ("bin/ip", ""), ("sbin/mke2fs", "")],
};

/// A driver for the 82599 that is neither ours nor Linux's.
pub const DPDK: Bundle = Bundle {
    name: "dpdk",
    suite: Suite::Bookworm,
    packages: &["dpdk-dev"],
    data: &["ibverbs-providers"],
    commands: &[],
};

pub const FOR_TESTS: [&Bundle; 8] =
    [&QEMU, &QEMU_82599, &PROGRAMS, &GO, &PKG_CONFIG, &LINUX, &UTILITIES, &OVMF];

impl Bundle {
    /// The tree's name changes with the bundle, so a stale one is never used.
    pub fn root(&self) -> PathBuf {
        let recipe = xxh64(format!("{self:?}{}", self.script("", "")).as_bytes(), 0);
        paths::tools().join(format!("{}-{:08x}", self.name, recipe as u32))
    }

    /// A folder for `PATH`, of scripts that run the programs with the tree's libraries.
    pub fn commands(&self) -> PathBuf {
        self.root().join("commands")
    }

    fn wants(&self, package: &str) -> bool {
        let mut starts = self.data.iter().chain(&["lib", "zlib"]);
        // The C library must match the dynamic linker, and the machine's serves Debian 12's programs.
        (package != "libc6" || self.suite.is_debian_13())
            && (self.packages.contains(&package) || starts.any(|start| package.starts_with(start)))
    }

    fn fetch(&self, apt: &Apt, tree: &Path) -> Result<()> {
        eprintln!("xtask: fetching {}", self.packages.join(", "));
        let archives = apt.download(self.suite, self.packages)?;
        eprintln!("xtask: unpacking into {}", self.root().display());
        fs::create_dir_all(tree.join("commands"))?;
        for archive in archives {
            let name = archive.file_name().unwrap_or_default().to_string_lossy();
            if name.split_once('_').is_some_and(|(package, _)| self.wants(package)) {
                apt::unpack(&archive, tree)?;
            }
        }
        for (program, arguments) in self.commands {
            let name = Path::new(program).file_name().expect("it names a file");
            let path = tree.join("commands").join(name);
            fs::write(&path, self.script(program, arguments))?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        }
        Ok(fs::rename(tree, self.root())?)
    }

    fn script(&self, program: &str, arguments: &str) -> String {
        let linker = if self.suite.is_debian_13() { r#""$lib/ld-linux-x86-64.so.2" "# } else { "" };
        format!(
            r#"#!/bin/sh
root=${{0%/*}}/..
lib=$root/usr/lib/x86_64-linux-gnu
export LD_LIBRARY_PATH="$lib:$root/lib/x86_64-linux-gnu" QEMU_MODULE_DIR="$lib/qemu"
exec {linker}"$root/{program}" {arguments} "$@"
"#
        )
    }
}

/// Fetches those of `bundles` that are missing.
pub fn ensure(bundles: &[&Bundle]) -> Result<()> {
    let missing = || bundles.iter().filter(|bundle| !bundle.root().exists());
    if missing().count() == 0 {
        return Ok(());
    }
    let tools = paths::tools();
    fs::create_dir_all(&tools).with_context(|| format!("cannot make {}", tools.display()))?;
    let lock = File::open(&tools)?;
    lock.lock()?;
    if missing().count() == 0 {
        return Ok(());
    }
    let scratch = tools.join("unfinished");
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    eprintln!("xtask: reading Debian's package lists; nothing is installed on the system");
    for (debian_13, home) in [(false, "apt-12"), (true, "apt-13")] {
        let wanted: Vec<_> =
            missing().filter(|bundle| bundle.suite.is_debian_13() == debian_13).collect();
        if wanted.is_empty() {
            continue;
        }
        let apt = Apt::update(scratch.join(home), debian_13)
            .context("cannot read Debian's package lists")?;
        for bundle in wanted {
            let fetched = bundle.fetch(&apt, &scratch.join(bundle.name));
            fetched.with_context(|| format!("cannot fetch {}", bundle.packages.join(", ")))?;
        }
    }
    Ok(fs::remove_dir_all(scratch)?)
}

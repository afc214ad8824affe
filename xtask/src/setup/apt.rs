//! Downloads Debian packages with an apt whose whole state is private: no root is needed, and the
//! system does not change. The machine's mirror, proxy and keys still apply.

use crate::command::{Run, Stream};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The system's hooks would act on the system's own lists and cache.
const NO_HOOKS: &str = "\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear AptCli::Hooks;
";

/// Where a package is taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Bookworm,
    BookwormBackports,
    /// Its programs need Debian 13's C library.
    TrixieBackports,
}

impl Suite {
    pub fn is_debian_13(self) -> bool {
        self == Self::TrixieBackports
    }
}

pub struct Apt {
    home: PathBuf,
}

impl Apt {
    /// Fetches the package lists of Debian 12, or of Debian 13, into `home`.
    pub fn update(home: PathBuf, debian_13: bool) -> Result<Self> {
        for folder in ["lists/partial", "cache/archives/partial", "empty"] {
            fs::create_dir_all(home.join(folder))?;
        }
        // With nothing listed as installed, apt fetches every dependency.
        fs::write(home.join("status"), "")?;
        fs::write(home.join("apt.conf"), NO_HOOKS)?;
        let mut targets = Command::new("apt-get");
        targets.args(["indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)"]);
        fs::write(home.join("sources.list"), sources(&targets.read()?, debian_13)?)?;
        let apt = Self { home };
        apt.get().args(["update", "--error-on=any"]).relay(Stream::Output, is_progress)?;
        Ok(apt)
    }

    /// Returns the archives of `packages` and all that they depend on, valid until the next call.
    pub fn download(&self, suite: Suite, packages: &[&str]) -> Result<Vec<PathBuf>> {
        self.get().arg("clean").run()?;
        let mut get = self.get();
        get.args(["install", "--yes", "--download-only", "--no-install-recommends"]);
        let release = match suite {
            Suite::Bookworm => None,
            Suite::BookwormBackports => Some("--target-release=bookworm-backports"),
            Suite::TrixieBackports => Some("--target-release=trixie-backports"),
        };
        get.args(release).args(packages).relay(Stream::Output, is_progress)?;
        let mut archives = Vec::new();
        for entry in fs::read_dir(self.home.join("cache/archives"))? {
            archives.push(entry?.path());
        }
        archives.retain(|path| path.extension().is_some_and(|end| end == "deb"));
        Ok(archives)
    }

    fn get(&self) -> Command {
        let mut get = Command::new("apt-get");
        get.env("LC_ALL", "C");
        get.arg("--config-file").arg(self.home.join("apt.conf"));
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::Preferences", "status"),
            ("Dir::Etc::PreferencesParts", "empty"),
            ("Dir::State", ""),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "cache"),
            ("Dir::Log", ""),
        ] {
            get.arg("-o").arg(format!("{option}={}", self.home.join(path).display()));
        }
        // Apt's own user could not reach a private folder when we are root.
        get.args(["-o", "APT::Sandbox::User=root", "-o", "Acquire::Languages=none"]);
        get.args(["-o", "Acquire::Retries=3"]);
        get
    }
}

fn is_progress(line: &str) -> bool {
    ["Need to get", "Fetched", "Err", " Depends"].iter().any(|word| line.contains(word))
}

pub fn unpack(archive: &Path, root: &Path) -> Result<()> {
    Command::new("dpkg-deb").arg("--extract").args([archive, root]).run()
}

/// Turns the machine's lines of `RELEASE URI` into a list of Debian's own suites.
fn sources(targets: &str, debian_13: bool) -> Result<String> {
    let mirror =
        |suite| targets.lines().find_map(|line| line.strip_prefix(suite)?.strip_prefix(' '));
    // Other publishers call their suites `bookworm` too, but seldom have the ones beside it.
    let main = mirror("bookworm-updates").or(mirror("bookworm")).or(mirror("oldstable"));
    let main = main.context("apt's sources name no mirror of Debian 12 (bookworm)")?;
    let backports = mirror("bookworm-backports").unwrap_or(main);
    let mut suites = vec![(main, "bookworm"), (backports, "bookworm-backports")];
    suites.extend(mirror("bookworm-security").map(|uri| (uri, "bookworm-security")));
    if debian_13 {
        suites = vec![(main, "trixie"), (backports, "trixie-backports")];
    }
    let options =
        "arch=amd64 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
    Ok(suites.iter().map(|(uri, suite)| format!("deb [{options}] {uri} {suite} main\n")).collect())
}

#[cfg(test)]
mod tests {
    use super::sources;

    #[test]
    fn backports_come_from_debians_mirror_and_not_another_publishers() {
        let list =
            sources("bookworm http://other/\nbookworm-updates http://near/\n", false).unwrap();
        assert!(list.contains("http://near/ bookworm-backports main"));
        assert!(!list.contains("other") && !list.contains("security"));
    }

    #[test]
    fn a_machine_with_no_mirror_is_told() {
        assert!(
            sources("trixie http://near/\n", false).unwrap_err().to_string().contains("no mirror")
        );
    }
}

//! A manifest, as written. docs/manifests.md describes each key.

use super::values::{Accelerator, Copied, Cpus, Interface, Interface6, Ports, Publish};
use crate::rate::Limits;
use crate::size::Size;
use anyhow::{Context, Result, anyhow};
use arrakis_abi::boot::Restart;
use arrakis_abi::root::Waiting;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

/// serde speaks of Rust's types, and the reader has written TOML.
const PLAIN_WORDS: [(&str, &str); 6] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("unknown variant", "unknown value"),
    ("expected a sequence", "expected a list, in [ ] or [[ ]]"),
    ("expected u32", "expected a whole number below 2^32, without quotes"),
    ("expected struct ", "expected a table, in { } or [ ], for "),
];

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub machine: Machine,
    #[serde(default)]
    pub app: Vec<App>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub accel: Option<Accelerator>,
    pub state: Option<PathBuf>,
    pub tap: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct App {
    pub name: String,
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub copy: Vec<Copied>,
    pub directory: Option<PathBuf>,
    #[serde(default)]
    pub restart: Restart,
    pub address: Option<Interface>,
    pub gateway: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6>,
    pub ports: Option<Vec<Ports>>,
    #[serde(default)]
    pub publish: Vec<Publish>,
    pub memory: Option<Size>,
    pub waiting: Option<Waiting>,
    #[serde(default)]
    pub vsa: Vec<Vsa>,
    pub cpus: Option<Cpus>,
    #[serde(default)]
    pub quota: Quota,
    #[serde(default)]
    pub rate: Rate,
    #[serde(default)]
    pub enforce: bool,
    #[serde(default)]
    pub doorbells: Doorbells,
    #[serde(default)]
    pub export: Vec<Export>,
    #[serde(default)]
    pub import: Vec<Import>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ipv6 {
    pub address: Interface6,
    pub gateway: Option<Ipv6Addr>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Quota {
    pub threads: Option<u32>,
    pub processes: Option<u32>,
    pub handles: Option<u32>,
    pub pinned: Option<Size>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Rate {
    pub network: Limits,
    pub storage: Limits,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Doorbells {
    pub wait: Vec<String>,
    pub ring: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub name: String,
    pub path: PathBuf,
    #[serde(default)]
    pub writable: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub name: String,
    pub mount: PathBuf,
    #[serde(default)]
    pub writable: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vsa {
    pub name: String,
    pub size: Option<Size>,
    pub mount: Option<PathBuf>,
    pub writable: Option<bool>,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            let is_toml = path.extension().is_some_and(|extension| extension == "toml");
            let advice = if is_toml { "" } else { " (a program goes after `--`)" };
            format!("cannot read the manifest {}{advice}", path.display())
        })?;
        Self::parse(&text)
            .map_err(|(line, cause)| anyhow!("{}, line {line}: {cause}", path.display()))
    }

    /// An error is a line's number and what is wrong there.
    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count();
            let plain = |cause: String, (theirs, ours): &(&str, &str)| cause.replace(theirs, ours);
            let mut cause = PLAIN_WORDS.iter().fold(error.message().into(), plain);
            let is_unseen = |c: &char| !c.is_ascii() && c.is_whitespace() || *c == '\u{200b}';
            if let Some(space) =
                text.lines().nth(line).and_then(|line| line.chars().find(is_unseen))
            {
                cause += &format!(
                    "; the line has U+{:04X}, which is not a plain space",
                    u32::from(space)
                );
            }
            (line + 1, cause)
        })
    }
}

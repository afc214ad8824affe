//! The drive that a state folder stands for, which is chosen when the folder is made.

use super::{AREA_LEN, AREAS, Image, SHARED_LEN, TABLE_LEN, TABLE_NAMESPACE};
use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::fmt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Drive {
    /// With SR-IOV and ten namespaces
    Sriov,
    /// An ordinary one, which only the mediator can serve
    Plain,
}

/// What the user asked for.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct Choice {
    /// The kind of drive that a new state folder stands for [default: sriov]
    #[arg(long, value_name = "KIND", env = "ARRAKIS_DRIVE", hide_env = true)]
    pub drive: Option<Drive>,
    /// The bytes in a sector of that drive [default: 512]
    #[arg(long, value_name = "BYTES", env = "ARRAKIS_SECTOR_SIZE", hide_env = true, value_parser = sector_sizes())]
    pub sector_size: Option<u32>,
}

pub fn sector_sizes() -> impl TypedValueParser<Value = u32> {
    PossibleValuesParser::new(["512", "4096"]).try_map(|size| size.parse::<u32>())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub drive: Drive,
    pub sector_size: u32,
}

impl Choice {
    /// Takes from `layout` what was left open.
    pub fn or(self, layout: Layout) -> Layout {
        Layout {
            drive: self.drive.unwrap_or(layout.drive),
            sector_size: self.sector_size.unwrap_or(layout.sector_size),
        }
    }

    pub(super) fn check(self, layout: Layout) -> Result<()> {
        let wanted = self.or(layout);
        ensure!(wanted == layout, "it was made as {layout}, and cannot be used as {wanted}");
        Ok(())
    }
}

impl Layout {
    pub const USUAL: Self = Self { drive: Drive::Sriov, sector_size: 512 };

    pub fn all() -> impl Iterator<Item = Self> {
        let sizes = |drive| [512, 4096].map(|sector_size| Self { drive, sector_size });
        [Drive::Sriov, Drive::Plain].into_iter().flat_map(sizes)
    }

    /// The images of a state folder at `path`, by namespace.
    pub fn images(self, path: &Path) -> impl Iterator<Item = Image> {
        let last = if self.drive == Drive::Plain { 0 } else { AREAS + 1 };
        (0..=last).map(move |area| {
            let (name, len) = match area {
                0 if self.drive == Drive::Plain => ("drive".into(), TABLE_LEN + SHARED_LEN),
                0 => ("table".into(), TABLE_LEN),
                1..=AREAS => (format!("area-{area}"), AREA_LEN),
                _ => ("shared".into(), SHARED_LEN),
            };
            let path = path.join(format!("{name}.img"));
            Image { namespace: TABLE_NAMESPACE + area, path, name, len }
        })
    }
}

/// This is also how the folder's `format` file has it.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.drive == Drive::Plain { "a plain" } else { "an SR-IOV" };
        write!(f, "{kind} drive with {}-byte sectors", self.sector_size)
    }
}

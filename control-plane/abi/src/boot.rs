//! The boot image, which the kernel gets as its one boot module.
//!
//! It starts with a [`Machine`], as postcard. The [`Span`]s in that are page-aligned and follow it.

use crate::grant::Grant;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Changes with anything in [`boot`](self), [`console`](crate::console) or [`root`](crate::root), which
/// only ever pass between programs of one build.
pub const MAGIC: [u8; 8] = *b"ARRAKIS1";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub magic: [u8; 8],
    /// Whether to send the kernel's log.
    pub verbose: bool,
    pub claim: Claim,
    /// The PCI functions, by requester id, that are to be used in place of any others of their class.
    pub devices: Vec<u16>,
    /// The loader's ELF file.
    pub loader: Span,
    pub applications: Vec<Application>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    pub grant: Grant,
    /// Its [root image](crate::root). A service has none, and this is the ELF file that it runs in place of
    /// the loader.
    pub root: Span,
    pub restart: Restart,
    /// Whether it is there for the others: it starts before them, and is ended after them.
    pub service: bool,
}

/// What the control plane may do with a drive that has no VSA table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// It is a state folder's files, so only the table's own place need be blank.
    Ours,
    /// Use it if it is blank.
    IfBlank,
    /// Use it whatever it holds.
    Overwrite,
}

/// Whether an application that ends by itself is started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    Never,
    OnFailure,
    Always,
}

/// Bytes of an image. Offsets have a fixed width, so that an index's size does not depend on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    #[serde(with = "postcard::fixint::le")]
    pub offset: u64,
    pub len: u64,
}

impl Span {
    pub fn of(self, image: &[u8]) -> Option<&[u8]> {
        image.get(self.offset as usize..)?.get(..self.len as usize)
    }
}

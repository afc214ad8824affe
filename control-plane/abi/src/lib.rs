//! Calls, handles and errors that both planes share.
//!
//! | Module | Between |
//! |---|---|
//! | [`call`], [`control`], [`start`] | an application's library and the control plane |
//! | [`linux`] | the same, where Linux is the host |
//! | [`boot`], [`console`], [`status`] | the `arrakis` command and the control plane |
//! | [`root`], [`report`] | the `arrakis` command and the library |
//!
//! A program carries the library that it linked to every later release, so what that library sends, reads
//! and maps is frozen, and `frozen.rs` holds it to that. The rest passes only between parts of one build.
//!
//! Structured values travel as [postcard], which has no names and no lengths. These are the ways to grow:
//!
//! | What | May gain |
//! |---|---|
//! | calls, errors, and any enum | a number, or a last variant |
//! | a request | nothing: add another |
//! | the struct that a [reply](control::Reply) carries | a last field that an old reader can do without. The structs within it cannot. |
//! | the machine's page, the meters and the report's counters | a last field |
//! | a ring | nothing: another layout is another kind of VIC |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod boot;
pub mod call;
pub mod channel;
pub mod console;
pub mod control;
mod error;
pub mod extents;
pub mod filter;
#[cfg(test)]
mod frozen;
pub mod grant;
pub mod linux;
pub mod mediator;
pub mod meter;
pub mod report;
pub mod root;
pub mod rules;
pub mod start;
pub mod status;

pub use error::Error;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const PAGE_SIZE: usize = 4096;

/// Names a control-plane object within one application, in all of its processes.
///
/// The value holds a slot and that slot's generation, so a closed handle never names a later object.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Handle(pub u64);

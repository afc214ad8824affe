//! Calls, handles and errors that both planes share.
//!
//! | Module | Between |
//! |---|---|
//! | [`call`], [`control`], [`start`] | an application's library and the control plane |
//! | [`linux`] | the same, where Linux is the host |
//! | [`boot`], [`console`], [`status`] | the `arrakis` command and the control plane |
//! | [`root`], [`report`] | the `arrakis` command and the library |
//!
//! Structured values travel as [postcard], so enums grow only at their end.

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

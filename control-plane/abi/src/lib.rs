//! Calls, handles and errors that both planes share.
//!
//! | Module | Between |
//! |---|---|
//! | [`call`], [`control`], [`start`] | an application's library and the control plane |
//! | [`boot`], [`console`] | the `arrakis` command and the kernel |
//! | [`root`] | the `arrakis` command and the loader |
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
pub mod filter;
pub mod grant;
pub mod root;
pub mod rules;
pub mod start;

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

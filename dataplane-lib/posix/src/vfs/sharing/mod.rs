//! Files that one application exports and others import, over channels.
//!
//! Neither side trusts the other. [`arrakis_fs::remote`] has the protocol.

pub mod import;
mod link;
pub mod server;
mod session;

use crate::edge::channel::View;
use crate::errno::{EINVAL, Result};
use alloc::{vec, vec::Vec};
use arrakis_fs::remote::{MAX_MESSAGE, MESSAGE, MESSAGE_LEN};
use core::sync::atomic::Ordering::*;

/// Writes a message, then announces it by storing `number` at `turn`.
fn send(view: &View, message: &impl serde::Serialize, turn: usize, number: u32) -> Result<()> {
    let mut buffer = [0; MAX_MESSAGE];
    let bytes = postcard::to_slice(message, &mut buffer).map_err(|_| EINVAL)?;
    view.write(MESSAGE, bytes);
    view.word(MESSAGE_LEN).store(bytes.len() as u32, Relaxed);
    view.word(turn).store(number, Release);
    view.ring();
    Ok(())
}

/// A private copy of the peer's message.
fn receive(view: &View) -> Vec<u8> {
    let mut bytes = vec![0; (view.word(MESSAGE_LEN).load(Relaxed) as usize).min(MAX_MESSAGE)];
    view.read(MESSAGE, &mut bytes);
    bytes
}

//! The standard streams, which lead to the operator.

use super::buffers::Buffers;
use super::{File, Object, pipe};
use crate::edge::arena::application;
use crate::edge::host::{self, Signals};
use crate::edge::{lock::Lock, user};
use crate::errno::{EAGAIN, Errno, Result};
use alloc::sync::Arc;
use arrakis_abi::console::{MAX_CHUNK, Stream};
use linux_raw_sys::general::*;

/// The `termios` of a terminal that edits and echoes lines, which the operator's does.
pub const LINE_MODE: [u32; 9] = [
    ICRNL,
    OPOST | ONLCR,
    B38400 | CS8 | CREAD,
    ISIG | ICANON | ECHO,
    0x7f1c_0300,
    0x0100_0415,
    0,
    0,
    0,
];

/// Standard input is a pipe that the keeper fills, but only once the program has found it empty. So input
/// that the program never asks for stays with the operator.
#[derive(Default)]
pub struct Input(Lock<Option<Arc<File>>>);

impl Input {
    pub fn open(&self) -> Arc<File> {
        let [reader, end] = pipe::new(0, pipe::Writer::Keeper);
        *self.0.lock() = Some(end);
        reader
    }

    /// Feeds a waiting reader. If there is nothing to give it yet, the console's doorbell rings later.
    pub fn pump(&self) {
        let mut slot = self.0.lock();
        let Some(Object::Pipe(end)) = slot.as_ref().map(|file| &file.object) else { return };
        if !end.is_starved() {
            return;
        }
        let mut chunk = [0; MAX_CHUNK];
        match host::console_read(&mut chunk) {
            Err(EAGAIN) => {}
            Ok(0) | Err(_) => *slot = None,
            Ok(len) => end.feed(&chunk[..len]),
        }
    }
}

pub fn write(stream: Stream, from: &mut Buffers) -> Result<usize> {
    application().network.flush();
    from.each(usize::MAX, |address, _, len| {
        let bytes = user::readable(address, len.min(64 << 10))?;
        host::console_write(stream, bytes, Signals::Interrupt).map_err(Errno::restartable)
    })
}

pub fn is_terminal(file: &File) -> bool {
    let terminals = application().launch.terminals;
    match &file.object {
        Object::Pipe(end) => end.is_standard_input() && terminals[0],
        Object::Console(stream) => terminals[*stream as usize],
        _ => false,
    }
}

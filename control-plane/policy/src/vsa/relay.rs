//! Changing a table whose drive the mediator has. The change is written a block at a time, each of
//! them durably, and takes effect only after the last.

use super::format::{self, Contents};
use super::table::COPIES;
use super::{BLOCK, Error, Pool, Table};
use alloc::{string::String, vec::Vec};

#[derive(Debug)]
pub(super) struct Relay {
    name: String,
    next: Contents,
    copy: Vec<u8>,
    /// Bytes of both copies.
    written: usize,
}

impl Table {
    /// Like [`commit`](Self::commit), but leaves the writing to others. Returns whether there is any.
    /// Until that is over, nothing else may be reserved or committed.
    pub fn relay<P: Pool + ?Sized>(
        &mut self,
        pool: &mut P,
        name: &str,
    ) -> Result<bool, Error<P::Error>> {
        self.relay = self.with_reserved(pool, name)?.map(|next| Relay {
            name: name.into(),
            copy: format::encode(&next),
            next,
            written: 0,
        });
        Ok(self.relay.is_some())
    }

    /// The VSA whose change is being written.
    pub fn relayed(&self) -> Option<&str> {
        self.relay.as_ref().map(|relay| relay.name.as_str())
    }

    /// The block to write next, and its offset.
    pub fn next_block(&self) -> Option<(u64, &[u8])> {
        let Relay { copy, written, .. } = self.relay.as_ref()?;
        let at = written % copy.len();
        Some((COPIES[written / copy.len()] + at as u64, &copy[at..at + BLOCK]))
    }

    /// Notes the fate of that block. If the change has now taken effect, returns the name of its VSA.
    pub fn block_written(&mut self, succeeded: bool) -> Option<String> {
        self.relay.as_mut()?.written += BLOCK;
        self.stale = !succeeded;
        let is_over = |relay: &mut Relay| !succeeded || relay.written == 2 * relay.copy.len();
        let Relay { name, next, .. } = self.relay.take_if(is_over).filter(|_| succeeded)?;
        self.contents = next;
        Some(name)
    }
}

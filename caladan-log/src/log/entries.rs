//! Iterating over a log.

use alloc::vec::Vec;
use core::iter::FusedIterator;

use super::Log;
use crate::ring::Reader;
use crate::{Device, Error};

/// An entry of a [`Log`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The number on its ticket.
    pub sequence: u64,
    /// What was appended.
    pub bytes: Vec<u8>,
}

/// A log's entries, oldest first, verified as they are read. It ends after an error.
pub struct Entries<'a, D> {
    pub(super) log: &'a mut Log<D>,
    pub(super) reader: Option<Reader>,
}

impl<D: Device> Iterator for Entries<'_, D> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = self.reader.as_mut()?;
        if let Err(error) = self.log.advance(reader) {
            self.reader = None;
            return Some(Err(error));
        }
        let entry = reader.take()?;
        Some(Ok(Entry { sequence: entry.sequence, bytes: entry.bytes.to_vec() }))
    }
}

impl<D: Device> FusedIterator for Entries<'_, D> {}

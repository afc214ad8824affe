//! Putting fragmented datagrams back together, in bounded memory.

use alloc::vec::Vec;

use smoltcp::storage::Assembler;

use crate::types::{Nanos, SECOND};
use crate::wire::{Ip, Malformed, Packet, Part, max_payload};

/// With more datagrams than this under way, the oldest is dropped.
const MAX_PARTIAL: usize = 16;
const LIFETIME: Nanos = 30 * SECOND;

/// The source, the destination, the protocol and the number that the fragments share.
type Key = (Ip, Ip, u8, u32);

struct Partial {
    key: Key,
    expires_at: Nanos,
    bytes: Vec<u8>,
    arrived: Assembler,
    /// Known once the last fragment has come.
    len: Option<usize>,
}

#[derive(Default)]
pub struct Reassembly {
    /// The oldest is first.
    partial: Vec<Partial>,
    spare: Vec<u8>,
}

impl Reassembly {
    /// Adds a fragment, and returns the datagram's payload if that completes it.
    pub fn add(&mut self, packet: &Packet, now: Nanos) -> Result<Option<Vec<u8>>, Malformed> {
        let Packet { envelope, part, payload, .. } = *packet;
        let is_ragged = part.has_more && !payload.len().is_multiple_of(8);
        if payload.is_empty() || is_ragged || part.offset + payload.len() > max_payload(envelope.to)
        {
            return Err(Malformed);
        }
        let at = self.find((envelope.from, envelope.to, envelope.protocol, part.ident), now);
        match self.partial[at].add(part, payload) {
            Ok(false) => Ok(None),
            outcome => {
                let whole = self.partial.remove(at).bytes;
                outcome.map(|_| Some(whole))
            }
        }
    }

    /// Takes back a buffer that `add` returned.
    pub fn recycle(&mut self, bytes: Vec<u8>) {
        self.spare = bytes;
        self.spare.clear();
    }

    fn find(&mut self, key: Key, now: Nanos) -> usize {
        self.partial.retain(|partial| partial.expires_at > now);
        self.partial.iter().position(|partial| partial.key == key).unwrap_or_else(|| {
            if self.partial.len() == MAX_PARTIAL {
                self.partial.remove(0);
            }
            let (bytes, arrived) = (core::mem::take(&mut self.spare), Assembler::new());
            self.partial.push(Partial {
                key,
                expires_at: now + LIFETIME,
                bytes,
                arrived,
                len: None,
            });
            self.partial.len() - 1
        })
    }
}

impl Partial {
    /// True once the datagram is whole. Fragments that overlap or disagree on its length spoil it.
    fn add(&mut self, part: Part, bytes: &[u8]) -> Result<bool, Malformed> {
        let (start, end) = (part.offset, part.offset + bytes.len());
        if let Some((from, to)) =
            self.arrived.iter_data().find(|&(from, to)| from < end && start < to)
        {
            let is_duplicate = from <= start && end <= to;
            return if is_duplicate { Ok(false) } else { Err(Malformed) };
        }
        if !part.has_more && self.len.replace(end).is_some() {
            return Err(Malformed);
        }
        self.bytes.resize(self.bytes.len().max(end), 0);
        if self.len.is_some_and(|len| len != self.bytes.len()) {
            return Err(Malformed);
        }
        self.bytes[start..end].copy_from_slice(bytes);
        // With too many gaps to track, the fragment counts as lost.
        let is_tracked = self.arrived.add(start, bytes.len()).is_ok();
        Ok(is_tracked && self.len == Some(self.arrived.peek_front()))
    }
}

//! Putting fragmented datagrams back together, in bounded memory.

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use smoltcp::storage::Assembler;

use crate::types::{Nanos, SECOND};
use crate::wire::{IpHeader, MAX_IP_PAYLOAD, Malformed};

/// With more datagrams than this under way, the oldest is dropped.
const MAX_PARTIAL: usize = 16;
const LIFETIME: Nanos = 30 * SECOND;

struct Partial {
    key: (Ipv4Addr, Ipv4Addr, u8, u16),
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
    pub fn add(
        &mut self,
        ip: &IpHeader,
        part: &[u8],
        now: Nanos,
    ) -> Result<Option<Vec<u8>>, Malformed> {
        let end = ip.fragment_offset() + part.len();
        let is_ragged = ip.has_more_fragments() && !part.len().is_multiple_of(8);
        if part.is_empty() || is_ragged || end > MAX_IP_PAYLOAD {
            return Err(Malformed);
        }
        let at = self.find(ip, now);
        match self.partial[at].add(ip, part) {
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

    fn find(&mut self, ip: &IpHeader, now: Nanos) -> usize {
        self.partial.retain(|partial| partial.expires_at > now);
        let key = (ip.source(), ip.destination(), ip.protocol, ip.ident.get());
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
    fn add(&mut self, ip: &IpHeader, part: &[u8]) -> Result<bool, Malformed> {
        let (start, end) = (ip.fragment_offset(), ip.fragment_offset() + part.len());
        if let Some((from, to)) =
            self.arrived.iter_data().find(|&(from, to)| from < end && start < to)
        {
            let is_duplicate = from <= start && end <= to;
            return if is_duplicate { Ok(false) } else { Err(Malformed) };
        }
        if !ip.has_more_fragments() && self.len.replace(end).is_some() {
            return Err(Malformed);
        }
        self.bytes.resize(self.bytes.len().max(end), 0);
        if self.len.is_some_and(|len| len != self.bytes.len()) {
            return Err(Malformed);
        }
        self.bytes[start..end].copy_from_slice(part);
        // With too many gaps to track, the fragment counts as lost.
        let is_tracked = self.arrived.add(start, part.len()).is_ok();
        Ok(is_tracked && self.len == Some(self.arrived.peek_front()))
    }
}
